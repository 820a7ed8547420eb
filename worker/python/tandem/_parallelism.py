"""Finds how a model is spread over processes, and refuses the ways that Tandem cannot work with."""

import gc

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from tandem import _shards
from tandem._errors import BadInput


def wrappers_around(model: nn.Module) -> list[nn.Module]:
    """The DDP modules over several processes that train any of its parameters."""
    if not (dist.is_available() and dist.is_initialized()):
        return []
    own = {id(parameter) for parameter in model.parameters()}
    return [
        each
        for each in gc.get_objects()
        if issubclass(type(each), DistributedDataParallel)
        and getattr(each, "reducer", None) is not None
        and each.process_group.size() > 1
        and any(id(parameter) in own for parameter in each.parameters())
    ]


def refuse_unsupported(model: nn.Module, optimizer: torch.optim.Optimizer) -> None:
    remedy = "within a site use DDP or FSDP2's fully_shard"
    libraries = {type(each).__module__.split(".")[0] for each in (model, optimizer)}
    if "deepspeed" in libraries or any(hasattr(each, "ds_id") for each in model.parameters()):
        raise BadInput(
            f"Tandem cannot work with DeepSpeed, which keeps the weights itself; {remedy}"
        )
    for each in (optimizer, *model.modules()):
        if (name := type(each).__name__) in ("FullyShardedDataParallel", "ZeroRedundancyOptimizer"):
            raise BadInput(f"Tandem cannot work with {name}; {remedy}")
    under_fsdp = any(_shards.is_fsdp(each) for each in model.modules())
    for name, tensor in model.named_parameters():
        if _shards.is_sharded(tensor) and not (
            under_fsdp and len(tensor.placements) == 1 and tensor.placements[0].is_shard(0)
        ):
            raise BadInput(
                f"{name} is placed as {tensor.placements}, as by tensor parallelism or a mesh of several dimensions, "
                f"which Tandem cannot work with; {remedy}, on a mesh of one dimension"
            )
