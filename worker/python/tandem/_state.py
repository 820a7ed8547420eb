"""What a worker has besides its weights: it goes to joiners and into checkpoints, and in brief with
each gradient under BSP."""

import gc
import io
import json
import zlib
from typing import Any

import torch
from torch import Tensor
from torch.optim.lr_scheduler import LRScheduler

from tandem._errors import BadInput
from tandem._tensors import Inventory

# Checkpoints hold this state, so a later version must go on reading it.
FORMAT_VERSION = 1


def _plain(value: Any) -> Any:
    """Raises TypeError for what only pickle could carry, since loading that would run code."""
    if value is None or type(value) in (bool, int, str) or isinstance(value, Tensor):
        return value
    if isinstance(value, float):
        return float(value)
    if type(value) in (list, tuple):
        return type(value)(_plain(item) for item in value)
    if type(value) is dict:
        return {key: _plain(item) for key, item in value.items()}
    raise TypeError(type(value))


def _plain_items(fields: dict[str, Any]) -> dict[str, Any]:
    kept = {}
    for name, value in fields.items():
        try:
            kept[name] = _plain(value)
        except TypeError:
            continue
    return kept


def _group_settings(optimizer: torch.optim.Optimizer) -> list[dict[str, Any]]:
    return [
        _plain_items({k: v for k, v in group.items() if k != "params"})
        for group in optimizer.param_groups
    ]


class Schedules:
    """The schedulers of an optimizer. They point at it and not the reverse, so they are searched for."""

    def __init__(self, optimizer: torch.optim.Optimizer) -> None:
        self._optimizer = optimizer
        # As the program gave them, before any scheduler.
        self._given = [
            {k: float(v) for k, v in group.items() if isinstance(v, float | Tensor)}
            for group in _group_settings(optimizer)
        ]
        self._found: list[LRScheduler] | None = None
        self._pending: dict[str, Any] | None = None

    def _schedulers(self) -> list[LRScheduler]:
        if self._found is None:
            groups = self._optimizer.param_groups
            found = [
                each
                for each in gc.get_objects()
                if issubclass(type(each), LRScheduler)
                and getattr(getattr(each, "optimizer", None), "param_groups", None) is groups
            ]
            # An order that is the same in every copy of the program.
            parts = [part for each in found for part in getattr(each, "_schedulers", ())]
            outer = sorted(
                (each for each in found if each not in parts), key=lambda each: type(each).__name__
            )
            self._found = [part for each in outer for part in self._with_parts(each)]
        return self._found

    def _with_parts(self, scheduler: LRScheduler) -> list[LRScheduler]:
        parts = getattr(scheduler, "_schedulers", ())
        return [scheduler, *(inner for part in parts for inner in self._with_parts(part))]

    def save(self) -> dict[str, Any]:
        if self._pending is not None:
            return self._pending
        # Before the first step, the program may not have made its schedulers yet.
        schedulers, self._found = self._schedulers(), None
        return {
            "given": self._given,
            "groups": _group_settings(self._optimizer),
            "schedulers": [_plain_items(vars(each)) for each in schedulers],
        }

    def load(self, saved: dict[str, Any]) -> None:
        """It takes effect at the next `settle`, since a scheduler made later would undo it."""
        self._pending = saved

    def settle(self) -> None:
        if self._pending is None:
            return
        saved, self._pending = self._pending, None
        # Settings that the program has changed since, such as a lower rate, stay changed.
        ratios = []
        for group, settings, now, then in zip(
            self._optimizer.param_groups, saved["groups"], self._given, saved["given"], strict=True
        ):
            ratios.append(now["lr"] / then["lr"] if "lr" in now and then.get("lr") else 1)
            rates = {
                k: settings[k] * ratios[-1]
                for k in ("lr", "initial_lr")
                if _is_number(settings.get(k))
            }
            _assign(
                group,
                {k: v for k, v in settings.items() if _is_number(v) and now.get(k) == then.get(k)}
                | rates,
            )
        for scheduler, fields in zip(self._schedulers(), saved["schedulers"], strict=False):
            vars(scheduler).update(fields)
            if "base_lrs" in fields:
                scheduler.base_lrs = [
                    rate * ratio for rate, ratio in zip(fields["base_lrs"], ratios, strict=True)
                ]


