"""Tells a program that has come to its end from one that is failing, while it exits."""

import sys
from typing import Any, NoReturn

_status: Any = None
_real_exit = sys.exit


def _recording_exit(status: Any = None, /) -> NoReturn:
    global _status
    _status = status
    _real_exit(status)


def watch() -> None:
    """An exit handler is told nothing of the status, so sys.exit is wrapped."""
    if sys.exit is _real_exit:
        sys.exit = _recording_exit


def is_clean() -> bool:
    # Python sets last_value when it has printed an uncaught exception.
    return not _status and not hasattr(sys, "last_value")
