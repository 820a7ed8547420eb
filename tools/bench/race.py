"""Times Tandem and PyTorch's methods to a target, at several link rates, and draws the result.

    python tools/bench/race.py IMAGES TEXT --out DIR

It needs root, and the wheel installed. Runs are kept in DIR, so a second call goes on where the
first stopped; empty it after a change of code or machine. A time of "inf" means that the target was
missed. docs/performance.md explains the method.
"""

import argparse
import statistics
from collections.abc import Iterable
from pathlib import Path

from race_plot import draw
from race_runs import RATES, Contest, Runs

# A setting is run with every seed if its first comes this close to the best at some rate.
CONTENDS = 1.2
NAMES = {
    "lone": "One process",
    "ddp": "DDP",
    "fp16": "DDP, fp16",
    "powersgd": "PowerSGD",
    "local": "Local SGD",
    "hivemind": "hivemind",
}


def contests(images: Path, text: Path) -> dict[str, Contest]:
    return {
        "mlp": Contest(
            title="MLP, to 87% accuracy",
            course="mlp",
            data=images,
            job="fashion_mlp",
            changes=(),
            target=0.87,
            first_test=320,
            test_every=32,
            seeds=5,
            settings={"powersgd": (2, 4), "local": (8, 16, 32, 64, 128, 256), "hivemind": (128,)},
        ),
        "gpt": Contest(
            title="Character GPT, to a loss of 1.85",
            course="gpt",
            data=text,
            job="tiny_gpt",
            changes=(f"data.train={text}",),
            target=1.85,
            first_test=1664,
            test_every=128,
            seeds=3,
            settings={"powersgd": (4,), "local": (4, 16, 64, 256), "hivemind": (128,)},
        ),
    }


def digits(value: float) -> str:
    return f"{value:.3g}" if value < 100 else f"{value:.0f}"


def spread(values: Iterable[float]) -> str:
    ordered = sorted(values)
    middle = digits(statistics.median(ordered))
    return middle if len(ordered) == 1 else f"{middle} ({digits(ordered[0])}–{digits(ordered[-1])})"


def settings_of(contest: Contest, family: str) -> list[str]:
    return [f"{family}:{number}" for number in contest.settings.get(family, ())] or [family]


def contenders(runs: Runs, rate: str) -> list[str]:
    """Tries every setting with seed 1, and returns those that are worth the other seeds."""
    first = {
        method: runs.peer_seconds(method, rate, 1)
        for family in NAMES
        for method in settings_of(runs.contest, family)
    }
    bar = CONTENDS * min(time for method, time in first.items() if method != "lone")
    return [method for method, time in first.items() if time <= bar or method in ("lone", "ddp")]


def run_in_turns(runs: Runs, chosen: dict[str, list[str]]) -> None:
    """A shared machine's speed drifts over minutes, so no side makes all its runs in one stretch."""
    for seed in runs.seeds:
        for rate in RATES:
            runs.tandem(rate, seed)
            for method in chosen[rate]:
                runs.peer_seconds(method, rate, seed)


def best_setting(runs: Runs, family: str, rate: str, chosen: list[str]) -> tuple[str, list[float]]:
    """With its seconds for each seed that was run."""
    settings = settings_of(runs.contest, family)
    results = [
        (method, [runs.peer_seconds(method, rate, seed) for seed in runs.seeds])
        for method in chosen
        if method in settings
    ] or [(method, [runs.peer_seconds(method, rate, 1)]) for method in settings]
    return min(results, key=lambda each: statistics.median(each[1]))


def row(name: str, cells: Iterable[str]) -> None:
    print(f"| {name} | {' | '.join(cells)} |")


def report(runs: Runs) -> dict[str, list[list[float]]]:
    """Prints a contest's table, and returns each method's seconds, by rate and seed."""
    chosen = {rate: contenders(runs, rate) for rate in RATES}
    run_in_turns(runs, chosen)
    ours = {rate: [runs.tandem(rate, seed) for seed in runs.seeds] for rate in RATES}
    peers = {
        family: {rate: best_setting(runs, family, rate, chosen[rate]) for rate in RATES}
        for family in NAMES
    }
    lines = {"Tandem": [[run.seconds for run in ours[rate]] for rate in RATES]}
    lines |= {NAMES[family]: [peers[family][rate][1] for rate in RATES] for family in NAMES}
    own = [statistics.median(seconds) for seconds in lines["Tandem"]]
    best = [
        min(statistics.median(peers[family][rate][1]) for family in NAMES if family != "lone")
        for rate in RATES
    ]
    lone_step = statistics.median(run.lone_step for rate in RATES for run in ours[rate])
    arithmetic = statistics.median(map(runs.peer_lone_step, runs.seeds)) / lone_step

    row(runs.contest.title, RATES.values())
    print("|---" * (len(RATES) + 1) + "|")
    row("Tandem", map(spread, lines["Tandem"]))
    for family, name in NAMES.items():
        row(
            name,
            (spread(s) + m[len(family) :].replace(":", " @") for m, s in peers[family].values()),
        )
    row("The best peer over Tandem", (f"{b / o:.2f}" for b, o in zip(best, own, strict=True)))
    row(
        f"That without the {arithmetic:.2f} of arithmetic",
        (f"{b / o / arithmetic:.2f}" for b, o in zip(best, own, strict=True)),
    )
    ddp = map(statistics.median, lines["DDP"])
    row("DDP over Tandem", (f"{d / o:.1f}" for d, o in zip(ddp, own, strict=True)))
    row("Tandem's steps", (spread(run.steps for run in ours[rate]) for rate in RATES))
    row(
        "Tandem over lone workers",
        (spread(r.seconds / r.steps / r.lone_step for r in ours[rate]) for rate in RATES),
    )
    print(
        f"\nA lone step takes {1e3 * lone_step:.2f} ms in Tandem ({runs.tandem_precision}), and "
        f"{1e3 * lone_step * arithmetic:.2f} ms in PyTorch ({runs.peer_precision}).\n",
        flush=True,
    )
    return lines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, help="Fashion-MNIST's folder")
    parser.add_argument("text", type=Path, help="Tiny Shakespeare")
    parser.add_argument("--out", type=Path, required=True, help="for runs.json and race.svg")
    parser.add_argument("--models", nargs="+", choices=["mlp", "gpt"], default=["mlp", "gpt"])
    parser.add_argument(
        "--package", action="store_true", help="only time PyTorch through the tandem package"
    )
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    known = contests(args.images.resolve(), args.text.resolve())
    races = [Runs(known[model], args.out / "runs.json") for model in args.models]
    if not args.package:
        draw({runs.contest.title: report(runs) for runs in races}, args.out / "race.svg")
        return
    for runs in races:
        seconds = [runs.peer_seconds("package", "100mbit", seed) for seed in runs.seeds]
        print(f"{runs.contest.title}, at 100 Mbit/s: {spread(seconds)} s")


if __name__ == "__main__":
    main()
