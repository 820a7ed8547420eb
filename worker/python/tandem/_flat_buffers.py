"""A model's parameters and statistics, laid into the library's flat buffers."""

import contextlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from tandem import _shards
from tandem._errors import BadInput
from tandem._native import Session
from tandem._tensors import Inventory, Place, is_finite


@dataclass(frozen=True)
class Placement:
    """Where the buffers are, and whether there is one for the gradient."""

    device: torch.device
    with_gradient: bool
    pinned: bool = False

    def new_buffer(self, size: int) -> Tensor:
        return torch.zeros(size, dtype=torch.float32, device=self.device, pin_memory=self.pinned)


@dataclass
class _Slot:
    name: str
    place: Place
    shape: torch.Size
    weights: Tensor
    gradient: Tensor | None
    # Whether the model's tensor has another shape by now, and is left alone.
    is_stale: bool = False

    @property
    def values(self) -> Tensor:
        return self.weights if self.is_stale else _shards.local(self.place.tensor)


class FlatBuffers:
    """An fp32 tensor on the buffers' device is moved into them, so that the library works on it in
    place. Any other has an fp32 copy there, which is brought up to date only for a round."""

    def __init__(self, inventory: Inventory, placement: Placement, session: Session) -> None:
        self._session = session
        sizes = [_shards.local(place.tensor).numel() for place in inventory.shared.values()]
        self.weights = placement.new_buffer(sum(sizes))
        self.statistics = self.weights[sum(sizes[: len(inventory.parameters)]) :]
        self.gradient = placement.new_buffer(sum(sizes)) if placement.with_gradient else None
        self._slots: list[_Slot] = []
        start = 0
        for name, place in inventory.shared.items():
            values = _shards.local(place.tensor)
            end = start + values.numel()
            # With a storage of its own, a tensor is saved alone and not with the whole buffer.
            storage = self.weights.untyped_storage()[4 * start : 4 * end]
            weights = self.weights.new_empty(0).set_(storage).view(values.shape)
            weights.copy_(values)
            gradient = (
                self.gradient[start:end].view(values.shape)
                if self.gradient is not None and name in inventory.parameters
                else None
            )
            self._slots.append(_Slot(name, place, place.tensor.shape, weights, gradient))
            start = end
        self._parameters = self._slots[: len(inventory.parameters)]
        # A joiner gets fp64 weights as fp32, so the other workers round theirs too.
        self._is_rounding = any(slot.values.element_size() > 4 for slot in self._slots)
        # Whether the buffer, and not the model, has the latest weights.
        self.lent = True

    def addresses(self) -> tuple[int, int | None]:
        """Of the library's weights and gradient."""
        return self.weights.data_ptr(), None if self.gradient is None else self.gradient.data_ptr()

    def on_device(self) -> contextlib.AbstractContextManager[Any]:
        """The library uses the thread's current GPU."""
        weights = self.weights
        return torch.cuda.device(weights.device) if weights.is_cuda else contextlib.nullcontext()

    def ignore_changed_shapes(self) -> None:
        """Lets a stopping worker save its steps. A resized tensor is saved as it was before."""
        for slot in self._slots:
            slot.is_stale = slot.is_stale or slot.place.tensor.shape != slot.shape

    def move_in(self) -> None:
        for slot in self._slots:
            tensor, weights = slot.place.tensor, slot.weights
            # cuDNN needs its operands aligned.
            aligned = not weights.is_cuda or weights.data_ptr() % 16 == 0
            if (
                tensor.dtype == weights.dtype
                and tensor.device == weights.device
                and tensor.is_contiguous()
                and aligned
            ):
                tensor.data = weights

    def check_shapes(self) -> None:
        for slot in self._slots:
            if (shape := slot.place.tensor.shape) != slot.shape and not slot.is_stale:
                raise BadInput(
                    f"{slot.name} was {list(slot.shape)} and is now {list(shape)}; give it its final shape before making the tandem.Optimizer"
                )

    def _copies(self, first_slot: int = 0) -> Iterator[tuple[Tensor, Tensor]]:
        self.check_shapes()
        for slot in self._slots[first_slot:]:
            values = slot.values
            if values.data_ptr() != slot.weights.data_ptr():
                yield values.data, slot.weights

    def _copy_in(self) -> None:
        for values, weights in self._copies():
            if values.element_size() < 4:
                # What is too fine for the tensor's own type stays in the copy.
                moved = values.to(weights.device)
                weights.sub_(weights.to(values.dtype)).add_(moved).masked_fill_(moved == 0, 0)
            else:
                weights.copy_(values)

    def _copy_out(self, first_slot: int = 0) -> None:
        for values, weights in self._copies(first_slot):
            values.copy_(weights)

    def _before_library(self) -> None:
        """The buffers of a site's processes communicate here and in the next."""

    def _after_library(self, *, only_statistics: bool) -> None:
        pass

    def _await_device(self) -> None:
        if self.weights.is_cuda:
            torch.cuda.current_stream(self.weights.device).synchronize()

    def lend(self) -> None:
        """Brings the buffers up to date, for the library."""
        if not self.lent:
            self._copy_in()
            self._before_library()
        self.lent = True
        self._await_device()

    def take_back(self, *, together: bool, only_statistics: bool) -> None:
        """After an error a site's processes are not `together`, and each keeps what it has."""
        if self.lent:
            if together:
                self._after_library(only_statistics=only_statistics)
            self._copy_out(
                len(self._parameters) if only_statistics and not self._is_rounding else 0
            )
        self.lent = False

    def _read_global(self) -> None:
        self._session.read_global(self.weights.data_ptr())

    @contextlib.contextmanager
    def showing_global(self) -> Iterator[None]:
        self._copy_in()
        own = self.weights.clone()
        try:
            self._await_device()
            with self.on_device():
                self._read_global()
            self._copy_out()
            yield
        finally:
            self.weights.copy_(own)
            self._copy_out()

    def first_not_finite(self) -> str | None:
        return next((slot.name for slot in self._slots if not is_finite(slot.weights)), None)

    def put_gradients(self, indices: Collection[int]) -> tuple[int, int]:
        """Takes those parameters' gradients, and zeros for the rest. Returns a mask of the
        parameters that had one, and of those whose gradient was sparse."""
        used = sparse = 0
        for index, slot in enumerate(self._parameters):
            assert slot.gradient is not None
            own = slot.place.tensor.grad if index in indices else None
            if own is None:
                slot.gradient.zero_()
                continue
            slot.gradient.copy_(_shards.local(own).to_dense())
            used |= 1 << index
            sparse |= own.is_sparse << index
        return used, sparse

    def get_gradients(self, indices: Collection[int], used: int, sparse: int, scale: float) -> None:
        """Gives those parameters the buffer's gradient times `scale`. The masks are as above."""
        for index in indices:
            slot = self._parameters[index]
            assert slot.gradient is not None
            tensor = slot.place.tensor
            mean = slot.gradient if scale == 1 else slot.gradient * scale
            if not used >> index & 1:
                tensor.grad = None
            elif sparse >> index & 1:
                tensor.grad = mean.to(tensor).to_sparse(1)
            else:
                if tensor.grad is None or tensor.grad.is_sparse:
                    tensor.grad = torch.empty_like(tensor)
                _shards.local(tensor.grad).copy_(mean)
