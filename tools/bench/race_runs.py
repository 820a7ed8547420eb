"""The single runs of race.py, each made once and kept in a file."""

import json
import math
import subprocess
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

RATES = {"10mbit": "10 Mbit/s", "100mbit": "100", "1gbit": "1000", "loopback": "Loopback"}
PRECISIONS = ("FP32", "BF16") if "_bf16" in Path("/proc/cpuinfo").read_text() else ("FP32",)
# What these do depends on the clock, so their steps on one link say nothing of another.
ASYNCHRONOUS = ("hivemind", "package")
TANDEM = Path(sys.executable).with_name("tandem")
HERE = Path(__file__).parent


@dataclass(frozen=True)
class Contest:
    title: str
    course: str
    data: Path
    job: str
    changes: tuple[str, ...]
    target: float
    first_test: int
    test_every: int
    seeds: int
    # The ranks or periods to try, by method.
    settings: dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class TandemRun:
    seconds: float
    steps: float
    lone_step: float


class Runs:
    def __init__(self, contest: Contest, file: Path) -> None:
        self.contest, self.file = contest, file
        self.seeds = range(1, contest.seeds + 1)

    def _bench(self, *words: object) -> str:
        arguments = list(map(str, words))
        key = " ".join(arguments)
        kept: dict[str, str] = json.loads(self.file.read_text()) if self.file.exists() else {}
        if key not in kept:
            print("tandem bench", key, file=sys.stderr, flush=True)
            kept[key] = subprocess.check_output([TANDEM, "bench", *arguments], text=True)
            part = self.file.with_suffix(".part")
            part.write_text(json.dumps(kept, indent=1))
            part.replace(self.file)
        return kept[key]

    def _train(self, rate: str, *changes: str) -> dict[str, Any]:
        """The run on loopback is the one that comes with the fastest link's."""
        link = (
            ["--rate=1gbit"]
            if rate in ("1gbit", "loopback")
            else [f"--rate={rate}", "--no-loopback"]
        )
        job = HERE.resolve().parents[1] / "configs" / "jobs" / f"{self.contest.job}.txtpb"
        sets = [f"--set={change}" for change in (*self.contest.changes, *changes)]
        output = self._bench("train", job, "--json", "--device=CPU", *link, *sets)
        trial: dict[str, Any] = json.loads(output)["trials"][0]
        return trial

    @cached_property
    def tandem_precision(self) -> str:
        return min(
            PRECISIONS,
            key=lambda p: self._train("100mbit", f"precision={p}", "stop.steps=300")[
                "lone_seconds"
            ],
        )

    def tandem(self, rate: str, seed: int) -> TandemRun:
        trial = self._train(
            rate,
            f"precision={self.tandem_precision}",
            f"seed={seed}",
            f"stop.target={self.contest.target}",
            f"eval.every_steps={self.contest.test_every}",
        )
        job = trial["loopback" if rate == "loopback" else "link"]
        return TandemRun(
            job["train_seconds"] if job["target_reached"] else math.inf,
            job["steps"],
            trial["lone_seconds"] / trial["link"]["steps"],
        )

    def _racer(self, method: str, rate: str, precision: str, *options: str) -> dict[str, float]:
        link = [] if rate == "loopback" else [f"--rate={rate}"]
        racer = [
            sys.executable,
            HERE.resolve() / "racer.py",
            self.contest.course,
            self.contest.data,
        ]
        output = self._bench(
            "hosts", "--workers=2", *link, *racer, method, f"--precision={precision}", *options
        )
        result: dict[str, float] = json.loads(output.splitlines()[-1])
        return result

    @cached_property
    def peer_precision(self) -> str:
        return min(
            PRECISIONS, key=lambda p: self._racer("lone", "loopback", p, "--steps=512")["seconds"]
        )

    def peer_step(self, method: str, rate: str) -> float:
        """Seconds a step, over 20 of them on a slow link."""
        steps = 20 if rate.endswith("mbit") else 128
        return self._racer(method, rate, self.peer_precision, f"--steps={steps}")["seconds"] / steps

    def _to_target(self, method: str, rate: str, seed: int) -> dict[str, float]:
        contest = self.contest
        run = self._racer(
            method,
            rate,
            self.peer_precision,
            f"--seed={seed}",
            f"--target={contest.target}",
            f"--first-test={contest.first_test}",
            f"--test-every={contest.test_every}",
        )
        if run["steps"] == contest.first_test:
            sys.exit(f"{method} passed its first test, so lower first_test in race.py")
        return run

    def peer_lone_step(self, seed: int) -> float:
        run = self._to_target("lone", "loopback", seed)
        return run["seconds"] / run["steps"]

    def peer_seconds(self, method: str, rate: str, seed: int) -> float:
        """Infinite if the schedule ended short of the target."""
        in_full = method.startswith(ASYNCHRONOUS)
        run = self._to_target(method, rate if in_full else "loopback", seed)
        if not run["reached"]:
            return math.inf
        if in_full or rate == "loopback" or method == "lone":
            return run["seconds"]
        family, _, period = method.partition(":")
        if family != "local":
            return run["steps"] * self.peer_step(method, rate)
        # Twenty steps of a long period hold no averaging, so each period begun pays for one.
        extra = self.peer_step("local:1", rate) - self.peer_step("local:1", "loopback")
        return run["seconds"] + math.ceil(run["steps"] / int(period)) * max(extra, 0)
