"""Deals a data set's batches to the workers that the job has."""

import warnings
from collections.abc import Iterator, Sized
from typing import Any

import torch

from tandem._errors import BadInput
from tandem._optimizer import Optimizer


class Sampler(torch.utils.data.Sampler[int]):
    """For a DataLoader of the same `batch_size`. All workers take turns at one seeded order of
    batches. When one comes or goes, the rest of that order is dealt again from where the job stands,
    so a worker that joins late finds the earlier epochs empty. `accumulation` is the batches in one
    optimizer step."""

    def __init__(
        self,
        dataset: Sized,
        *,
        batch_size: int,
        accumulation: int = 1,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
        optimizer: Optimizer | None = None,
    ) -> None:
        if batch_size < 1 or accumulation < 1:
            raise BadInput("batch_size and accumulation must be at least 1")
        self._size = len(dataset)
        self._batch_size = batch_size
        self._accumulation = accumulation
        self._shuffle = shuffle
        self._seed = seed
        self._optimizer = optimizer
        self._batches = self._size // batch_size if drop_last else -(-self._size // batch_size)
        self._epoch = 0
        # The job's next batch for this worker, counted over all epochs, and whose turn that is.
        self._next = 0
        self._turn: tuple[int, int, int] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_optimizer": None}

    def set_epoch(self, epoch: int) -> None:
        """Without this, each pass is the next epoch."""
        self._next = min(self._next, epoch * self._batches) if epoch < self._epoch else self._next
        self._epoch = epoch

    def _deal(self, epoch: int) -> range:
        """This worker's batches from now to the end of that epoch."""
        optimizer = self._optimizer or Optimizer.latest
        if optimizer is None:
            raise BadInput("a tandem.Sampler can be used once there is a tandem.Optimizer")
        if self._turn is None:
            optimizer._samplers += 1
            if optimizer._samplers > 1:
                warnings.warn(
                    "a tandem.Sampler follows the job's steps, so a second one skips batches; use none for validation",
                    stacklevel=3,
                )
        steps, turn, turns, stays = optimizer._place()
        if self._turn != (turn, turns, stays):
            self._turn = (turn, turns, stays)
            self._next = steps * self._accumulation
        first = max(self._next, epoch * self._batches)
        return range(first + (turn - first) % turns, (epoch + 1) * self._batches, turns)

    def __len__(self) -> int:
        """This worker's share of a whole epoch, as things stand."""
        self._deal(self._epoch)
        assert self._turn is not None
        return -(-self._batches // self._turn[1]) * self._batch_size

    def __iter__(self) -> Iterator[int]:
        epoch, self._epoch = self._epoch, self._epoch + 1
        if not self._deal(epoch):
            return
        generator = torch.Generator().manual_seed(self._seed + epoch)
        order = (
            torch.randperm(self._size, generator=generator)
            if self._shuffle
            else torch.arange(self._size)
        )
        while batches := self._deal(epoch):
            self._next = batches[0] + 1
            start = batches[0] % self._batches * self._batch_size
            batch = order[start : start + self._batch_size].tolist()
            yield from batch
            # The loader would fill a short batch up with the next one's examples.
            if len(batch) < self._batch_size:
                return
