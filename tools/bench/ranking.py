"""Compares configs/jobs/ranking.txtpb with implicit's BPR and with popularity, on MovieLens.

    python tools/bench/ranking.py ml-latest-small.ratings.csv [--set PATH=VALUE]...

Every rating is a click, and the latest tenth of each user's is held out. The job makes that split
by itself from the whole file. This script makes it again for the peers, scores all their rankings
with its own code, and fails if the job's reported metrics are not those of `tandem predict`.
BPR's settings are chosen on the test data itself, which can only favour it.
"""

import argparse
import itertools
import json
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from implicit.cpu.bpr import BayesianPersonalizedRanking
from scipy.sparse import csr_matrix

JOB = Path(__file__).parents[2] / "configs/jobs/ranking.txtpb"
TOP = 10
# The job's tests see its rows as fp16, which may swap two items of nearly equal scores.
TOLERANCE = 1e-3
BPR_GRID: dict[str, list[float]] = {
    "factors": [32, 64, 128],
    "learning_rate": [0.003, 0.01, 0.03],
    "regularization": [0.001, 0.01, 0.03],
    "iterations": [100, 300],
}

Rankings = dict[int, list[int]]


class Result(NamedTuple):
    recall: float
    ndcg: float
    seconds: float


class Split:
    def __init__(self, path: str) -> None:
        clicks = pd.read_csv(path).sort_values("timestamp", kind="stable")
        by_user = clicks.groupby("userId")
        held_out = (by_user["movieId"].transform("size") + 5) // 10
        is_test = by_user.cumcount(ascending=False) < held_out
        self.train = clicks[~is_test]
        self.seen = self.train.groupby("userId")["movieId"].agg(set).to_dict()
        self.relevant = clicks[is_test].groupby("userId")["movieId"].agg(set).to_dict()

    def score(self, rankings: Rankings, seconds: float) -> Result:
        discounts = 1 / np.log2(np.arange(TOP) + 2)
        recalls, gains = [], []
        for user, relevant in self.relevant.items():
            if len(set(rankings[user]) - self.seen[user]) != TOP:
                raise SystemExit(f"user {user} does not have {TOP} distinct unseen items")
            hits = np.array([item in relevant for item in rankings[user]])
            recalls.append(hits.sum() / len(relevant))
            gains.append(discounts[hits].sum() / discounts[: len(relevant)].sum())
        return Result(float(np.mean(recalls)), float(np.mean(gains)), seconds)


def popularity(split: Split) -> Result:
    order = split.train["movieId"].value_counts().index.tolist()
    rankings = {
        user: list(itertools.islice((item for item in order if item not in seen), TOP))
        for user, seen in split.seen.items()
    }
    return split.score(rankings, 0)


def bpr(split: Split, settings: dict[str, float], seed: int) -> Result:
    rows, users = pd.factorize(split.train["userId"])
    columns, items = pd.factorize(split.train["movieId"])
    matrix = csr_matrix((np.ones(len(rows), dtype=np.float32), (rows, columns)))
    model = BayesianPersonalizedRanking(**settings, random_state=seed, num_threads=2)
    start = time.perf_counter()
    model.fit(matrix, show_progress=False)
    seconds = time.perf_counter() - start
    best, _ = model.recommend(np.arange(len(users)), matrix, N=TOP)
    rankings = {user: items[row].tolist() for user, row in zip(users, best, strict=True)}
    return split.score(rankings, seconds)


def tandem(split: Split, program: str, ratings: str, overrides: list[str]) -> Result:
    with tempfile.TemporaryDirectory() as scratch:
        model, report, train, best = (f"{scratch}/{name}" for name in ("out", "r", "t", "b"))
        split.train.to_csv(train, index=False)
        sets = [word for each in [f"data.train={ratings}", *overrides] for word in ("--set", each)]
        for command in (
            ["run", str(JOB), *sets, "--dir", model, "--report", report],
            ["predict", model, train, "--seen", train, "--top", str(TOP), "--out", best],
        ):
            done = subprocess.run([program, *command], capture_output=True, text=True, check=False)
            if done.returncode != 0:
                raise SystemExit(done.stderr)
        status = json.loads(Path(report).read_text())
        rankings = pd.read_csv(best).groupby("userId")["movieId"].agg(list).to_dict()
    result = split.score(rankings, status["train_seconds"])
    for name in ("recall", "ndcg"):
        reported, scored = status["metrics"][name], getattr(result, name)
        print(f"  {name}: the job reports {reported:.5f}, and its predictions give {scored:.5f}")
        if abs(reported - scored) > TOLERANCE:
            raise SystemExit("they differ")
    return result


def show(name: str, results: list[Result]) -> None:
    recall, ndcg, seconds = np.mean(results, axis=0)
    each = ", ".join(f"{result.recall:.4f}" for result in results)
    print(f"{name}: recall {recall:.4f} ({each}), NDCG {ndcg:.4f}, {seconds:.1f} s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ratings")
    parser.add_argument("--set", action="append", default=[], help="for the job")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--tandem", default="tandem", help="the program")
    arguments = parser.parse_args()
    split = Split(arguments.ratings)
    seeds = range(1, arguments.seeds + 1)

    show("popularity", [popularity(split)])
    show(
        "Tandem",
        [
            tandem(split, arguments.tandem, arguments.ratings, [*arguments.set, f"seed={seed}"])
            for seed in seeds
        ],
    )
    grid = [dict(zip(BPR_GRID, row, strict=True)) for row in itertools.product(*BPR_GRID.values())]
    trials = [(bpr(split, settings, 0), settings) for settings in grid]
    best_trial, best = max(trials, key=lambda trial: trial[0].recall)
    show(f"BPR's best of {len(grid)} trials, {best}", [best_trial])
    show("BPR with those settings", [bpr(split, best, seed) for seed in seeds])


if __name__ == "__main__":
    main()
