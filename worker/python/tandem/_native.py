"""The C API, through ctypes, which lets go of the GIL for each call."""

import ctypes
import enum
import functools
import os
from collections.abc import Sequence
from ctypes import POINTER, byref, c_char_p, c_double, c_int, c_int64, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import Any

from tandem._errors import BadInput, ClusterLost, Error, JobFailed, JobFinished

TREE = Path(__file__).parent / "tree"


class Action(enum.IntEnum):
    COMPUTE = 0
    APPLY = 1
    FLUSH = 2
    GIVE_STATE = 3
    TAKE_STATE = 4
    DONE = 5
    STOPPED = 6
    GIVE_LAST_MEMO = 7
    AMEND = 8


class ExtraState(enum.IntEnum):
    OPTIMIZER = 0
    OWN = 1


class Counter(enum.IntEnum):
    AVERAGES_GRADIENTS = 0
    JOB_STEPS = 1
    WORKERS = 2
    TURN = 3
    TURNS = 4
    STATE_NEEDS_CONSTANTS = 5
    STATE_IS_CHECKPOINT = 6
    MEMOS = 7
    FROM_CHECKPOINT = 8
    LEASES = 9
    PROCESS_TURN = 10
    PROCESS_TURNS = 11


_AGAIN = 1
_ERRORS = {2: BadInput, 3: ClusterLost, 4: JobFailed, 5: JobFinished}
_BYTES_OUT = [POINTER(c_void_p), POINTER(c_size_t)]
ASK_PART = ctypes.CFUNCTYPE(
    c_int, c_void_p, c_int, c_void_p, c_size_t, POINTER(c_void_p), POINTER(c_size_t)
)
# By name: the result, and the arguments after the session.
_SIGNATURES: dict[str, tuple[Any, list[Any]]] = {
    "close": (None, []),
    "error": (c_char_p, []),
    "set": (c_int, [c_char_p, c_char_p]),
    "register": (c_int, [c_char_p, POINTER(c_int64), c_size_t, c_int]),
    "split": (c_int, [c_int, c_int, ASK_PART, c_void_p, POINTER(c_int64), POINTER(c_int64)]),
    "serve": (c_int, [c_char_p, c_size_t, *_BYTES_OUT]),
    "connect": (c_int, [c_void_p, c_void_p, c_uint64]),
    "step": (c_int, [POINTER(c_int)]),
    "finish": (c_int, []),
    "stop": (c_int, []),
    "reject": (c_int, [c_char_p]),
    "put_state": (c_int, [c_char_p, c_size_t]),
    "get_state": (c_int, _BYTES_OUT),
    "put_extra_state": (c_int, [c_int, c_char_p, c_size_t]),
    "get_extra_state": (c_int, [c_int, *_BYTES_OUT]),
    "put_memo": (c_int, [c_char_p, c_size_t]),
    "get_memo": (c_int, [c_size_t, *_BYTES_OUT]),
    "lease_batch": (c_int, [c_int64, c_int64, c_int64, POINTER(c_int64)]),
    "use_batches": (c_int, [c_int64, c_int64]),
    "pull_rows": (c_int, [c_void_p, c_size_t, c_void_p]),
    "push_rows": (c_int, [c_void_p, c_size_t, c_void_p]),
    "set_share_of_peak_rate": (c_int, [c_double]),
    "set_step_weight": (c_int, [c_int64]),
    "read_global": (c_int, [c_void_p]),
    "log": (c_int, [c_char_p, c_double]),
    "count": (c_int64, [c_int]),
    "status": (c_char_p, []),
    "job_id": (c_char_p, []),
}


def installed(path: str) -> Path:
    if not (TREE / path).exists():
        raise Error(
            "this install of tandem is the client alone; training needs Linux on x86-64 or aarch64"
        )
    return TREE / path


@functools.cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(str(installed("lib/libtandem.so")))
    library.tandem_new.restype = c_void_p
    for name, (result, arguments) in _SIGNATURES.items():
        function = getattr(library, f"tandem_{name}")
        function.restype, function.argtypes = result, [c_void_p, *arguments]
    return library


class Session:
    def __init__(self) -> None:
        self._handle: int | None = _library().tandem_new()
        self._pid = os.getpid()

    @property
    def open(self) -> bool:
        """False too in a forked child, where the session is the parent's."""
        return self._handle is not None and self._pid == os.getpid()

    def _raw(self, name: str, *arguments: Any) -> Any:
        if self._handle is None:
            raise BadInput("this tandem.Optimizer is closed")
        return getattr(_library(), f"tandem_{name}")(self._handle, *arguments)

    def call(self, name: str, *arguments: Any) -> None:
        # Python runs its signal handlers between two tries, so Ctrl-C ends any wait.
        while (code := self._raw(name, *arguments)) == _AGAIN:
            pass
        if code != 0:
            raise _ERRORS.get(code, Error)(self.text("error"))

    def text(self, name: str) -> str:
        return str(self._raw(name), errors="replace")

    def read(self, name: str, *arguments: Any) -> bytes:
        start, size = c_void_p(), c_size_t()
        self.call(name, *arguments, byref(start), byref(size))
        return bytes((ctypes.c_char * size.value).from_address(start.value or 0))

    def write(self, name: str, data: bytes, *arguments: Any) -> None:
        self.call(name, *arguments, data, len(data))

    def memos(self) -> list[bytes]:
        return [self.read("get_memo", i) for i in range(self.count(Counter.MEMOS))]

    def count(self, counter: Counter) -> int:
        return int(self._raw("count", counter))

    def set(self, path: str, text: str) -> None:
        self.call("set", path.encode(), text.encode())

    def register(self, name: str, shape: Sequence[int], statistic: bool) -> None:
        self.call("register", name.encode(), (c_int64 * len(shape))(*shape), len(shape), statistic)

    def lease_batch(self, begin: int, end: int, next_end: int) -> int | None:
        batch = c_int64()
        self.call("lease_batch", begin, end, next_end, byref(batch))
        return batch.value if batch.value >= 0 else None

    def read_global(self, address: int) -> None:
        self.call("read_global", address)

    def step(self) -> Action:
        action = c_int()
        self.call("step", byref(action))
        return Action(action.value)

    def close(self) -> None:
        if self._handle is not None:
            self._raw("close")
            self._handle = None
