"""What workers tell each other at the end of a job, so that all end with one model.

The mean of the workers' updates keeps neither a pruned weight at zero nor a clamped one in its
range, and has nothing of the tensors that are not averaged. So each worker describes those, and
all amend the final model from the same descriptions."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from tandem import _plain, _shards
from tandem._errors import BadInput
from tandem._tensors import Inventory, Place
from tandem._watch import Watcher, fold

# Any worker but the first sends only so much, since every worker gets all memos.
_SMALL_BYTES = 8 << 10
_BITS = torch.tensor([1 << bit for bit in range(8)], dtype=torch.uint8)


@dataclass
class Constraint:
    """What the loop keeps a parameter to: a range, and a bit for each weight that is zero."""

    low: float
    high: float
    zeros: Tensor | None

    @classmethod
    def of(cls, tensor: Tensor, low: float, high: float) -> "Constraint":
        flat = tensor.detach().reshape(-1)
        mask = torch.nn.functional.pad((flat == 0).cpu(), (0, -len(flat) % 8))
        zeros = (mask.view(-1, 8) * _BITS).sum(1, dtype=torch.uint8) if mask.any() else None
        return cls(low, high, zeros)

    def impose(self, tensor: Tensor) -> None:
        tensor.data.clamp_(self.low, self.high)
        if self.zeros is not None:
            mask = (self.zeros[:, None] & _BITS).bool().view(-1)[: tensor.numel()]
            tensor.data.masked_fill_(mask.view(tensor.shape).to(tensor.device), 0)


def constraints_of(inventory: Inventory, watcher: Watcher) -> dict[str, Constraint]:
    return {
        name: Constraint.of(inventory.parameters[name].tensor, *bounds)
        for name, bounds in watcher.edited.items()
    }


def _projections(inventory: Inventory) -> Tensor:
    """One number for each parameter, which differs between two copies about as much as they do."""
    generator = torch.Generator().manual_seed(0)
    numbers = []
    for place in inventory.parameters.values():
        sums = fold(_shards.whole(place.tensor).reshape(-1).float(), torch.float32).cpu()
        numbers.append(sums @ (torch.randint(-1000, 1001, sums.shape, generator=generator) / 577))
    return torch.stack(numbers)


def write(
    inventory: Inventory,
    watcher: Watcher,
    constraints: dict[str, Constraint],
    *,
    first: bool,
    step_memo: bytes | None,
    rates: list[list[float]],
) -> bytes:
    """`step_memo` is given under BSP, where no hash has compared the workers' parameters."""
    places = inventory.counts | {name: inventory.constants[name] for name in watcher.changed}
    tensors = {name: place.tensor.detach().cpu() for name, place in places.items()} | {
        name: each.zeros for name, each in constraints.items() if each.zeros is not None
    }
    small = sum(tensor.nbytes for tensor in tensors.values()) <= _SMALL_BYTES
    return _plain.dumps(
        {
            "names": sorted(tensors),
            "tensors": tensors if first or small else {},
            "ranges": {name: (each.low, each.high) for name, each in constraints.items()},
            "projections": None if step_memo is None else _projections(inventory),
            "rates": rates,
            "step": (step_memo or b"").decode(),
        }
    )


def step_memos(memos: list[bytes]) -> list[bytes]:
    return [text.encode() for memo in memos if (text := _plain.loads(memo)["step"])]


def amend(inventory: Inventory, memos: list[bytes]) -> list[list[float]]:
    """Returns the first worker's rates, by optimizer. Raises BadInput, on every worker, if they
    cannot end with the same model."""
    read = [_plain.loads(memo) for memo in memos]
    _compare_parameters(inventory, read)
    tensors: dict[str, Tensor] = {}
    for memo in reversed(read):
        tensors |= memo["tensors"]
    exact = inventory.counts | inventory.constants
    for name in sorted({name for memo in read for name in memo["names"]}):
        if name not in tensors:
            raise BadInput(
                f"{name} was changed or pruned on some workers but not on the first, so they would end with different models; treat it alike on all"
            )
        if name in exact:
            overwrite(exact[name], tensors[name])
    for name, place in inventory.parameters.items():
        if ranges := [memo["ranges"][name] for memo in read if name in memo["ranges"]]:
            lows, highs = zip(*ranges, strict=True)
            Constraint(max(lows), min(highs), tensors.get(name)).impose(place.tensor)
    return list(read[0]["rates"]) if read else []


def _compare_parameters(inventory: Inventory, read: list[dict[str, Any]]) -> None:
    numbers = [memo["projections"] for memo in read if memo["projections"] is not None]
    if len(numbers) < 2:
        return
    spreads = torch.stack(numbers).amax(0) - torch.stack(numbers).amin(0)
    for (name, place), spread in zip(inventory.parameters.items(), spreads, strict=True):
        # Unlike machines round an optimizer's steps differently.
        tolerance = max(1e-3, 4 * torch.finfo(place.tensor.dtype).eps)
        if not spread <= tolerance * float(_shards.whole(place.tensor).float().norm()) + 1e-6:
            raise BadInput(
                f"the workers have ended with different values of {name}; under BSP, whatever changes it outside step() must be the same on all"
            )


def overwrite(place: Place, values: Tensor) -> None:
    tensor = place.tensor
    if _shards.is_sharded(tensor):
        _shards.local(tensor).copy_(_shards.local(_shards.sharded_like(tensor, values)))
    elif tensor.shape == values.shape and tensor.layout == torch.strided:
        tensor.data.copy_(values)
    else:
        tensor.data = values.to(tensor.device)
