"""Schedule-free optimizers, whose eval() and train() move the weights between the point to be tested
and the point to be trained. These functions leave any other optimizer alone."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any


def _mode_of(optimizer: Any) -> bool | None:
    """Whether it is in training mode, if it has modes."""
    mode = optimizer.param_groups[0].get("train_mode")
    return mode if isinstance(mode, bool) and hasattr(optimizer, "eval") else None


def set_mode(optimizers: Iterable[Any], *, training: bool) -> None:
    for optimizer in optimizers:
        if _mode_of(optimizer) not in (None, training):
            (optimizer.train if training else optimizer.eval)()


def note_saved_weights(optimizer: Any) -> None:
    """The weights of a checkpoint, or of another worker, are the point to be trained."""
    for group in optimizer.param_groups if _mode_of(optimizer) is not None else ():
        group["train_mode"] = True


@contextlib.contextmanager
def keeping_modes(optimizers: Iterable[Any]) -> Iterator[None]:
    """For a block after which the weights are put back as they were."""
    modes = [(each, _mode_of(each)) for each in optimizers]
    try:
        yield
    finally:
        for optimizer, mode in modes:
            set_mode([optimizer], training=bool(mode))
