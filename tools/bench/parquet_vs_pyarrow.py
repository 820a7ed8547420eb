"""Times Tandem and pyarrow reading the same Parquet files on one core, and prints their ratio.

python tools/bench/parquet_vs_pyarrow.py ADULT_DATA

Tandem's time is that of the whole `tandem data inspect`, which also loads Arrow, scales the columns,
stores the rows and hashes them. pyarrow's is that of `read_table` alone, in a process of its own.
Each is the median of five runs, which take turns. Then a file and one four times as long are read
with `data.memory_mb=64`, for Tandem's peak memory.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy
import pyarrow
import pyarrow.csv
import pyarrow.parquet

ROWS = 4_000_000
READ_TABLE = """
import sys, time, pyarrow, pyarrow.dataset, pyarrow.parquet
pyarrow.set_cpu_count(1)
pyarrow.set_io_thread_count(1)
start = time.perf_counter()
pyarrow.parquet.read_table(sys.argv[1], use_threads=False)
print(time.perf_counter() - start)
"""


def adult(path: str) -> Any:
    options = pyarrow.csv.ReadOptions(column_names=[*"abcdefghijklmn", "label"])
    table = pyarrow.csv.read_csv(path, options)
    return table.take(numpy.random.default_rng(1).integers(len(table), size=ROWS))


def floats(kind: str) -> Any:
    rng = numpy.random.default_rng(1)
    columns = {f"x{i}": rng.normal(size=ROWS).astype(kind) for i in range(10)}
    return pyarrow.table(columns | {"label": rng.integers(2, size=ROWS)})


def ratings() -> Any:
    rng = numpy.random.default_rng(1)
    return pyarrow.table(
        {
            "user_id": rng.integers(1_000_000, size=ROWS),
            "item_id": rng.zipf(1.2, size=ROWS) % 100_000,
            "rating": rng.integers(1, 11, size=ROWS) / 2,
            "time": rng.integers(10**15, 2 * 10**15, size=ROWS).astype("datetime64[us]"),
        }
    )


def inspect(file: Path, *settings: str) -> float:
    """Returns the seconds."""
    start = time.perf_counter()
    words = [word for setting in settings for word in ("--set", setting)]
    subprocess.run(["tandem", "data", "inspect", file, *words], check=True, capture_output=True)
    return time.perf_counter() - start


def peak_mib(file: Path) -> float:
    # A child's peak counts that of its parent, so the parent is a small one.
    script = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, "
        "capture_output=True); print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = ["tandem", "data", "inspect", str(file), "--set", "data.memory_mb=64"]
    return int(subprocess.check_output([sys.executable, "-c", script, *command])) / 1024


def compare(name: str, table: Any, file: Path, *settings: str) -> None:
    pyarrow.parquet.write_table(table, file)
    ours, theirs = [], []
    for _ in range(5):
        ours.append(inspect(file, *settings))
        theirs.append(float(subprocess.check_output([sys.executable, "-c", READ_TABLE, file])))
    own, other = statistics.median(ours), statistics.median(theirs)
    print(f"{name:24} Tandem {own:.2f} s, pyarrow {other:.2f} s, ratio {own / other:.2f}")


def main() -> None:
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "table.parquet"
        census = adult(sys.argv[1])
        compare("Adult", census, file)
        compare("10 doubles", floats("f8"), file)
        compare("10 floats", floats("f4"), file)
        compare("ratings, hashed", ratings(), file, "data.format=RATINGS")
        for copies, group in [(1, 1 << 20), (4, 1 << 20), (4, 4 * ROWS)]:
            longer = pyarrow.concat_tables([census] * copies)
            pyarrow.parquet.write_table(longer, file, row_group_size=group)
            print(f"{len(longer)} rows of Adult in groups of {group}: {peak_mib(file):.0f} MiB")


if __name__ == "__main__":
    main()
