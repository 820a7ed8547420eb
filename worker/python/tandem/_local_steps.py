"""Steps under every `sync` but BSP: each worker applies its own gradient, and rounds carry the
change in the weights."""

import json
from typing import TYPE_CHECKING, Any

from tandem import _groups
from tandem._native import Action, Counter
from tandem._optimizer_set import OptimizerEntry
from tandem._updates import Closure

if TYPE_CHECKING:
    from tandem._worker import Worker


class LocalSteps:
    def __init__(self, worker: "Worker") -> None:
        self._worker = worker
        # By optimizer: the first worker's rates, as last heard.
        self._agreed_rates: dict[str, list[float]] = {}

    def _agree_on_rates(self) -> None:
        """A scheduler that follows a metric sees another one on each worker, so the first decides."""
        worker = self._worker
        entries = {
            str(i): each
            for i, each in enumerate(worker.optimizers)
            if each.schedules.follows_metric
        }
        if not entries:
            return
        if worker.session.count(Counter.TURN) == 0:
            rates = {key: _groups.rates_of(each.optimizer) for key, each in entries.items()}
            self._agreed_rates = worker.site.gather(rates)[0]
            worker.session.write("put_memo", json.dumps(rates).encode())
        else:
            worker.session.write("put_memo", b"")
            for memo in filter(None, worker.session.memos()):
                self._agreed_rates = json.loads(memo)
        for key, entry in entries.items():
            _groups.set_rates(entry.optimizer, self._agreed_rates.get(key, []))

    def prepare(self, closure: Closure | None) -> tuple[Closure | None, Any]:
        return closure, None

    def step(self, closure: Closure | None, loss: Any) -> Any:
        worker, result = self._worker, None
        worker.meet_at_step()
        while worker.advance() == Action.APPLY:
            result = self._apply(closure)
        return result

    def _apply(self, closure: Closure | None) -> Any:
        worker, main = self._worker, self._worker.optimizers.main
        worker.settle()
        self._agree_on_rates()
        _groups.stop_rates_at_zero(main.optimizer)
        worker.session.call("set_share_of_peak_rate", main.schedules.share_of_peak_rate())

        def prepare_gradient() -> None:
            # The gradient of a mean over no examples is NaN.
            for each in worker.optimizers if worker.step_weight == 0 else ():
                each.optimizer.zero_grad()
            worker.optimizers.clip(list(worker.optimizers), worker.clip_norm)

        def prepared_closure() -> Any:
            assert closure is not None
            loss = closure()
            prepare_gradient()
            return loss

        if closure is None:
            prepare_gradient()
        result = worker.run_optimizer(main, None if closure is None else prepared_closure)
        worker.on_update()
        return result

    def needs_round(self, other: OptimizerEntry) -> bool:
        return False

    def begin_other_step(self, other: OptimizerEntry) -> None:
        pass

    def end_other_step(self) -> None:
        pass

    def follow_rounds(self) -> None:
        while self._worker.advance() == Action.APPLY:
            pass

    def before_saving(self) -> None:
        pass

    def last_memo(self) -> bytes | None:
        return None
