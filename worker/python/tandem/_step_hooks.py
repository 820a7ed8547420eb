"""Sees the steps of every optimizer in the process, and brings those on a worker's model to it."""

import inspect
import traceback
from types import FrameType
from typing import Any

import torch
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from tandem._errors import BadInput
from tandem._optimizer_set import OptimizerEntry
from tandem._worker import Worker


class StepHooks:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        # The other optimizer whose step is under way, and whether that has a round of its own.
        self._stepping: OptimizerEntry | None = None
        self._has_round = False
        # The frame of that step. PyTorch calls no hook after a step that raises.
        self._frame: FrameType | None = None
        worker.hooks += [
            register_optimizer_step_pre_hook(self._before),
            register_optimizer_step_post_hook(self._after),
        ]

    @torch.compiler.disable
    def _before(
        self, optimizer: torch.optim.Optimizer, arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]] | None:
        worker = self._worker
        if self._stepping is not None and worker.session.open and self._frame not in _step_frames():
            self._end_failed_step(self._stepping)
        # One optimizer's step may call another's.
        if (
            worker.in_step
            or worker.closing
            or self._stepping is not None
            or not worker.session.open
        ):
            return None
        entry = worker.optimizers.entry_for(optimizer)
        if entry is worker.optimizers.main:
            raise BadInput("call step() on the tandem.Optimizer, and not on the one that it wraps")
        if entry is None:
            return None
        closure = keywords.get("closure", arguments[1] if len(arguments) > 1 else None)
        if closure is not None and worker.averages:
            with torch.enable_grad():
                loss = closure()
            arguments, keywords = arguments[:1], keywords | {"closure": _once(loss, optimizer)}
        self._has_round = worker.before_other_step(entry)
        self._stepping, self._frame = entry, next(iter(_step_frames()), None)
        return arguments, keywords

    def _end_failed_step(self, entry: OptimizerEntry) -> None:
        if self._has_round:
            raise BadInput(
                f"a step of the {type(entry.optimizer).__name__} raised, and under BSP the workers' "
                "weights may now differ; let that error end the script, and run it again"
            )
        self._after(entry.optimizer)

    @torch.compiler.disable
    def _after(self, optimizer: torch.optim.Optimizer, *_: object) -> None:
        if self._stepping is not None and self._stepping.optimizer is optimizer:
            entry, self._stepping, self._frame = self._stepping, None, None
            self._worker.after_other_step(entry, had_round=self._has_round)


def _step_frames() -> list[FrameType]:
    """The frames in which PyTorch calls an optimizer's hooks and its step, innermost first."""
    module = register_optimizer_step_pre_hook.__module__
    return [
        frame
        for frame, _ in traceback.walk_stack(inspect.currentframe())
        if frame.f_globals.get("__name__") == module
    ]


def _once(loss: Any, optimizer: torch.optim.Optimizer) -> Any:
    """A closure whose gradient has been computed and averaged already."""
    losses = [loss]

    def closure() -> Any:
        if not losses:
            raise BadInput(
                f"under BSP only the wrapped optimizer may call its closure twice in a step; wrap the {type(optimizer).__name__}"
            )
        return losses.pop()

    return closure
