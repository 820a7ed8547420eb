"""Measures a coordinator's memory over many jobs, its successor's start, and a frozen store.

    python tools/bench/coordinator.py JOBS

The store is a file system in an image of its own, which is frozen for 20 s while a job trains.
It needs root, and the wheel with its `client` extra.
"""

import contextlib
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import tandem

BIN = Path(sys.executable).parent
FROZEN_SECONDS = 20


def run(*command: str | Path) -> None:
    subprocess.run(command, check=True)


@contextlib.contextmanager
def daemon(folder: Path, kind: str, name: str, config: str) -> Iterator[int]:
    """Yields the id of the process."""
    file = folder / f"{name}.txtpb"
    file.write_text(f"name: '{name}' {config}")
    command = [str(BIN / f"tandem-{kind}"), "--config", str(file)]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            yield process.pid
        finally:
            process.kill()


@contextlib.contextmanager
def coordinator(folder: Path) -> Iterator[tuple[int, str]]:
    """Yields the id of the process and its address, once it listens."""
    address = folder / "address"
    address.unlink(missing_ok=True)
    config = "listen: '127.0.0.1:0' http: '' address_file: 'address' state_dir: 'disk/state'"
    with daemon(folder, "server", "server", config) as pid:
        deadline = time.monotonic() + 600
        while not address.exists() and time.monotonic() < deadline:
            time.sleep(0.01)
        yield pid, address.read_text()


def job_in(folder: Path) -> dict[str, object]:
    rows = folder / "rows.csv"
    rows.write_text("x,label\n" + "".join(f"{i},{i % 2}\n" for i in range(100)))
    return {"model": {"linear": {}}, "data": {"train": str(rows)}, "stop": {"steps": 10**9}}


def measure_many_jobs(folder: Path, jobs: int) -> None:
    job = job_in(folder)
    with coordinator(folder) as (pid, address), tandem.Client(address) as client:
        for count in range(1, jobs + 1):
            client.cancel(client.submit(job))
            if count % (jobs // 5) == 0:
                resident = re.findall(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
                print(f"after {count} jobs: {int(resident[0]) / 1024:.1f} MiB")
    start = time.perf_counter()
    with coordinator(folder):
        print(f"a successor listens after {time.perf_counter() - start:.2f} s")


def measure_frozen_store(folder: Path) -> None:
    with coordinator(folder) as (_, address), tandem.Client(address) as client:
        worker = f"coordinator: '{address}' device: CPU threads: 1"
        with daemon(folder, "worker", "a", worker), daemon(folder, "worker", "b", worker):
            training = client.submit(job_in(folder), {"workers": 2, "checkpoint.every_seconds": 1})
            queued = client.submit(job_in(folder), {"workers": 2})
            while client.status(training).steps == 0:
                time.sleep(0.1)
            seconds, steps = [], []
            run("fsfreeze", "--freeze", folder / "disk")
            try:
                # The cancel changes a record, which cannot be written.
                with subprocess.Popen(
                    [BIN / "tandem", "cancel", queued, "--coordinator", address],
                    stdout=subprocess.DEVNULL,
                ):
                    thaw = time.monotonic() + FROZEN_SECONDS
                    while (start := time.monotonic()) < thaw:
                        steps.append(next(job.steps for job in client.jobs() if job.id == training))
                        seconds.append(time.monotonic() - start)
                        time.sleep(0.1)
            finally:
                run("fsfreeze", "--unfreeze", folder / "disk")
            print(f"frozen: the slowest of {len(seconds)} statuses took {max(seconds):.2f} s")
            print(f"the job went from step {steps[0]:.0f} to {steps[-1]:.0f}; its log:", flush=True)
            client.cancel(training)
            run(BIN / "tandem", "logs", training, "--coordinator", address)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        run("mkfs.ext4", "-q", "-N", "200000", folder / "image", "1G")
        run("mount", "--mkdir", "-o", "loop", folder / "image", folder / "disk")
        try:
            measure_many_jobs(folder, int(sys.argv[1]))
            measure_frozen_store(folder)
        finally:
            run("umount", folder / "disk")


if __name__ == "__main__":
    main()
