"""Values that can be loaded without running code, as bytes."""

import io
from typing import Any

import torch
from torch import Tensor


def plain(value: Any) -> Any:
    """Raises TypeError for what only pickle could carry."""
    if value is None or type(value) in (bool, int, str) or isinstance(value, Tensor):
        return value
    if isinstance(value, float):
        return float(value)
    if type(value) in (list, tuple):
        return type(value)(plain(item) for item in value)
    if type(value) is dict:
        return {key: plain(item) for key, item in value.items()}
    raise TypeError(type(value))


def plain_items(fields: dict[str, Any]) -> dict[str, Any]:
    kept = {}
    for name, value in fields.items():
        try:
            kept[name] = plain(value)
        except TypeError:
            continue
    return kept


def dumps(values: dict[str, Any]) -> bytes:
    out = io.BytesIO()
    torch.save(values, out)
    return out.getvalue()


def loads(packed: bytes) -> dict[str, Any]:
    """No bytes give an empty dictionary."""
    return torch.load(io.BytesIO(packed), map_location="cpu", weights_only=True) if packed else {}