def _is_number(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return all(_is_number(item) for item in value)
    return isinstance(value, int | float | Tensor) and not isinstance(value, bool)


def _assign(group: dict[str, Any], settings: dict[str, Any]) -> None:
    for name, value in settings.items():
        if isinstance(group.get(name), Tensor):
            group[name].fill_(float(value))
        else:
            group[name] = tuple(value) if isinstance(group.get(name), tuple) else value


def method_of(optimizer: torch.optim.Optimizer, clip_norm: float | None) -> int:
    """Stands for what decides a step, and is not among a memo's numbers."""
    options = [
        [group.get(name) for name in ("amsgrad", "maximize", "nesterov", "centered")]
        for group in optimizer.param_groups
    ]
    return zlib.crc32(repr((type(optimizer).__name__, options, float(clip_norm or 0))).encode())


def write_memo(optimizer: torch.optim.Optimizer, method: int, used: list[bool]) -> bytes:
    groups = [
        {k: v for k, v in group.items() if _is_number(v)} for group in _group_settings(optimizer)
    ]
    mask = sum(1 << i for i, is_used in enumerate(used) if is_used)
    return json.dumps([groups, f"{mask:x}", method], default=float, separators=(",", ":")).encode()


def obey_memos(
    optimizer: torch.optim.Optimizer, method: int, memos: list[bytes], parameters: int
) -> list[bool]:
    """Gives the optimizer the first worker's rates, so that all take the same step whatever their
    schedulers say. Returns which parameters had a gradient on any worker."""
    read = [json.loads(memo) for memo in memos]
    if read[0][2] != method:
        raise BadInput("this worker has another optimizer or clip_norm than the job's first one")
    for group, settings in zip(optimizer.param_groups, read[0][0], strict=True):
        _assign(group, settings)
    mask = 0
    for _, used, _ in read:
        mask |= int(used, 16)
    return [bool(mask >> i & 1) for i in range(parameters)]


def pack(
    optimizer: torch.optim.Optimizer,
    schedules: Schedules,
    inventory: Inventory,
    *,
    moments: bool,
    constants: bool,
    started: bool,
) -> bytes:
    state: dict[str, Any] = {
        "version": FORMAT_VERSION,
        "tensors": {
            name: tensor.detach()
            for name, tensor in (
                inventory.counts | (inventory.constants if constants else {})
            ).items()
        },
        "all_constants": constants,
    }
    if started:
        state["schedules"] = schedules.save()
    if moments and started:
        state["moments"] = {
            index: _plain_items(fields) for index, fields in optimizer.state_dict()["state"].items()
        }
    out = io.BytesIO()
    torch.save(state, out)
    return out.getvalue()


def unpack(
    packed: bytes, optimizer: torch.optim.Optimizer, schedules: Schedules, inventory: Inventory
) -> None:
    state = torch.load(io.BytesIO(packed), map_location="cpu", weights_only=True)
    if state["version"] > FORMAT_VERSION:
        raise BadInput("the job's state is from a newer release of tandem; upgrade this one")
    own = inventory.counts | (inventory.constants if state["all_constants"] else {})
    for name in own | state["tensors"]:
        mine, theirs = (
            f"{name} {list(each[name].shape)}" if name in each else "nothing"
            for each in (own, state["tensors"])
        )
        if mine != theirs:
            raise BadInput(
                f"this worker's model is not the job's: it has {mine} where the job has {theirs}"
            )
        own[name].data.copy_(state["tensors"][name])
    if "moments" in state:
        # Loading makes new groups, and schedulers and wrappers may hold the old ones.
        groups = optimizer.param_groups
        optimizer.load_state_dict(optimizer.state_dict() | {"state": state["moments"]})
        optimizer.param_groups = groups
    if "schedules" in state:
        schedules.load(state["schedules"])
