"""How a step reaches the job. Each kind of `sync` has an implementation of Updates."""

from collections.abc import Callable
from typing import Any, Protocol, TypeAlias

from tandem._optimizer_set import OptimizerEntry

Closure: TypeAlias = Callable[[], Any]


class Updates(Protocol):
    def prepare(self, closure: Closure | None) -> tuple[Closure | None, Any]:
        """Runs the closure if its gradient is needed before the optimizer's step. Returns the closure
        that is left for `step`, and any loss."""

    def step(self, closure: Closure | None, loss: Any) -> Any:
        """Steps the wrapped optimizer, and returns when the library asks for the next batch."""

    def needs_round(self, other: OptimizerEntry) -> bool:
        """Whether that optimizer's step must come between the next two calls."""

    def begin_other_step(self, other: OptimizerEntry) -> None: ...

    def end_other_step(self) -> None: ...

    def follow_rounds(self) -> None:
        """Takes part in the rounds with no step of its own, until the library asks for a batch or the
        worker's part has ended."""

    def before_saving(self) -> None:
        """The model is about to be copied for a joiner or a checkpoint."""

    def last_memo(self) -> bytes | None:
        """Under BSP, the memo by which the closing round's gradient is applied."""
