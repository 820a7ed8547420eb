"""Describes a model for `tandem export`, so that the model's own library can load the result."""

import collections
import copy
import json
from typing import Any

import torch
from torch import nn

from tandem._tensors import Inventory, unwrapped

_TYPES = {torch.bfloat16: "BF16", torch.float16: "F16"}


def _adapter_files(model: Any) -> dict[str, Any]:
    if len(model.peft_config) != 1:
        return {}
    ((name, config),) = model.peft_config.items()
    fields = config.to_dict() | {"inference_mode": True}
    return {
        "adapter_config": json.dumps(fields, indent=2, default=sorted),
        "omitted_name_parts": [f".modules_to_save.{name}", f".{name}"],
    }


def _transformers_files(model: Any, dtype: torch.dtype) -> dict[str, Any]:
    config = copy.deepcopy(model.config)
    # FSDP2 puts a class of its own before the model's.
    names = (each.__name__ for each in type(model).__mro__)
    config.architectures = [next(name for name in names if not name.startswith("FSDP"))]
    fields = json.loads(config.to_json_string())
    fields["dtype"] = fields["torch_dtype"] = str(dtype).removeprefix("torch.")
    files = {"config": json.dumps(fields, indent=2)}
    if model.can_generate():
        files["generation_config"] = model.generation_config.to_json_string()
    return files


def settings_of(inventory: Inventory) -> dict[str, Any]:
    """The fields of ModelConfig.Export in proto/job.proto. There are none for a plain fp32 model."""
    sizes: collections.Counter[torch.dtype] = collections.Counter()
    for place in inventory.shared.values():
        sizes[place.tensor.dtype] += place.tensor.numel()
    dtype = max(sizes, key=lambda each: sizes[each], default=torch.float32)
    settings: dict[str, Any] = {}
    if dtype in _TYPES:
        settings["type"] = _TYPES[dtype]
        settings["fp32_tensors"] = [
            name for name, place in inventory.shared.items() if place.tensor.dtype != dtype
        ]
    model = unwrapped(inventory.model)
    if getattr(model, "peft_config", None):
        return settings | _adapter_files(model)
    # With a config, from_pretrained would draw random values for the frozen parameters.
    is_complete = not any(
        isinstance(each.tensor, nn.Parameter) for each in inventory.constants.values()
    )
    if is_complete and hasattr(model, "can_generate") and hasattr(model, "config"):
        return settings | _transformers_files(model, dtype)
    return settings
