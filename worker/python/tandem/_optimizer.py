"""The optimizer that makes a training loop one worker of a job."""

import atexit
import contextlib
import json
import logging
import os
import sys
import threading
import warnings
from collections.abc import Callable, Collection, Iterator
from types import TracebackType
from typing import Any, ClassVar, Self, SupportsFloat

import torch
from torch import nn
from torch.optim.lr_scheduler import LRScheduler

from tandem import _environment, _groups, _last_memo, _schedules, _transformers
from tandem._embedding import Table
from tandem._errors import BadInput, Error, JobFailed, JobFinished
from tandem._exit import ExitWatch, is_clean_end
from tandem._flat_buffers import FlatBuffers
from tandem._load_guard import LoadGuard
from tandem._native import Action, Counter, Session
from tandem._progress import Progress
from tandem._settings import Setting, message_text, quoted
from tandem._signals import StopSignals
from tandem._state import State
from tandem._tensors import Inventory, other_optimizers
from tandem._watch import Watcher

_log = logging.getLogger("tandem")


class Optimizer(torch.optim.Optimizer):
    """Wraps `optimizer`, which trains `model`, and joins the job of that name. It returns once the
    job has its workers and `model` has the job's weights. docs/python.md explains the arguments."""

    # The one that a Sampler follows unless it is given another.
    latest: ClassVar["Optimizer | None"] = None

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
        store_model: bool = True,
        accept_changes: bool = False,
        site: str | None = None,
        timeout: float = 120,
        peer_timeout: float = 1800,
    ) -> None:
        # The base class is not initialised: its groups, state and hooks are the wrapped one's.
        if not isinstance(optimizer, torch.optim.Optimizer) or not isinstance(model, nn.Module):
            raise BadInput("tandem.Optimizer takes an optimizer, and then its model")
        self.optimizer = optimizer
        self._model = model
        self._thread = threading.current_thread()
        self._others = other_optimizers(model, optimizer)
        self._inventory = Inventory.of(model, [optimizer, *self._others], buffers)
        self._watcher = Watcher(self._inventory)
        self._progress = Progress()
        self._state = State(
            [optimizer, *self._others], self._inventory, self._watcher, self._progress, batch_size
        )
        self._clip_norm = clip_norm
        self._method = _groups.method_of(optimizer, clip_norm)
        self._accept_changes = accept_changes
        self._driven: list[LRScheduler] = []
        self._joined = False
        # Whether it has started from a checkpoint, and has taken no step since.
        self._resuming = False
        # Under BSP: the memo of its last step, and the other optimizers that may use its gradient.
        self._memo = b""
        self._others_due: set[int] = set()
        # The other optimizers that the loop has stepped. One from an earlier phase is not among them.
        self._others_stepped: set[int] = set()
        # What has gone wrong while the library was in the middle of a step, to be raised after it.
        self._failure: BaseException | None = None
        self._step_was_read = self._has_stepped = False
        # What its loop kept the weights to, once that has ended.
        self._constraints: dict[str, _last_memo.Constraint] = {}
        # Whether it holds a gradient that has not been applied.
        self._mid_step = False
        self._showing_global = False
        # Whether the next step is already under way, as it is after an interrupted one.
        self._in_step = False
        self._closing = self._in_last_round = False
        self._session = session = Session()
        self._final_status = "{}"

        texts = {
            "job.name": job,
            "coordinator": coordinator or _environment.coordinator(),
            "credentials": credentials or _environment.credentials(),
            "site": site,
        }
        numbers = {
            "job.workers": _environment.workers() if workers is None else workers,
            "job.min_workers": min_workers,
            "job.max_workers": max_workers,
            "job.batch_size": batch_size,
            "job.model.guest.store": store_model,
            "rank": _environment.given_rank(),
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
            "optimizer": _groups.kind_of([optimizer, *self._others]),
        }
        try:
            for path, text in texts.items():
                if text is not None:
                    session.set(path, quoted(text))
            for path, number in numbers.items():
                if number is not None:
                    session.set(path, str(number))
            for name, setting in messages.items():
                if setting is not None:
                    session.set(f"job.{name}", message_text(setting))
            self._table = Table(model, _groups.parameters_of(optimizer), session)
            if self._table and clip_norm is not None:
                raise BadInput(
                    "clip_norm cannot reach a tandem.Embedding's rows; call clip_grad_norm_"
                )
            self._connect()
            self._follow_library()
        except BaseException:
            session.close()
            raise
        self.job_id = session.text("job_id")
        self._workers = session.count(Counter.WORKERS)
        self._joined = True
        self._table.on_joined(self.job_id)
        Optimizer.latest = self
        self._hooks = [optimizer.register_step_pre_hook(self._refuse_own_step)]
        for other in self._others:
            self._hooks += [
                other.register_step_pre_hook(self._before_other_step),
                other.register_step_post_hook(self._after_other_step),
            ]
        self._loads = LoadGuard(self._inventory, self._before_load)
        self._exit = ExitWatch()
        self._signals = StopSignals(lambda: session.call("stop"))
        atexit.register(self._at_exit)
        if self._progress.job_steps > 0:
            _log.warning("tandem: job %s goes on from step %d", self.job_id, self._job_step)

    def _refuse_own_step(self, *_: object) -> None:
        if not self._in_step and not self._closing:
            raise BadInput("call step() on the tandem.Optimizer, and not on the one that it wraps")

    def _before_other_step(self, other: torch.optim.Optimizer, *_: object) -> None:
        if self._averages and id(other) not in self._others_due and not self._closing:
            raise BadInput(
                f"under BSP the gradients are averaged in the tandem.Optimizer's step(), so step the {type(other).__name__} after that"
            )
        self._others_due.discard(id(other))

    def _after_other_step(self, other: torch.optim.Optimizer, *_: object) -> None:
        self._others_stepped.add(id(other))
        self._watcher.after_other_optimizer(_groups.parameters_of(other))

    def _before_load(self) -> bool:
        if self._resuming and not self._showing_global:
            self._leave_at_once()
            raise BadInput(
                f"job {self.job_id} goes on from its own checkpoint, at step {self._job_step}, so no weights may be loaded; "
                "to go on, leave out the load or resume_from_checkpoint, and to start afresh, give the job another name"
            )
        return not self._showing_global

    def _refuse_changes(self, changes: list[str]) -> None:
        """A worker that is refused leaves the checkpoint as it is."""
        if not changes or not self._resuming:
            return
        text = f"job {self._session.text('job_id')} has this name and a checkpoint, but {'; '.join(changes)}"
        if self._accept_changes:
            self._state.accept_own_start()
            return _log.warning("tandem: %s", text)
        self._leave_at_once()
        raise BadInput(
            f"{text}. To go on, set that back or pass accept_changes=True; to start afresh, give the job another name"
        )

    def _refuse_a_loop_that_starts_over(self) -> None:
        knows_its_place = self._progress.cursors or self._step_was_read or self._job_step == 0
        if self._resuming and not knows_its_place and not self._accept_changes:
            self._leave_at_once()
            raise BadInput(
                f"job {self.job_id} has this name and a checkpoint, at step {self._job_step}, but this loop would take its first steps again. "
                "To go on, take the batches from a tandem.Sampler, start the loop at optimizer.global_step, or pass accept_changes=True; "
                "to start afresh, give the job another name"
            )

    def _connect(self) -> None:
        inventory, session = self._inventory, self._session
        for name, place in inventory.shared.items():
            session.register(name, place.tensor.shape, name in inventory.statistics)
        self._averages = bool(session.count(Counter.AVERAGES_GRADIENTS))
        constants_hash = inventory.constants_hash()

        def connect_on(device: torch.device) -> None:
            self._buffers = FlatBuffers(inventory, device, self._averages)
            self._buffers.lend()
            gradient = self._buffers.gradient
            session.set("device", device.type.upper())
            with self._on_device():
                session.call(
                    "connect",
                    self._buffers.weights.data_ptr(),
                    None if gradient is None else gradient.data_ptr(),
                    constants_hash,
                )
            self._buffers.move_in()

        devices = {place.tensor.device for place in inventory.parameters.values()}
        if len(devices) == 1 and (device := devices.pop()).type == "cuda":
            try:
                connect_on(device)
            except BadInput as error:
                # An error that is not the GPU's comes again on the CPU, and is raised from there.
                connect_on(torch.device("cpu"))
                warnings.warn(f"tandem encodes on the CPU: {error}", stacklevel=3)
        else:
            connect_on(torch.device("cpu"))

    def _on_device(self) -> contextlib.AbstractContextManager[Any]:
        weights = self._buffers.weights
        return torch.cuda.device(weights.device) if weights.is_cuda else contextlib.nullcontext()

    def _follow_library(self, closure: Callable[[], Any] | None = None) -> tuple[Action, Any]:
        """Does what the library asks, until it asks for a batch or the worker's part has ended.
        Returns which, and the closure's result."""
        session, result = self._session, None
        ends = (Action.COMPUTE, Action.DONE, Action.STOPPED)
        try:
            with self._on_device():
                while (action := session.step()) not in ends:
                    if action == Action.APPLY:
                        result = self._apply(closure)
                    elif action == Action.FLUSH:
                        self._buffers.lend()
                    elif action == Action.GIVE_STATE:
                        self._follow_job()
                        self._state.give(session, mid_step=self._mid_step)
                    elif action == Action.TAKE_STATE:
                        self._take_state()
                    elif action == Action.GIVE_LAST_MEMO:
                        self._give_last_memo()
                    elif action == Action.AMEND:
                        self._amend()
        except JobFailed as error:
            self._raise_failure()
            if name := self._buffers.first_not_finite():
                raise JobFailed(f"{error} ({name} is not finite)") from None
            raise
        finally:
            self._buffers.take_back()
        if action == Action.DONE and not self._closing:
            raise JobFinished("the job has finished without this worker's steps")
        self._follow_job()
        return action, result

    def _amend(self) -> None:
        self._buffers.take_back()
        try:
            _last_memo.amend(self._inventory, self._session.memos())
        except BadInput as error:
            self._failure = error
            self._session.call("reject", str(error).encode())
        self._buffers.lend()

    def _raise_failure(self) -> None:
        failure, self._failure = self._failure, None
        if failure is not None:
            raise failure

    def _follow_job(self) -> None:
        counters = (Counter.JOB_STEPS, Counter.TURN, Counter.TURNS)
        self._progress.follow(*map(self._session.count, counters))

    def _has_leases(self) -> bool:
        return bool(self._session.count(Counter.LEASES))

    def _may_lease(self) -> bool:
        """Whether a Sampler may give this worker any number of batches. A loop that counts its own
        steps towards a fixed total must get its even share."""
        return (
            threading.current_thread() is self._thread
            and not _transformers.is_training(self)
            and all(each.are_all_among(self._driven) for each in self._state.schedules)
        )

    def _settle_schedules(self) -> None:
        if self._resuming and not self._closing:
            self._refuse_changes(
                [text for each in self._state.schedules for text in each.changes()]
            )
        for each in self._state.schedules:
            each.settle()

    def _clip(self) -> None:
        if self._clip_norm is not None:
            parameters = [place.tensor for place in self._inventory.parameters.values()]
            nn.utils.clip_grad_norm_(parameters, self._clip_norm)

    def _apply(self, closure: Callable[[], Any] | None) -> Any:
        self._buffers.take_back()
        self._settle_schedules()
        if self._averages:
            memos = self._session.memos()
            memos = _last_memo.step_memos(memos) if self._in_last_round else memos
            if not memos:
                return None
            count = len(self._inventory.parameters)
            self._buffers.get_gradients(
                _groups.obey_memos(self.optimizer, self._method, memos, count)
            )

        _groups.stop_rates_at_zero(self.optimizer)
        if not self._averages:
            share = self._state.schedules[0].share_of_peak_rate()
            self._session.call("set_share_of_peak_rate", share)

        def clipped_closure() -> Any:
            assert closure is not None
            loss = closure()
            self._clip()
            return loss

        if closure is None:
            self._clip()
        try:
            result = self.optimizer.step(*([] if closure is None else [clipped_closure]))
        except BaseException as error:
            if closure is None or self._signals.forced:
                raise
            # The step counts as skipped, so that the earlier ones can still reach a checkpoint.
            result, self._failure = None, error
        if self._closing:
            # The others' loops do the rest of this step for themselves.
            for other in self._others:
                if self._resuming or id(other) in self._others_stepped:
                    other.step()
            for name, constraint in self._constraints.items():
                constraint.impose(self._inventory.parameters[name].tensor)
        else:
            self._mid_step = self._resuming = False
            self._has_stepped = True
            self._state.on_update(self._buffers.statistics if self._averages else None)
            self._progress.note_randomness()
        return result

    def _take_state(self) -> None:
        session = self._session
        if self._table and self._progress.job_steps > 0 == session.count(Counter.JOB_STEPS):
            raise JobFailed("the job has lost a shard of its table, and has no checkpoint")
        self._follow_job()
        changes = self._state.take(session, self._buffers.statistics)
        if not self._joined:
            self._progress.start_loop(session.count(Counter.WORKERS))
            self._resuming = bool(session.count(Counter.FROM_CHECKPOINT))
            self._refuse_changes(changes)
        self._buffers.take_back()
        self._watcher.restart()
        self._buffers.lend()
        # The gradient in hand is void, also for the other optimizers.
        if self._mid_step:
            self._progress.use_leases(void=True)
        self._mid_step = False
        for other in self._others:
            other.zero_grad()

    def _give_last_memo(self) -> None:
        self._in_last_round = True
        memo = _last_memo.write(
            self._inventory,
            self._watcher,
            self._constraints,
            first=self._session.count(Counter.TURN) == 0,
            step_memo=self._memo if self._averages else None,
        )
        self._session.write("put_memo", memo)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Takes a step, and this worker's part in any round that is due."""
        if self._showing_global:
            raise BadInput("there can be no step inside global_model()")
        if self._in_step:
            raise BadInput(
                "an earlier step failed or was interrupted; close this optimizer and make a new one"
            )
        loss = None
        if self._averages and closure is not None:
            with torch.enable_grad():
                loss, closure = closure(), None
        for name, parameter in self._inventory.frozen.items():
            if parameter.grad is not None:
                raise BadInput(
                    f"{name} was frozen when the job started, so it is not synchronised; to thaw it later, freeze it after making the tandem.Optimizer"
                )
        self._loads.check()
        self._buffers.check_shapes()
        self._watcher.before_step()
        self._refuse_a_loop_that_starts_over()
        self._settle_schedules()
        self._signals.enter_library()
        self._table.push()
        if self._averages:
            self._memo = _groups.write_memo(
                self.optimizer, self._method, self._buffers.put_gradients()
            )
            self._session.write("put_memo", self._memo)
        self._in_step = self._mid_step = True
        action, result = self._follow_library(closure)
        self._in_step = False
        if action == Action.STOPPED:
            self._leave_at_once()
            _log.warning("tandem: stopped at step %d of job %s", self._job_step, self.job_id)
            raise self._signals.exception()
        self._others_due = {id(other) for other in self._others}
        for scheduler in self._driven:
            _schedules.advance(scheduler, self._job_step)
        self._watcher.after_step()
        self._signals.leave_library()
        self._raise_failure()
        return result if loss is None else loss

    @property
    def global_step(self) -> int:
        """The job's steps so far, as a mean over the `workers` that it is meant for. Until its first
        step a loop with no Sampler gets its own count, since its schedulers go on from there and
        the other workers may be ahead."""
        self._step_was_read = True
        if not self._has_stepped and (own := self._progress.loop_step()) is not None:
            return own
        return self._job_step

    @property
    def _job_step(self) -> int:
        return self._progress.job_steps // self._workers

    def drive(self, scheduler: LRScheduler) -> None:
        """Steps `scheduler` to global_step from now on, in place of the loop's own scheduler.step()."""
        if isinstance(scheduler, torch.optim.lr_scheduler.ReduceLROnPlateau):
            raise BadInput("ReduceLROnPlateau follows a metric and not the step; step it yourself")
        self._driven.append(scheduler)
        self._settle_schedules()

    def log(self, **values: SupportsFloat) -> None:
        """Shows these in the job's status, its page and TensorBoard. `loss` is the training loss."""
        for name, value in values.items():
            number = value.item() if isinstance(value, torch.Tensor) else float(value)
            self._session.call("log", name.encode(), number)

    def status(self) -> dict[str, Any]:
        """This worker's figures, as in `workers` of the job's status."""
        status: dict[str, Any] = json.loads(
            self._session.text("status") if self._session.open else self._final_status
        )
        return status

    @contextlib.contextmanager
    def global_model(self) -> Iterator[None]:
        """Inside, the model has the job's weights as of the last round, for evaluation or saving."""
        if self._showing_global or not self._session.open:
            yield
            return
        buffers = self._buffers
        buffers.lend()
        own = buffers.weights.clone()
        self._showing_global = True
        try:
            buffers.lend()
            with self._on_device():
                self._session.call("read_global", buffers.weights.data_ptr())
            buffers.take_back()
            yield
        finally:
            self._showing_global = False
            buffers.lend()
            buffers.weights.copy_(own)
            buffers.take_back()

    def close(self, *, wait: bool | None = None) -> None:
        """Says that this worker has no more batches, and waits until none has. The model then has
        the job's final weights. With `wait=False`, and by default while an exception is being
        handled, the worker has not finished: it leaves once its steps are with the others or in a
        checkpoint."""
        if not self._session.open:
            return
        if self._showing_global:
            raise BadInput("the optimizer cannot be closed inside global_model()")
        finished = self._has_finished(is_clean_end(sys.exception())) if wait is None else wait
        try:
            if self._in_step or self._signals.forced:
                return
            self._signals.enter_library()
            if finished:
                self._finish()
            else:
                self._stop()
        finally:
            self._leave_at_once()
        self._signals.leave_library()
        if finished:
            self._raise_failure()
        if finished and self._signals.received is not None:
            raise self._signals.exception()

    def _has_finished(self, ends_cleanly: bool) -> bool:
        """A program whose own handler has had a stop signal ends cleanly too."""
        return ends_cleanly and not self._signals.program_was_told

    def _finish(self) -> None:
        try:
            self._loads.check()
            self._buffers.check_shapes()
            self._watcher.look()
        except BadInput:
            self._stop()
            raise
        self._constraints = _last_memo.constraints_of(self._inventory, self._watcher)
        self._closing = True
        self._session.call("finish")
        self._follow_library()

    def _stop(self) -> None:
        """Raises nothing of its own, which would hide what has stopped the program."""
        self._closing = True
        self._loads.undo()
        self._buffers.ignore_changed_shapes()
        try:
            self._session.call("stop")
            self._session.call("finish")
            self._follow_library()
            _log.warning(
                "tandem: this worker leaves job %s at step %d, before its loop has ended",
                self.job_id,
                self._job_step,
            )
        except Error as error:
            _log.warning("tandem: this worker's last steps could not be saved: %s", error)

    def _leave_at_once(self) -> None:
        if not self._session.open:
            return
        if self._joined:
            for each in (self._signals, self._exit, self._loads):
                each.close()
            for hook in self._hooks:
                hook.remove()
            atexit.unregister(self._at_exit)
        self._final_status = self._session.text("status")
        self._session.close()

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
        raise BadInput("a job's parameters are fixed; add the group before wrapping the optimizer")

    def __getattr__(self, name: str) -> Any:
        # A GradScaler must unscale the gradients itself, and not leave that to a fused optimizer.
        if name in ("optimizer", "_step_supports_amp_scaling"):
            raise AttributeError(name)
        return getattr(self.optimizer, name)

    def __getstate__(self) -> dict[str, Any]:
        raise BadInput("a tandem.Optimizer cannot be pickled or copied; save its state_dict()")

    def __repr__(self) -> str:
        return f"tandem.Optimizer({self.optimizer!r})"
