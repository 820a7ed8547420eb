"""One Sampler's batches, where the job leases them to whichever worker is ready for one."""

import itertools
import zlib
from collections import deque
from collections.abc import Iterator

from tandem._native import Counter, Session

# The job numbers all its batches in one sequence, in which each Sampler has a range.
_RANGES = 2**20
_BATCHES_IN_RANGE = 2**40
# What a loop has left of an epoch stays free for slower workers until it is this many epochs old.
# It then counts as used, so that the job's list of counted batches stays short.
_EPOCHS_KEPT = 64


class Leases:
    def __init__(
        self, session: Session, name: str, epoch_batches: int, *, ends_short: bool, floor: int
    ) -> None:
        """`name` tells the Sampler from the job's others, alike on all workers. With `ends_short` an
        epoch's last batch is smaller than the rest. `floor` is from an earlier run or a donor."""
        self._session = session
        self._epoch_batches = epoch_batches
        self._ends_short = ends_short
        # The numbers at which its range starts, at which epoch 0 starts, and at which the last pass
        # ended. Epoch 0 moves on whenever set_epoch goes back.
        self._first = zlib.crc32(name.encode()) % _RANGES * _BATCHES_IN_RANGE
        self._base = self._end = self._first
        # A pass takes what is free from here on, so it picks up what a lost worker has left of
        # earlier epochs.
        self.floor = max(floor, self._first)
        # Of the last pass: its batches so far, whether it has no more, whether a loop has left it
        # before that, and whether any step was taken.
        self._dealt: list[int] = []
        self._whole = True
        self._left = self._stepped = False
        # Those of its batches that are in no step yet, since a loader may read ahead.
        self._unused: deque[int] = deque()

    @property
    def epoch(self) -> int:
        """That of the last pass."""
        return (self._end - self._base) // max(self._epoch_batches, 1) - 1

    def was_only_looked_at(self) -> bool:
        """Whether the last pass was left before any step, as by next(iter(loader))."""
        return self._left and not self._stepped

    def awaits_first_step(self) -> bool:
        return bool(self._dealt) and not self._left and not self._stepped

    def _use(self, begin: int, end: int) -> None:
        if begin < end and self._session.count(Counter.LEASES):
            self._session.call("use_batches", begin, end)

    def on_step(self, batches: int, *, void: bool = False) -> None:
        """A step has been taken on that many more batches. Those of a `void` one go to others."""
        self._stepped = True
        for _ in range(min(batches, len(self._unused))):
            number = self._unused.popleft()
            if not void:
                self._use(number, number + 1)

    def begin_pass(self, epoch: int) -> None:
        if epoch == self.epoch and self._dealt and not self._stepped:
            self._left = False
            return
        self.on_step(len(self._unused))
        start = self._base + epoch * self._epoch_batches
        # The loop wants no more of the epochs so far.
        if start != self._end or not self._whole:
            self._base += max(self._end - start, 0)
            start = max(start, self._end)
            self.floor = max(self.floor, start)
        self._use(self._first, min(self.floor, start - _EPOCHS_KEPT * self._epoch_batches))
        self._end = start + self._epoch_batches
        self._dealt = []
        self._whole = self._left = self._stepped = False

    def _lease(self) -> int | None:
        while not self._whole and self.floor < self._end:
            next_end = self._end + self._epoch_batches
            number = self._session.lease_batch(self.floor, self._end, next_end)
            if number is None:
                break
            if not self._ends_short or (number + 1 - self._base) % self._epoch_batches:
                return number
            # A loader would fill a short batch up with the next one's examples.
            if number + 1 == self._end:
                self._whole = True
                return number
            self._use(number, number + 1)
        self._whole = True
        return None

    def batches(self) -> Iterator[int]:
        """The numbers of this worker's batches in the pass, counted over all epochs. Each iterator
        gives the same ones."""
        dealt = self._dealt
        try:
            for index in itertools.count():
                if index == len(dealt):
                    if dealt is not self._dealt or (number := self._lease()) is None:
                        return
                    dealt.append(number)
                    self._unused.append(number)
                yield dealt[index] - self._base
        except GeneratorExit:
            if dealt is self._dealt:
                self._left = True
            raise
