"""One Sampler's batches, where the job leases them to whichever worker is ready for one."""

from collections import deque
from collections.abc import Iterator

from tandem._native import Counter, Session

# The job numbers all its batches in one sequence. Each Sampler has a range of it for each lap, and
# a new lap begins whenever set_epoch goes back.
_BATCHES_IN_LAP = 2**40
_LAPS = 2**12


class Leases:
    def __init__(self, session: Session, sampler: int, epoch_batches: int) -> None:
        """`sampler` is its index among the job's."""
        self._session = session
        self._base = sampler * _LAPS * _BATCHES_IN_LAP
        self._epoch_batches = epoch_batches
        # A pass takes what is free from `_begin` on, so it picks up what a lost worker has left of
        # earlier epochs. The last pass ended at `_end`.
        self._begin = self._end = self._base
        self._last_pass_was_whole = True
        # Given to the loader, which may read ahead, and in no step yet.
        self._unused: deque[int] = deque()

    def _use(self, begin: int, end: int) -> None:
        if self._session.count(Counter.LEASES):
            self._session.call("use_batches", begin, end)

    def use(self, count: int) -> None:
        """That many more of its batches have been trained on."""
        for _ in range(min(count, len(self._unused))):
            number = self._unused.popleft()
            self._use(number, number + 1)

    def _begin_pass(self, epoch: int) -> None:
        self.use(len(self._unused))
        start = self._base + epoch * self._epoch_batches
        # A loop that has left its last pass early wants no more of that epoch.
        if not self._last_pass_was_whole:
            self._use(self._begin, self._end)
        if start < self._end:
            self._base += _BATCHES_IN_LAP
            start += _BATCHES_IN_LAP
        if start != self._end:
            self._begin = start
        self._end = start + self._epoch_batches
        self._last_pass_was_whole = False

    def deal(self, epoch: int) -> Iterator[int]:
        """The numbers of this worker's batches, counted over all epochs, up to that epoch's end."""
        self._begin_pass(epoch)
        next_end = self._end + self._epoch_batches
        while (number := self._session.lease_batch(self._begin, self._end, next_end)) is not None:
            self._unused.append(number)
            yield number - self._base
        self.end_pass()

    def skip(self) -> None:
        """The batch that was dealt last goes to no loader."""
        number = self._unused.pop()
        self._use(number, number + 1)

    def end_pass(self) -> None:
        self._last_pass_was_whole = True
