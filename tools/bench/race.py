"""Times an MLP in PyTorch to 87% on Fashion-MNIST, through the tandem package and through its peers.

    python tools/bench/race.py --rate 100mbit --seeds 3

It needs root, and the wheel installed. A method that exchanges dense gradients at every step is too
slow to run in full on such a link. Its steps to the target are counted with no limit on the links,
and multiplied by its step over 20 steps at the rate.
"""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path

TARGET = 0.87
EXTRAPOLATED = ("ddp", "fp16")
METHODS = "tandem,lone,local:16,local:64,local:128,powersgd:2,hivemind:64,hivemind:128,fp16,ddp"


def run(method: str, rate: str | None, *options: object) -> dict[str, float]:
    tandem = Path(sys.executable).with_name("tandem")
    command = [tandem, "bench", "hosts", "--workers", "2", *(["--rate", rate] if rate else [])]
    command += [sys.executable, Path(__file__).with_name("racer.py"), method, *map(str, options)]
    result: dict[str, float] = json.loads(
        subprocess.check_output(list(map(str, command))).splitlines()[-1]
    )
    return result


def race(method: str, rate: str, seed: int) -> dict[str, float]:
    extrapolated = method in EXTRAPOLATED
    result = run(method, None if extrapolated else rate, "--seed", seed, "--target", TARGET)
    if extrapolated:
        result["seconds"] = result["steps"] * run(method, rate, "--steps", 20)["seconds"] / 20
    return result


def spread(values: list[float], digits: int) -> str:
    return f"{statistics.median(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rate", default="100mbit")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--methods", default=METHODS, help="separated by commas; see racer.py")
    args = parser.parse_args()
    seeds = range(1, args.seeds + 1)

    if "tandem" in args.methods:
        pairs = [
            [run(m, args.rate, "--steps", 1000)["seconds"] for m in ("tandem", "lone")]
            for _ in seeds
        ]
        print(f"1000 steps take {spread([a / b for a, b in pairs], 3)} times as long as alone.\n")
    print("| Method | ms a step | Steps | Seconds to 87% |\n|---|---|---|---|", flush=True)
    for method in filter(None, args.methods.split(",")):
        results = [race(method, args.rate, seed) for seed in seeds]
        step = statistics.median(1e3 * each["seconds"] / each["steps"] for each in results)
        note = ", extrapolated" if method in EXTRAPOLATED else ""
        if missed := sum(each["accuracy"] < TARGET for each in results):
            note += f"; {missed} did not reach it"
        steps, seconds = ([each[key] for each in results] for key in ("steps", "seconds"))
        print(
            f"| {method} | {step:.1f} | {spread(steps, 0)} | {spread(seconds, 1)}{note} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
