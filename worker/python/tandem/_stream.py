"""Deals the batches of a stream to the workers that the job has."""

import sys
from collections.abc import Iterable, Iterator
from typing import Generic, TypeVar

from tandem._errors import BadInput
from tandem._optimizer import Optimizer
from tandem._progress import Cursor, Progress
from tandem._sampler import worker_of

Batch = TypeVar("Batch")


class Stream(Generic[Batch]):
    """Wraps any iterable of batches that is the same on all workers, such as a DataLoader over an
    IterableDataset. Each worker reads all of it and keeps its turns. One that joins late or resumes
    reads on to where the job is. `accumulation` is the batches in one optimizer step."""

    def __init__(
        self, batches: Iterable[Batch], *, accumulation: int = 1, optimizer: Optimizer | None = None
    ) -> None:
        if accumulation < 1:
            raise BadInput("accumulation must be at least 1")
        self._batches = batches
        self._accumulation = accumulation
        self._optimizer = optimizer
        # Its place in the job that it last served.
        self._cursor: tuple[Progress, Cursor] | None = None
        # Counted over all passes: the batches that it has read, and the first that it may give.
        self._read = self._next = 0

    def _join(self) -> tuple[Progress, Cursor]:
        worker = worker_of(self._optimizer)
        if self._cursor is None or self._cursor[0] is not worker.progress:
            settings = {"batch_size": 1, "accumulation": self._accumulation, "kind": "Stream"}
            cursor = Cursor(settings, self._accumulation, leased=False)
            self._cursor, self._read, self._next = (worker.progress, cursor), 0, 0
            worker.resume_guard.refuse_changes(worker.progress.add(cursor))
        return self._cursor

    def _groups(self, progress: Progress, cursor: Cursor) -> Iterator[list[Batch]]:
        """This worker's batches in one pass, as many at a time as it has processes."""
        start = self._read
        cursor.moved_to = max(cursor.moved_to or self._next, start)
        group: list[Batch] = []
        for batch in self._batches:
            number, self._read = self._read, self._read + 1
            if cursor.moved_to is not None and not group:
                self._next, cursor.moved_to = max(cursor.moved_to, number), None
                cursor.first = start + progress.own_batch(self._next - start)
                cursor.stride, cursor.own_steps, cursor.end = (
                    progress.turns,
                    progress.own_steps,
                    sys.maxsize,
                )
            if group or (number >= cursor.first and (number - cursor.first) % cursor.stride == 0):
                group.append(batch)
            if len(group) == progress.processes:
                yield group
                group = []
        cursor.end = max(self._read, self._next)
        if group:
            yield group

    def __iter__(self) -> Iterator[Batch]:
        progress, cursor = self._join()
        progress.begin_pass(cursor)
        start, steps = self._read, progress.own_steps
        try:
            for index, group in enumerate(self._groups(progress, cursor)):
                if index == 0:
                    progress.note_randomness(cursor)
                yield group[progress.process % len(group)]
        except GeneratorExit:
            # A pass that was only looked at, as by next(iter(stream)), is the next one too.
            if progress.own_steps == steps:
                self._read = start
            raise
        finally:
            cursor.open = False
