"""Tells a program that has come to its end from one that is failing, while it exits.

An exit handler is told nothing of the status, and a SystemExit reaches no hook."""

import dis
import sys
import threading
from types import CodeType, FrameType


class ExitWatch:
    def __init__(self) -> None:
        frame: FrameType = sys._current_frames()[threading.main_thread().ident or 0]
        while frame.f_back is not None:
            frame = frame.f_back
        self._outermost = frame
        self._exited_cleanly = False
        # Python 3.11 cannot report exceptions, so there no SystemExit counts as a clean end.
        self._monitoring = getattr(sys, "monitoring", None)
        self._tool: int | None = None
        if self._monitoring is not None:
            self._tool = next((i for i in (4, 3) if self._monitoring.get_tool(i) is None), None)
            if self._tool is not None:
                unwind = self._monitoring.events.PY_UNWIND
                self._monitoring.use_tool_id(self._tool, "tandem")
                self._monitoring.register_callback(self._tool, unwind, self._on_unwind)
                self._monitoring.set_events(self._tool, unwind)

    def _on_unwind(self, code: CodeType, _: int, error: BaseException) -> None:
        if code is self._outermost.f_code:
            self._exited_cleanly = is_clean_end(error)

    def is_clean(self) -> bool:
        frame = self._outermost
        returned = dis.opname[frame.f_code.co_code[frame.f_lasti]].startswith("RETURN")
        return self._exited_cleanly or returned

    def close(self) -> None:
        if self._monitoring is not None and self._tool is not None:
            self._monitoring.set_events(self._tool, 0)
            self._monitoring.free_tool_id(self._tool)


def is_clean_end(error: BaseException | None) -> bool:
    """Whether a program that ends its training with that exception has finished it."""
    return (
        error is None
        or isinstance(error, StopIteration)
        or (isinstance(error, SystemExit) and not error.code)
    )
