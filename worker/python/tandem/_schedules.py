"""An optimizer's rates and schedulers, on their way to and from joiners and checkpoints."""

import gc
import inspect
import math
import warnings
from collections.abc import Mapping
from itertools import chain, repeat
from typing import Any

import torch
from torch import Tensor
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from tandem._groups import assign, is_number, settings_of
from tandem._plain import plain_items

# A schedule that is a function is known by its values at these steps.
_PROBED_STEPS = [digit * 10**power for power in range(7) for digit in (1, 2, 5)]
# Arguments that PyTorch's schedulers keep under other names.
_DERIVED_SETTINGS = {"base_lrs", "total_size", "step_ratio", "_schedule_phases", "min_lrs"}


def _probe(function: Any, step: int) -> str:
    try:
        return f"{float(function(step)):.6g}"
    except (ArithmeticError, LookupError, ValueError, AssertionError):
        return "undefined"


def _describe(scheduler: LRScheduler) -> dict[str, str]:
    """What it was made with, as texts by name."""
    arguments = set(inspect.signature(type(scheduler)).parameters) - {"last_epoch", "verbose"}
    fields = {
        name: dict(value) if isinstance(value, Mapping) else value
        for name, value in vars(scheduler).items()
        if name.lstrip("_") in arguments or name in _DERIVED_SETTINGS
    }
    texts = {name.lstrip("_"): repr(value) for name, value in plain_items(fields).items()}
    for step in _PROBED_STEPS if hasattr(scheduler, "lr_lambdas") else ():
        texts[f"factor at step {step}"] = ", ".join(
            _probe(function, step) for function in scheduler.lr_lambdas
        )
    return {"kind": type(scheduler).__name__} | texts


def _with_parts(scheduler: LRScheduler) -> list[LRScheduler]:
    parts = getattr(scheduler, "_schedulers", ())
    return [scheduler, *(inner for part in parts for inner in _with_parts(part))]


