"""Deals the steps of a DDP run to the workers that a job has.

Each step of that run has one share of batches for each of its processes, and the shares are
numbered in that order. While the job is whole each process takes its own rank's, and so sees what
it would under DDP. When a worker comes or goes, those that are there take turns at all of them."""

import itertools
import sys
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import Any

from tandem._deal_sources import Place, Source
from tandem._progress import Cursor
from tandem._worker import Worker


@dataclass
class Share:
    """The batches of one optimizer step of one process."""

    batches: list[Any]
    # The first one's index among a process's batches of the epoch.
    first_index: int
    # Whether this worker's next share is of a later step, and of a later epoch.
    ends_step: bool
    ends_epoch: bool


class Deal:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.processes = source.processes
        # The epoch of the pass in hand or of the next, and the step at which that starts.
        self.epoch = self.epoch_start = 0
        # In this Cursor a share stands for a batch. `first` is the share in hand, or the next.
        self._cursor = Cursor(source.settings, 1, leased=False, end=sys.maxsize, open=True)
        self._worker: Worker | None = None
        self._in_hand = False

    def join(self, worker: Worker, first_step: int) -> None:
        """A job with no steps starts at `first_step`."""
        self._worker, cursor = worker, self._cursor
        worker.resume_guard.refuse_changes(worker.progress.add(cursor))
        if cursor.moved_to is None:
            cursor.other_steps = -first_step * self.processes
        self._move_to(self._job_position() if cursor.moved_to is None else cursor.moved_to)

    def _job_position(self) -> int:
        assert self._worker is not None
        progress = self._worker.progress
        return progress.job_steps + round(progress.extra_process_steps) - self._cursor.other_steps

    @property
    def step(self) -> int:
        """The steps of the DDP run that come before the share in hand, or else the next."""
        return self._cursor.first // self.processes

    def _move_to(self, number: int) -> None:
        assert self._worker is not None
        cursor, progress = self._cursor, self._worker.progress
        cursor.first, cursor.moved_to = progress.own_batch(number), None
        cursor.stride, cursor.own_steps = progress.turns, progress.own_steps

    def skip_to(self, step: int) -> None:
        """The loop wants none of the shares before that step."""
        if (skipped := step * self.processes - self._cursor.first) > 0:
            assert self._worker is not None
            self._cursor.other_steps -= skipped + self._worker.progress.turn
            self._move_to(step * self.processes)

    def end_share(self) -> None:
        """Moves on from the share in hand, if there is one."""
        if not self._in_hand:
            return
        assert self._worker is not None
        self._in_hand, cursor, progress = False, self._cursor, self._worker.progress
        # The job's place is known by its steps, and a loop may take none on a share, or several.
        cursor.other_steps += (progress.own_steps - cursor.own_steps - 1) * cursor.stride
        if cursor.moved_to is None:
            return self._move_to(cursor.first + cursor.stride)
        self._move_to(max(self._job_position(), self.epoch_start * self.processes))

    def pass_over_epochs(self, step: int) -> None:
        """Goes to the epoch that has that step."""
        while steps := self.source.length_if_within(self.epoch, step - self.epoch_start):
            self.epoch, self.epoch_start = self.epoch + 1, self.epoch_start + steps

    def next_epoch(self) -> None:
        """Also where the loop has left the pass before its end."""
        self.end_share()
        self.epoch_start += self.source.length_so_far(self.step - self.epoch_start)
        self.epoch += 1
        self.skip_to(self.epoch_start)

    def _places(self, first: int, stride: int) -> Iterator[Place]:
        """A site's processes stay at one step, so that they have equally many batches."""
        assert self._worker is not None
        progress, start = self._worker.progress, self.epoch_start
        if self.source.length_if_within(self.epoch, first // self.processes - start, read=False):
            return
        progress.note_randomness(self._cursor)
        for number in itertools.count(first, stride):
            yield Place(
                step=number // self.processes - start,
                rank=(number + progress.process) % self.processes,
                next_step=(number + stride) // self.processes - start,
            )

    def shares(self) -> Generator[Share, None, None]:
        """This process's, in what is left of the epoch."""
        cursor = self._cursor
        while True:
            number, stride = cursor.first, cursor.stride
            for place, batches, is_last in self.source.read(
                self.epoch, self._places(number, stride)
            ):
                self._in_hand = True
                first_index = place.step * self.source.accumulation
                yield Share(batches, first_index, place.next_step > place.step, is_last)
                self.end_share()
                number += stride
                if (cursor.first, cursor.stride) != (number, stride):
                    break
            else:
                return

    def mark(self) -> tuple[int, int]:
        return self._cursor.first, self._cursor.other_steps

    def go_back_to(self, mark: tuple[int, int]) -> None:
        """The loop has taken no step on the shares since that mark, so they come again."""
        self._in_hand = False
        first, self._cursor.other_steps = mark
        self._move_to(first)

    def drop_share(self) -> None:
        """The share in hand was only looked at, and comes again."""
        self._in_hand = False
