"""The loaders that tandem.accelerate.Accelerator gives a script."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from accelerate.state import GradientState

from tandem._deal import Deal
from tandem._optimizer import Optimizer


class EvaluationLoader:
    """Every worker reads all of it, with the global model in place."""

    def __init__(
        self, prepared: Any, evaluating: Callable[[], contextlib.AbstractContextManager[None]]
    ) -> None:
        self.prepared = prepared
        self._evaluating = evaluating

    def __len__(self) -> int:
        return len(self.prepared)

    def __iter__(self) -> Iterator[Any]:
        with self._evaluating():
            yield from self.prepared

    def __getattr__(self, name: str) -> Any:
        if name == "prepared":
            raise AttributeError(name)
        return getattr(self.prepared, name)


class TrainingLoader:
    """Each pass is the next epoch, and is empty if the job has done that one. A pass with gradients
    off is an evaluation."""

    def __init__(
        self,
        deal: Deal,
        join: Callable[[], Optimizer],
        hand_over: Callable[[Any], Any],
        for_evaluation: Callable[[], EvaluationLoader],
    ) -> None:
        """`hand_over` readies a batch for the loop."""
        self.deal = deal
        self._join, self._hand_over, self._for_evaluation = join, hand_over, for_evaluation
        # Of the next pass.
        self.skipped_batches = 0
        # Whether the loop has a batch, and whether the last pass was of an epoch that was done.
        self.in_pass = self.is_catching_up = False
        # Whether the loop has computed a gradient in the last pass.
        self.had_backward = False
        # Whether the last batch is one that ends a step, and the worker's steps before that batch.
        self._ends_share = False
        self._steps_before_batch = 0
        # Whether the next pass is of another epoch. The Deal moves on only then, since a loop that
        # has left its pass with an exception is to resume in that epoch.
        self._has_had_epoch = False
        # GradientState reads these two.
        self.end_of_dataloader = False
        self.remainder = -1

    def __len__(self) -> int:
        """A process's batches in an epoch while the job has all its workers."""
        if self.deal.source.batches is None:
            raise TypeError("the stream has no length")
        return self.deal.source.batches

    def __bool__(self) -> bool:
        return True

    def __getattr__(self, name: str) -> Any:
        if name == "deal":
            raise AttributeError(name)
        return getattr(self.deal.source.loader, name)

    @property
    def total_batch_size(self) -> int:
        source = self.deal.source
        return (source.examples_in_step or 0) // source.accumulation * source.processes

    def set_epoch(self, epoch: int) -> None:
        """It counts the epochs itself."""

    def _own_steps(self) -> int:
        return self._join()._worker.progress.own_steps

    def steps_taken(self) -> int:
        if self._ends_share and self._own_steps() > self._steps_before_batch:
            self.deal.end_share()
        return self.deal.step

    def __iter__(self) -> Iterator[Any]:
        if not torch.is_grad_enabled() or not self._join()._worker.session.open:
            yield from self._for_evaluation()
            return
        deal, steps_before, state = self.deal, self._own_steps(), GradientState()
        if self._has_had_epoch:
            deal.next_epoch()
        deal.skip_to(deal.epoch_start + self.skipped_batches // deal.source.accumulation)
        self.is_catching_up, was_only_looked_at = True, False
        mark, self.had_backward = deal.mark(), False
        state._add_dataloader(self)
        try:
            for share in deal.shares():
                self.in_pass, self.is_catching_up = True, False
                is_short = len(share.batches) < deal.source.accumulation
                for count, batch in enumerate(share.batches, 1):
                    self._ends_share = count == len(share.batches)
                    self._steps_before_batch = self._own_steps()
                    self.end_of_dataloader = self._ends_share and (is_short or share.ends_epoch)
                    yield self._hand_over(batch)
            # A whole pass with no step has measured something, as the accuracy on the training data.
            if (
                not self.is_catching_up
                and not self.had_backward
                and self._own_steps() == steps_before
            ):
                was_only_looked_at = True
                deal.go_back_to(mark)
        except GeneratorExit:
            was_only_looked_at = self._own_steps() == steps_before
            raise
        finally:
            self.in_pass = self.end_of_dataloader = False
            self._has_had_epoch = not was_only_looked_at
            state._remove_dataloader(self)
            if was_only_looked_at:
                deal.drop_share()
            else:
                self.skipped_batches = 0
