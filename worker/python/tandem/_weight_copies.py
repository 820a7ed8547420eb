"""Keeps an optimizer's own copies of the weights in step with the rounds.

Schedule-free methods, Lookahead and optimizers with fp32 master weights compute the next weights
from such a copy, and would so undo what a round has brought."""

from collections.abc import Iterator

import torch
from torch import Tensor

from tandem import _shards
from tandem._groups import parameters_of


class WeightCopies:
    """While the library has the weights, each copy holds its difference from them."""

    def __init__(self, optimizer: torch.optim.Optimizer) -> None:
        self._optimizer = optimizer
        # By name in the optimizer's state: whether the tensors are copies, as far as is known.
        self._is_copy: dict[str, bool] = {}
        self._rounds = 0
        self._relative: list[tuple[Tensor, Tensor]] = []

    def _tensors(self) -> Iterator[tuple[str, Tensor, Tensor]]:
        for parameter in parameters_of(self._optimizer):
            for name, value in self._optimizer.state.get(parameter, {}).items():
                if (
                    isinstance(value, Tensor)
                    and value.is_floating_point()
                    and value.shape == parameter.shape
                    and value.ndim > 0
                ):
                    yield name, _shards.local(value), _shards.local(parameter)

    def _look_for_copies(self) -> None:
        """Over all parameters together, a copy is much nearer to the weights than zero is. One of
        weights that start at zero may take some rounds to be."""
        self._rounds += 1
        again = self._rounds.bit_count() == 1
        margins: dict[str, float] = {}
        for name, value, weights in self._tensors():
            if name not in self._is_copy or (again and not self._is_copy[name]):
                distance = (value.to(weights.device, torch.float32) - weights).square().sum()
                margin = weights.float().square().sum() / 4 - distance
                margins[name] = margins.get(name, 0) + float(margin)
        self._is_copy |= {name: margin > 0 for name, margin in margins.items()}

    def before_round(self) -> None:
        # PyTorch's own optimizers compute from no such copy.
        if type(self._optimizer).__module__.startswith("torch.optim"):
            return
        self._look_for_copies()
        self._relative = [
            (value, weights)
            for name, value, weights in self._tensors()
            if self._is_copy[name] and value.data_ptr() != weights.data_ptr()
        ]
        for value, weights in self._relative:
            value.sub_(weights.to(value.device))

    def after_round(self) -> None:
        for value, weights in self._relative:
            value.add_(weights.to(value.device))
        self._relative = []
