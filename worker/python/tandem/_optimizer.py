"""The optimizer that makes a training loop one worker of a job."""

import atexit
import contextlib
import json
import logging
import os
import warnings
from collections.abc import Callable, Collection, Iterator
from types import TracebackType
from typing import Any, ClassVar, Self, SupportsFloat

import torch
from torch import nn
from torch.optim.lr_scheduler import LRScheduler

from tandem import _environment, _exit, _state
from tandem._embedding import Table
from tandem._errors import BadInput, JobFailed, JobFinished
from tandem._native import Action, Counter, Session
from tandem._settings import Setting, message_text, quoted
from tandem._tensors import FlatBuffers, Inventory


def _warn_of_load(model: nn.Module, _: object) -> None:
    latest = Optimizer.latest
    if latest is not None and latest._model is model and latest._session.open:
        warnings.warn(
            "the job does not start from weights that are loaded after its tandem.Optimizer was made; load them before",
            stacklevel=4,
        )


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
        site: str | None = None,
        timeout: float = 120,
        peer_timeout: float = 1800,
    ) -> None:
        # The base class is not initialised: its groups, state and hooks are the wrapped one's.
        if not isinstance(optimizer, torch.optim.Optimizer) or not isinstance(model, nn.Module):
            raise BadInput("tandem.Optimizer takes an optimizer, and then its model")
        self.optimizer = optimizer
        self._model = model
        self._samplers = 0
        self._inventory = Inventory.of(model, optimizer, buffers)
        self._schedules = _state.Schedules(optimizer)
        self._clip_norm = clip_norm
        self._method = _state.method_of(optimizer, clip_norm)
        self._driven: list[LRScheduler] = []
        self._job_steps = 0
        # How often it has been given the job's weights.
        self._stays = 0
        self._showing_global = False
        # Whether the next step is already under way, as it is after an interrupted one.
        self._in_step = False
        self._closing = False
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
        # LOSP's defaults depend on whether steps are scaled by the gradient's size.
        kind = "sgd" if isinstance(optimizer, torch.optim.SGD) else "adamw"
        messages = {
            "sync": sync,
            "push": push,
            "pull": pull,
            "plan": plan,
            "table": table,
            "checkpoint": checkpoint,
            "optimizer": kind,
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
            self._table = Table(model, self._inventory.parameters.values(), session)
            if self._table and clip_norm is not None:
                raise BadInput(
                    "clip_norm cannot reach a tandem.Embedding's rows; call clip_grad_norm_"
                )
            self._connect(model)
            self._follow_library()
        except BaseException:
            session.close()
            raise
        self.job_id = session.text("job_id")
        self._workers = session.count(Counter.WORKERS)
        Optimizer.latest = self
        self._hooks = [
            optimizer.register_step_pre_hook(self._refuse_own_step),
            model.register_load_state_dict_post_hook(_warn_of_load),
        ]
        _exit.watch()
        atexit.register(self._at_exit)
        if self._job_steps > 0:
            logging.getLogger("tandem").warning(
                "tandem: job %s goes on from step %d", self.job_id, self.global_step
            )

    def _refuse_own_step(self, *_: object) -> None:
        if not self._in_step and not self._closing:
            raise BadInput("call step() on the tandem.Optimizer, and not on the one that it wraps")

    def _connect(self, model: nn.Module) -> None:
        inventory, session = self._inventory, self._session
        for name, tensor in (inventory.parameters | inventory.statistics).items():
            session.register(name, tensor.shape, name in inventory.statistics)
        self._averages = bool(session.count(Counter.AVERAGES_GRADIENTS))
        constants_hash = inventory.constants_hash()

        def connect_on(device: torch.device) -> None:
            self._buffers = FlatBuffers(model, inventory, device, self._averages)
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

        devices = {tensor.device for tensor in inventory.parameters.values()}
        if len(devices) == 1 and (device := devices.pop()).type == "cuda":
            try:
                return connect_on(device)
            except BadInput as error:
                if "no GPU can be used" not in str(error):
                    raise
                warnings.warn(f"tandem encodes on the CPU: {error}", stacklevel=3)
        connect_on(torch.device("cpu"))

    def _on_device(self) -> contextlib.AbstractContextManager[Any]:
        weights = self._buffers.weights
        return torch.cuda.device(weights.device) if weights.is_cuda else contextlib.nullcontext()

    def _follow_library(
        self, closure: Callable[[], Any] | None = None, *, until: Action = Action.COMPUTE
    ) -> Any:
        """Does what the library asks until it asks for that. Returns the closure's result."""
        session, result = self._session, None
        try:
            with self._on_device():
                while (action := session.step()) != until:
                    if action == Action.APPLY:
                        result = self._apply(closure)
                    elif action == Action.FLUSH:
                        self._buffers.lend()
                    elif action == Action.GIVE_STATE:
                        self._give_state()
                    elif action == Action.TAKE_STATE:
                        self._take_state()
                    else:
                        raise JobFinished("the job has finished without this worker's steps")
        finally:
            self._buffers.take_back()
        self._job_steps = max(self._job_steps, session.count(Counter.JOB_STEPS))
        return result

    def _apply(self, closure: Callable[[], Any] | None) -> Any:
        self._buffers.take_back()
        self._schedules.settle()
        if self._averages:
            memos = [
                self._session.read("get_memo", i) for i in range(self._session.count(Counter.MEMOS))
            ]
            self._buffers.get_gradients(
                _state.obey_memos(
                    self.optimizer, self._method, memos, len(self._inventory.parameters)
                )
            )
        if self._clip_norm is not None:
            nn.utils.clip_grad_norm_(self._inventory.parameters.values(), self._clip_norm)
        return self.optimizer.step() if closure is None else self.optimizer.step(closure)

    def _give_state(self) -> None:
        count = self._session.count
        packed = _state.pack(
            self.optimizer,
            self._schedules,
            self._inventory,
            moments=self._averages or bool(count(Counter.STATE_IS_CHECKPOINT)),
            constants=bool(count(Counter.STATE_NEEDS_CONSTANTS)),
            started=count(Counter.JOB_STEPS) > 0,
        )
        self._session.call("put_state", packed, len(packed))

    def _take_state(self) -> None:
        if self._table and self._job_steps > 0 == self._session.count(Counter.JOB_STEPS):
            raise JobFailed("the job has lost a shard of its table, and has no checkpoint")
        self._job_steps = 0
        self._stays += 1
        if packed := self._session.read("get_state"):
            _state.unpack(packed, self.optimizer, self._schedules, self._inventory)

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
        self._schedules.settle()
        self._table.push()
        if self._averages:
            memo = _state.write_memo(self.optimizer, self._method, self._buffers.put_gradients())
            self._session.call("put_memo", memo, len(memo))
        self._in_step = True
        result = self._follow_library(closure)
        self._in_step = False
        for scheduler in self._driven:
            self._catch_up(scheduler)
        return result if loss is None else loss

    @property
    def global_step(self) -> int:
        """The job's steps so far, as a mean over the `workers` that it is meant for."""
        return self._job_steps // self._workers

    def drive(self, scheduler: LRScheduler) -> None:
        """Steps `scheduler` to global_step from now on, in place of the loop's own scheduler.step()."""
        if isinstance(scheduler, torch.optim.lr_scheduler.ReduceLROnPlateau):
            raise BadInput("ReduceLROnPlateau follows a metric and not the step; step it yourself")
        self._driven.append(scheduler)
        self._schedules.settle()

    def _catch_up(self, scheduler: LRScheduler) -> None:
        # OneCycleLR refuses to go beyond its end.
        last = min(self.global_step, getattr(scheduler, "total_steps", self.global_step))
        for _ in range(scheduler.last_epoch, last):
            scheduler.step()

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

    def close(self, *, wait: bool = True) -> None:
        """Says that this worker has no more batches, and waits until none has. The model then has
        the job's final weights. Without `wait` it leaves at once, and the others go on."""
        if not self._session.open:
            return
        if self._showing_global:
            raise BadInput("the optimizer cannot be closed inside global_model()")
        try:
            if wait and not self._in_step:
                self._closing = True
                self._session.call("finish")
                self._follow_library(until=Action.DONE)
        finally:
            self._final_status = self._session.text("status")
            self._session.close()
            atexit.unregister(self._at_exit)
            for hook in self._hooks:
                hook.remove()

    def _at_exit(self) -> None:
        self.close(wait=_exit.is_clean())

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.close(wait=error is None or (isinstance(error, SystemExit) and not error.code))

    def _place(self) -> tuple[int, int, int, int]:
        """For a Sampler: all workers' steps together, this one's turn, the number of turns, and a
        number that changes when it has joined again."""
        count = self._session.count
        return self._job_steps, count(Counter.TURN), count(Counter.TURNS), self._stays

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
