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
from tandem._optimizer_set import Member
from tandem._updates import Closure

if TYPE_CHECKING:
    from tandem._worker import Worker


class _Restart(Exception):
    """Ends an optimizer's step from inside its closure."""


@dataclass
class _StepInHand:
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
        self._in_hand: _StepInHand | None = None
        self._memo = b""
        # Whether the library waits for another optimizer's update.
        self._awaits_end = False
        # The other optimizers whose gradient is the last round's mean, those that the loop has
        # stepped on such a gradient, and those that it steps on gradients of their own.
        self._averaged: set[Member] = set()
        self._followers: set[Member] = set()
        self._independent: set[Member] = set()
        self._watched: set[Member] = set()

    def _watch_for_gradients(self, other: Member) -> None:
        if other in self._watched:
            return
        self._watched.add(other)
        for parameter in _groups.parameters_of(other.optimizer):
            if parameter.requires_grad:
                hook = parameter.register_post_accumulate_grad_hook(
                    lambda _: self._averaged.discard(other)
                )
                self._worker.hooks.append(hook)

    def _offer(self, member: Member, evaluation: int, loss: Any) -> None:
        worker, optimizers = self._worker, self._worker.optimizers
        companions = [
            each
            for each in optimizers.others
            if member is self._main and each not in self._independent
        ]
        own_loss = (
            float(torch.as_tensor(loss).detach())
            if self._calls_closure and loss is not None
            else 0.0
        )
        weight, mean_loss = worker.meet_at_step(own_loss)
        indices = member.indices.union(*(each.indices for each in companions))
        # The gradient of a mean over no examples is NaN.
        used, sparse = worker.buffers.put_gradients(indices if weight else ())
        self._memo = Memo(
            optimizers.index(member),
            [optimizers.index(each) for each in companions],
            evaluation,
            self._method,
            _groups.numbers_of(member.optimizer),
            member.added_groups(),
            used,
            sparse,
            max(weight, 1),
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

    def _take_mean(self, round_: Round) -> list[Member]:
        """Gives the parameters the round's gradient, and the optimizer the first worker's settings,
        whatever its own schedulers say. Returns that optimizer and its companions."""
        worker, first = self._worker, round_.first
        if first.method != self._method:
            raise BadInput(
                "this worker has another optimizer or clip_norm than the job's first one"
            )
        members = [worker.optimizers.at(index) for index in (first.optimizer, *first.companions)]
        optimizer = members[0].optimizer
        members[0].adopt_groups(round_.fullest.added_groups)
        for memo in (round_.fullest, first):
            for group, settings in zip(optimizer.param_groups, memo.groups, strict=False):
                _groups.assign(group, settings)
        _groups.stop_rates_at_zero(optimizer)
        indices = set().union(*(each.indices for each in members))
        worker.buffers.get_gradients(
            indices, round_.mask("used"), round_.mask("sparse"), round_.scale
        )
        worker.optimizers.clip(members, worker.clip_norm)
        return members

    def _count(self, round_: Round) -> None:
        if round_.first.optimizer == 0 and not self._worker.in_last_round:
            self._worker.progress.uncounted_rounds -= len(round_.memos)

    def _follow(self, round_: Round) -> None:
        """Takes a step that the other workers' loops have asked for."""
        worker = self._worker
        if round_.is_void or round_.first.evaluation > 0:
            return
        member, *companions = self._take_mean(round_)
        if member is not self._main or not self._calls_closure:
            worker.run_optimizer(member, None)
        elif worker.in_last_round or not self._step_with_closure(round_, None):
            return
        self._count(round_)
        for other in companions:
            if worker.resuming or other in self._followers:
                worker.run_optimizer(other, None)
        worker.impose_constraints()
        for each in (member, *companions):
            each.optimizer.zero_grad()

    def run_to_end(self) -> None:
        while (round_ := self._next_round()) is not None:
            self._follow(round_)

    def _average(self, member: Member, loss: Any) -> Round | None:
        """Returns with the mean in the parameters, or with None if the step is void."""
        while True:
            self._offer(member, 0, loss)
            round_ = self._next_round()
            if round_ is None:
                return None
            if not round_.is_void and self._worker.optimizers.at(round_.first.optimizer) is member:
                self._averaged = set(self._take_mean(round_)[1:])
                for other in self._averaged:
                    self._watch_for_gradients(other)
                return round_
            self._follow(round_)
            self.run_to_end()

    def prepare(self, closure: Closure | None) -> tuple[Closure | None, Any]:
        if closure is None:
            if self._calls_closure:
                raise BadInput(f"{type(self._main.optimizer).__name__}.step() needs a closure")
            return None, None
        with torch.enable_grad():
            return closure if self._calls_closure else None, closure()

    def step(self, closure: Closure | None, loss: Any) -> Any:
        while (round_ := self._average(self._main, loss)) is not None:
            if closure is None:
                result = self._worker.run_optimizer(self._main, None)
                loss = result if loss is None else loss
            elif not self._step_with_closure(round_, closure):
                self.run_to_end()
                loss = self.prepare(closure)[1]
                continue
            self._count(round_)
            self._worker.on_update()
            self.run_to_end()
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
        self._in_hand = step = _StepInHand(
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
                    self._offer(main, calls, closure())
                round_ = next_round()
                if round_ is None or round_.is_void or round_.first.evaluation != calls:
                    raise _Restart
                self._take_mean(round_)
            calls += 1
            assert round_ is not None
            return torch.tensor(round_.loss, dtype=torch.float64)

        try:
            main.optimizer.step(mean_loss)
        except _Restart:
            if worker.models_taken == step.models_taken:
                self._set_weights(step.weights)
                main.load_moments(before["state"])
            return False
        finally:
            self._in_hand = main.state_before_step = None
        return True

    def before_saving(self) -> None:
        step = self._in_hand
        if step is not None and step.set_aside is None:
            step.set_aside = [each.clone() for each in self._weights()]
            self._set_weights(step.weights)

    def needs_round(self, other: Member) -> bool:
        if other not in self._averaged:
            return True
        self._averaged.discard(other)
        self._followers.add(other)
        return False

    def begin_other_step(self, other: Member) -> None:
        self._independent.add(other)
        self._followers.discard(other)
        self._awaits_end = self._average(other, None) is not None

    def end_other_step(self) -> None:
        if self._awaits_end:
            self.run_to_end()

    def last_memo(self) -> bytes | None:
        return self._memo
