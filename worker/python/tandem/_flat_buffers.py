"""A model's parameters and statistics, laid into the library's flat buffers."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from tandem._errors import BadInput
from tandem._tensors import Inventory, Place, is_finite


@dataclass
class _Slot:
    name: str
    place: Place
    weights: Tensor
    gradient: Tensor | None
    stand_in: Tensor | None = None

    @property
    def tensor(self) -> Tensor:
        return self.place.tensor if self.stand_in is None else self.stand_in


class FlatBuffers:
    """An fp32 tensor on the buffers' device is moved into them, so that the library works on it in
    place. Any other has an fp32 copy there, which is brought up to date only for a round."""

    def __init__(self, inventory: Inventory, device: torch.device, with_gradient: bool) -> None:
        sizes = [place.tensor.numel() for place in inventory.shared.values()]
        self.weights = torch.empty(sum(sizes), dtype=torch.float32, device=device)
        self.statistics = self.weights[sum(sizes[: len(inventory.parameters)]) :]
        self.gradient = torch.zeros_like(self.weights) if with_gradient else None
        self._slots: list[_Slot] = []
        start = 0
        for name, place in inventory.shared.items():
            tensor = place.tensor
            end = start + tensor.numel()
            # With a storage of its own, a tensor is saved alone and not with the whole buffer.
            storage = self.weights.untyped_storage()[4 * start : 4 * end]
            weights = self.weights.new_empty(0).set_(storage).view(tensor.shape)
            weights.copy_(tensor.detach())
            gradient = (
                self.gradient[start:end].view(tensor.shape)
                if self.gradient is not None and name in inventory.parameters
                else None
            )
            self._slots.append(_Slot(name, place, weights, gradient))
            start = end
        self._parameters = self._slots[: len(inventory.parameters)]
        # Whether the buffer, and not the model, has the latest weights.
        self._lent = True

    def ignore_changed_shapes(self) -> None:
        """Lets a stopping worker save its steps. A resized tensor is saved as it was before."""
        for slot in self._slots:
            if slot.tensor.shape != slot.weights.shape:
                slot.stand_in = slot.weights

    def move_in(self) -> None:
        for slot in self._slots:
            tensor, weights = slot.tensor, slot.weights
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
            if (shape := slot.tensor.shape) != slot.weights.shape:
                raise BadInput(
                    f"{slot.name} was {list(slot.weights.shape)} and is now {list(shape)}; give it its final shape before making the tandem.Optimizer"
                )

    def _copies(self) -> Iterator[tuple[Tensor, Tensor]]:
        self.check_shapes()
        for slot in self._slots:
            tensor = slot.tensor
            if tensor.data_ptr() != slot.weights.data_ptr():
                yield tensor.data, slot.weights

    def lend(self) -> None:
        """Brings the buffers up to date, for the library."""
        for tensor, weights in () if self._lent else self._copies():
            if tensor.element_size() < 4:
                # What is too fine for the tensor's own type stays in the copy.
                moved = tensor.to(weights.device)
                weights.sub_(weights.to(tensor.dtype)).add_(moved).masked_fill_(moved == 0, 0)
            else:
                weights.copy_(tensor)
        self._lent = True
        if self.weights.is_cuda:
            torch.cuda.current_stream(self.weights.device).synchronize()

    def take_back(self) -> None:
        for tensor, weights in self._copies() if self._lent else ():
            tensor.copy_(weights)
        self._lent = False

    def first_not_finite(self) -> str | None:
        return next((slot.name for slot in self._slots if not is_finite(slot.weights)), None)

    def put_gradients(self) -> list[bool]:
        """Returns which parameters had one."""
        used = []
        for slot in self._parameters:
            assert slot.gradient is not None
            own = slot.tensor.grad
            used.append(own is not None)
            if own is None:
                slot.gradient.zero_()
            else:
                slot.gradient.copy_(own.detach().to_dense())
        return used

    def get_gradients(self, used: list[bool]) -> None:
        for slot, is_used in zip(self._parameters, used, strict=True):
            assert slot.gradient is not None
            tensor = slot.tensor
            if not is_used:
                tensor.grad = None
                continue
            if tensor.grad is None or tensor.grad.is_sparse:
                tensor.grad = torch.empty_like(tensor)
            tensor.grad.detach().copy_(slot.gradient)
