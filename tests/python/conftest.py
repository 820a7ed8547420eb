"""These tests use the installed wheel as a user would, with real daemons on loopback."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from forked import Forked

BIN = Path(sys.executable).parent
HERE = Path(__file__).parent
# Under Python 3.11 a script finishes its job at sys.exit(0) only if it has called close().
AFTER_A_CLEAN_EXIT = "SUCCEEDED" if sys.version_info >= (3, 12) else "QUEUED"
# A shell's background job ignores SIGINT, and the scripts that the tests start would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
# No test may reach AWS or a cloud's metadata service, or use the developer's credentials.
for variable in [name for name in os.environ if name.startswith("AWS_")]:
    del os.environ[variable]
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ENDPOINT_URL="http://127.0.0.1:1",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
)


def eventually(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return result


def reports(cluster, ranks):
    return [json.loads((cluster.folder / f"report-{rank}.json").read_text()) for rank in ranks]


class Logged:
    @property
    def output(self):
        return self.log.read_text()

    def succeeds(self):
        assert self.wait(180) == 0, self.output
        return self.output

    def fails(self):
        assert self.wait(180) != 0, self.output
        return self.output


class Process(Logged, subprocess.Popen):
    def __init__(self, command, log, **options):
        self.log = log
        with log.open("wb") as out:
            super().__init__([str(word) for word in command], stdout=out, stderr=out, **options)


class ForkedScript(Logged, Forked):
    pass


class Cluster:
    def __init__(self, folder):
        self.folder = folder
        self.processes = []
        self.env = {k: v for k, v in os.environ.items() if not k.startswith("TANDEM_")}
        self.env |= {"OMP_NUM_THREADS": "1", "PYTHONUNBUFFERED": "1"}
        self.env["TANDEM_HOME"] = str(folder / "home")

    def start(self, *command, **env):
        log = self.folder / f"{len(self.processes)}.log"
        self.processes.append(Process(command, log, cwd=self.folder, env=self.env | env))
        return self.processes[-1]

    def fork(self, script, *arguments, **env):
        log = self.folder / f"{len(self.processes)}.log"
        self.processes.append(
            ForkedScript([HERE / script, *arguments], log, self.folder, self.env | env)
        )
        return self.processes[-1]

    def daemon(self, kind, config):
        file = self.folder / f"{len(self.processes)}.txtpb"
        file.write_text(config)
        return self.start(BIN / f"tandem-{kind}", "--config", file)

    def coordinator(self, config=""):
        file = self.folder / "address"
        file.unlink(missing_ok=True)
        listen = self.env.get("TANDEM_COORDINATOR", "127.0.0.1:0")
        self.server = self.daemon(
            "server",
            f"name: 'first' listen: '{listen}' http: '127.0.0.1:0' address_file: 'address' {config}",
        )
        eventually(lambda: file.exists() or self.server.poll() is not None)
        assert file.exists(), self.server.output
        self.address = self.env["TANDEM_COORDINATOR"] = file.read_text()
        return self.server

    def worker(self, name, config=""):
        return self.daemon(
            "worker",
            f"name: '{name}' coordinator: '{self.address}' device: CPU threads: 1 {config}",
        )

    def tandem(self, *words, check=True, **env):
        done = subprocess.run(
            [BIN / "tandem", *map(str, words)],
            cwd=self.folder,
            env=self.env | env,
            capture_output=True,
            text=True,
            timeout=180,
            check=False,
        )
        assert not check or done.returncode == 0, done.stderr
        return done.stdout if check else done

    def status(self):
        return json.loads(self.tandem("status", "--json"))

    def job(self, condition=lambda job: True):
        """The latest job, once it satisfies the condition."""
        return eventually(
            lambda: next((job for job in self.status()["jobs"][-1:] if condition(job)), None)
        )

    def submit(self, *settings, check=True):
        rows = (f"{i % 7},{i % 3},{'ab'[i % 7 > 3]}" for i in range(200))
        (self.folder / "rows.csv").write_text("x,y,label\n" + "\n".join(rows))
        (self.folder / "job.txtpb").write_text(
            "model { mlp { hidden: 64 } } data { train: 'rows.csv' } batch_size: 8 stop { steps: 300 }"
        )
        done = self.tandem(
            "submit", "job.txtpb", *(w for each in settings for w in ("--set", each)), check=check
        )
        return done.strip() if check else done

    def script(self, scenario, rank, workers, *arguments):
        return self.start(
            sys.executable,
            HERE / "scenarios.py",
            scenario,
            *arguments,
            RANK=str(rank),
            WORLD_SIZE=str(workers),
        )

    def stop(self):
        for process in reversed(self.processes):
            process.kill()
            process.wait()


@pytest.fixture
def bare(tmp_path):
    """With nothing started."""
    cluster = Cluster(tmp_path)
    yield cluster
    cluster.stop()


@pytest.fixture
def cluster(bare):
    bare.coordinator()
    return bare


@pytest.fixture
def here(cluster, monkeypatch):
    """For a test that is itself a worker."""
    for name in ("RANK", "WORLD_SIZE", "TANDEM_CREDENTIALS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TANDEM_COORDINATOR", cluster.address)
    return cluster