class Schedules:
    """Schedulers point at their optimizer and not the reverse, so they are searched for."""

    def __init__(self, optimizer: torch.optim.Optimizer, *, is_scheduled: bool = False) -> None:
        """With `is_scheduled`, schedulers may have changed the rates already."""
        self._optimizer = optimizer
        # As the program gave them, before any scheduler.
        self._given = [
            {k: float(v) for k, v in group.items() if isinstance(v, float | Tensor)}
            for group in settings_of(optimizer)
        ]
        for given in self._given if is_scheduled else ():
            if "initial_lr" in given:
                given["lr"] = given.pop("initial_lr")
        self._found: list[LRScheduler] | None = None
        self._pending: dict[str, Any] | None = None
        # The schedulers' counts at the last three updates, oldest first.
        self._counts: list[dict[int, int]] = []
        self._peak_rate = 0.0
        self._follows_metric = False

    def _search(self) -> list[LRScheduler]:
        """In an order that is the same in every copy of the program."""
        groups = self._optimizer.param_groups
        self._found = None
        found = [
            each
            for each in gc.get_objects()
            if issubclass(type(each), LRScheduler)
            and getattr(getattr(each, "optimizer", None), "param_groups", None) is groups
        ]
        parts = [part for each in found for part in getattr(each, "_schedulers", ())]
        outer = sorted(
            (each for each in found if each not in parts),
            key=lambda each: list(_describe(each).values()),
        )
        return [part for each in outer for part in _with_parts(each)]

    def are_all_among(self, driven: list[LRScheduler]) -> bool:
        """Whether each scheduler that counts steps is one of those."""
        return all(each in driven for each in _self_driven(self._search()))

    @property
    def follows_metric(self) -> bool:
        """As of the last update."""
        return self._follows_metric

    def on_update(self) -> None:
        if self._found is None:
            self._found = self._search()
            self._follows_metric = any(isinstance(each, ReduceLROnPlateau) for each in self._found)
        self._counts = [*self._counts[-2:], {id(each): each.last_epoch for each in self._found}]

    def share_of_peak_rate(self) -> float:
        """The highest of the groups' rates, over the highest that it has been at such a call."""
        rates = [group.get("lr") for group in self._optimizer.param_groups]
        rate = max((float(each) for each in rates if isinstance(each, float | Tensor)), default=0.0)
        if not 0 <= rate < math.inf:
            return 1.0
        self._peak_rate = max(self._peak_rate, rate)
        return rate / self._peak_rate if self._peak_rate > 0 else 1.0

    def _is_behind(self, scheduler: LRScheduler) -> bool:
        """Whether the loop steps it after each update, and has not done so after the last."""
        counts = [each.get(id(scheduler)) for each in self._counts]
        now = scheduler.last_epoch
        return len(counts) > 1 and counts == list(range(now - len(counts) + 1, now + 1))

    def save(self, *, mid_step: bool) -> dict[str, Any]:
        """Without `mid_step`, the loop may not have run since the last update."""
        if self._pending is not None:
            return self._pending
        schedulers = self._search()
        parts = [part for each in schedulers for part in getattr(each, "_schedulers", ())]
        return {
            "given": self._given,
            "peak_rate": self._peak_rate,
            "groups": settings_of(self._optimizer),
            "schedulers": [plain_items(vars(each)) for each in schedulers],
            "described": [_describe(each) for each in schedulers],
            "behind": [
                not mid_step and each not in parts and self._is_behind(each) for each in schedulers
            ],
        }

    def load(self, saved: dict[str, Any]) -> None:
        """It takes effect at the next `settle`, since a scheduler made later would undo it."""
        self._pending = saved

    def changes(self) -> list[str]:
        """How the program's settings differ from those that have been loaded."""
        saved = self._pending
        if saved is None or "described" not in saved:
            return []
        changes = [
            f"the optimizer's {name} was {then.get(name)} and is {now.get(name)}"
            for then, now in zip(saved["given"], self._given, strict=False)
            for name in then | now
            if then.get(name) != now.get(name)
        ]
        before, after = saved["described"], [_describe(each) for each in self._search()]
        # A scheduler of an earlier phase may or may not still be in memory.
        gone = [each for each in before if each not in after]
        new = [each for each in after if each not in before]
        if gone and new:
            name = next(key for key in gone[0] | new[0] if gone[0].get(key) != new[0].get(key))
            changes.append(
                f"the scheduler's {name} was {gone[0].get(name)} and is {new[0].get(name)}"
            )
        elif bool(before) != bool(after):
            changes.append(
                f"a {(before or after)[0]['kind']} was {'removed' if before else 'added'}"
            )
        return list(dict.fromkeys(changes))

    def settle(self) -> None:
        if self._pending is None:
            return
        saved, self._pending = self._pending, None
        schedulers = self._search()
        count = len(saved["schedulers"])
        described = saved.get("described") or [_describe(each) for each in schedulers[:count]]
        states = list(
            zip(
                described, saved["schedulers"], saved.get("behind") or [False] * count, strict=False
            )
        )
        matches = [
            (each, next((state for state in states if state[0] == _describe(each)), None))
            for each in schedulers
        ]
        # The script has accepted another schedule, which goes on from the same step.
        replaced = "described" in saved and not any(state for _, state in matches)
        with warnings.catch_warnings(action="ignore"):
            if replaced and (schedulers or states):
                return self._replay(schedulers, saved["schedulers"])
            # A loop that steps a scheduler once an epoch has done so for the epochs it found empty.
            reached = {id(each): each.last_epoch for each in schedulers}
            ratios = self._restore_groups(saved)
            self._peak_rate = saved.get("peak_rate", 0.0) * max(ratios)
            for scheduler, state in matches:
                if state is not None:
                    _restore_scheduler(scheduler, state[1], ratios)
            for scheduler, state in matches:
                if state is not None and state[2]:
                    scheduler.step()
            for scheduler in _self_driven(schedulers):
                advance(scheduler, reached[id(scheduler)])

    def _restore_groups(self, saved: dict[str, Any]) -> list[float]:
        """Settings that the program has changed since, such as a lower rate, stay changed. Returns
        the factor on each group's rate."""
        ratios = []
        # A group that was added in mid-job has no given settings.
        for group, settings, now, then in zip(
            self._optimizer.param_groups,
            saved["groups"],
            chain(self._given, repeat({})),
            chain(saved["given"], repeat({})),
            strict=False,
        ):
            ratios.append(now["lr"] / then["lr"] if "lr" in now and then.get("lr") else 1)
            rates = {
                k: settings[k] * ratios[-1]
                for k in ("lr", "initial_lr")
                if is_number(settings.get(k))
            }
            assign(
                group,
                {k: v for k, v in settings.items() if is_number(v) and now.get(k) == then.get(k)}
                | rates,
            )
        return ratios

    @staticmethod
    def _replay(schedulers: list[LRScheduler], saved: list[dict[str, Any]]) -> None:
        steps = max((fields.get("last_epoch", 0) for fields in saved), default=0)
        for scheduler in _self_driven(schedulers):
            advance(scheduler, steps)


def _self_driven(schedulers: list[LRScheduler]) -> list[LRScheduler]:
    """Those that are no part of another, and need no metric to be stepped."""
    parts = [part for each in schedulers for part in getattr(each, "_schedulers", ())]
    return [
        each for each in schedulers if each not in parts and not isinstance(each, ReduceLROnPlateau)
    ]


def _restore_scheduler(scheduler: LRScheduler, fields: dict[str, Any], ratios: list[float]) -> None:
    vars(scheduler).update(fields)
    if "base_lrs" in fields:
        scheduler.base_lrs = [
            rate * ratio
            for rate, ratio in zip(fields["base_lrs"], chain(ratios, repeat(1)), strict=False)
        ]


def advance(scheduler: LRScheduler, steps: int) -> None:
    # OneCycleLR refuses to go beyond its end.
    for _ in range(scheduler.last_epoch, min(steps, getattr(scheduler, "total_steps", steps))):
        scheduler.step()
