"""A model's tensors, sorted by how they travel, and laid into the library's flat buffers."""

import ctypes
import hashlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from tandem._errors import BadInput

# A larger buffer is more likely a mask or a table of positions than a statistic.
LARGEST_STATISTIC = 16384


@dataclass
class Inventory:
    # What the optimizer trains, and the buffers that are averaged.
    parameters: dict[str, Tensor]
    statistics: dict[str, Tensor]
    # Frozen parameters and the other buffers. They are sent only to a worker whose own differ.
    constants: dict[str, Tensor]
    # Single whole numbers, such as batch norm's count of batches. A joiner always gets them.
    counts: dict[str, Tensor]
    # The constants that the optimizer would step if they had a gradient.
    frozen: dict[str, Tensor]

    @classmethod
    def of(
        cls, model: nn.Module, optimizer: torch.optim.Optimizer, averaged: Collection[str] | None
    ) -> "Inventory":
        trained = {
            id(p) for group in optimizer.param_groups for p in group["params"] if p.requires_grad
        }
        found = cls({}, {}, {}, {}, {})
        held = {id(p) for group in optimizer.param_groups for p in group["params"]}
        for name, parameter in model.named_parameters():
            if nn.parameter.is_lazy(parameter) or parameter.is_meta:
                raise BadInput(f"{name} has no values yet; load the model, or run it once, first")
            if id(parameter) in trained and not parameter.is_floating_point():
                raise BadInput(f"{name} is {parameter.dtype}, and only real floats can be trained")
            is_trained = id(parameter) in trained and parameter.numel() > 0
            (found.parameters if is_trained else found.constants)[name] = parameter
            if id(parameter) in held and id(parameter) not in trained:
                found.frozen[name] = parameter
            trained.discard(id(parameter))
        if trained:
            raise BadInput(
                f"the optimizer has {len(trained)} parameter(s) that the model does not; put all that it trains in one nn.ModuleList"
            )
        stored = model.state_dict().keys()
        for name, buffer in model.named_buffers():
            if (
                name in averaged
                if averaged is not None
                else name in stored and _is_statistic(buffer)
            ):
                found.statistics[name] = buffer
            elif name in stored:
                is_count = buffer.numel() == 1 and not buffer.is_floating_point()
                (found.counts if is_count else found.constants)[name] = buffer
        for name in averaged or ():
            if name not in found.statistics or not found.statistics[name].is_floating_point():
                raise BadInput(
                    f"`buffers` names {name}, which is no floating-point buffer of the model"
                )
        return found

    def constants_hash(self) -> int:
        digest = hashlib.sha256()
        for name, tensor in self.constants.items():
            host = tensor.detach().cpu().contiguous()
            digest.update(f"{name} {list(host.shape)} {host.dtype}".encode())
            digest.update((ctypes.c_char * host.nbytes).from_address(host.data_ptr()))
        return int.from_bytes(digest.digest()[:8], "little")


def _is_statistic(buffer: Tensor) -> bool:
    return (
        buffer.is_floating_point()
        and 0 < buffer.numel() <= LARGEST_STATISTIC
        and bool(buffer.isfinite().all())
    )


@dataclass
class _Slot:
    # Where the model keeps it. A module may put a new tensor in a buffer's place at any time.
    owner: nn.Module
    attribute: str
    weights: Tensor
    gradient: Tensor | None

    @property
    def tensor(self) -> Tensor:
        tensor: Tensor = getattr(self.owner, self.attribute)
        return tensor

    @property
    def is_copy(self) -> bool:
        return bool(self.tensor.data_ptr() != self.weights.data_ptr())


class FlatBuffers:
    """An fp32 tensor on the buffers' device is moved into them, so that the library works on it in
    place. Any other has an fp32 copy there, which is brought up to date only for a round."""

    def __init__(
        self, model: nn.Module, inventory: Inventory, device: torch.device, with_gradient: bool
    ) -> None:
        tensors = inventory.parameters | inventory.statistics
        self.weights = torch.empty(
            sum(t.numel() for t in tensors.values()), dtype=torch.float32, device=device
        )
        self.gradient = torch.zeros_like(self.weights) if with_gradient else None
        self._slots: list[_Slot] = []
        start = 0
        for name, tensor in tensors.items():
            end = start + tensor.numel()
            # With a storage of its own, a tensor is saved alone and not with the whole buffer.
            storage = self.weights.untyped_storage()[4 * start : 4 * end]
            weights = self.weights.new_empty(0).set_(storage).view(tensor.shape)
            weights.copy_(tensor.detach())
            path, _, attribute = name.rpartition(".")
            has_gradient = self.gradient is not None and name in inventory.parameters
            gradient = (
                self.gradient[start:end].view(tensor.shape)
                if self.gradient is not None and has_gradient
                else None
            )
            self._slots.append(_Slot(model.get_submodule(path), attribute, weights, gradient))
            start = end
        self._parameters = self._slots[: len(inventory.parameters)]
        # Whether the buffer, and not the model, has the latest weights.
        self._lent = True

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

    def _copies(self) -> Iterator[tuple[Tensor, Tensor]]:
        return ((slot.tensor.data, slot.weights) for slot in self._slots if slot.is_copy)

    def lend(self) -> None:
        """Brings the buffers up to date, for the library."""
        for tensor, weights in () if self._lent else self._copies():
            if tensor.element_size() < 4:
                # What is too fine for the tensor's own type stays in the copy.
                weights.sub_(weights.to(tensor.dtype)).add_(tensor.to(weights.device))
            else:
                weights.copy_(tensor)
        self._lent = True
        if self.weights.is_cuda:
            torch.cuda.current_stream(self.weights.device).synchronize()

    def take_back(self) -> None:
        for tensor, weights in self._copies() if self._lent else ():
            tensor.copy_(weights)
        self._lent = False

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
