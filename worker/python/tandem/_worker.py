"""A program's stay in a job: it does what the library asks, from joining to leaving."""

import contextlib
import logging
import threading
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.optim.lr_scheduler import LRScheduler

from tandem import (
    _connect,
    _export,
    _groups,
    _last_memo,
    _parallelism,
    _schedule_free,
    _schedules,
    _transformers,
)
from tandem._averaged_steps import AveragedSteps
from tandem._embedding import Table
from tandem._errors import BadInput, Error, JobFailed, JobFinished
from tandem._load_guard import LoadGuard
from tandem._local_steps import LocalSteps
from tandem._native import Action, Counter
from tandem._optimizer_set import OptimizerEntry, OptimizerSet, indices_of
from tandem._progress import Progress
from tandem._resume_guard import ResumeGuard
from tandem._settings import message_text
from tandem._signals import StopSignals
from tandem._site import Point, Site
from tandem._site_session import session_for
from tandem._state import State
from tandem._tensors import Inventory, Thaws, other_optimizers
from tandem._updates import Closure, Updates
from tandem._watch import Watcher

_log = logging.getLogger("tandem")


class RefusedAsNew(BadInput):
    """The job has refused a model that release 0.2 described otherwise."""


@dataclass
class Options:
    """As tandem.Optimizer takes them. `fields` are those of GuestConfig, as text by path."""

    fields: dict[str, str]
    batch_size: int | None
    clip_norm: float | None
    buffers: Collection[str] | None
    thaws: Thaws
    offload: bool | None
    accept_changes: bool
    # Describes the model as release 0.2 did, for a checkpoint of that release: without the
    # parameters that have no optimizer, and with wrappers' names in the constants' hash.
    as_released: bool = False


