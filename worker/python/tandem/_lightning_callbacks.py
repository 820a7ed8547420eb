"""Gives Lightning's callbacks back what they knew before a job was stopped."""

import logging
import pickle
from pathlib import Path
from typing import Any

import torch

_log = logging.getLogger("tandem")


def recall_state(trainer: Any) -> None:
    """Takes it from the last file that a ModelCheckpoint has written. One that started afresh would
    replace the best model with its first."""
    folders = {
        each.dirpath for each in trainer.checkpoint_callbacks if getattr(each, "dirpath", None)
    }
    files = [file for folder in folders for file in Path(folder).glob("*.ckpt")]
    if not files:
        return
    latest = max(files, key=lambda file: file.stat().st_mtime)
    try:
        states = torch.load(latest, map_location="cpu", weights_only=True).get("callbacks", {})
    except (pickle.UnpicklingError, OSError, RuntimeError, EOFError) as error:
        _log.warning(
            "tandem: the callbacks start afresh, since %s cannot be read: %s; pass it as ckpt_path",
            latest,
            error,
        )
        return
    for callback in trainer.callbacks:
        if state := states.get(callback.state_key):
            callback.load_state_dict(state)
