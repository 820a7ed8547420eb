"""Keeps weights that a program loads in mid-job from being taken for an update."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor, nn

from tandem import _shards
from tandem._errors import BadInput
from tandem._hooks import Hook
from tandem._tensors import Inventory


class LoadGuard:
    """A program may load other weights to test them, as long as it loads its own back before the
    next step."""

    def __init__(self, inventory: Inventory, before_load: Callable[[], bool]) -> None:
        """`before_load` may raise, and otherwise says whether the load is to be watched."""
        self._parameters = inventory.parameters
        self._before_load = before_load
        self._kept: dict[str, Tensor] = {}
        owners: dict[nn.Module, list[str]] = {}
        for name, place in self._parameters.items():
            owners.setdefault(place.module, []).append(name)
        self._hooks = [
            module._register_load_state_dict_pre_hook(Hook(functools.partial(self._keep, names)))
            for module, names in owners.items()
        ]

    def _keep(self, names: list[str], *_: object) -> None:
        if self._before_load():
            for name in names:
                if name not in self._kept:
                    self._kept[name] = _shards.local(self._parameters[name].tensor).to(
                        "cpu", copy=True
                    )

    def undo(self) -> str | None:
        """Puts back the weights from before any load, and names the first that was different."""
        differing = None
        for name, values in self._kept.items():
            tensor = _shards.local(self._parameters[name].tensor)
            if not torch.equal(tensor.cpu(), values):
                tensor.data.copy_(values)
                differing = differing or name
        self._kept = {}
        return differing

    def check(self) -> None:
        if name := self.undo():
            raise BadInput(
                f"other values were loaded into {name} in mid-job, and have been dropped; load weights before making the tandem.Optimizer, or after close()"
            )

    def close(self) -> None:
        for hook in self._hooks:
            hook.remove()
