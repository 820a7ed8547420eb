"""Finds the changes to a model that no optimizer has made, by looking at its values."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from tandem._errors import BadInput
from tandem._shards import is_sharded
from tandem._tensors import Inventory, places_in

# What a worker can tell the others at the end of a job, of changed constants and of pruning.
MOST_CARRIED_BYTES = 8 << 20
# Looking takes a pass over the model, so it is done at steps 1, 2, 4 and so on, and then this often.
_STEPS_BETWEEN_LOOKS = 64
_COLUMNS = 1021


def fold(values: Tensor, dtype: torch.dtype) -> Tensor:
    """Sums a flat tensor into a few columns, by index, in one pass."""
    whole = len(values) // _COLUMNS * _COLUMNS
    sums = values[:whole].view(-1, _COLUMNS).sum(0, dtype=dtype)
    sums[: len(values) - whole] += values[whole:]
    return sums


def fingerprint(tensor: Tensor) -> int:
    """Changes with the tensor's shape and, all but certainly, with its bytes."""
    raw = tensor.detach().to_dense().reshape(-1).contiguous().view(torch.uint8)
    aligned = len(raw) % 4 == 0 and raw.storage_offset() % 4 == 0
    sums = fold(raw.view(torch.int32) if aligned else raw, torch.int32).long()
    weights = torch.arange(1, _COLUMNS + 1, device=sums.device) * 0x9E3779B1 % 0xFFFFFFFB | 1
    return hash((int((sums * weights).sum()), *tensor.shape))


def _zeros(tensor: Tensor) -> int:
    return int(tensor.numel() - tensor.count_nonzero())


class _Mark(NamedTuple):
    fingerprint: int
    low: float
    high: float

    @classmethod
    def of(cls, tensor: Tensor) -> "_Mark":
        low, high = tensor.detach().aminmax()
        return cls(fingerprint(tensor), float(low), float(high))


class Watcher:
    """Version counters miss whatever is done through `.data`, so it compares fingerprints. It does
    not look at the values of FSDP2's shards."""

    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory
        self._parameters, self._watched_constants = (
            {name: place for name, place in places.items() if not is_sharded(place.tensor)}
            for places in (inventory.parameters, inventory.constants)
        )
        self._names = self._present_names()
        self._identities = {name: id(place.tensor) for name, place in inventory.parameters.items()}
        # The constants that have changed, and the parameters that the loop changes between steps,
        # each with the range that it is clamped to.
        self.changed: set[str] = set()
        self.edited: dict[str, tuple[float, float]] = {}
        self._constants: dict[str, int] = {}
        self._after_step: dict[str, _Mark] = {}
        self._zeros: dict[str, int] = {}
        self._steps = 0

    def _present_names(self) -> set[str]:
        parameters, buffers = places_in(self._inventory.model)
        return {*parameters, *buffers}

    def restart(self) -> None:
        """The model has been given the job's tensors."""
        self._after_step = {}
        self._constants = {
            name: fingerprint(place.tensor) for name, place in self._watched_constants.items()
        }
        self._count_zeros()

    def _count_zeros(self) -> None:
        self._zeros = {name: _zeros(place.tensor) for name, place in self._parameters.items()}

    def after_step(self) -> None:
        self._steps += 1
        if self._steps % _STEPS_BETWEEN_LOOKS == 0 or self._steps.bit_count() == 1:
            self._after_step = {
                name: _Mark.of(place.tensor) for name, place in self._parameters.items()
            }

    def after_other_optimizer(self, stepped: Iterable[Tensor]) -> None:
        if not self._after_step:
            return
        identities = {id(parameter) for parameter in stepped}
        for name, identity in self._identities.items():
            if identity in identities and name in self._after_step:
                self._after_step[name] = _Mark.of(self._inventory.parameters[name].tensor)

    def forget_marks(self) -> None:
        """The job has changed the weights between two steps."""
        self._after_step = {}

    def before_step(self) -> None:
        self._look_for_removals()
        if self._after_step:
            self.look()

    def look(self) -> None:
        """Raises BadInput for a change that cannot be carried."""
        self._look_at_names()
        self.look_at_constants()
        parameters = self._parameters
        marks, self._after_step = self._after_step, {}
        before = self._zeros
        self._count_zeros()
        for name, place in parameters.items():
            # Training leaves a few zeros by chance in a 16-bit tensor, and none otherwise.
            pruned = self._zeros[name] - before[name] > place.tensor.numel() // 1000
            now = _Mark.of(place.tensor)
            then = marks.get(name, now)
            if pruned or now.fingerprint != then.fingerprint or name in self.edited:
                low, high = self.edited.get(name, (-math.inf, math.inf))
                self.edited[name] = (
                    now.low if now.low > then.low else low if now.low >= low else -math.inf,
                    now.high if now.high < then.high else high if now.high <= high else math.inf,
                )
        self._check_carried()

    def _look_for_removals(self) -> None:
        for name, place in self._inventory.shared.items():
            if place.look_up() is None:
                raise BadInput(
                    f"{name} has been removed or reparametrized; do that before making the tandem.Optimizer, or prune by multiplying with a mask"
                )

    def _look_at_names(self) -> None:
        self._look_for_removals()
        for name in sorted(self._present_names() - self._names):
            raise BadInput(
                f"{name} was added to the model after its tandem.Optimizer was made, so it is not synchronised; add it before"
            )
        for name, place in self._inventory.parameters.items():
            if id(place.tensor) != self._identities[name]:
                raise BadInput(
                    f"{name} was replaced after the tandem.Optimizer was made, so it is no longer trained; change it in place"
                )

    def look_at_constants(self) -> None:
        for name, place in self._watched_constants.items():
            if name not in self.changed and fingerprint(place.tensor) != self._constants[name]:
                self.changed.add(name)

    def _check_carried(self) -> None:
        constants, parameters = self._inventory.constants, self._inventory.parameters
        for name in sorted(self.changed):
            if isinstance(tensor := constants[name].tensor, nn.Parameter) and tensor.requires_grad:
                raise BadInput(
                    f"{name} is being trained, but was frozen when the job started, so it is not synchronised; name it or its module in `thaws=`"
                )
        sizes = {name: constants[name].tensor.nbytes for name in self.changed} | {
            name: parameters[name].tensor.numel() // 8 for name in self.edited if self._zeros[name]
        }
        if sum(sizes.values()) <= MOST_CARRIED_BYTES:
            return
        name = max(sizes, key=lambda each: sizes[each])
        raise BadInput(
            f"the loop prunes {name} and more weights than can be kept in step; use torch.nn.utils.prune before making the tandem.Optimizer"
            if name in parameters
            else f"{name} changes but is not averaged, and over {MOST_CARRIED_BYTES >> 20} MiB of such tensors cannot be kept in step; "
            "make it a finite floating-point buffer, name it in `buffers=`, or if each worker may have its own, register it with persistent=False"
        )
