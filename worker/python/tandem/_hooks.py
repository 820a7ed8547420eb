"""Hooks that Tandem puts on a program's modules."""

from collections.abc import Callable


class Hook:
    """Calls a function, which a copy of the module or a pickle of it does not."""

    def __init__(self, function: Callable[..., None] | None = None) -> None:
        self._function = function

    def __call__(self, *arguments: object) -> None:
        if self._function is not None:
            self._function(*arguments)

    def __reduce__(self) -> tuple[type["Hook"], tuple[()]]:
        return Hook, ()
