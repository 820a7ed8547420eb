"""Tells Hugging Face's Trainer how far a job has come. That package is never imported here."""

import gc
import sys
from typing import Any

import torch


def _trainer_of(optimizer: torch.optim.Optimizer) -> Any:
    """The Trainer that is training with that optimizer, or None."""
    module = sys.modules.get("transformers.trainer")
    if module is None:
        return None
    for each in gc.get_objects():
        # Accelerate wraps the optimizer once more.
        if (
            issubclass(type(each), module.Trainer)
            and each.is_in_train
            and getattr(each.optimizer, "param_groups", None) is optimizer.param_groups
        ):
            return each
    return None


def is_training(optimizer: torch.optim.Optimizer) -> bool:
    return _trainer_of(optimizer) is not None


def catch_up(optimizer: torch.optim.Optimizer, steps: int) -> int | None:
    """A Trainer counts from step 0, and stops at an empty epoch. If one is training with that
    optimizer, this sets its count to `steps`, and returns the number of epochs that it is to end at."""
    trainer = _trainer_of(optimizer)
    if trainer is None:
        return None
    trainer.state.global_step = trainer._globalstep_last_logged = steps
    return int(trainer.state.num_train_epochs) if steps < trainer.state.max_steps else 0
