"""Reads the batches that any process of a DDP run has at any step, from a map-style DataLoader or
from a stream."""

import abc
import collections
import contextlib
import itertools
import random
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset

from tandem import _data_digest, _randomness

# Gives the indices of a rank's batches in an epoch: order(epoch, rank).
Order = Callable[[int, int], list[Any]]

_LOADER_SETTINGS = (
    "num_workers",
    "collate_fn",
    "pin_memory",
    "timeout",
    "worker_init_fn",
    "multiprocessing_context",
    "generator",
    "prefetch_factor",
    "persistent_workers",
)


@dataclass
class Place:
    """Steps are counted within the epoch."""

    step: int
    rank: int
    # That of the reader's next place.
    next_step: int


def is_indexed(loader: object) -> bool:
    return isinstance(loader, DataLoader) and not isinstance(loader.dataset, IterableDataset)


def length_of(loader: Any) -> int | None:
    try:
        return len(loader)
    except (TypeError, NotImplementedError):
        return None


def index_sampler_of(loader: Any) -> Any:
    """What gives the indices of each of its batches."""
    return loader.sampler if loader.batch_sampler is None else loader.batch_sampler


def set_epoch(loader: Any, epoch: int) -> None:
    batch_sampler = getattr(loader, "batch_sampler", None)
    samplers = [getattr(each, "sampler", None) for each in (loader, batch_sampler)]
    for each in (batch_sampler, *samplers, getattr(loader, "dataset", loader)):
        if hasattr(each, "set_epoch"):
            each.set_epoch(epoch)


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    state = _randomness.capture()
    torch.default_generator.manual_seed(seed)
    random.seed(seed)
    if "numpy" in state:
        import numpy

        numpy.random.seed(seed % 2**32)
    try:
        yield
    finally:
        _randomness.restore(state)


class EpochOrders:
    """A loader's batches of indices in each epoch, which are the same on all workers, also if its
    sampler draws from the global generators or has one of its own."""

    def __init__(self, loader: Any, seed: int) -> None:
        self._loader, self._seed = loader, seed
        self._epoch = -1
        self._batches: list[Any] = []

    def __call__(self, epoch: int) -> list[Any]:
        while self._epoch < epoch:
            self._epoch += 1
            set_epoch(self._loader, self._epoch)
            with seeded(self._seed + self._epoch):
                self._batches = list(index_sampler_of(self._loader))
        return self._batches


