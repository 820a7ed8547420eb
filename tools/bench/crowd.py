"""Times the status RPC while many workers train a small model on this machine.

    python tools/bench/crowd.py configs/jobs/linear.txtpb --set data.train=FILE --set workers=64

The arguments go to `tandem run`. It needs the wheel, with its `client` extra.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import tandem


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        command = [str(Path(sys.executable).with_name("tandem")), "run", *sys.argv[1:]]
        run = subprocess.Popen([*command, "--dir", folder], stderr=subprocess.DEVNULL)
        address = Path(folder, "coordinator.address")
        while not address.exists() and run.poll() is None:
            time.sleep(0.1)
        client = tandem.Client(address.read_text())
        milliseconds: list[float] = []
        while run.poll() is None:
            start = time.perf_counter()
            jobs = client.jobs()
            if jobs and jobs[0].ended:
                break
            if jobs and jobs[0].steps > 0:
                milliseconds.append(1e3 * (time.perf_counter() - start))
            time.sleep(0.1)
        run.wait()
    median, worst = statistics.median(milliseconds), max(milliseconds)
    print(f"{len(milliseconds)} calls took a median of {median:.0f} ms, and at most {worst:.0f} ms")


if __name__ == "__main__":
    main()
