"""The library, as the processes of a site see it. All make the same calls: the leader's reach the
cluster, and the others are told the results."""

import contextlib
import ctypes
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from tandem._errors import Error
from tandem._native import ASK_PART, Action, Counter, ExtraState, Session
from tandem._site import Point, Site


@dataclass
class _CallResult:
    """The result of one of the leader's calls, and all that the program may then ask about."""

    result: Any
    counters: list[int] = field(default_factory=list)
    memos: list[bytes] = field(default_factory=list)
    texts: dict[str, str] = field(default_factory=dict)
    states: dict[tuple[Any, ...], bytes] = field(default_factory=dict)


class _SiteSession(Session):
    def __init__(self, site: Site) -> None:
        super().__init__()
        self._site = site
        self._ask_part = ASK_PART(self._ask)
        self._reply = b""

    def _ask(self, _: int, part: int, request: int, size: int, reply: Any, reply_size: Any) -> int:
        """No exception can pass through the library."""
        with contextlib.suppress(BaseException):
            self._site.send(part, ctypes.string_at(request, size))
            self._reply = self._site.receive(part)
            reply[0], reply_size[0] = (
                ctypes.cast(ctypes.c_char_p(self._reply), ctypes.c_void_p),
                len(self._reply),
            )
            return 0
        self._site.disconnect()
        return 1

    def split(self) -> range:
        """Returns the values that this process is to encode and merge."""
        first, count = ctypes.c_int64(), ctypes.c_int64()
        outputs = ctypes.byref(first), ctypes.byref(count)
        Session.call(
            self, "split", self._site.index, self._site.size, self._ask_part, None, *outputs
        )
        return range(first.value, first.value + count.value)


class LeaderSession(_SiteSession):
    def _shared(self, work: Callable[[], Any]) -> Any:
        try:
            result = work()
        except Error as error:
            with contextlib.suppress(Error):
                self._site.tell_followers(_CallResult(error))
            raise
        answer = _CallResult(result, [self.count(each) for each in Counter], self.memos())
        if result is Action.TAKE_STATE:
            keys: list[Any] = [("get_state",), *(("get_extra_state", kind) for kind in ExtraState)]
            answer.states = {key: self.read(*key) for key in keys}
        if any(result is each for each in (Action.TAKE_STATE, Action.DONE, Action.STOPPED)):
            answer.texts = {name: self.text(name) for name in ("job_id", "status")}
        self._site.tell_followers(answer)
        return result

    def step(self) -> Action:
        return Action(self._shared(super().step))

    def lease_batch(self, begin: int, end: int, next_end: int) -> int | None:
        self._site.meet(Point.LEASE)
        batch: int | None = self._shared(lambda: Session.lease_batch(self, begin, end, next_end))
        return batch

    def read_global(self, address: int) -> None:
        """In a sharded site the others serve meanwhile, and so call this too."""
        if self._site.is_sharded:
            self._shared(lambda: Session.read_global(self, address))
        else:
            super().read_global(address)


class FollowerSession(_SiteSession):
    """What it tells the library is dropped, since the leader says the same."""

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self._latest = _CallResult(None)
        self._texts = {"job_id": "", "status": "{}"}

    def _await_leader(self) -> Any:
        while isinstance(message := self._site.receive(0), bytes):
            self._site.send(0, Session.read(self, "serve", message, len(message)))
        if isinstance(message.result, Error):
            raise message.result
        self._latest = message
        self._texts |= message.texts
        return message.result

    def call(self, name: str, *arguments: Any) -> None:
        if name in ("set", "register", "serve") or (name == "connect" and self._site.is_sharded):
            super().call(name, *arguments)

    def text(self, name: str) -> str:
        return self._texts[name] if name in self._texts else super().text(name)

    def read(self, name: str, *arguments: Any) -> bytes:
        return self._latest.states[(name, *arguments)]

    def memos(self) -> list[bytes]:
        return self._latest.memos

    def count(self, counter: Counter) -> int:
        return self._latest.counters[counter] if self._latest.counters else super().count(counter)

    def step(self) -> Action:
        return Action(self._await_leader())

    def lease_batch(self, begin: int, end: int, next_end: int) -> int | None:
        self._site.meet(Point.LEASE)
        batch: int | None = self._await_leader()
        return batch

    def read_global(self, address: int) -> None:
        if self._site.is_sharded:
            self._await_leader()


def session_for(site: Site) -> Session:
    if site.size == 1 and not site.is_sharded:
        return Session()
    return LeaderSession(site) if site.leads else FollowerSession(site)