class Source(abc.ABC):
    def __init__(self, loader: Any, processes: int, accumulation: int, batches: int | None) -> None:
        """`batches` are those of one process in an epoch, if that is known."""
        self.loader, self.processes, self.accumulation = loader, processes, accumulation
        self.batches = batches
        self.steps = None if batches is None else -(-batches // accumulation)
        size = getattr(getattr(loader, "batch_sampler", None), "batch_size", None)
        self.examples_in_step: int | None = size and size * accumulation
        # What a resumed job compares. A Cursor's unit is one share.
        self.settings: dict[str, Any] = {
            "batch_size": 1,
            "examples in a batch": size,
            "accumulation": accumulation,
            "number of batches": batches,
            "number of processes": processes,
        }

    @abc.abstractmethod
    def read(self, epoch: int, places: Iterator[Place]) -> Iterator[tuple[Place, list[Any], bool]]:
        """Each place up to the epoch's end, its batches, and whether it is the last."""

    def length_if_within(self, epoch: int, steps: int, *, read: bool = True) -> int | None:
        """The epoch's steps, if it has at most that many. Without `read`, only if that is known."""
        return self.steps if self.steps is not None and self.steps <= steps else None

    def length_so_far(self, steps_taken: int) -> int:
        """The steps of the epoch whose pass has ended, or has been left after `steps_taken`."""
        return steps_taken if self.steps is None else self.steps


class _Plan:
    """A sampler that gives what it has last been told to."""

    def __init__(self) -> None:
        self.batches: Iterator[Any] = iter(())

    def __iter__(self) -> Iterator[Any]:
        return self.batches


class IndexedSource(Source):
    """Loads only the batches that it is asked for."""

    def __init__(
        self, loader: Any, order: Order, processes: int, accumulation: int, batches: int
    ) -> None:
        super().__init__(loader, processes, accumulation, batches)
        self.settings["digest of the data"] = _data_digest.digest_of(loader.dataset)
        self._order = order
        self._plan = _Plan()
        settings = {name: getattr(loader, name) for name in _LOADER_SETTINGS}
        if loader.batch_sampler is None:
            settings |= {"sampler": self._plan, "batch_size": None}
        else:
            settings |= {"batch_sampler": self._plan}
        self._planned_loader = DataLoader(loader.dataset, **settings)

    def read(self, epoch: int, places: Iterator[Place]) -> Iterator[tuple[Place, list[Any], bool]]:
        assert self.steps is not None
        steps = self.steps
        orders: dict[int, list[Any]] = {}
        # The loader reads ahead. These are the places that it has come to, and their batches' counts.
        planned: collections.deque[tuple[Place, int]] = collections.deque()

        def plan() -> Iterator[Any]:
            for place in itertools.takewhile(lambda each: each.step < steps, places):
                if place.rank not in orders:
                    orders[place.rank] = self._order(epoch, place.rank)[: self.batches]
                first = place.step * self.accumulation
                if batches := orders[place.rank][first : first + self.accumulation]:
                    planned.append((place, len(batches)))
                    yield from batches

        self._plan.batches = plan()
        set_epoch(self.loader, epoch)
        loaded = iter(self._planned_loader)
        for batch in loaded:
            place, count = planned.popleft()
            yield (
                place,
                [batch, *(next(loaded) for _ in range(count - 1))],
                place.next_step >= steps,
            )


class StreamSource(Source):
    """Every process reads the whole stream, whose batches go to the ranks in turn. Its first batches
    fill up the last step."""

    def __init__(
        self, loader: Iterable[Any], processes: int, accumulation: int, limit: int | None = None
    ) -> None:
        """`limit` is the most batches of one process in an epoch."""
        length = length_of(loader)
        batches = None if length is None else min(-(-length // processes), limit or length)
        super().__init__(loader, processes, accumulation, batches)
        self._limit = limit and limit * processes
        self._epoch: int | None = None
        self._unread: Iterator[list[Any]] = iter(())
        # The steps that have been read in that epoch, and the batches of those that are still needed.
        self._steps_read = 0
        self._kept: dict[int, list[Any]] = {}
        self._has_ended = False

    def _steps_of(self, epoch: int) -> Iterator[list[Any]]:
        set_epoch(self.loader, epoch)
        batches = itertools.islice(self.loader, self._limit)
        first: list[Any] = []
        while step := list(itertools.islice(batches, self.processes * self.accumulation)):
            first = first or step[: self.processes]
            yield step + list(itertools.islice(itertools.cycle(first), -len(step) % self.processes))

    def _has(self, epoch: int, step: int, *, keep_from: int) -> bool:
        if epoch != self._epoch:
            self._epoch, self._unread = epoch, self._steps_of(epoch)
            self._steps_read, self._kept, self._has_ended = 0, {}, False
        self._kept = {key: value for key, value in self._kept.items() if key >= keep_from}
        while self._steps_read <= step and not self._has_ended:
            if (batches := next(self._unread, None)) is None:
                self._has_ended = True
                break
            if self._steps_read >= keep_from:
                self._kept[self._steps_read] = batches
            self._steps_read += 1
        return step < self._steps_read

    def read(self, epoch: int, places: Iterator[Place]) -> Iterator[tuple[Place, list[Any], bool]]:
        for place in places:
            is_last = not self._has(epoch, place.next_step, keep_from=place.step)
            if place.step >= self._steps_read or not self._kept:
                return
            # A stream cannot go back with the job, and repeats its earliest step in that place.
            batches = self._kept[max(place.step, min(self._kept))]
            yield place, batches[place.rank :: self.processes], is_last

    def length_if_within(self, epoch: int, steps: int, *, read: bool = True) -> int | None:
        if self.steps is not None or not read or steps == 0:
            return super().length_if_within(epoch, steps)
        return None if self._has(epoch, steps, keep_from=steps) else self._steps_read

    def length_so_far(self, steps_taken: int) -> int:
        if self.steps is None and self._has_ended:
            return self._steps_read
        return super().length_so_far(steps_taken)