class Worker:
    def __init__(
        self, optimizer: torch.optim.Optimizer, model: nn.Module, site: Site, options: Options
    ) -> None:
        """Returns once the job has its workers and the model has the job's weights."""
        self.model = model
        self.site = site
        self.thread = threading.current_thread()
        self.clip_norm = options.clip_norm
        optimizers = [optimizer, *other_optimizers(model, optimizer)]
        self._inventory = inventory = Inventory.of(
            model, optimizers, options.buffers, False if options.as_released else options.thaws
        )
        self._watcher = Watcher(inventory)
        self.progress = Progress(site.index, site.size)
        self.optimizers = OptimizerSet(optimizers, inventory, site)
        self._state = State(
            self.optimizers, inventory, self._watcher, self.progress, site, options.batch_size
        )
        self.session = session = session_for(site)
        self.resume_guard = ResumeGuard(self, self._state, options.accept_changes)
        # They are removed when it leaves.
        self.hooks: list[Any] = []
        self.driven: list[LRScheduler] = []
        self.step_weight = site.size
        # How often it has been given the job's model.
        self.models_taken = 0
        # Whether it has started from a checkpoint, and has taken no step since.
        self.resuming = self.has_stepped = False
        # Whether a step is under way, as it stays after an interrupted one.
        self.in_step = False
        # Whether the loop has computed a gradient that has not been applied.
        self._has_gradient = False
        self.showing_global = self.closing = self.in_last_round = False
        # What has gone wrong while the library was in the middle of a step, to be raised after it.
        self._failure: BaseException | None = None
        # What its loop kept the weights to, once that has ended.
        self._constraints: dict[str, _last_memo.Constraint] = {}
        self.on_leaving: list[Callable[[], object]] = []
        self._stop_was_passed_on = False
        self.final_status = "{}"
        try:
            self._join(options)
        except BaseException:
            self.leave_at_once()
            raise
        self.job_id = session.text("job_id")
        self._workers = session.count(Counter.WORKERS)
        self._table.on_joined(self.job_id)
        self._loads = LoadGuard(inventory, self.resume_guard.before_load)
        self.signals = StopSignals(lambda: session.call("stop"))
        self.on_leaving += [self.signals.close, self._loads.close]
        if self.progress.job_steps > 0 and site.leads:
            _log.warning("tandem: job %s goes on from step %d", self.job_id, self.job_step)

    def _join(self, options: Options) -> None:
        session, optimizers = self.session, self.optimizers.plain
        for path, text in options.fields.items():
            session.set(path, text)
        session.set("job.optimizer", message_text(_groups.kind_of(optimizers)))
        if export := _export.settings_of(self._inventory):
            session.set("job.model.guest.export", message_text(export))
        self._table = Table(self.model, _groups.parameters_of(optimizers[0]), session)
        if self._table and self.clip_norm is not None:
            raise BadInput("clip_norm cannot reach a tandem.Embedding's rows; call clip_grad_norm_")
        if self._table and self.site.size > 1:
            raise BadInput(
                "a tandem.Embedding cannot be under DDP or FSDP2; make each process a worker"
            )
        self.averages = bool(session.count(Counter.AVERAGES_GRADIENTS))
        self._updates: Updates = AveragedSteps(self) if self.averages else LocalSteps(self)
        self.is_compressed = any(
            "raw" not in options.fields.get(f"job.{way}", "raw") for way in ("push", "pull")
        )
        inventory = self._inventory
        constants_hash = inventory.constants_hash(plain_names=not options.as_released)
        self.buffers = _connect.connect(
            session, inventory, self.site, constants_hash, options.offload
        )
        try:
            self._updates.follow_rounds()
        except BadInput as error:
            trained = indices_of(self.optimizers)
            differs = len(trained) < len(inventory.parameters) or inventory.has_wrapped_constants()
            if self.models_taken == 0 and differs and not options.thaws:
                raise RefusedAsNew(str(error)) from None
            raise

    @property
    def job_step(self) -> int:
        return self.progress.job_steps // self._workers

    def _lend(self) -> None:
        for entry in () if self.buffers.lent or self.averages else self.optimizers:
            entry.copies.before_round()
        self.buffers.lend()

    def _take_back(self, action: Action | None) -> None:
        """With no action there has been an error."""
        if self.buffers.lent:
            # Under BSP the library changes the parameters only to replace the model.
            replaces = action in (Action.TAKE_STATE, Action.AMEND, Action.DONE)
            together = action not in (None, Action.STOPPED)
            self.buffers.take_back(
                together=together, only_statistics=self.averages and not replaces
            )
            for entry in self.optimizers:
                entry.copies.after_round()

    def advance(self) -> Action:
        """Does what the library asks, until it asks for a batch or an update, or this worker's part
        has ended. The model then has the weights."""
        ends = (Action.COMPUTE, Action.APPLY, Action.DONE, Action.STOPPED)
        handlers = {
            Action.GIVE_STATE: self._give_state,
            Action.TAKE_STATE: self._take_state,
            Action.GIVE_LAST_MEMO: self._give_last_memo,
            Action.AMEND: self._amend,
        }
        try:
            with self.buffers.on_device():
                while (action := self.session.step()) not in ends:
                    if action in handlers:
                        self._take_back(action)
                        handlers[action]()
                    self._lend()
                self._take_back(action)
        except JobFailed as error:
            self._raise_failure()
            if name := self.buffers.first_not_finite():
                raise JobFailed(f"{error} ({name} is not finite)") from None
            raise
        finally:
            self._take_back(None)
        if action == Action.DONE and not self.closing:
            raise JobFinished("the job has finished without this worker's steps")
        if action != Action.APPLY:
            self._follow_job()
        if action == Action.STOPPED and not self.closing:
            self.leave_at_once()
            _log.warning("tandem: stopped at step %d of job %s", self.job_step, self.job_id)
            raise self.signals.exception()
        return action

    def _follow_job(self) -> None:
        counters = (Counter.JOB_STEPS, Counter.PROCESS_TURN, Counter.PROCESS_TURNS, Counter.TURNS)
        self.progress.follow(*map(self.session.count, counters))

    def _give_state(self) -> None:
        self._follow_job()
        self._updates.before_saving()
        self._state.give(self.session, mid_step=self._has_gradient)

    def _take_state(self) -> None:
        session = self.session
        if self._table and self.progress.job_steps > 0 == session.count(Counter.JOB_STEPS):
            raise JobFailed(
                "the job has lost every copy of a part of its table, and has no checkpoint"
            )
        self._follow_job()
        changes = self._state.take(session)
        self.models_taken += 1
        if self.models_taken == 1:
            self.progress.start_loop(session.count(Counter.WORKERS))
            self.resuming = bool(session.count(Counter.FROM_CHECKPOINT))
            self.resume_guard.refuse_changes(changes)
        self._watcher.restart()
        # The gradient in hand is void, also for the other optimizers.
        if self._has_gradient:
            self.progress.use_leases(void=True)
        self._has_gradient = False
        for other in self.optimizers.others:
            other.optimizer.zero_grad()

    def _give_last_memo(self) -> None:
        self.in_last_round = True
        memo = _last_memo.write(
            self._inventory,
            self._watcher,
            self._constraints,
            first=self.session.count(Counter.TURN) == 0,
            step_memo=self._updates.last_memo(),
            rates=[_groups.rates_of(each.optimizer) for each in self.optimizers],
        )
        self.session.write("put_memo", memo)

    def _amend(self) -> None:
        _schedule_free.set_mode(self.optimizers.plain, training=False)
        try:
            rates = _last_memo.amend(self._inventory, self.session.memos())
        except BadInput as error:
            self._failure = error
            return self.session.call("reject", str(error).encode())
        for entry, first_workers in zip(self.optimizers, rates, strict=False):
            if entry.schedules.follows_metric:
                _groups.set_rates(entry.optimizer, first_workers)

    def step_memos(self) -> list[bytes]:
        memos = self.session.memos()
        return _last_memo.step_memos(memos) if self.in_last_round else memos

    def _raise_failure(self) -> None:
        failure, self._failure = self._failure, None
        if failure is not None:
            raise failure

    def has_leases(self) -> bool:
        return bool(self.session.count(Counter.LEASES))

    def counts_own_steps(self) -> bool:
        """Whether the loop counts its steps towards a fixed total, and so must get an even share."""
        return _transformers.is_training(self.optimizers.main.optimizer) or not all(
            each.schedules.are_all_among(self.driven) for each in self.optimizers
        )

    def settle(self) -> None:
        """Gives the optimizers and their schedulers what has been loaded for them."""
        for each in self.optimizers:
            each.settle()
        self.settle_schedules()

    def settle_schedules(self) -> None:
        if self.resuming and not self.closing:
            self.resume_guard.refuse_changes(
                [text for each in self.optimizers for text in each.schedules.changes()]
            )
        for each in self.optimizers:
            if each.has_all_groups:
                each.schedules.settle()

    @contextlib.contextmanager
    def between_library_calls(self) -> Iterator[None]:
        """The library is waiting for a batch, so after an error here the worker can still stop."""
        self.in_step = False
        yield
        self.in_step = True

    def meet_at_step(self, loss: float = 0) -> float:
        """Returns the mean loss of the site's processes."""
        told_to_stop = self.signals.received is not None
        with self.between_library_calls():
            weights, losses, stops = self.site.meet(
                Point.STEP, self.step_weight, loss, told_to_stop
            )
            if len(set(weights)) > 1:
                raise BadInput(
                    "DDP and FSDP2 weigh their processes equally, so set_step_weight takes the whole site's weight in each; "
                    "all-reduce the count, and divide each process's summed loss by the mean count"
                )
        if any(stops) and not told_to_stop and not self._stop_was_passed_on:
            self._stop_was_passed_on = True
            self.session.call("stop")
        self.session.call("set_step_weight", max(self.step_weight, 1))
        return sum(losses) / len(losses) if self.step_weight else 0

    def run_optimizer(self, entry: OptimizerEntry, closure: Closure | None) -> Any:
        """A step whose closure fails counts as skipped, so that the earlier ones can still reach a
        checkpoint."""
        try:
            return entry.optimizer.step(*([] if closure is None else [closure]))
        except BaseException as error:
            if closure is None or self.signals.forced:
                raise
            self._failure = error
            return None

    def on_update(self) -> None:
        self._has_gradient = self.resuming = False
        self.has_stepped = True
        self._state.on_update(self.buffers.statistics if self.averages else None)
        self.progress.note_randomness()

    def impose_constraints(self) -> None:
        for name, constraint in self._constraints.items():
            constraint.impose(self._inventory.parameters[name].tensor)

    def _check_model(self) -> None:
        self.site.reshard()
        self._loads.check()
        self.buffers.check_shapes()

    def _check_may_step(self) -> None:
        if self.showing_global:
            raise BadInput("there can be no step inside global_model()")
        if self.in_step:
            raise BadInput(
                "an earlier step failed or was interrupted; close this optimizer and make a new one"
            )

    def _check_frozen(self) -> None:
        for name, parameter in self._inventory.frozen.items():
            if parameter.grad is not None:
                raise BadInput(
                    f"{name} was frozen when the job started, so it is not synchronised; to thaw it in mid-job, name it or its module in `thaws=`"
                )

    def _begin_step(self) -> None:
        for name in self._watcher.edited if self.averages else ():
            self.optimizers.refuse_update_by_hand(name)
        if (
            not self.has_stepped
            and self.site.size == 1
            and _parallelism.wrappers_around(self.model)
        ):
            raise BadInput(
                "the model was wrapped in DDP after its tandem.Optimizer was made; wrap it before"
            )
        self.optimizers.search_once()
        self.resume_guard.refuse_a_loop_that_starts_over()
        self.settle()
        self.signals.enter_library()

    def _end_step(self) -> None:
        self.in_step = False
        self.signals.leave_library()
        self._raise_failure()

    def step(self, closure: Closure | None) -> Any:
        self._check_may_step()
        closure, loss = self._updates.prepare(closure)
        self._check_frozen()
        self._check_model()
        self._watcher.before_step()
        self._begin_step()
        self._table.push()
        self.in_step = self._has_gradient = True
        result = self._updates.step(closure, loss)
        self.step_weight = self.site.size
        for scheduler in self.driven:
            _schedules.advance(scheduler, self.job_step)
        self._watcher.after_step()
        self._end_step()
        return result

    def before_other_step(self, other: OptimizerEntry) -> bool:
        """Returns whether the step has a round of its own."""
        other.settle()
        if not self._updates.needs_round(other):
            return False
        self._check_may_step()
        self._check_frozen()
        self._check_model()
        self._begin_step()
        self.in_step = True
        self._updates.begin_other_step(other)
        return True

    def after_other_step(self, other: OptimizerEntry, *, had_round: bool) -> None:
        if had_round:
            self._updates.end_other_step()
            self._watcher.forget_marks()
            self._end_step()
        self._watcher.after_other_optimizer(_groups.parameters_of(other.optimizer))

    @contextlib.contextmanager
    def global_model(self) -> Iterator[None]:
        if self.showing_global or not self.session.open:
            yield
            return
        with self.buffers.showing_global(), _schedule_free.keeping_modes(self.optimizers.plain):
            self.showing_global = True
            try:
                yield
            finally:
                self.showing_global = False

    def close(self, *, finished: bool) -> None:
        if self.showing_global:
            raise BadInput("the optimizer cannot be closed inside global_model()")
        try:
            if self.in_step or self.signals.forced:
                return
            self.signals.enter_library()
            if finished:
                self._finish()
            else:
                self.site.meet_to_leave(self.signals.patience)
                self._stop()
        finally:
            self.leave_at_once()
        self.signals.leave_library()
        if finished:
            self._raise_failure()
        if finished and self.signals.received is not None:
            raise self.signals.exception()

    def _finish(self) -> None:
        try:
            self._check_model()
            self._watcher.look()
            self.site.meet(Point.CLOSE)
        except Error:
            self.site.meet_to_leave(self.signals.patience)
            self._stop()
            raise
        self._constraints = _last_memo.constraints_of(self._inventory, self._watcher)
        self.closing = True
        self.optimizers.search_once()
        # The final model is the point to be tested. Under BSP the other workers' steps come first.
        _schedule_free.set_mode(self.optimizers.plain, training=self.averages)
        self.session.call("finish")
        self._updates.follow_rounds()

    def _stop(self) -> None:
        """Raises nothing of its own, which would hide what has stopped the program. Of a site that
        has come apart, only a leader with the whole model can save the steps."""
        site = self.site
        if site.size > 1 and not site.connected and (site.is_sharded or not site.leads):
            return
        self.closing = True
        site.reshard()
        self._loads.undo()
        _schedule_free.set_mode(self.optimizers.plain if self.has_stepped else (), training=True)
        self.buffers.ignore_changed_shapes()
        try:
            self.session.call("stop")
            self.session.call("finish")
            self._updates.follow_rounds()
            _log.warning(
                "tandem: this worker leaves job %s at step %d, before its loop has ended",
                self.job_id,
                self.job_step,
            )
        except Error as error:
            _log.warning("tandem: this worker's last steps could not be saved: %s", error)

    def leave_at_once(self) -> None:
        if not self.session.open:
            return
        for undo in self.on_leaving:
            undo()
        for hook in self.hooks:
            hook.remove()
        for entry in self.optimizers:
            entry.release()
        self.final_status = self.session.text("status")
        self.session.close()
