"""Writes tests/golden/pytorch: small models with what PyTorch computes on them, in fp64.

PYTHONPATH=tools/bench python tests/golden/make_pytorch.py
"""

import json
from pathlib import Path

import torch
import torch_models
from safetensors.torch import save_file


def rows(shape, classes):
    label = {"kind": "CATEGORY", "values": [str(i) for i in range(classes)]} if classes else {}
    return {"shape": shape, "label": label}


CASES = {
    "logistic": ({"linear": {}}, rows([9], 2)),
    "softmax": ({"linear": {}}, rows([9], 4)),
    "least_squares": ({"linear": {}}, rows([9], 0)),
    "mlp": ({"mlp": {"hidden": [11, 6]}}, rows([9], 4)),
    "cnn": ({"cnn": {"channels": [4, 5], "hidden": 7}}, rows([3, 14, 19], 4)),
    "resnet18_small": ({"resnet18": {"width": 2, "stem": "SMALL"}}, rows([1, 12, 13], 4)),
    "resnet18_large": ({"resnet18": {"width": 2, "stem": "LARGE"}}, rows([3, 35, 40], 4)),
    "gpt": (
        {"gpt": {"layers": 2, "heads": 3, "width": 12, "context": 19}},
        {"kind": "TOKENS", "tokens": "IDS", "vocabulary": 23},
    ),
}
ROWS = 5


def batch(model, schema):
    if "gpt" in model:
        ids = torch.randint(schema["vocabulary"], (ROWS, model["gpt"]["context"] + 1))
        return ids[:, :-1], ids[:, 1:]
    classes = len(schema["label"].get("values", []))
    labels = torch.randint(classes, (ROWS,)) if classes else torch.randn(ROWS).double()
    return torch.randn(ROWS, *schema["shape"]).double(), labels


def write(name, model, schema):
    torch.manual_seed(1)
    card = {"format_version": 1, "model": model, "schema": schema}
    net = torch_models.build(card)
    # Norms start at 1 and biases at 0, which would hide a mistake in either.
    for parameter in net.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    net = net.double()
    tensors = {key: value.clone() for key, value in net.state_dict().items()}
    tensors.pop("lm_head.weight", None)

    inputs, labels = batch(model, schema)
    outputs = torch_models.forward(net.train(), inputs)
    loss = torch_models.loss(outputs, labels)
    loss.backward()
    case = {"inputs": inputs, "labels": labels, "outputs": outputs, "loss": loss}
    case["test_outputs"] = torch_models.forward(net.eval(), inputs)
    case |= {f"gradient.{key}": value.grad for key, value in net.named_parameters()}
    case |= {f"after.{key}": value for key, value in net.named_buffers() if "running" in key}
    tensors |= {f"case.{key}": value for key, value in case.items()}
    save_file(
        {key: value.detach().float().contiguous() for key, value in tensors.items()},
        Path(__file__).parent / "pytorch" / f"{name}.safetensors",
        {"tandem": json.dumps(card)},
    )


for case_name, (case_model, case_schema) in CASES.items():
    write(case_name, case_model, case_schema)
