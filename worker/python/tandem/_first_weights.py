"""Tells whether a program starts from the weights that a job started from."""

from typing import Any

import torch
from torch import Tensor

from tandem import _shards
from tandem._tensors import Inventory

_SAMPLES = 128
# In standard errors. A model has thousands of tensors, and none may fail by chance.
_TOLERANCE = 6


def describe(inventory: Inventory) -> dict[str, Any]:
    """Each parameter's mean, its deviation and a few of its values."""
    rows = torch.zeros(len(inventory.parameters), 2 + _SAMPLES)
    for row, place in zip(rows, inventory.parameters.values(), strict=True):
        flat = _shards.whole(place.tensor).reshape(-1)
        deviation, mean = torch.std_mean(flat.float(), correction=0)
        sample = flat[:: max(len(flat) // _SAMPLES, 1)][:_SAMPLES]
        row[: 2 + len(sample)] = torch.cat([mean[None], deviation[None], sample.float()]).cpu()
    # With no call of manual_seed, PyTorch draws a seed of 64 bits.
    return {"rows": rows, "seeded": torch.initial_seed() < 1 << 32}


def _is_redrawn(then: Tensor, now: Tensor, size: int) -> bool:
    """Whether the two could be independent draws from one distribution."""
    scale = float(torch.maximum(then[1], now[1]))
    if size < 16:
        return size == 1 or bool(then[1] > 0 and now[1] > 0)
    count = min(size, _SAMPLES)
    correlation = torch.corrcoef(torch.stack([then[2 : 2 + count], now[2 : 2 + count]]))[0, 1]
    return bool(
        (then[:2] - now[:2]).abs().max() <= _TOLERANCE * scale * (2 / size) ** 0.5
        and not correlation.abs() > _TOLERANCE / count**0.5
    )


def changes(
    inventory: Inventory, then: dict[str, Any], now: dict[str, Any], *, same_worker: bool
) -> list[str]:
    """A program that sets no seed draws other weights each time, and so may each worker of one that
    does. That is no change."""
    may_redraw = not (same_worker and then["seeded"] and now["seeded"])
    for (name, place), old, new in zip(
        inventory.parameters.items(), then["rows"], now["rows"], strict=True
    ):
        if torch.allclose(old, new, rtol=1e-4, atol=1e-5 * float(old[1])):
            continue
        if not (may_redraw and _is_redrawn(old, new, place.tensor.numel())):
            return [f"{name} started from other values"]
    return []
