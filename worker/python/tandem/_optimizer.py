"""The optimizer that makes a training loop one worker of a job."""

import atexit
import contextlib
import json
import os
import sys
from collections.abc import Callable, Collection
from dataclasses import replace
from types import TracebackType
from typing import Any, ClassVar, Self, SupportsFloat

import torch
from torch import nn
from torch.optim.lr_scheduler import LRScheduler

from tandem import _connect, _environment, _groups
from tandem._errors import BadInput
from tandem._exit import ExitWatch, is_clean_end
from tandem._settings import Setting, message_text, quoted, value_text
from tandem._site import Site
from tandem._step_hooks import StepHooks
from tandem._tensors import Thaws
from tandem._worker import Options, RefusedAsNew, Worker

# As tandem_set_step_weight allows.
_LARGEST_STEP_WEIGHT = 2**24


def _wrapped_attribute(name: str) -> Any:
    return property(
        lambda self: getattr(self.optimizer, name),
        lambda self, value: setattr(self.optimizer, name, value),
    )


class Optimizer(torch.optim.Optimizer):
    """Wraps `optimizer`, which trains `model`, and joins the job of that name. It returns once the
    job has its workers and `model` has the job's weights. docs/python.md explains the arguments."""

    # The one that a Sampler follows unless it is given another.
    latest: ClassVar["Optimizer | None"] = None
    _open: ClassVar[dict[str, "Optimizer"]] = {}

    param_groups = _wrapped_attribute("param_groups")
    state = _wrapped_attribute("state")
    defaults = _wrapped_attribute("defaults")

    def __init__(
        self,
        optimizer: torch.optim.Optimizer,
        model: nn.Module,
        *,
        job: str,
        coordinator: str | None = None,
        credentials: str | os.PathLike[str] | None = None,
        workers: int | None = None,
        min_workers: int | None = None,
        max_workers: int | None = None,
        batch_size: int | None = None,
        sync: Setting | None = None,
        push: Setting | None = None,
        pull: Setting | None = None,
        plan: Setting | None = None,
        table: Setting | None = None,
        checkpoint: Setting | None = None,
        clip_norm: float | None = None,
        buffers: Collection[str] | None = None,
        thaws: Thaws = None,
        offload: bool | None = None,
        store_model: bool = True,
        accept_changes: bool = False,
        site: str | None = None,
        share_with: Collection[str] = (),
        timeout: float = 120,
        peer_timeout: float = 1800,
    ) -> None:
        # The base class is not initialised: its groups, state and hooks are the wrapped one's.
        if not isinstance(optimizer, torch.optim.Optimizer) or not isinstance(model, nn.Module):
            raise BadInput("tandem.Optimizer takes an optimizer, and then its model")
        self.optimizer = optimizer
        self._refuse_a_second_wrapper(job)
        processes = Site(model, optimizer)
        launched = _connect.rank_of_worker(processes, workers)
        texts = {
            "job.name": job,
            "coordinator": coordinator or _environment.coordinator(credentials),
            "credentials": credentials or _environment.credentials(),
            "site": site,
        }
        numbers = {
            "job.workers": launched.workers,
            "job.min_workers": min_workers,
            "job.max_workers": max_workers,
            "job.batch_size": batch_size,
            "job.model.guest.store": store_model,
            "rank": launched.rank,
            "processes": processes.size,
            "restarted": _environment.restarted(),
            "threads": torch.get_num_threads(),
            "timeout": timeout,
            "peer_timeout": peer_timeout,
        }
        messages = {
            "sync": sync,
            "push": push,
            "pull": pull,
            "plan": plan,
            "table": table,
            "checkpoint": checkpoint,
        }
        fields = (
            {path: quoted(text) for path, text in texts.items() if text is not None}
            | {path: str(number) for path, number in numbers.items() if number is not None}
            | {
                f"job.{name}": message_text(each)
                for name, each in messages.items()
                if each is not None
            }
        )
        if share_with:
            names = [share_with] if isinstance(share_with, str) else sorted(share_with)
            fields["job.share_with"] = value_text(names)
        options = Options(fields, batch_size, clip_norm, buffers, thaws, offload, accept_changes)
        try:
            self._worker = _join(optimizer, model, processes, options)
        except BaseException:
            processes.disconnect()
            raise
        self.job_id = self._worker.job_id
        StepHooks(self._worker)
        self._exit = ExitWatch()
        self._worker.on_leaving += [
            self._exit.close,
            processes.disconnect,
            lambda: atexit.unregister(self._at_exit),
            lambda: Optimizer._open.pop(job, None),
        ]
        atexit.register(self._at_exit)
        Optimizer.latest = Optimizer._open[job] = self

    def _refuse_a_second_wrapper(self, job: str) -> None:
        own = {id(parameter) for parameter in _groups.parameters_of(self.optimizer)}
        for name, other in Optimizer._open.items():
            shares = any(id(parameter) in own for parameter in other._worker.model.parameters())
            if other._worker.session.open and (shares or name == job):
                raise BadInput(
                    f"this process is a worker of job {name} already, and needs one tandem.Optimizer for it. Give that one all the "
                    "models, in an nn.ModuleList, and leave the other optimizers unwrapped; or close() it first"
                )

    @torch.compiler.disable
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Takes a step, and this worker's part in any round that is due."""
        return self._worker.step(closure)

    def set_step_weight(self, weight: int | torch.Tensor) -> None:
        """What the next step counts for in the mean over the workers, such as the tokens that its
        loss is a mean of. Otherwise it counts 1 for each of its processes."""
        most = _LARGEST_STEP_WEIGHT
        number = weight.item() if isinstance(weight, torch.Tensor) else weight
        if not 0 <= number <= most or number != int(number):
            raise BadInput(
                f"a step's weight is {number}, and must be a whole number from 0 to {most}"
            )
        self._worker.step_weight = int(number)

    @property
    def global_step(self) -> int:
        """The job's steps so far, as a mean over the `workers` that it is meant for. Until its first
        step a loop with no Sampler gets its own count, since its schedulers go on from there and
        the other workers may be ahead."""
        worker = self._worker
        worker.resume_guard.step_was_read = True
        if not worker.has_stepped and (own := worker.progress.loop_step()) is not None:
            return own
        return worker.job_step

    def drive(self, scheduler: LRScheduler) -> None:
        """Steps `scheduler` to global_step from now on, in place of the loop's own scheduler.step()."""
        if isinstance(scheduler, torch.optim.lr_scheduler.ReduceLROnPlateau):
            raise BadInput("ReduceLROnPlateau follows a metric and not the step; step it yourself")
        self._worker.driven.append(scheduler)
        self._worker.settle_schedules()

    def log(self, **values: SupportsFloat) -> None:
        """Shows these in the job's status, its page and TensorBoard. `loss` is the training loss."""
        for name, value in values.items():
            number = value.item() if isinstance(value, torch.Tensor) else float(value)
            self._worker.session.call("log", name.encode(), number)

    def status(self) -> dict[str, Any]:
        """This worker's figures, as in `workers` of the job's status."""
        session = self._worker.session
        status: dict[str, Any] = json.loads(
            session.text("status") if session.open else self._worker.final_status
        )
        return status

    def global_model(self) -> contextlib.AbstractContextManager[None]:
        """Inside, the model has the job's weights as of the last round, for evaluation or saving."""
        return self._worker.global_model()

    def close(self, *, wait: bool | None = None) -> None:
        """Says that this worker has no more batches, and waits until none has. The model then has
        the job's final weights. With `wait=False`, and by default while an exception is being
        handled, the worker has not finished: it leaves once its steps are with the others or in a
        checkpoint."""
        if self._worker.session.open:
            self._worker.close(
                finished=self._has_finished(is_clean_end(sys.exception())) if wait is None else wait
            )

    def _has_finished(self, ends_cleanly: bool) -> bool:
        """A program whose own handler has had a stop signal ends cleanly too."""
        return ends_cleanly and not self._worker.signals.program_was_told

    def _at_exit(self) -> None:
        self.close(wait=self._has_finished(self._exit.is_clean()))

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.close(wait=self._has_finished(is_clean_end(error)))

    def zero_grad(self, set_to_none: bool = True) -> None:
        self.optimizer.zero_grad(set_to_none)

    def state_dict(self) -> dict[str, Any]:
        state: dict[str, Any] = self.optimizer.state_dict()
        return state

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.optimizer.load_state_dict(state_dict)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        self.optimizer.add_param_group(param_group)

    def __getattr__(self, name: str) -> Any:
        # A GradScaler must unscale the gradients itself, and not leave that to a fused optimizer.
        if name in ("optimizer", "_step_supports_amp_scaling"):
            raise AttributeError(name)
        return getattr(self.optimizer, name)

    def __getstate__(self) -> dict[str, Any]:
        raise BadInput("a tandem.Optimizer cannot be pickled or copied; save its state_dict()")

    def __repr__(self) -> str:
        return f"tandem.Optimizer({self.optimizer!r})"


def _join(
    optimizer: torch.optim.Optimizer, model: nn.Module, site: Site, options: Options
) -> Worker:
    """A worker that is refused tries again as release 0.2 would have, whose checkpoint it may be."""
    try:
        return Worker(optimizer, model, site, options)
    except RefusedAsNew as error:
        with contextlib.suppress(BadInput):
            return Worker(optimizer, model, site, replace(options, as_released=True))
        raise BadInput(str(error)) from None
