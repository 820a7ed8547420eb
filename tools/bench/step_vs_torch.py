"""Times a training step of each shipped model in Tandem and in PyTorch eager, in turns.

python tools/bench/step_vs_torch.py TEXT [--threads N]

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


def torch_milliseconds(card: dict[str, Any], rows: int, layout: Any) -> float:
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
        torch_models.loss(torch_models.forward(net, batch), labels).backward()
        if is_gpt:
            torch.nn.utils.clip_grad_norm_(net.parameters(), 1.0)
        optimizer.step()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times[1:])


def tandem_milliseconds(job: str, sets: list[str], threads: int) -> float:
    command = [f"{ROOT}/tools/tandem", "bench", "step", f"{ROOT}/configs/jobs/{job}.txtpb"]
    command += ["--device=CPU", f"--threads={threads}", *(f"--set={change}" for change in sets)]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return float(re.findall(r"takes ([\d.]+) ms", output)[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--repeats", type=int, default=3)
    flags = parser.parse_args()
    torch.set_num_threads(flags.threads)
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
        ours, theirs = [], []
        for _ in range(flags.repeats):
            ours.append(tandem_milliseconds(job, [*sets, f"batch_size={rows}"], flags.threads))
            theirs.append(min(torch_milliseconds(card, rows, layout) for layout in layouts))
        mine, peer = statistics.median(ours), statistics.median(theirs)
        print(f"{model}, batch {rows}: {mine:.1f} ms, PyTorch {peer:.1f} ms: {mine / peer:.2f}")


if __name__ == "__main__":
    main()
