"""Turns SIGTERM and Ctrl-C into a planned stop."""

import functools
import os
import signal
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch

# A launcher passes on the signal that this process has had from elsewhere, within this time.
_SAME_SIGNAL_SECONDS = 0.5
# A loop that has not come to step() after this long, or three of its steps, is interrupted.
_PATIENCE_SECONDS = 5


class StopSignals:
    """The first signal calls `on_stop`, and the loop goes on until the job lets the worker go. A
    second one raises at once. Where the program has a handler of its own, that decides when the loop
    ends; it is only kept from running in the middle of a step."""

    def __init__(self, on_stop: Callable[[], None]) -> None:
        self._on_stop = on_stop
        self._pid = os.getpid()
        self._replaced: dict[int, Any] = {}
        # The first signal, when it came, and whether there has been a second.
        self.received: int | None = None
        self._received_at = 0.0
        self.forced = False
        # When the program last left the library, or None while it is in it.
        self._left_at: float | None = time.monotonic()
        self._step_seconds = 0.0
        self._overdue = False
        self._closed = threading.Event()
        # Whether the program's own handler has had a signal, and the call to it that is waiting.
        self.program_was_told = False
        self._deferred: Callable[[], object] | None = None
        self._install()

    def _install(self) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            handler = signal.getsignal(number)
            if number in self._replaced and handler == self._replaced[number][0]:
                continue
            if handler in (signal.SIG_DFL, signal.default_int_handler):
                self._replace(number, self._handle)
            elif callable(handler) and handler != self._handle:
                self._replace(number, functools.partial(self._pass_on, handler))

    def _pass_on(
        self, handler: Callable[..., object], number: int, frame: FrameType | None
    ) -> None:
        self.program_was_told = True
        in_library = self._left_at is None and not self._closed.is_set()
        if in_library and self._deferred is None and os.getpid() == self._pid:
            self._deferred = functools.partial(handler, number, frame)
            self._received_at = time.monotonic()
        elif self._deferred is None or time.monotonic() - self._received_at > _SAME_SIGNAL_SECONDS:
            self._deferred = None
            handler(number, frame)

    def _replace(self, number: int, handler: Any) -> None:
        if threading.current_thread() is threading.main_thread():
            self._replaced[number] = handler, signal.signal(number, handler)

    def enter_library(self) -> None:
        self._install()
        if self._left_at is not None and self.received is None:
            self._step_seconds = time.monotonic() - self._left_at
        self._left_at = None

    def leave_library(self) -> None:
        self._left_at = time.monotonic()
        deferred, self._deferred = self._deferred, None
        if deferred is not None:
            deferred()

    def exception(self) -> BaseException:
        """What the signal would have done with no handler."""
        return _exception_for(self.received or signal.SIGTERM)

    def _handle(self, number: int, _: FrameType | None) -> None:
        if os.getpid() != self._pid:
            # A DataLoader's process is ended by its parent, which may need a few more batches.
            if torch.utils.data.get_worker_info() is None:
                raise _exception_for(number)
        elif self._closed.is_set():
            raise _exception_for(number)
        elif self.received is None:
            self.received, self._received_at = number, time.monotonic()
            # A DataLoader raises from this handler, at any point, when the signal has killed its
            # processes too. Without the handler it raises at its next batch.
            if callable(signal.getsignal(signal.SIGCHLD)):
                self._replace(signal.SIGCHLD, lambda *_: None)
            self._on_stop()
            threading.Thread(target=self._interrupt_when_overdue, daemon=True).start()
        elif self._overdue:
            self._overdue = False
            if self._left_at is not None:
                raise self.exception()
        elif time.monotonic() - self._received_at > _SAME_SIGNAL_SECONDS:
            self.forced = True
            raise _exception_for(number)

    @property
    def patience(self) -> float:
        """In seconds, for the loop to come to its next step."""
        return max(_PATIENCE_SECONDS, 3 * self._step_seconds)

    def _interrupt_when_overdue(self) -> None:
        patience = self.patience
        while not self._closed.wait(0.2):
            left_at = self._left_at
            if (
                left_at is not None
                and time.monotonic() - max(left_at, self._received_at) > patience
            ):
                self._overdue = True
                signal.pthread_kill(threading.main_thread().ident or 0, self.received or 0)
                return

    def close(self) -> None:
        self._closed.set()
        if threading.current_thread() is threading.main_thread():
            for number, (own, earlier) in self._replaced.items():
                if signal.getsignal(number) == own:
                    signal.signal(number, earlier)


def _exception_for(number: int) -> BaseException:
    return KeyboardInterrupt() if number == signal.SIGINT else SystemExit(128 + number)
