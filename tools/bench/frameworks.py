"""Compares the stock scripts in tests/python/frameworks, on 2 workers with Tandem's defaults, with
their own DDP runs. It prints the final validation losses.

python tools/bench/frameworks.py [SCRIPT ...]
"""

import argparse
import importlib
import sys
import tempfile
from pathlib import Path


def main() -> None:
    sys.path.append(str(Path(__file__).parents[2] / "tests/python/frameworks"))
    runs = importlib.import_module("runs")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scripts", nargs="*", default=list(runs.CHANGES))
    parser.add_argument("--examples", type=int, default=48_000)
    parser.add_argument("--rate", type=float, default=0.003)
    args = parser.parse_args()
    options = {
        "examples": args.examples,
        "epochs": 1,
        "batch": 8,
        "rate": args.rate,
        "validation": 512,
    }
    for script in args.scripts:
        with tempfile.TemporaryDirectory() as folder:
            ddp = runs.under_ddp(Path(folder, "ddp"), script, **options).reports(1800)[0]
            own = runs.under_tandem(Path(folder, "tandem"), script, **options).reports(1800)[0]
        print(
            f"{script}: {own['step']} steps, DDP {ddp['loss']:.4f}, Tandem {own['loss']:.4f}, "
            f"{own['loss'] / ddp['loss'] - 1:+.2%}",
            flush=True,
        )


if __name__ == "__main__":
    main()
