"""A job that a framework joins on a script's behalf: its settings, and which worker reports and
saves."""

import contextlib
import inspect
import logging
import math
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.optim.lr_scheduler import LRScheduler

from tandem import _environment
from tandem._deal import Deal
from tandem._errors import BadInput
from tandem._native import Counter
from tandem._optimizer import Optimizer
from tandem._tensors import unwrapped

_log = logging.getLogger("tandem")
_SETTINGS = {"processes", *inspect.signature(Optimizer).parameters} - {"optimizer", "model"}
# The job's status takes 100 names, of up to 100 bytes, and the script may log some of its own.
_MOST_LOGGED_NAMES = 50
_LONGEST_LOGGED_NAME = 100


def take_settings(arguments: dict[str, Any]) -> dict[str, Any]:
    """Removes Tandem's arguments from among a framework's, and returns them."""
    return {name: arguments.pop(name) for name in _SETTINGS & set(arguments)}


def _default_name(hint: str | None) -> str:
    name = Path(hint or "").name or Path(sys.argv[0]).stem
    return re.sub(r"[^A-Za-z0-9_.-]+", "-", name).strip("-.")[:60] or "job"


def _export_needs_frozen(model: nn.Module) -> bool:
    """Whether from_pretrained could load the export only if that has the frozen parameters too."""
    model = unwrapped(model)
    return (
        hasattr(model, "save_pretrained")
        and not getattr(model, "peft_config", None)
        and not all(each.requires_grad for each in model.parameters())
    )


@contextlib.contextmanager
def _at_first_rates(optimizers: Sequence[torch.optim.Optimizer]) -> Iterator[None]:
    """A job compares a script's rates with those that it started with, and a rate from a
    framework's checkpoint would count as a change."""
    groups = [group for each in optimizers for group in each.param_groups if "initial_lr" in group]
    rates = [group["lr"] for group in groups]
    for group in groups:
        group["lr"] = group["initial_lr"]
    try:
        yield
    finally:
        for group, rate in zip(groups, rates, strict=True):
            group["lr"] = rate


class FrameworkJob:
    def __init__(self, settings: Mapping[str, Any]) -> None:
        self._settings = dict(settings)
        self._processes: int | None = self._settings.pop("processes", None)
        if self._processes is not None and self._processes < 1:
            raise BadInput("`processes` must be at least 1")
        self.optimizer: Optimizer | None = None
        # Whether the job had steps when this worker joined it.
        self.goes_on = False
        self._clips: dict[torch.optim.Optimizer, Callable[[], object]] = {}
        self._used_clips: set[torch.optim.Optimizer] = set()
        self._logged: set[str] = set()

    def _workers(self, site_size: int) -> int:
        launched = _environment.workers() if site_size == 1 else _environment.site_count()
        return self._settings.get("workers") or launched or 1

    def processes(self, site_size: int) -> int:
        """Those of the DDP run that the job stands for."""
        return self._processes or self._workers(site_size) * site_size

    def reports(self, site_size: int) -> bool:
        """Whether this is the worker that prints and feeds the loggers. After the job it is the one
        that saves, since scripts put their last save under that condition."""
        if self.optimizer is not None and not self.is_open:
            return self.saves(site_size)
        return not (_environment.rank() if site_size == 1 else _environment.site_rank())

    def saves(self, site_size: int) -> bool:
        """Whether this is the worker that writes files: the first of those that the job has."""
        if self.optimizer is None:
            return self.reports(site_size)
        return self.optimizer._worker.progress.turn == 0

    @property
    def is_open(self) -> bool:
        return self.optimizer is not None and self.optimizer._worker.session.open

    @property
    def averages_gradients(self) -> bool:
        return self.optimizer is not None and self.is_open and self.optimizer._worker.averages

    def join(
        self,
        optimizers: Sequence[torch.optim.Optimizer],
        model: nn.Module,
        deal: Deal,
        *,
        schedulers: Sequence[Any],
        loaded_step: int | None,
        name_hint: str | None = None,
    ) -> Optimizer:
        """Wraps the first optimizer. `loaded_step` is that of the framework's checkpoint, if one has
        been loaded. A new job starts there, and a job that has steps goes on from its own."""
        defaults = {
            "job": _default_name(name_hint),
            "batch_size": deal.source.examples_in_step,
            "thaws": True if _export_needs_frozen(model) else None,
            "accept_changes": loaded_step is not None,
        }
        with _at_first_rates(optimizers):
            self.optimizer = Optimizer(optimizers[0], model, **(defaults | self._settings))
        worker = self.optimizer._worker
        self.goes_on = worker.progress.job_steps > 0
        self._clips, self._used_clips = {}, set()
        worker.hooks += [each.register_step_pre_hook(self._clip) for each in optimizers]
        self._check_processes(deal)
        deal.join(worker, 0 if self.goes_on else loaded_step or 0)
        if self.goes_on and loaded_step is not None:
            _log.warning(
                "tandem: the job's own state takes the place of the checkpoint that was loaded; to start from that one, give the job another name"
            )
            # The job's schedules are only ever advanced to those of the script.
            for each in schedulers:
                if isinstance(each, LRScheduler):
                    each.last_epoch = 0
        return self.optimizer

    def _check_processes(self, deal: Deal) -> None:
        assert self.optimizer is not None
        worker = self.optimizer._worker
        found, workers = worker.progress.turns, worker.session.count(Counter.TURNS)
        is_whole = not self.goes_on and workers == self._workers(worker.site.size)
        if is_whole and self._processes is None and found != deal.processes:
            worker.leave_at_once()
            raise BadInput(
                f"the job's sites differ in size, so its steps could not be counted before it started; pass processes={found}, their sum"
            )

    def clip_the_mean(self, optimizer: torch.optim.Optimizer, clip: Callable[[], object]) -> None:
        """Has `clip` called before each of that optimizer's updates, when the gradient is the mean.
        Those include the updates that this worker only follows, after its own loop has ended."""
        self._clips[optimizer] = clip
        self._used_clips.discard(optimizer)

    def forget_used_clips(self) -> None:
        """For a loop that asks anew for each step that is to be clipped."""
        while self._used_clips:
            del self._clips[self._used_clips.pop()]

    def _clip(self, optimizer: torch.optim.Optimizer, *_: object) -> None:
        if optimizer in self._clips:
            self._clips[optimizer]()
            self._used_clips.add(optimizer)

    def global_model(self) -> contextlib.AbstractContextManager[None]:
        return self.optimizer.global_model() if self.optimizer else contextlib.nullcontext()

    def log(self, values: Mapping[str, Any]) -> None:
        """Shows the finite numbers among them in the job's status."""
        if self.optimizer is None or not self.is_open:
            return
        for name, value in values.items():
            if isinstance(value, torch.Tensor) and value.numel() == 1:
                value = value.item()
            has_room = name in self._logged or len(self._logged) < _MOST_LOGGED_NAMES
            fits = has_room and 0 < len(name.encode()) <= _LONGEST_LOGGED_NAME
            if fits and isinstance(value, int | float) and math.isfinite(value):
                self._logged.add(name)
                self.optimizer.log(**{name: value})

    def finish(self) -> None:
        """Waits for the other workers. The model then has the job's final weights."""
        if self.optimizer is not None:
            self.optimizer.close()

    def leave(self) -> None:
        """Leaves the job unfinished, if it is open."""
        if self.optimizer is not None:
            self.optimizer.close(wait=False)
