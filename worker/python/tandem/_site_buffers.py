"""The flat buffers of a site's processes, under DDP and under FSDP2."""

import contextlib
from collections.abc import Collection, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from tandem import _shards
from tandem._flat_buffers import FlatBuffers, Placement
from tandem._native import Session
from tandem._site import Point, Site
from tandem._site_session import FollowerSession, LeaderSession
from tandem._tensors import Inventory


class _ReplicatedBuffers(FlatBuffers):
    """Under DDP the library works on the leader's buffers, and the others get copies. Each also
    keeps the global model, so that any of them can evaluate it alone."""

    def __init__(
        self, inventory: Inventory, placement: Placement, session: Session, site: Site
    ) -> None:
        super().__init__(inventory, placement, session)
        self._site = site
        self._global = None if placement.with_gradient else self.weights.clone()

    def _after_library(self, *, only_statistics: bool) -> None:
        if len(changed := self.statistics if only_statistics else self.weights) > 0:
            self._site.broadcast(changed)
        if self._global is not None:
            self._session.read_global(self._global.data_ptr())
            self._site.broadcast(self._global)

    def get_gradients(self, indices: Collection[int], used: int, sparse: int, scale: float) -> None:
        assert self.gradient is not None
        self._site.broadcast(self.gradient)
        super().get_gradients(indices, used, sparse, scale)

    def _read_global(self) -> None:
        if self._global is not None:
            self.weights.copy_(self._global)


class _Run(NamedTuple):
    """Values that lie together both in a process's own buffer and in a part of the library's."""

    own: slice
    part: slice
    # A tensor that is not sharded goes to the library from the leader alone.
    is_source: bool


class _SplitBuffers(FlatBuffers):
    """Under FSDP2 a process holds some rows of every tensor, while the library gives it one run of
    the whole flat buffer, its part. The values move between the two at each round."""

    def __init__(
        self, inventory: Inventory, placement: Placement, session: Session, site: Site
    ) -> None:
        super().__init__(inventory, placement, session)
        assert isinstance(session, LeaderSession | FollowerSession)
        self._site = site
        parts = site.gather(session.split())
        self._part = placement.new_buffer(len(parts[site.index]))
        self._part_gradient = placement.new_buffer(
            len(self._part) if placement.with_gradient else 0
        )
        # By process: the runs of this one's rows in that one's part, and the reverse.
        self._own_runs = [_runs(inventory, site.index, site.size, part) for part in parts]
        self._part_runs = [
            _runs(inventory, process, site.size, parts[site.index]) for process in range(site.size)
        ]
        self._before_library()

    def addresses(self) -> tuple[int, int | None]:
        return self._part.data_ptr(), self._part_gradient.data_ptr()

    def move_in(self) -> None:
        """FSDP2 keeps its shards where it has put them."""

    def _move(
        self, source: Tensor, sent: list[list[slice]], target: Tensor, received: list[list[slice]]
    ) -> None:
        sizes = [[each.stop - each.start for each in runs] for runs in received]
        packed = [torch.cat([source[:0], *(source[each] for each in runs)]) for runs in sent]
        arrived = self._site.exchange(packed, [sum(each) for each in sizes])
        for runs, lengths, values in zip(received, sizes, arrived, strict=True):
            for run, piece in zip(runs, values.split(lengths) if runs else (), strict=True):
                target[run] = piece

    def _to_parts(self, own: Tensor, part: Tensor) -> None:
        sent = [[run.own for run in runs if run.is_source] for runs in self._own_runs]
        received = [[run.part for run in runs if run.is_source] for runs in self._part_runs]
        self._move(own, sent, part, received)

    def _from_parts(self, own: Tensor, part: Tensor) -> None:
        sent = [[run.part for run in runs] for runs in self._part_runs]
        self._move(part, sent, own, [[run.own for run in runs] for runs in self._own_runs])

    def _before_library(self) -> None:
        self._to_parts(self.weights, self._part)

    def _after_library(self, *, only_statistics: bool) -> None:
        if not only_statistics or len(self.statistics) > 0:
            self._from_parts(self.weights, self._part)

    def put_gradients(self, indices: Collection[int]) -> tuple[int, int]:
        assert self.gradient is not None
        masks = super().put_gradients(indices)
        self._to_parts(self.gradient, self._part_gradient)
        return masks

    def get_gradients(self, indices: Collection[int], used: int, sparse: int, scale: float) -> None:
        assert self.gradient is not None
        self._from_parts(self.gradient, self._part_gradient)
        super().get_gradients(indices, used, sparse, scale)

    def _read_global(self) -> None:
        """The part gets its own values back when the buffers are next lent."""
        self._session.read_global(self._part.data_ptr())
        self._after_library(only_statistics=False)

    @contextlib.contextmanager
    def showing_global(self) -> Iterator[None]:
        self._site.meet(Point.GLOBAL_MODEL)
        self._site.reshard()
        if self.gradient is not None:
            yield
            return
        with super().showing_global():
            try:
                yield
            finally:
                self._site.reshard()


def _runs(inventory: Inventory, process: int, processes: int, part: range) -> list[_Run]:
    runs = []
    start = own_start = 0
    for place in inventory.shared.values():
        tensor = place.tensor
        held = range(start, start + tensor.numel())
        if _shards.is_sharded(tensor):
            rows = _shards.rows_of(len(tensor), process, processes)
            width = tensor.numel() // len(tensor)
            held = held[rows.start * width : rows.stop * width]
        first, end = max(held.start, part.start), min(held.stop, part.stop)
        if first < end:
            own = slice(own_start + first - held.start, own_start + end - held.start)
            is_source = process == 0 or _shards.is_sharded(tensor)
            runs.append(_Run(own, slice(first - part.start, end - part.start), is_source))
        start += tensor.numel()
        own_start += len(held)
    return runs


def buffers_for(
    inventory: Inventory, placement: Placement, session: Session, site: Site
) -> FlatBuffers:
    if site.is_sharded:
        return _SplitBuffers(inventory, placement, session, site)
    if site.size > 1:
        return _ReplicatedBuffers(inventory, placement, session, site)
    return FlatBuffers(inventory, placement, session)
