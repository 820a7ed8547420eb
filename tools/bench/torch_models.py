"""Tandem's models as PyTorch, torchvision and transformers define them."""

import math
from typing import Any

import torch
import torchvision
import transformers
from torch import nn


def build(card: dict[str, Any], inputs: int | None = None) -> Any:
    """Returns the model that a card describes. A table's or LIBSVM's `inputs` must be given."""
    ((kind, config),) = card["model"].items()
    schema = card["schema"]
    if kind == "gpt":
        return gpt(config, schema["vocabulary"])
    outputs = len(schema["label"].get("values", [])) or 1
    if kind == "cnn":
        return cnn(config, schema["shape"], outputs)
    if kind == "resnet18":
        return resnet18(config, schema["shape"], outputs)
    inputs = inputs or math.prod(schema["shape"])
    if kind == "linear":
        return nn.Linear(inputs, 1 if outputs == 2 else outputs)
    layers = []
    for width in config.get("hidden", []):
        layers += [nn.Linear(inputs, width), nn.ReLU()]
        inputs = width
    return nn.Sequential(*layers, nn.Linear(inputs, outputs))


def cnn(config: dict[str, Any], shape: list[int], outputs: int) -> Any:
    channels, height, width = shape
    layers = []
    for out in config.get("channels") or [32, 64]:
        layers += [nn.Conv2d(channels, out, 3), nn.ReLU(), nn.MaxPool2d(2)]
        channels, height, width = out, (height - 2) // 2, (width - 2) // 2
    hidden = config.get("hidden", 256)
    layers += [nn.Flatten(), nn.Linear(channels * height * width, hidden), nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(hidden, outputs))


def resnet18(config: dict[str, Any], shape: list[int], outputs: int) -> Any:
    net = torchvision.models.resnet18()
    width = net.inplanes = config.get("width", 64)
    stem = config.get("stem", "AUTO")
    if stem == "LARGE" or (stem == "AUTO" and max(shape[1:]) > 64):
        net.conv1 = nn.Conv2d(shape[0], width, 7, 2, 3, bias=False)
    else:
        net.conv1 = nn.Conv2d(shape[0], width, 3, 1, 1, bias=False)
        net.maxpool = nn.Identity()
    net.bn1 = nn.BatchNorm2d(width)
    block = torchvision.models.resnet.BasicBlock
    for stage in range(4):
        layer = net._make_layer(block, width << stage, 2, stride=2 if stage else 1)
        setattr(net, f"layer{stage + 1}", layer)
    net.fc = nn.Linear(8 * width, outputs)
    return net


def gpt(config: dict[str, Any], vocabulary: int) -> Any:
    dropout = config.get("dropout", 0.0)
    settings = transformers.GPT2Config(
        vocab_size=config.get("vocabulary", vocabulary),
        n_positions=config.get("context", 1024),
        n_embd=config.get("width", 768),
        n_layer=config.get("layers", 12),
        n_head=config.get("heads", 12),
        # The same function as GPT-2's own, in one kernel.
        activation_function="gelu_pytorch_tanh",
        resid_pdrop=dropout,
        embd_pdrop=dropout,
        attn_pdrop=dropout,
        use_cache=False,
        bos_token_id=None,
        eos_token_id=None,
    )
    return transformers.GPT2LMHeadModel(settings)


def forward(net: Any, batch: Any) -> Any:
    """Returns one row of outputs for each example or token."""
    first = net[0] if isinstance(net, nn.Sequential) else net
    outputs = net(batch.flatten(1) if isinstance(first, nn.Linear) else batch)
    return getattr(outputs, "logits", outputs).flatten(0, -2)


def loss(outputs: Any, labels: Any) -> Any:
    labels = labels.flatten()
    if torch.is_floating_point(labels):
        return nn.functional.mse_loss(outputs[:, 0], labels)
    if outputs.shape[1] == 1:
        return nn.functional.binary_cross_entropy_with_logits(outputs[:, 0], labels.to(outputs))
    return nn.functional.cross_entropy(outputs, labels)
