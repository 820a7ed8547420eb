"""Steps under BSP: each gradient is averaged over the workers in a round, and all apply the mean.

A step of the wrapped optimizer is one round. So is each further call of its closure, and each step
of another optimizer on a gradient of its own, but those are not counted among the job's steps."""

import copy
import inspect
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from tandem import _groups, _shards
from tandem._errors import BadInput
from tandem._gradient_memos import Memo, Round
from tandem._native import Action
from tandem._optimizer_set import OptimizerEntry, indices_of
from tandem._updates import Closure

if TYPE_CHECKING:
    from tandem._worker import Worker


class _Restart(Exception):
    """Ends an optimizer's step from inside its closure."""


@dataclass
class _ClosureStep:
    """A step that calls its closure several times, and changes the weights between the calls."""

    weights: list[Tensor]
    # The job's models that the worker had taken when the step began.
    models_taken: int
    # The weights of the latest call, while the model has those from before the step.
    set_aside: list[Tensor] | None = None


class AveragedSteps:
    def __init__(self, worker: "Worker") -> None:
        self._worker = worker
        self._main = worker.optimizers.main
        self._method = _groups.method_of(self._main.optimizer, worker.clip_norm)
        closure = inspect.signature(self._main.optimizer.step).parameters.get("closure")
        # L-BFGS needs its closure, and calls it as often as it likes.
        self._calls_closure = closure is not None and closure.default is inspect.Parameter.empty
        self._closure_step: _ClosureStep | None = None
        self._memo = b""
        # Whether the library waits for another optimizer's update.
        self._awaits_end = False
        # The other optimizers whose gradient is the last round's mean, with the tensors that hold
        # it; those that the loop has stepped on such a gradient; and those that it steps on
        # gradients of their own.
        self._averaged: dict[OptimizerEntry, list[int]] = {}
        self._companions: set[OptimizerEntry] = set()
        self._independent: set[OptimizerEntry] = set()
        self._watched: set[int] = set()

    def _note_averaged(self, other: OptimizerEntry) -> None:
        """Until the next backward pass that reaches it, that optimizer may step with no round."""
        parameters = _groups.parameters_of(other.optimizer)
        if other in self._independent or all(each.grad is None for each in parameters):
            return
        self._averaged[other] = [id(each.grad) for each in parameters]
        for parameter in parameters:
            if parameter.requires_grad and id(parameter) not in self._watched:
                self._watched.add(id(parameter))
                self._worker.hooks.append(
                    parameter.register_post_accumulate_grad_hook(lambda _: self._forget_mean(other))
                )

    def _forget_mean(self, other: OptimizerEntry) -> None:
        self._averaged.pop(other, None)

    def _refuse_compression(self, cause: str) -> None:
        if self._worker.is_compressed:
            raise BadInput(
                f"{cause}, and under BSP a codec would mix what it holds back of one gradient into another; leave out `push` and `pull`, or `sync`"
            )

    def _offer(self, entry: OptimizerEntry, evaluation: int, loss: Any) -> None:
        worker, optimizers = self._worker, self._worker.optimizers
        companions = [
            each
            for each in optimizers.others
            if entry is self._main and each not in self._independent
        ]
        entries = {str(optimizers.index(each)): each for each in (entry, *companions)}
        has_loss = self._calls_closure and loss is not None
        mean_loss = worker.meet_at_step(float(torch.as_tensor(loss).detach()) if has_loss else 0.0)
        indices = indices_of(entries.values())
        # The gradient of a mean over no examples is NaN.
        used, sparse = worker.buffers.put_gradients(indices if worker.step_weight else ())
        self._memo = Memo(
            optimizers.index(entry),
            evaluation,
            self._method,
            {key: _groups.numbers_of(each.optimizer) for key, each in entries.items()},
            {key: each.added_groups() for key, each in entries.items()},
            used,
            sparse,
            max(worker.step_weight, 1),
            mean_loss,
        ).encode()
        worker.session.write("put_memo", self._memo)

    def _next_round(self) -> Round | None:
        """None once the library asks for a batch, or the worker's part has ended."""
        worker = self._worker
        while worker.advance() == Action.APPLY:
            if memos := worker.step_memos():
                worker.settle()
                worker.progress.uncounted_rounds += 0 if worker.in_last_round else len(memos)
                return Round([Memo.decode(each) for each in memos])
        return None

    def _take_mean(self, round_: Round) -> list[OptimizerEntry]:
        """Gives the parameters the round's gradient, and the optimizers the first worker's settings,
        whatever its own schedulers say. Returns the one that steps and its companions."""
        worker, first = self._worker, round_.first
        if first.method != self._method:
            raise BadInput(
                "this worker has another optimizer or clip_norm than the job's first one"
            )
        entries = [worker.optimizers.at(index) for index in round_.optimizers]
        for index, entry in zip(round_.optimizers, entries, strict=True):
            most = round_.with_most_groups(index)
            entry.adopt_groups(most.added_groups[str(index)])
            for memo in (most, first):
                for group, settings in zip(
                    entry.optimizer.param_groups, memo.groups[str(index)], strict=False
                ):
                    _groups.assign(group, settings)
            _groups.stop_rates_at_zero(entry.optimizer)
        indices = indices_of(entries)
        worker.buffers.get_gradients(
            indices, round_.mask("used"), round_.mask("sparse"), round_.scale
        )
        worker.optimizers.clip(entries, worker.clip_norm)
        return entries

    def _count(self, round_: Round) -> None:
        if round_.first.optimizer == 0 and not self._worker.in_last_round:
            self._worker.progress.uncounted_rounds -= len(round_.memos)

    def _follow(self, round_: Round) -> None:
        """Takes a step that the other workers' loops have asked for."""
        worker = self._worker
        if round_.is_void or round_.first.evaluation > 0:
            return
        entry, *companions = self._take_mean(round_)
        if entry is not self._main or not self._calls_closure:
            worker.run_optimizer(entry, None)
        elif worker.in_last_round or not self._step_with_closure(round_, None):
            return
        self._count(round_)
        for other in companions:
            if worker.resuming or other in self._companions:
                worker.run_optimizer(other, None)
        worker.impose_constraints()
        for each in (entry, *companions):
            each.optimizer.zero_grad()

    def follow_rounds(self) -> None:
        while (round_ := self._next_round()) is not None:
            self._follow(round_)

    def _average(self, entry: OptimizerEntry, loss: Any) -> Round | None:
        """Returns with the mean in the parameters, or with None if the step is void."""
        while True:
            self._offer(entry, 0, loss)
            round_ = self._next_round()
            if round_ is None:
                return None
            if not round_.is_void and self._worker.optimizers.at(round_.first.optimizer) is entry:
                for other in self._take_mean(round_)[1:]:
                    self._note_averaged(other)
                return round_
            self._follow(round_)
            self.follow_rounds()

    def prepare(self, closure: Closure | None) -> tuple[Closure | None, Any]:
        if closure is None:
            if self._calls_closure:
                raise BadInput(f"{type(self._main.optimizer).__name__}.step() needs a closure")
            return None, None
        if self._calls_closure:
            self._refuse_compression("the optimizer calls its closure several times in a step")
        with torch.enable_grad():
            return closure if self._calls_closure else None, closure()

    def step(self, closure: Closure | None, loss: Any) -> Any:
        while (round_ := self._average(self._main, loss)) is not None:
            if closure is None:
                result = self._worker.run_optimizer(self._main, None)
                loss = result if loss is None else loss
            elif not self._step_with_closure(round_, closure):
                self.follow_rounds()
                loss = self.prepare(closure)[1]
                continue
            self._count(round_)
            self._worker.on_update()
            self.follow_rounds()
            break
        return loss

    def _weights(self) -> list[Tensor]:
        return [_shards.local(each) for each in _groups.parameters_of(self._main.optimizer)]

    def _set_weights(self, weights: list[Tensor]) -> None:
        for own, values in zip(self._weights(), weights, strict=True):
            own.copy_(values)

    def _step_with_closure(self, first: Round, closure: Closure | None) -> bool:
        """With no closure, the other workers compute. Returns False if the step has been undone."""
        worker, main = self._worker, self._main
        before = main.state_before_step = copy.deepcopy(main.optimizer.state_dict())
        self._closure_step = step = _ClosureStep(
            [each.clone() for each in self._weights()], worker.models_taken
        )
        calls = 0

        def next_round() -> Round | None:
            round_ = self._next_round()
            if worker.models_taken != step.models_taken:
                raise _Restart
            if step.set_aside is not None:
                self._set_weights(step.set_aside)
                step.set_aside = None
            return round_

        def mean_loss() -> Tensor:
            nonlocal calls
            round_: Round | None = first
            if calls > 0:
                if closure is not None:
                    next_round()
                    with worker.between_library_calls():
                        loss = closure()
                    self._offer(main, calls, loss)
                round_ = next_round()
                if round_ is None or round_.is_void or round_.first.evaluation != calls:
                    raise _Restart
                self._take_mean(round_)
            calls += 1
            assert round_ is not None
            return torch.tensor(round_.loss, dtype=torch.float64)

        try:
            main.optimizer.step(mean_loss)
        except BaseException as error:
            if worker.models_taken == step.models_taken:
                self._set_weights(step.weights)
                main.load_moments(before["state"])
            if isinstance(error, _Restart):
                return False
            raise
        finally:
            self._closure_step = main.state_before_step = None
        return True

    def before_saving(self) -> None:
        step = self._closure_step
        if step is not None and step.set_aside is None:
            step.set_aside = [each.clone() for each in self._weights()]
            self._set_weights(step.weights)

    def needs_round(self, other: OptimizerEntry) -> bool:
        gradients = [id(each.grad) for each in _groups.parameters_of(other.optimizer)]
        if self._averaged.pop(other, None) == gradients:
            self._companions.add(other)
            return False
        self._refuse_compression(
            f"the {type(other.optimizer).__name__} steps on a gradient of its own"
        )
        return True

    def begin_other_step(self, other: OptimizerEntry) -> None:
        self._independent.add(other)
        self._companions.discard(other)
        self._awaits_end = self._average(other, None) is not None

    def end_other_step(self) -> None:
        if self._awaits_end:
            self.follow_rounds()

    def last_memo(self) -> bytes | None:
        return self._memo
