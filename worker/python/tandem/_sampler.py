"""Deals a data set's batches to the workers that the job has."""

import itertools
import logging
import threading
from collections.abc import Iterator, Sized
from typing import Any

import torch

from tandem import _data_digest, _transformers
from tandem._errors import BadInput
from tandem._leases import Leases
from tandem._optimizer import Optimizer
from tandem._progress import Cursor, Progress
from tandem._worker import Worker

_log = logging.getLogger("tandem")
# Each leased Sampler lengthens the list of counted batches that every round carries.
_MOST_LEASED_SAMPLERS = 64


def worker_of(optimizer: Optimizer | None) -> Worker:
    optimizer = optimizer or Optimizer.latest
    if optimizer is None:
        raise BadInput("a tandem.Sampler or Stream can be used once there is a tandem.Optimizer")
    return optimizer._worker


def _share_of_leases(numbers: Iterator[int], progress: Progress) -> Iterator[int]:
    """Where too few are left for a site's processes, some take the same batch."""
    while group := list(itertools.islice(numbers, progress.processes)):
        yield group[progress.process % len(group)]


class Sampler(torch.utils.data.Sampler[int]):
    """For a DataLoader of the same `batch_size`. All workers share one seeded order of batches, so
    a worker that joins late or resumes finds the earlier epochs empty. Where it is safe the batches
    are leased, and a faster worker takes more; otherwise the workers take turns. `accumulation` is
    the batches in one optimizer step."""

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
        self._settings = {
            "number of examples": self._size,
            "digest of the data": _data_digest.digest_of(dataset),
            "batch_size": int(batch_size),
            "accumulation": int(accumulation),
            "shuffle": bool(shuffle),
            "seed": int(seed),
            "drop_last": bool(drop_last),
        }
        self._optimizer = optimizer
        self._batches = self._size // batch_size if drop_last else -(-self._size // batch_size)
        self._epoch = 0
        self._epoch_was_set = False
        # Its place in the job that it last served.
        self._cursor: tuple[Progress, Cursor] | None = None
        # The epochs that a Trainer does not know the job to have done, and all that it is to do.
        self._skipped_epochs = 0
        self._last_epoch: int | None = None
        # The job's next batch for this worker, counted over all epochs.
        self._next = 0

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_optimizer": None, "_cursor": None}

    def set_epoch(self, epoch: int) -> None:
        """Without this, each pass is the next epoch."""
        epoch += self._skipped_epochs
        if epoch < self._epoch:
            self._next = min(self._next, epoch * self._batches)
        self._epoch, self._epoch_was_set = epoch, True

    def _owner(self) -> Worker:
        return worker_of(self._optimizer)

    def _join(self) -> tuple[Progress, Cursor]:
        worker = self._owner()
        progress = worker.progress
        if self._cursor is None or self._cursor[0] is not progress:
            cursor = Cursor(self._settings, self._accumulation)
            self._cursor = progress, cursor
            worker.resume_guard.refuse_changes(progress.add(cursor))
            if cursor.moved_to:
                self._catch_up_trainer(worker, cursor, cursor.moved_to)
        return self._cursor

    def _catch_up_trainer(self, worker: Worker, cursor: Cursor, position: int) -> None:
        progress = worker.progress
        steps = progress.own_steps - cursor.other_steps // progress.turns
        if (epochs := _transformers.catch_up(worker.optimizers.main.optimizer, steps)) is not None:
            self._skipped_epochs = max(
                progress.own_batch(position) // self._batches - self._epoch, 0
            )
            self._epoch += self._skipped_epochs
            self._last_epoch = epochs - 1

    def __len__(self) -> int:
        """This worker's share of a whole epoch, as things stand."""
        return -(-self._batches // self._owner().progress.turns) * self._batch_size

    def _order(self, epoch: int) -> torch.Tensor:
        if not self._shuffle:
            return torch.arange(self._size)
        return torch.randperm(
            self._size, generator=torch.Generator().manual_seed(self._seed + epoch)
        )

    def _deal(self, progress: Progress, cursor: Cursor, epoch: int) -> Iterator[int]:
        """The numbers of this worker's batches up to the end of that epoch. They start in an earlier
        one if the job has gone back there."""
        start = epoch * self._batches
        if cursor.moved_to is None or cursor.end == 0:
            cursor.moved_to = max(cursor.moved_to or self._next, start)
        while True:
            if cursor.moved_to is not None:
                cursor.first = progress.own_batch(cursor.moved_to)
                cursor.end = max(start + self._batches, cursor.moved_to)
                cursor.stride, cursor.own_steps = progress.turns, progress.own_steps
                self._next, cursor.moved_to = cursor.moved_to, None
            number = progress.own_batch(self._next)
            if number >= start + self._batches:
                return
            self._next = number + 1
            yield number + progress.process

    def _start_leasing(self, progress: Progress, cursor: Cursor) -> None:
        """A pass in eval mode may be a validation, so leases then wait until it has had steps."""
        worker = self._owner()
        if cursor.leased is None:
            # A job that was saved with no choice made was in this Sampler's first pass.
            trains = cursor.trains if cursor.end else worker.model.training and not cursor.trains
            if (
                threading.current_thread() is not worker.thread
                or worker.counts_own_steps()
                or len(progress.cursors) > _MOST_LEASED_SAMPLERS
            ):
                cursor.leased = False
            elif trains:
                cursor.leased = True
        if not worker.has_leases():
            cursor.leased = False
        if cursor.leased:
            _log.info("tandem: this Sampler's batches are leased")
            earlier = progress.cursors[: progress.cursors.index(cursor)]
            twins = sum(each.trains and each.order == cursor.order for each in earlier)
            cursor.leases = Leases(
                worker.session,
                f"{cursor.order} {twins}",
                self._batches,
                ends_short=self._batches * self._batch_size > self._size,
                floor=cursor.floor,
            )

    def _lease_pass(self, progress: Progress, cursor: Cursor) -> Leases | None:
        """Begins the next pass on leases, unless the workers are to take turns at it."""
        if not torch.is_grad_enabled() or not self._owner().session.open:
            return None
        # Samplers of one order that are read side by side, as by zip, must give the same indices.
        for other in progress.cursors[: progress.cursors.index(cursor)]:
            if other.order == cursor.order and other.leases and other.leases.awaits_first_step():
                cursor.leased, cursor.leases = False, other.leases
                return other.leases
        if cursor.leases is None:
            self._start_leasing(progress, cursor)
        if not cursor.leased or cursor.leases is None:
            cursor.leases = None
            return None
        if cursor.leases.was_only_looked_at() and not self._epoch_was_set:
            self._epoch = cursor.leases.epoch
        cursor.leases.begin_pass(self._epoch)
        return cursor.leases

    def _begin_pass(self, progress: Progress, cursor: Cursor) -> tuple[int, Iterator[int]]:
        """Returns the pass's epoch, and the numbers of this worker's batches in it."""
        leases = self._lease_pass(progress, cursor)
        epoch, self._epoch_was_set = leases.epoch if leases else self._epoch, False
        if leases is None and cursor.leased:
            # A pass that cannot train takes no epoch away from the other workers.
            first = epoch * self._batches
            turns = range(first + progress.turn, first + self._batches, progress.turns)
            return epoch, (number + progress.process for number in turns)
        self._epoch = epoch + 1
        if leases is None:
            return epoch, self._deal(progress, cursor, epoch)
        cursor.moved_to = None
        cursor.first = cursor.end = (epoch + 1) * self._batches
        return epoch, _share_of_leases(leases.batches(), progress)

    def __iter__(self) -> Iterator[int]:
        progress, cursor = self._join()
        epoch, numbers = self._begin_pass(progress, cursor)
        if self._last_epoch is not None and epoch > self._last_epoch:
            return
        progress.begin_pass(cursor)
        orders: dict[int, torch.Tensor] = {}
        try:
            for number in numbers:
                if not orders:
                    progress.note_randomness(cursor)
                its_epoch, index = divmod(number, self._batches)
                if its_epoch not in orders:
                    orders = {its_epoch: self._order(its_epoch)}
                batch = orders[its_epoch][index * self._batch_size :][: self._batch_size].tolist()
                # The loader would fill a short batch up with the next one's examples. A site's
                # processes need equally many, so there it is filled up here.
                if its_epoch != epoch and progress.processes > 1:
                    batch = [*itertools.islice(itertools.cycle(batch), self._batch_size)]
                if len(batch) == self._batch_size or its_epoch == epoch:
                    yield from batch
                if len(batch) < self._batch_size and its_epoch == epoch and not cursor.leases:
                    return
        finally:
            cursor.open = False
