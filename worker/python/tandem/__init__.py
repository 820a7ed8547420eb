"""Train your own PyTorch model through Tandem, or drive a cluster from Python.

optimizer = tandem.Optimizer(torch.optim.AdamW(model.parameters()), model, job="my-run")
"""

import importlib
from typing import TYPE_CHECKING, Any

from tandem._environment import rank, workers
from tandem._errors import BadInput, ClusterLost, Error, JobFailed, JobFinished

if TYPE_CHECKING:
    from tandem import accelerate as accelerate
    from tandem import lightning as lightning
    from tandem import transformers as transformers
    from tandem._client import Client, Job
    from tandem._embedding import Embedding
    from tandem._optimizer import Optimizer
    from tandem._sampler import Sampler
    from tandem._stream import Stream

__all__ = [
    "BadInput",
    "Client",
    "ClusterLost",
    "Embedding",
    "Error",
    "Job",
    "JobFailed",
    "JobFinished",
    "Optimizer",
    "Sampler",
    "Stream",
    "rank",
    "workers",
]

# Training needs no grpcio, and the client no torch, so each is imported when it is first named.
_MODULES = {
    "Client": "_client",
    "Job": "_client",
    "Embedding": "_embedding",
    "Optimizer": "_optimizer",
    "Sampler": "_sampler",
    "Stream": "_stream",
}
# Each of these imports its framework.
_FRAMEWORKS = ("accelerate", "lightning", "transformers")

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in _FRAMEWORKS:
            return importlib.import_module(f"tandem.{name}")
        if name not in _MODULES:
            raise AttributeError(f"module 'tandem' has no attribute {name!r}")
        return getattr(importlib.import_module(f"tandem.{_MODULES[name]}"), name)
