"""The state of the global random number generators, which dropout and data loading draw from."""

import random
import sys
from typing import Any

import torch


def capture() -> dict[str, Any]:
    """It is taken at every step, so it converts nothing."""
    state = {"torch": torch.get_rng_state(), "python": random.getstate()}
    if torch.cuda.is_initialized():
        state["cuda"] = torch.cuda.get_rng_state()
    if numpy := sys.modules.get("numpy"):
        state["numpy"] = numpy.random.get_state()
    return state


def as_plain(state: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(state.get("numpy"), tuple):
        return {name: value for name, value in state.items() if name != "numpy"}
    kind, words, *rest = state["numpy"]
    return state | {"numpy": (kind, [int(word) for word in words], *rest)}


def restore(state: dict[str, Any]) -> None:
    torch.set_rng_state(state["torch"])
    random.setstate(state["python"])
    if "cuda" in state and torch.cuda.is_available():
        torch.cuda.set_rng_state(state["cuda"])
    if "numpy" in state and (numpy := sys.modules.get("numpy")):
        numpy.random.set_state(state["numpy"])
