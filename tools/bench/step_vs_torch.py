"""Times a training step of each shipped model in Tandem and in PyTorch eager, in turns.

python tools/bench/step_vs_torch.py TEXT [--threads N] [--precision BF16] [--device CUDA]

TEXT is any text of a megabyte, for the GPTs. PyTorch gets fused AdamW, a batch that is already on
the device, and the faster of its two layouts for images. A GPU also runs GPT-2 small.
It needs the wheel installed.
"""

import argparse
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import torch
import torch_models

ROOT = Path(__file__).parents[2]
TANDEM = Path(sys.executable).with_name("tandem")
IMAGES = {"shape": [1, 28, 28], "label": {"values": list(range(10))}}
GPT = {"layers": 4, "heads": 4, "width": 128, "context": 64}
GPT2 = {"layers": 12, "heads": 12, "width": 768, "context": 1024, "vocabulary": 50257}


def torch_milliseconds(
    card: dict[str, Any], rows: int, layout: Any, flags: argparse.Namespace
) -> float:
    device = torch.device(flags.device.lower())
    net = torch_models.build(card).to(device, memory_format=layout)
    optimizer = torch.optim.AdamW(net.parameters(), fused=True)
    gpt = card["model"].get("gpt")
    if gpt:
        batch, labels = torch.randint(
            card["schema"]["vocabulary"], (2, rows, gpt["context"]), device=device
        )
    else:
        batch = torch.rand(rows, 1, 28, 28).to(device, memory_format=layout)
        labels = torch.randint(10, (rows,), device=device)
    # A GPU is waited for once in so many steps.
    turn = 1 if device.type == "cpu" else 20
    times: list[float] = []
    while len(times) < 5 or sum(times) < 3:
        start = time.perf_counter()
        for _ in range(turn):
            optimizer.zero_grad()
            with torch.autocast(device.type, torch.bfloat16, enabled=flags.precision == "BF16"):
                loss = torch_models.loss(torch_models.forward(net, batch), labels)
            loss.backward()
            if gpt:
                torch.nn.utils.clip_grad_norm_(net.parameters(), 1.0)
            optimizer.step()
        loss.item()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times[1:]) / turn


def tandem_milliseconds(
    job: str, sets: list[str], flags: argparse.Namespace
) -> tuple[float, float]:
    """Returns a step, and its ratio to its products."""
    command = [f"{TANDEM}", "bench", "step", f"{ROOT}/configs/jobs/{job}.txtpb"]
    command += [f"--device={flags.device}", f"--threads={flags.threads}"]
    command += [f"--set={change}" for change in sets]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    step, ratio = re.findall(r"takes ([\d.]+) ms, ([\d.]+) times", output)[0]
    return float(step), float(ratio)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--precision", choices=["FP32", "BF16"], default="FP32")
    parser.add_argument("--device", choices=["CPU", "CUDA"], default="CPU")
    flags = parser.parse_args()
    torch.backends.cudnn.benchmark = True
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
    if flags.device == "CUDA":
        sizes = [f"model.gpt.{name}={size}" for name, size in GPT2.items()]
        cases.append(("char_gpt", [f"data.train={flags.text}", *sizes], 8, {"gpt": GPT2}, tokens))
    for job, sets, rows, model, schema in cases:
        layouts = [torch.contiguous_format]
        if "cnn" in model or "resnet18" in model:
            layouts.append(torch.channels_last)
        card = {"model": model, "schema": schema}
        changes = [*sets, f"batch_size={rows}", f"precision={flags.precision}"]
        trials = [
            (
                *tandem_milliseconds(job, changes, flags),
                min(torch_milliseconds(card, rows, layout, flags) for layout in layouts),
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
