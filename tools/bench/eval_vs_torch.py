"""Tests a stored model with `tandem eval` and again in PyTorch, and prints both results.

python tools/bench/eval_vs_torch.py MODEL FILE

MODEL is one of Tandem's files, with FILE gzipped IDX images, text, LIBSVM, or a plain CSV with the
training file's columns and no dates. Or it is a GPT-2 on Hugging Face, such as distilbert/distilgpt2, with FILE
a text of which the first 8192 tokens are used.
"""

import base64
import csv
import gzip
import json
import subprocess
import sys
import tempfile
import unicodedata
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy
import safetensors.torch
import torch
import torch_models
import transformers

TANDEM = Path(__file__).parents[2] / "tools" / "tandem"


def windows(ids: list[int], context: int) -> tuple[Any, Any]:
    rows = torch.tensor(ids).unfold(0, context + 1, context)
    return rows[:, :-1], rows[:, 1:]


def images(path: Path, shape: list[int]) -> tuple[Any, Any]:
    labels = path.with_name(path.name.replace("images", "labels").replace("idx3", "idx1"))
    pixels = torch.tensor(list(gzip.decompress(path.read_bytes())[16:]))
    return pixels.view(-1, *shape) / 255, torch.tensor(
        list(gzip.decompress(labels.read_bytes())[8:])
    )


def place_of(column: dict[str, Any], cell: str) -> int:
    """The category's place in the column's values, or -1."""

    def key(text: str) -> str:
        return unicodedata.normalize("NFKC", text).casefold() if column.get("folded") else text

    keys = [key(value) for value in column["values"]]
    return keys.index(key(cell)) if key(cell) in keys else -1


def cell_features(column: dict[str, Any], cell: str) -> list[float]:
    empty = cell in ("", "?")
    if column["kind"] == "NUMBER":
        features = [0.0 if empty else (float(cell) - column["mean"]) / (column["deviation"] or 1)]
    else:
        place = place_of(column, cell)
        features = [float(i == place) for i in range(len(column["values"]))]
    return features + ([float(empty)] if column["missing"] else [])


def table(path: Path, schema: dict[str, Any]) -> tuple[Any, Any]:
    rows = list(csv.reader(path.read_text().splitlines(), skipinitialspace=True))
    rows = rows[1:] if schema["named"] else rows
    labels = [place_of(schema["label"], row.pop(schema["label_position"])) for row in rows]
    features = [
        [x for pair in zip(schema["columns"], row, strict=True) for x in cell_features(*pair)]
        for row in rows
    ]
    return torch.tensor(features), torch.tensor(labels)


def libsvm(path: Path, schema: dict[str, Any]) -> tuple[Any, Any]:
    rows = [line.split() for line in path.read_text().splitlines()]
    scales = base64.b64decode(schema["scales"])
    features = numpy.zeros((len(rows), schema["last_index"] + 1), numpy.float32)
    for row, words in zip(features, rows, strict=True):
        for index, value in (word.split(":") for word in words[1:]):
            row[int(index)] = float(value) / 2 ** ((scales[int(index)] or 128) - 128)
    labels = [schema["label"]["values"].index(str(int(words[0]))) for words in rows]
    return torch.tensor(features[:, schema["index_base"] :]), torch.tensor(labels)


def examples(path: Path, card: dict[str, Any]) -> tuple[Any, Any]:
    schema = card["schema"]
    if schema["kind"] == "TOKENS":
        ids = [schema["alphabet"].index(ord(character)) for character in path.read_text()]
        return windows(ids, card["model"]["gpt"]["context"])
    if schema["kind"] == "DENSE":
        return images(path, schema["shape"])
    return table(path, schema) if schema["kind"] == "TABLE" else libsvm(path, schema)


def compare(net: Any, inputs: Any, labels: Any, arguments: list[str]) -> None:
    loss = correct = 0.0
    rows = max(1024 // labels[0].numel(), 1)
    with torch.no_grad():
        for batch, truth in zip(inputs.split(rows), labels.split(rows), strict=True):
            outputs = torch_models.forward(net.eval(), batch)
            loss += torch_models.loss(outputs, truth).item() * truth.numel()
            guesses = outputs.argmax(1) if outputs.shape[1] > 1 else outputs[:, 0] > 0
            correct += (guesses == truth.flatten()).sum().item()
    print("PyTorch:", {"loss": loss / labels.numel(), "accuracy": correct / labels.numel()})
    command = [str(TANDEM), "eval", *arguments, "--json"]
    print(
        "Tandem: ", json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    )


def check_export(model: str, path: Path) -> None:
    with safetensors.safe_open(model, "pt") as file:
        card = json.loads(file.metadata()["tandem"])
    inputs, labels = examples(path, card)
    net = torch_models.build(card, inputs[0].numel())
    safetensors.torch.load_model(net, model)
    compare(net, inputs, labels, [model, str(path)])


def check_pretrained(name: str, path: Path) -> None:
    net = transformers.GPT2LMHeadModel.from_pretrained(name)
    ids = transformers.AutoTokenizer.from_pretrained(name)(path.read_text()[:99999]).input_ids[
        :8193
    ]
    config = net.config
    model = f"layers:{config.n_layer} heads:{config.n_head} width:{config.n_embd}"
    with tempfile.NamedTemporaryFile(suffix=".bin") as tokens:
        numpy.array(ids, numpy.uint16).tofile(tokens.name)
        arguments = [huggingface_hub.hf_hub_download(name, "model.safetensors"), tokens.name]
        arguments.append(f"--set=model.gpt={{{model} vocabulary:{config.vocab_size}}}")
        compare(net, *windows(ids, config.n_positions), arguments)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    (check_export if Path(sys.argv[1]).exists() else check_pretrained)(
        sys.argv[1], Path(sys.argv[2])
    )
