"""Refuses a program that would go on from a checkpoint as if it were another job's. A worker that
is refused leaves the checkpoint as it is."""

import logging
from typing import TYPE_CHECKING

from tandem._errors import BadInput
from tandem._state import State

if TYPE_CHECKING:
    from tandem._worker import Worker

_log = logging.getLogger("tandem")
_TO_START_AFRESH = "to start afresh, give the job another name"


class ResumeGuard:
    def __init__(self, worker: "Worker", state: State, accept_changes: bool) -> None:
        self._worker = worker
        self._state = state
        self._accept_changes = accept_changes
        # Whether the program has read global_step.
        self.step_was_read = False

    def _refusal(self, text: str) -> BadInput:
        self._worker.leave_at_once()
        return BadInput(text)

    def before_load(self) -> bool:
        """Returns whether the load is to be watched."""
        worker = self._worker
        if worker.resuming and not worker.showing_global:
            raise self._refusal(
                f"job {worker.job_id} goes on from its own checkpoint, at step {worker.job_step}, so no weights may be loaded; "
                f"to go on, leave out the load or resume_from_checkpoint, and {_TO_START_AFRESH}"
            )
        return not worker.showing_global

    def refuse_changes(self, changes: list[str]) -> None:
        if not changes or not self._worker.resuming:
            return
        text = f"job {self._worker.session.text('job_id')} has this name and a checkpoint, but {'; '.join(changes)}"
        if not self._accept_changes:
            raise self._refusal(
                f"{text}. To go on, set that back or pass accept_changes=True; {_TO_START_AFRESH}"
            )
        self._state.accept_own_start()
        _log.warning("tandem: %s", text)

    def refuse_a_loop_that_starts_over(self) -> None:
        worker = self._worker
        knows_its_place = worker.progress.cursors or self.step_was_read or worker.job_step == 0
        if worker.resuming and not knows_its_place and not self._accept_changes:
            raise self._refusal(
                f"job {worker.job_id} has this name and a checkpoint, at step {worker.job_step}, but this loop would take its first steps again. "
                "To go on, take the batches from a tandem.Sampler or a tandem.Stream, start the loop at optimizer.global_step, "
                f"or pass accept_changes=True; {_TO_START_AFRESH}"
            )
