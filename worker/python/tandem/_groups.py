"""An optimizer's parameter groups and their settings."""

import zlib
from typing import Any

import torch
from torch import Tensor

from tandem._plain import plain_items


def settings_of(optimizer: torch.optim.Optimizer) -> list[dict[str, Any]]:
    return [
        plain_items({k: v for k, v in group.items() if k != "params"})
        for group in optimizer.param_groups
    ]


def parameters_of(optimizer: torch.optim.Optimizer) -> list[Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def kind_of(optimizers: list[torch.optim.Optimizer]) -> str:
    """The job's name for how the steps are scaled, which LOSP's defaults depend on."""
    sizes = [sum(each.numel() for each in parameters_of(optimizer)) for optimizer in optimizers]
    under_muon = sum(
        size
        for size, optimizer in zip(sizes, optimizers, strict=True)
        if any("Muon" in base.__name__ for base in type(optimizer).__mro__)
    )
    if 2 * under_muon > sum(sizes):
        return "muon"
    return "sgd" if isinstance(optimizers[0], torch.optim.SGD) else "adamw"


def is_number(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return all(is_number(item) for item in value)
    return isinstance(value, int | float | Tensor) and not isinstance(value, bool)


def assign(group: dict[str, Any], settings: dict[str, Any]) -> None:
    for name, value in settings.items():
        if isinstance(group.get(name), Tensor):
            group[name].fill_(float(value))
        else:
            group[name] = tuple(value) if isinstance(group.get(name), tuple) else value


def stop_rates_at_zero(optimizer: torch.optim.Optimizer) -> None:
    """A worker that takes over another's batches steps a falling schedule beyond its end."""
    for group in optimizer.param_groups:
        if "initial_lr" in group and group["initial_lr"] > 0 > group["lr"]:
            assign(group, {"lr": 0.0})


def method_of(optimizer: torch.optim.Optimizer, clip_norm: float | None) -> int:
    """Stands for what decides a step, and is not among a memo's numbers."""
    options = [
        [group.get(name) for name in ("amsgrad", "maximize", "nesterov", "centered")]
        for group in optimizer.param_groups
    ]
    return zlib.crc32(repr((type(optimizer).__name__, options, float(clip_norm or 0))).encode())


def numbers_of(optimizer: torch.optim.Optimizer) -> list[dict[str, Any]]:
    return [{k: v for k, v in group.items() if is_number(v)} for group in settings_of(optimizer)]


def rates_of(optimizer: torch.optim.Optimizer) -> list[float]:
    return [float(group["lr"]) for group in optimizer.param_groups if is_number(group.get("lr"))]


def set_rates(optimizer: torch.optim.Optimizer, rates: list[float]) -> None:
    for group, rate in zip(optimizer.param_groups, rates, strict=False):
        assign(group, {"lr": rate})
