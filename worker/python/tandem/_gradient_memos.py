"""What each worker says with its gradient under BSP, so that all take the same step."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any, Self


@dataclass
class Memo:
    # The place in the OptimizerSet of the optimizer that is to step. `evaluation` counts the calls
    # of one step's closure.
    optimizer: int
    evaluation: int
    # Stands for what decides a step, and is not among the groups' numbers.
    method: int
    # By place, for that optimizer and for its companions, whose parameters are in this gradient
    # too: the numbers in their groups, and the groups that were added in mid-job.
    groups: dict[str, list[dict[str, Any]]]
    added_groups: dict[str, list[dict[str, Any]]]
    # Masks of the parameters that have a gradient, and of those whose gradient is sparse.
    used: int
    sparse: int
    weight: int
    loss: float

    def encode(self) -> bytes:
        fields = asdict(self) | {"used": f"{self.used:x}", "sparse": f"{self.sparse:x}"}
        return json.dumps(list(fields.values()), default=float, separators=(",", ":")).encode()

    @classmethod
    def decode(cls, data: bytes) -> Self:
        *first, used, sparse, weight, loss = json.loads(data)
        return cls(*[*first, int(used, 16), int(sparse, 16), weight, loss])


@dataclass
class Round:
    """The first memo decides. A worker that has just joined may be at another optimizer's step, and
    offers its gradient again in the next round."""

    memos: list[Memo]
    first: Memo = field(init=False)
    _counted: list[Memo] = field(init=False)

    def __post_init__(self) -> None:
        self.first = self.memos[0]
        self._counted = [each for each in self.memos if each.optimizer == self.first.optimizer]

    @property
    def is_void(self) -> bool:
        """Whether a worker has joined in the middle of a step, which all must then start again."""
        return any(each.evaluation != self.first.evaluation for each in self.memos)

    @property
    def optimizers(self) -> list[int]:
        """The one that steps, and then the companions that all workers have."""
        return [
            int(key)
            for key in self.first.groups
            if all(key in each.groups for each in self._counted)
        ]

    def with_most_groups(self, optimizer: int) -> Memo:
        return max(self._counted, key=lambda each: len(each.groups[str(optimizer)]))

    def mask(self, name: str) -> int:
        mask = 0
        for each in self._counted:
            mask |= getattr(each, name)
        return mask

    @property
    def scale(self) -> float:
        """Turns the mean over all workers into that over the counted ones."""
        return sum(each.weight for each in self.memos) / sum(each.weight for each in self._counted)

    @property
    def loss(self) -> float:
        total = sum(each.loss * each.weight for each in self._counted)
        return total / sum(each.weight for each in self._counted)
