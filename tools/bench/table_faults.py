"""Fills a table on 3 shards, measures a checkpoint of few changes, and kills each shard in turn.

    python tools/bench/table_faults.py [--rows 10000000]

This process is the one worker. Every gradient is 1, and the rows are trained by plain SGD at a rate
of 1, so each row ends as minus the number of its updates. It needs the wheel with its `client` extra.
"""

import argparse
import contextlib
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from coordinator import BIN, daemon

import tandem

WIDTH = 16
BATCH = 16384
SHARDS = 3
RANGES = 12
CHECKPOINT_SECONDS = 10
POLL_SECONDS = 0.25

Status = dict[str, Any]


class Load:
    """A worker that knows how often it has updated each row."""

    def __init__(self, address: str, rows: int) -> None:
        self.counts = torch.zeros(rows)
        self.longest_step = 0.0
        self._table = tandem.Embedding(WIDTH, init_std=0)
        self.optimizer = tandem.Optimizer(
            torch.optim.SGD(self._table.parameters(), lr=1),
            self._table,
            job="faults",
            coordinator=address,
            workers=1,
            store_model=False,
            # Half floats cannot hold a count above 2048.
            table={"sgd": {}, "learning_rate": 1, "damping": False, "pull": {"raw": {}}},
            plan={"servers": {"shards": SHARDS}},
            checkpoint={"every_seconds": CHECKPOINT_SECONDS, "at_end": False},
        )
        self._client = tandem.Client(address)

    def status(self) -> Status:
        return self._client.status(self.optimizer.job_id).fields

    def update(self, keys: torch.Tensor) -> None:
        start = time.perf_counter()
        self._table(keys).sum().backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.counts[keys] += 1
        self.longest_step = max(self.longest_step, time.perf_counter() - start)

    def update_until(self, batch: int, done: Callable[[Status], bool]) -> Status:
        """A batch of 1 is always the same row, and any other is drawn from all."""
        while not done(job := self.status()):
            deadline = time.monotonic() + POLL_SECONDS
            while time.monotonic() < deadline:
                self.update(torch.randint(len(self.counts) if batch > 1 else 1, (batch,)).unique())
        return job

    def await_checkpoint(self) -> Status:
        """Returns once one is stored that has all the updates so far."""
        rounds = self.status()["rounds"] + 10
        return self.update_until(1, lambda job: job.get("checkpoint_round", 0) > rounds)

    def wrong_rows(self) -> int:
        with torch.no_grad():
            return sum(
                int((self._table(keys) != -self.counts[keys, None]).any(1).sum())
                for keys in torch.arange(len(self.counts)).split(BATCH)
            )


def is_balanced(job: Status, shards: int = SHARDS) -> bool:
    """Whether that many shards each serve an equal share of the ranges, and back up another."""
    tables = [shard.get("table", {}) for shard in job["shards"]]
    counts = {table.get(kind, 0) for table in tables for kind in ("ranges", "backup_ranges")}
    return len(tables) == shards and counts == {RANGES // shards}


def measure_checkpoints(load: Load) -> None:
    before = load.await_checkpoint()
    changed = torch.randperm(len(load.counts))[: len(load.counts) // 100]
    for keys in changed.split(BATCH):
        load.update(keys)
    written = load.await_checkpoint()["checkpoint_bytes"] - before["checkpoint_bytes"]
    whole = len(load.counts) * (8 + 4 * WIDTH)
    print(f"after 1% of the rows changed: {written} bytes, {written / whole:.2%} of a whole table")


def measure(folder: Path, rows: int, daemons: contextlib.ExitStack) -> None:
    config = "listen: '127.0.0.1:0' http: '' address_file: 'address' roles: COORDINATOR"
    daemons.enter_context(daemon(folder, "server", "coordinator", config))
    while not (folder / "address").exists():
        time.sleep(0.01)
    address = (folder / "address").read_text()

    def start_shard(number: int) -> int:
        config = f"listen: '127.0.0.1:0' coordinator: '{address}'"
        return daemons.enter_context(daemon(folder, "server", f"shard-{number}", config))

    shards = [start_shard(number) for number in range(SHARDS)]
    load = Load(address, rows)
    for keys in torch.arange(rows).split(BATCH):
        load.update(keys)
    load.update_until(1, is_balanced)
    measure_checkpoints(load)
    print(f"{load.status()['table_rows']} rows")
    for number, pid in enumerate(shards):
        load.longest_step = 0
        start = time.monotonic()
        os.kill(pid, signal.SIGKILL)
        load.update_until(BATCH, lambda job: is_balanced(job, SHARDS - 1))
        copied, stop = time.monotonic(), load.longest_step
        load.longest_step = 0
        start_shard(number)
        load.update_until(BATCH, is_balanced)
        print(
            f"shard {number} killed: longest step {stop:.2f} s, two copies after "
            f"{copied - start:.1f} s; back: longest step {load.longest_step:.2f} s, "
            f"balanced after {time.monotonic() - copied:.1f} s"
        )
    command = [str(BIN / "tandem"), "logs", load.optimizer.job_id, "--coordinator", address]
    log = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    print(
        f"{log.count('starts again')} rollbacks; {load.wrong_rows()} rows differ from the "
        f"count of their updates, which are {int(load.counts.sum(dtype=torch.float64))} in all"
    )
    load.optimizer.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    rows = parser.parse_args().rows
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as daemons:
        measure(Path(folder), rows, daemons)


if __name__ == "__main__":
    main()
