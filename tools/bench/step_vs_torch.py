"""Times a training step of each shipped model in Tandem and in PyTorch eager, in turns.

python tools/bench/step_vs_torch.py TEXT [--threads N] [--precision BF16]

TEXT is any text of some kilobytes, for the GPT. PyTorch gets fused AdamW, a batch that is already
in memory, and the faster of its two layouts for images.
"""

import argparse
import re
import statistics
import subprocess
import time
from pathlib import Path
from typing import Any

import torch
import torch_models

ROOT = Path(__file__).parents[2]
IMAGES = {"shape": [1, 28, 28], "label": {"values": list(range(10))}}
GPT = {"layers": 4, "heads": 4, "width": 128, "context": 64}


def torch_milliseconds(card: dict[str, Any], rows: int, layout: Any, bf16: bool) -> float:
    net = torch_models.build(card).to(memory_format=layout)
    optimizer = torch.optim.AdamW(net.parameters(), fused=True)
    is_gpt = "gpt" in card["model"]
    if is_gpt:
        batch, labels = torch.randint(card["schema"]["vocabulary"], (2, rows, GPT["context"]))
    else:
        batch = torch.rand(rows, 1, 28, 28).to(memory_format=layout)
        labels = torch.randint(10, (rows,))
    times: list[float] = []
    while len(times) < 5 or sum(times) < 3:
        start = time.perf_counter()
        optimizer.zero_grad()
        with torch.autocast("cpu", enabled=bf16):
            loss = torch_models.loss(torch_models.forward(net, batch), labels)
        loss.backward()
        if is_gpt:
            torch.nn.utils.clip_grad_norm_(net.parameters(), 1.0)
        optimizer.step()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times[1:])


def tandem_milliseconds(job: str, sets: list[str], threads: int) -> tuple[float, float]:
    """Returns a step, and its ratio to its products."""
    command = [f"{ROOT}/tools/tandem", "bench", "step", f"{ROOT}/configs/jobs/{job}.txtpb"]
    command += ["--device=CPU", f"--threads={threads}", *(f"--set={change}" for change in sets)]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    step, ratio = re.findall(r"takes ([\d.]+) ms, ([\d.]+) times", output)[0]
    return float(step), float(ratio)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--precision", choices=["FP32", "BF16"], default="FP32")
    flags = parser.parse_args()
    bf16 = flags.precision == "BF16"
    torch.set_num_threads(flags.threads)
    torch.set_flush_denormal(True)
    tokens = {"vocabulary": len(set(flags.text.read_text()))}
    cases: list[tuple[str, list[str], int, dict[str, Any], dict[str, Any]]] = [
        ("fashion_mlp", [], 128, {"mlp": {"hidden": [1024, 512]}}, IMAGES),
        ("fashion_cnn", [], 128, {"cnn": {}}, IMAGES),
        ("resnet18", [], 64, {"resnet18": {"stem": "LARGE"}}, IMAGES),
        ("resnet18", ["model.resnet18.stem=SMALL"], 16, {"resnet18": {}}, IMAGES),
        ("char_gpt", [f"data.train={flags.text}"], 12, {"gpt": GPT}, tokens),
    ]
    for job, sets, rows, model, schema in cases:
        layouts = [torch.contiguous_format]
        if "cnn" in model or "resnet18" in model:
            layouts.append(torch.channels_last)
        card = {"model": model, "schema": schema}
        changes = [*sets, f"batch_size={rows}", f"precision={flags.precision}"]
        trials = [
            (
                *tandem_milliseconds(job, changes, flags.threads),
                min(torch_milliseconds(card, rows, layout, bf16) for layout in layouts),
            )
            for _ in range(flags.repeats)
        ]
        mine, to_products, peer = map(statistics.median, zip(*trials, strict=True))
        ratios = sorted(trial[0] / trial[2] for trial in trials)
        print(
            f"{model}, batch {rows}: {mine:.1f} ms, {to_products:.2f} times its products; PyTorch "
            f"{peer:.1f} ms; {statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})",
            flush=True,
        )


if __name__ == "__main__":
    main()
