"""Tells Hugging Face's Trainer how far a job has come. That package is never imported here."""

import gc
import sys

import torch


def catch_up(optimizer: torch.optim.Optimizer, steps: int) -> int | None:
    """A Trainer counts from step 0, and stops at an empty epoch. If one is training with that
    optimizer, this sets its count to `steps`, and returns the number of epochs that it is to end at."""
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
            each.state.global_step = each._globalstep_last_logged = steps
            return int(each.state.num_train_epochs) if steps < each.state.max_steps else 0
    return None
