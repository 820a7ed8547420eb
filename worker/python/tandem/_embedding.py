"""Embedding tables that live on the shards."""

from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor, nn

from tandem._errors import BadInput
from tandem._native import Session

# A model's Embeddings share the job's one table. The top byte of a key says whose it is.
_ID_BITS = 56


class Embedding(nn.Module):
    """Like nn.Embedding, for any ids from 0 to 2**56 - 1. Its rows are on the shards, which make
    them when they are first trained and run their optimizer; see `table=` of tandem.Optimizer.
    state_dict() cannot have them, and so raises unless `omit_rows` is set."""

    # The job that has its rows, once there is one.
    _job_id = ""

    def __init__(
        self, embedding_dim: int, *, init_std: float = 0.01, omit_rows: bool = False
    ) -> None:
        super().__init__()
        if not 1 <= embedding_dim <= 1024:
            raise BadInput(f"embedding_dim is {embedding_dim}, and must be 1 to 1024")
        self.embedding_dim = embedding_dim
        self.init_std = init_std
        self.omit_rows = omit_rows
        # It stands for the rows among the parameters. Its gradient is the norm of theirs, and
        # whatever zero_grad, GradScaler or clipping does to the one is done to the other.
        self.probe = nn.Parameter(torch.zeros(1))
        self._table: Table | None = None
        self._index = 0
        self._gradients: list[tuple[Tensor, Tensor]] = []
        self._norms = 0.0
        # The probe gets its gradient only after all of one pass's uses of this module.
        self._in_backward = False

    def extra_repr(self) -> str:
        return str(self.embedding_dim)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_table": None, "_gradients": []}

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        if self._job_id and not self.omit_rows:
            raise BadInput(
                f"the rows of {prefix.rstrip('.') or 'this tandem.Embedding'} are on the shards, so state_dict() cannot have them. "
                "They are in the job's model.safetensors, with all other trained tensors: `tandem launch` leaves that in its folder, "
                f"and `tandem export {self._job_id} --out DIR` downloads it. To save the rest alone, set omit_rows=True"
            )
        super()._save_to_state_dict(destination, prefix, keep_vars)

    def forward(self, ids: Tensor) -> Tensor:
        if self._table is None:
            raise BadInput("a tandem.Embedding can be used once its model has a tandem.Optimizer")
        if ids.is_floating_point():
            raise BadInput(f"an Embedding's ids must be whole numbers, and are {ids.dtype}")
        unique, places = torch.unique(ids.cpu().long(), return_inverse=True)
        if len(unique) > 0 and (unique[0] < 0 or unique[-1] >> _ID_BITS != 0):
            raise BadInput(f"an Embedding's ids must be 0 to 2**{_ID_BITS} - 1")
        keys = unique | self._index << _ID_BITS
        rows = self._table.pull(keys)[:, : self.embedding_dim].to(self.probe.device)
        rows = _Tracked.apply(self.probe, rows, self, keys)
        return nn.functional.embedding(places.to(rows.device), rows).to(self.probe.dtype)

    def _on_gradient(self, keys: Tensor, gradient: Tensor) -> Tensor:
        """Returns the probe's."""
        if not self._in_backward and (self.probe.grad is None or self.probe.grad.item() == 0):
            self._gradients, self._norms = [], 0.0
        self._in_backward = True
        self._gradients.append((keys, gradient.detach().float().cpu()))
        norm = self._gradients[-1][1].double().norm().to(self.probe).reshape(1)
        self._norms += norm.item()
        return norm

    def _end_backward(self, _: Tensor) -> None:
        self._in_backward = False

    def _take_gradients(self) -> list[tuple[Tensor, Tensor]]:
        gradients, self._gradients = self._gradients, []
        probed, self.probe.grad = self.probe.grad, None
        if probed is None or probed.item() == 0 or self._norms == 0:
            return []
        scale = probed.item() / self._norms
        return [(keys, gradient * scale) for keys, gradient in gradients]


class _Tracked(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, probe: Tensor, rows: Tensor, module: Embedding, keys: Tensor) -> Tensor:
        ctx.module, ctx.keys = module, keys
        return rows.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        return ctx.module._on_gradient(ctx.keys, gradient), None, None, None


class Table:
    """All of a model's Embeddings, as one table as wide as the widest."""

    def __init__(self, model: nn.Module, trained: Collection[Tensor], session: Session) -> None:
        self._session = session
        self._modules = [each for each in model.modules() if isinstance(each, Embedding)]
        if len(self._modules) > 127 or len({each.init_std for each in self._modules}) > 1:
            raise BadInput("a model may have up to 127 tandem.Embeddings, all with one init_std")
        self._width = max((each.embedding_dim for each in self._modules), default=0)
        for index, module in enumerate(self._modules):
            if not any(module.probe is parameter for parameter in trained):
                raise BadInput(
                    "the optimizer must have a tandem.Embedding's `probe`, as it does with model.parameters()"
                )
            module.probe.register_post_accumulate_grad_hook(module._end_backward)
            module._table, module._index = self, index
            session.set("job.model.guest.table_width", str(self._width))
            session.set("job.model.guest.table_deviation", str(module.init_std))

    def __bool__(self) -> bool:
        return bool(self._modules)

    def on_joined(self, job_id: str) -> None:
        for module in self._modules:
            module._job_id = job_id

    def pull(self, keys: Tensor) -> Tensor:
        rows = torch.empty(len(keys), self._width, dtype=torch.float32, device="cpu")
        self._session.call("pull_rows", keys.data_ptr(), len(keys), rows.data_ptr())
        return rows

    def push(self) -> None:
        parts = [part for module in self._modules for part in module._take_gradients()]
        if not parts:
            return
        keys, places = torch.unique(torch.cat([keys for keys, _ in parts]), return_inverse=True)
        wide = torch.cat(
            [nn.functional.pad(rows, (0, self._width - rows.shape[1])) for _, rows in parts]
        )
        summed = wide.new_zeros(len(keys), self._width).index_add_(0, places, wide)
        self._session.call("push_rows", keys.data_ptr(), len(keys), summed.data_ptr())
