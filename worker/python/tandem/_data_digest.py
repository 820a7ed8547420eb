"""A digest of a data set, from a few rows of what it holds in memory.

It never indexes a data set of the user's own, which could open files or draw random numbers."""

import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from tandem._tensors import bytes_of

_ROWS = 64
_DEPTH = 4


def _is_indexable(value: Any) -> bool:
    package = type(value).__module__.partition(".")[0]
    if package == "datasets":
        return hasattr(value, "format") and value.format["type"] != "custom"
    return isinstance(value, list | tuple | range) or package == "numpy"


def _pieces(value: Any, depth: int) -> Iterator[bytes]:
    """Where a file lies is no part of the data, so a path counts by its last name."""
    if isinstance(value, Tensor) and value.layout == torch.strided:
        flat = value.reshape(-1) if value.is_contiguous() else value[:1].reshape(-1)
        yield bytes_of(flat[:: max(len(flat) // _ROWS**2, 1) | 1])
    elif isinstance(value, str | os.PathLike):
        text = os.fsencode(value)
        yield os.path.basename(text) if os.path.isabs(text) else text
    elif isinstance(value, int | float) or getattr(value, "ndim", None) == 0:
        yield str(value).encode()
    elif depth == 0:
        return
    elif isinstance(value, Mapping):
        yield from _rows(list(value.values()), depth)
    elif _is_indexable(value) and hasattr(value, "__len__"):
        yield from _rows(value, depth)
    elif isinstance(value, torch.utils.data.Dataset) or depth == _DEPTH:
        # Single values among its attributes are settings and counters.
        for field in getattr(value, "__dict__", {}).values():
            if not isinstance(field, str | os.PathLike | int | float):
                yield from _pieces(field, depth - 1)


def _rows(rows: Sequence[Any], depth: int) -> Iterator[bytes]:
    most = _ROWS if depth >= _DEPTH - 1 else 8
    for index in range(0, len(rows), max(len(rows) // most, 1)):
        yield from _pieces(rows[index], depth - 1)


def digest_of(dataset: object) -> str:
    digest = hashlib.sha256()
    for piece in _pieces(dataset, _DEPTH):
        digest.update(piece)
    return digest.hexdigest()[:12]
