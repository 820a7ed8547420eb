"""Trains the race's MLP beside one faulty worker, and prints its accuracy and the job's warning.

    python tools/bench/faulty.py IMAGES [--seeds N]

Three sound workers are joined by a fourth that has each of FAULTS in turn. In the last row all four
are sound, but each holds only some of the classes. It needs the wheel with its `client` extra.
"""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import race_courses
import torch
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

import tandem

FAULTS = ("absent", "none", "1000 times the rate", "flipped sign", "shuffled labels", "own classes")
WORKERS = 4
EPOCHS = 4


def train(images: Path, fault: str, seed: int, result: Path) -> None:
    torch.manual_seed(seed)
    course = race_courses.mlp(images)
    inputs, labels = course.train
    own_fault = fault if tandem.rank() == WORKERS - 1 else "none"
    if own_fault == "1000 times the rate":
        course.peak *= 1000
    course.optimizer.param_groups[0]["maximize"] = own_fault == "flipped sign"
    if own_fault == "shuffled labels":
        labels = labels[torch.randperm(len(labels))]
    data = TensorDataset(inputs, labels)
    course.horizon = EPOCHS * len(data) // (course.batch * tandem.workers())
    if fault == "own classes":
        own = labels.argsort(stable=True).chunk(WORKERS)[tandem.rank()]
        loader = DataLoader(TensorDataset(inputs[own], labels[own]), course.batch, shuffle=True)
    else:
        sampler = tandem.Sampler(data, batch_size=course.batch, seed=seed)
        loader = DataLoader(data, course.batch, sampler=sampler)

    with tandem.Optimizer(course.optimizer, course.net, job="faulty") as optimizer:
        for x, y in itertools.chain.from_iterable([loader] * EPOCHS):
            course.set_rate(min(optimizer.global_step, course.horizon - 1))
            optimizer.zero_grad()
            functional.cross_entropy(course.net(x), y).backward()
            optimizer.step()
    if tandem.rank() == 0:
        with tandem.Client(os.environ["TANDEM_COORDINATOR"]) as client:
            warning = client.wait(optimizer.job_id).fields["warning"]
        result.write_text(json.dumps({"accuracy": course.score(), "warning": warning}))


def measure(images: Path, fault: str, seed: int) -> tuple[float, str]:
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder, "result.json")
        workers = WORKERS - (fault == "absent")
        launch = ["tandem", "launch", "--workers", str(workers), "--dir", f"{folder}/job"]
        script = [__file__, str(images), "--as-worker", fault, str(seed), str(result)]
        # A worker that is set aside exits with an error, and so does `launch`.
        run = subprocess.run(launch + script, check=False, capture_output=True, text=True)
        if not result.exists():
            sys.exit(f"the run with {fault!r} has no result:\n{run.stdout}{run.stderr}")
        figures = json.loads(result.read_text())
    return figures["accuracy"], figures["warning"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, help="the folder of Fashion-MNIST's four files")
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--as-worker", nargs=3, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.as_worker:
        fault, seed, result = args.as_worker
        train(args.images, fault, int(seed), Path(result))
        return
    for fault in FAULTS:
        runs = [measure(args.images, fault, seed) for seed in range(1, args.seeds + 1)]
        accuracies, warnings = zip(*runs, strict=True)
        each = ", ".join(f"{accuracy:.2%}" for accuracy in accuracies)
        print(f"{fault}: {statistics.mean(accuracies):.2%} ({each})", flush=True)
        for warning in filter(None, warnings):
            print(f"  {warning}", flush=True)


if __name__ == "__main__":
    main()
