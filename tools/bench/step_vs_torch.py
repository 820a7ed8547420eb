"""Times a training step of each shipped model in Tandem and in PyTorch eager, in turns.

python tools/bench/step_vs_torch.py TEXT [--threads N] [--precision BF16] [--device CUDA]

TEXT is any text of a megabyte, for the GPTs. PyTorch gets fused AdamW, SDPA, a batch that is
already on the device, and the faster of its two layouts for images.
"""

import argparse
import multiprocessing
import re
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torch_models

ROOT = Path(__file__).parents[2]


@dataclass
class Case:
    job: str
    rows: int
    kind: str
    settings: dict[str, Any]
    devices: tuple[str, ...] = ("CPU", "CUDA")


def gpt(layers: int, heads: int, width: int, context: int, **more: int) -> dict[str, int]:
    return {"layers": layers, "heads": heads, "width": width, "context": context, **more}


CASES = {
    "mlp": Case("fashion_mlp", 128, "mlp", {"hidden": [1024, 512]}),
    "cnn": Case("fashion_cnn", 128, "cnn", {}),
    "resnet18_large_stem": Case("resnet18", 64, "resnet18", {"stem": "LARGE"}),
    "resnet18_small_stem": Case("resnet18", 16, "resnet18", {"stem": "SMALL"}, ("CPU",)),
    "resnet18": Case("resnet18", 256, "resnet18", {"stem": "SMALL"}, ("CUDA",)),
    "char_gpt": Case("char_gpt", 12, "gpt", gpt(4, 4, 128, 64)),
    "long_gpt": Case("char_gpt", 4, "gpt", gpt(4, 4, 256, 1024)),
    "gpt2": Case("char_gpt", 16, "gpt", gpt(12, 12, 768, 1024, vocabulary=50257), ("CUDA",)),
}


def torch_milliseconds(case: Case, layout: Any, flags: argparse.Namespace) -> float:
    torch.backends.cudnn.benchmark = True
    torch.set_num_threads(flags.threads)
    torch.set_flush_denormal(True)
    device = torch.device(flags.device.lower())
    if case.kind == "gpt":
        schema: dict[str, Any] = {"vocabulary": len(set(flags.text.read_text()))}
        size = (2, case.rows, case.settings["context"])
        batch, labels = torch.randint(schema["vocabulary"], size, device=device)
    else:
        schema = {"shape": [1, 28, 28], "label": {"values": list(range(10))}}
        batch = torch.rand(case.rows, 1, 28, 28).to(device, memory_format=layout)
        labels = torch.randint(10, (case.rows,), device=device)
    net = torch_models.build({"model": {case.kind: case.settings}, "schema": schema})
    net = net.to(device, memory_format=layout)
    optimizer = torch.optim.AdamW(net.parameters(), fused=True)

    def eager() -> Any:
        with torch.autocast(device.type, torch.bfloat16, enabled=flags.precision == "BF16"):
            return torch_models.loss(torch_models.forward(net, batch), labels)

    find_loss = torch.compile(eager) if flags.compile else eager
    # A GPU is waited for once in so many steps.
    turn = 1 if device.type == "cpu" else 10
    times: list[float] = []
    while len(times) < 5 or sum(times[1:]) < 3:
        start = time.perf_counter()
        for _ in range(turn):
            optimizer.zero_grad()
            loss = find_loss()
            loss.backward()
            if case.kind == "gpt":
                torch.nn.utils.clip_grad_norm_(net.parameters(), 1.0)
            optimizer.step()
        loss.item()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times[1:]) / turn


def torch_megabytes(case: Case, flags: argparse.Namespace) -> float:
    """How far training raises the peak of a new process that has already loaded its libraries."""

    def peak() -> float:
        return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024

    torch_models.gpt(gpt(1, 1, 1, 1), 1)
    before = peak()
    torch_milliseconds(case, torch.contiguous_format, flags)
    return peak() - before


def run_tandem(case: Case, flags: argparse.Namespace) -> tuple[float, float, float]:
    """Returns a step, its ratio to its products, and the whole process's peak in megabytes."""
    sets = [f"batch_size={case.rows}", f"precision={flags.precision}"]
    settings = " ".join(f"{name}:{value}" for name, value in case.settings.items())
    sets.append(f"model={{{case.kind}{{{settings}}}}}")
    if case.kind == "gpt":
        sets.append(f"data.train={flags.text}")
    command = [f"{flags.tandem}", "bench", "step", f"{ROOT}/configs/jobs/{case.job}.txtpb"]
    command += [f"--device={flags.device}", f"--threads={flags.threads}"]
    command += [f"--set={change}" for change in sets]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    step, ratio = re.findall(r"takes ([\d.]+) ms, ([\d.]+) times", output)[0]
    return float(step), float(ratio), float(re.findall(r"peak is (\d+) MB", output)[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--precision", choices=["FP32", "BF16"], default="FP32")
    parser.add_argument("--device", choices=["CPU", "CUDA"], default="CPU")
    parser.add_argument("--cases", nargs="+", choices=CASES, help="default: those for the device")
    parser.add_argument("--compile", action="store_true", help="give PyTorch torch.compile")
    parser.add_argument("--memory", action="store_true", help="compare the host's memory too")
    parser.add_argument("--tandem", type=Path, default=Path(sys.executable).with_name("tandem"))
    flags = parser.parse_args()
    for name in flags.cases or [name for name in CASES if flags.device in CASES[name].devices]:
        case = CASES[name]
        layouts = [torch.contiguous_format]
        if case.kind in ("cnn", "resnet18"):
            layouts.append(torch.channels_last)
        trials = [
            (
                *run_tandem(case, flags),
                min(torch_milliseconds(case, layout, flags) for layout in layouts),
            )
            for _ in range(flags.repeats)
        ]
        mine, to_products, megabytes, peer = map(statistics.median, zip(*trials, strict=True))
        ratios = sorted(trial[0] / trial[3] for trial in trials)
        line = (
            f"{name}, batch {case.rows}: {mine:.1f} ms, {to_products:.2f} times its products; "
            f"{'torch.compile' if flags.compile else 'PyTorch'} {peer:.1f} ms; "
            f"{statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})"
        )
        if flags.memory:
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                line += f"; {megabytes:.0f} MB to {pool.apply(torch_megabytes, (case, flags)):.0f}"
        print(line, flush=True)


if __name__ == "__main__":
    main()
