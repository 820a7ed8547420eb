"""FSDP2's tensors, of which each process of a site holds a run of rows. Any other tensor passes
through these functions as it is."""

from typing import Any

from torch import Tensor, nn


def is_sharded(tensor: Any) -> bool:
    return hasattr(tensor, "device_mesh")


def is_fsdp(module: nn.Module) -> bool:
    return hasattr(type(module), "reshard") and hasattr(type(module), "unshard")


def rows_of(rows: int, process: int, processes: int) -> range:
    """Those that the process holds, as torch.chunk deals them."""
    share = -(-rows // processes)
    return range(min(process * share, rows), min((process + 1) * share, rows))


def local(tensor: Any) -> Tensor:
    """The values that this process holds, in their own memory."""
    values: Tensor = tensor.detach().to_local() if is_sharded(tensor) else tensor.detach()
    return values


def whole(tensor: Any) -> Tensor:
    """All the site's processes must call this together."""
    values: Tensor = tensor.detach().full_tensor() if is_sharded(tensor) else tensor.detach()
    return values


def sharded_like(model: Any, values: Any) -> Any:
    """This process's part of `values`, if that is a whole tensor of the sharded tensor's shape."""
    is_whole = isinstance(values, Tensor) and not is_sharded(values)
    if not (is_whole and is_sharded(model) and values.shape == model.shape):
        return values
    mesh = model.device_mesh
    rows = rows_of(len(values), mesh.get_local_rank(), mesh.size())
    own = values[rows.start : rows.stop].to(model.device, copy=True)
    part: Tensor = type(model.detach()).from_local(
        own, mesh, model.placements, run_check=False, shape=model.shape, stride=model.stride()
    )
    return part
