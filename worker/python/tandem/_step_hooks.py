"""Sees the steps of every optimizer in the process, and brings those on a worker's model to it."""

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
        worker.hooks += [
            register_optimizer_step_pre_hook(self._before),
            register_optimizer_step_post_hook(self._after),
        ]

    @torch.compiler.disable
    def _before(
        self, optimizer: torch.optim.Optimizer, arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]] | None:
        worker = self._worker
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
        self._stepping = entry
        return arguments, keywords

    @torch.compiler.disable
    def _after(self, optimizer: torch.optim.Optimizer, *_: object) -> None:
        if self._stepping is not None and self._stepping.optimizer is optimizer:
            entry, self._stepping = self._stepping, None
            self._worker.after_other_step(entry, had_round=self._has_round)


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
