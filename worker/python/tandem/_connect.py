"""Gives the library a worker's settings, tensors and buffers."""

import warnings
from dataclasses import dataclass

import torch

from tandem import _environment, _shards
from tandem._errors import BadInput
from tandem._flat_buffers import FlatBuffers, Placement
from tandem._native import Counter, Session
from tandem._site import Site
from tandem._site_buffers import buffers_for
from tandem._tensors import Inventory

# For each value: the library's global model and residual, and the weights' copy or the gradient.
_BYTES_PER_VALUE = 12
# Gradients, the optimizer's state and activations are yet to come, and get the rest.
_SHARE_OF_FREE_MEMORY = 1 / 3


@dataclass
class WorkerRank:
    """A worker's place among those that were launched together."""

    workers: int
    rank: int | None


def rank_of_worker(site: Site, workers: int | None) -> WorkerRank:
    """In a site, torchrun's and Slurm's variables count its own processes, and not the workers."""
    if site.size == 1:
        return WorkerRank(
            _environment.workers() if workers is None else workers, _environment.given_rank()
        )
    own = WorkerRank(workers or _environment.site_count() or 0, _environment.site_rank())
    if own.workers == 0 or any(each != own for each in site.gather(own)):
        raise BadInput(
            f"DDP or FSDP2 joins {site.size} processes, which "
            + (
                "are of different workers"
                if own.workers
                else "Tandem takes for one worker, and the number of workers is not set"
            )
            + ". It may join only those of one site: start torchrun once for each site, with TANDEM_WORKERS and TANDEM_RANK "
            "set to the number of sites and to that site's; or leave out DDP, and each process is a worker"
        )
    return own


def _is_crowded(device: torch.device, inventory: Inventory) -> bool:
    values = sum(_shards.local(place.tensor).numel() for place in inventory.shared.values())
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    free = torch.cuda.mem_get_info(device)[0] + cached
    return bool(_BYTES_PER_VALUE * values > _SHARE_OF_FREE_MEMORY * free)


def connect(
    session: Session, inventory: Inventory, site: Site, constants_hash: int, offload: bool | None
) -> FlatBuffers:
    """Starts to join the job, with the buffers on the model's GPU if it can."""
    for name, place in inventory.shared.items():
        session.register(name, place.tensor.shape, name in inventory.statistics)
    averages = bool(session.count(Counter.AVERAGES_GRADIENTS))

    def connect_at(placement: Placement) -> FlatBuffers:
        buffers = buffers_for(inventory, placement, session, site)
        buffers.lend()
        session.set("device", placement.device.type.upper())
        failure = None
        try:
            with buffers.on_device():
                session.call("connect", *buffers.addresses(), constants_hash)
        except BadInput as error:
            failure = error
        for each in filter(None, site.gather(failure)):
            raise each
        buffers.move_in()
        return buffers

    devices = {place.tensor.device for place in inventory.parameters.values()}
    on_host = Placement(
        torch.device("cpu"), averages, pinned=any(each.type == "cuda" for each in devices)
    )
    if len(devices) != 1 or (device := devices.pop()).type != "cuda":
        return connect_at(on_host)
    if any(site.gather(_is_crowded(device, inventory) if offload is None else offload)):
        if offload is None:
            warnings.warn(
                "tandem keeps its buffers in host memory, since the GPU has little left",
                stacklevel=4,
            )
        return connect_at(on_host)
    try:
        return connect_at(Placement(device, averages))
    except BadInput as error:
        if site.is_sharded and site.size > 1:
            raise BadInput(f"{error}; with offload=True the CPU encodes") from None
        # An error that is not the GPU's comes again on the CPU, and is raised from there.
        buffers = connect_at(on_host)
        warnings.warn(f"tandem encodes on the CPU: {error}", stacklevel=4)
        return buffers
