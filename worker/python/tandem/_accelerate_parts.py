"""What Hugging Face's Trainer and a plain Accelerate loop have in common: the order of Accelerate's
batches, its optimizer wrapper, and its switches for other kinds of parallelism."""

import functools
import os
from typing import Any

import torch
from accelerate.data_loader import BatchSamplerShard, SeedableRandomSampler, get_sampler
from accelerate.optimizer import patch_optimizer_step
from accelerate.utils import broadcast_object_list
from torch.utils.data import RandomSampler

from tandem import _deal_sources
from tandem._deal_sources import EpochOrders, IndexedSource, Source, StreamSource
from tandem._errors import BadInput


def refuse_other_parallelism(
    *, deepspeed: object, megatron: object, fsdp_version: int | None, parallelism: Any
) -> None:
    """The arguments are the script's switches. Those of `accelerate launch` are in the environment."""

    def is_on(name: str) -> bool:
        return os.environ.get(f"ACCELERATE_USE_{name}", "").lower() in ("true", "1")

    def size(kind: str) -> int:
        launched = int(os.environ.get(f"PARALLELISM_CONFIG_{kind.upper()}_SIZE", "1"))
        return getattr(parallelism, f"{kind}_size", None) or launched

    if fsdp_version is None and is_on("FSDP"):
        fsdp_version = int(os.environ.get("FSDP_VERSION", "1"))
    switches = {
        "DeepSpeed": deepspeed or is_on("DEEPSPEED"),
        "Megatron-LM": megatron or is_on("MEGATRON_LM"),
        "FSDP1": fsdp_version == 1,
        "tensor parallelism": size("tp") > 1,
        "context or sequence parallelism": size("cp") > 1 or size("sp") > 1,
    }
    for name, is_used in switches.items():
        if is_used:
            raise BadInput(
                f"Tandem cannot work with {name}; turn that off, and within a site use DDP or FSDP2"
            )


def put_inside(accelerated: Any, optimizer: torch.optim.Optimizer) -> None:
    """Makes an AcceleratedOptimizer step that optimizer."""
    accelerated.optimizer = optimizer
    if accelerated.scaler is not None:
        accelerated._optimizer_original_step_method = optimizer.step
        accelerated._optimizer_patched_step_method = patch_optimizer_step(
            accelerated, optimizer.step
        )


def _seed_sampler(loader: Any, accelerator: Any) -> int:
    """Seeds it as Accelerate does under DDP. PyTorch's own seed, in a script that sets none, has
    more than 32 bits and differs among the workers, so 0 takes its place."""
    config, sampler = accelerator.dataloader_config, get_sampler(loader)
    is_seeded = torch.initial_seed() < 2**32
    seed = config.data_seed
    if seed is None:
        seed = broadcast_object_list([torch.initial_seed() if is_seeded else 0])[0]
    if isinstance(sampler, RandomSampler) and config.use_seedable_sampler:
        holder = _deal_sources.index_sampler_of(loader)
        if hasattr(holder, "sampler"):
            holder.sampler = SeedableRandomSampler(
                sampler.data_source, sampler.replacement, sampler._num_samples, data_seed=seed
            )
    elif not config.use_seedable_sampler and getattr(sampler, "generator", False) is None:
        drawn = int(torch.empty((), dtype=torch.int64).random_().item()) if is_seeded else 0
        sampler.generator = torch.Generator().manual_seed(broadcast_object_list([drawn])[0])
    return int(seed)


class _Batches(list[Any]):
    """Stands for the batch sampler that has given them."""

    def __init__(self, batches: list[Any], sampler: Any) -> None:
        super().__init__(batches)
        self.batch_size = getattr(sampler, "batch_size", None)
        self.drop_last = getattr(sampler, "drop_last", False)


def source_of(loader: Any, accelerator: Any, processes: int, accumulation: int) -> Source:
    """`loader` is one that Accelerate has not prepared."""
    if not _deal_sources.is_indexed(loader):
        if accelerator.split_batches and processes > 1:
            raise BadInput(
                "split_batches cannot split a stream's batches among workers; turn it off, and divide the batch size by the number of processes"
            )
        return StreamSource(loader, processes, accumulation)
    orders = EpochOrders(loader, _seed_sampler(loader, accelerator))
    sampler = _deal_sources.index_sampler_of(loader)
    if processes == 1:
        return IndexedSource(loader, lambda epoch, _: orders(epoch), 1, accumulation, len(loader))
    shard = functools.partial(
        BatchSamplerShard, num_processes=processes, split_batches=accelerator.split_batches
    )

    def order(epoch: int, rank: int) -> list[Any]:
        return list(shard(_Batches(orders(epoch), sampler), process_index=rank))

    return IndexedSource(loader, order, processes, accumulation, len(shard(sampler)))
