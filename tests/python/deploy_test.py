"""The files in configs/deploy. Real daemons run with their arguments; the tests act as the managers."""

import configparser
import contextlib
import json
import os
import re
import shlex
import signal
import socket

import pytest
import yaml
from conftest import BIN, HERE, Process, eventually

DEPLOY = HERE.parent.parent / "configs/deploy"
ENDLESS = 10**8


def free_port(ports=(0,)):
    for port in ports:
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)) as listener:
            return listener.getsockname()[1]
    pytest.fail("no port is free")


def write_job(folder):
    """A job that repeats bit for bit, and that runs until it is stopped."""
    rows = (f"{i % 7},{i % 3},{'ab'[i * i % 11 > 3]}" for i in range(200))
    (folder / "rows.csv").write_text("x,y,label\n" + "\n".join(rows))
    (folder / "job.txtpb").write_text(
        "model { mlp { hidden: 8 } } data { train: 'rows.csv' } batch_size: 8 workers: 2 "
        f"sync {{ bsp {{}} }} eval {{ every_steps: {ENDLESS} }} stop {{ steps: {ENDLESS} }}"
    )


def first_round(job):
    return job.get("resumed_from_round", 0)


def is_training(job):
    return job["state"] == "RUNNING" and job["rounds"] > job.get("checkpoint_round", 0)


def test_systemd_restarts_a_daemon_unless_its_config_is_bad(bare):
    for kind in ("server", "worker"):
        unit = configparser.ConfigParser()
        unit.read(DEPLOY / f"systemd/tandem-{kind}.service")
        service = unit["Service"]
        command = service["ExecStart"].replace("/opt/tandem/bin", shlex.quote(str(BIN)))
        (bare.folder / kind).mkdir()
        (bare.folder / kind / f"{kind}.txtpb").write_text("no_such_field: 1")
        daemon = bare.start(*shlex.split(command.replace("/etc/tandem/", "")))

        assert "no_such_field" in daemon.fails()
        assert service["RestartPreventExitStatus"] == str(daemon.returncode)
        assert service["Restart"] == "always" and unit["Unit"]["StartLimitIntervalSec"] == "0"
        assert f"--config {service['ReadWritePaths'].lstrip('-')}/" in command


def test_the_image_keeps_its_store_and_its_cache_in_a_volume_of_its_user():
    text = (DEPLOY / "docker/Dockerfile").read_text()
    volume = re.search(r"^VOLUME (\S+)$", text, re.MULTILINE)
    user = re.search(r"^USER (\d+)", text, re.MULTILINE)[1]
    assert f"TANDEM_CACHE={volume[1]}/" in text and f"state_dir={volume[1]}/" in text
    assert f"install -d -o {user} -g {user} {volume[1]}\n" in text[: volume.start()]


def manifest(kind):
    documents = yaml.safe_load_all((DEPLOY / "kubernetes/tandem.yaml").read_text())
    (found,) = (document["spec"] for document in documents if document["kind"] == kind)
    return found


def container(kind):
    (found,) = manifest(kind)["template"]["spec"]["containers"]
    return found


def setting(kind, name):
    (value,) = re.findall(rf"--set={name}=(\S+)", " ".join(container(kind)["args"]))
    return value


def test_kubernetes_exposes_the_metrics_and_evicts_one_pod_at_a_time():
    host, port = setting("StatefulSet", "http").split(":")
    assert host == "0.0.0.0"
    assert {"name": "metrics", "containerPort": int(port)} in container("StatefulSet")["ports"]
    assert {"name": "metrics", "port": int(port)} in manifest("Service")["ports"]
    assert manifest("Service")["publishNotReadyAddresses"]

    budget = manifest("PodDisruptionBudget")
    (selector,) = budget["selector"]["matchExpressions"]
    assert budget["maxUnavailable"] == 1
    for kind in ("StatefulSet", "Deployment"):
        assert manifest(kind)["template"]["metadata"]["labels"]["app"] in selector["values"]


def test_uploads_and_the_cache_fit_the_disks_that_the_pods_request():
    (claim,) = manifest("StatefulSet")["volumeClaimTemplates"]
    store = claim["spec"]["resources"]["requests"]["storage"]
    scratch = container("Deployment")["resources"]["requests"]["ephemeral-storage"]
    assert float(setting("StatefulSet", "uploads_gb")) <= int(store.removesuffix("Gi")) / 2
    assert float(setting("Deployment", "data_cache_gb")) < int(scratch.removesuffix("Gi"))


class Kubelet:
    """Runs the manifest's containers as processes, with folders for mounts and ports on loopback."""

    def __init__(self, cluster):
        self.cluster = cluster
        port = free_port()
        cluster.tandem("init", "--hosts", "127.0.0.1", "--port", port)
        cluster.tandem("issue", "pool", "--role", "worker")
        cluster.env["TANDEM_COORDINATOR"] = f"127.0.0.1:{port}"
        cluster.env["TANDEM_CREDENTIALS"] = "cluster/admin"
        self.places = {
            "/etc/tandem/server": "cluster/hosts/127.0.0.1/server",
            "/etc/tandem/worker": "pool",
            "/var/lib/tandem": f"{cluster.folder}/claim",
            "=/data": f"={cluster.folder}",
            "tandem-server:7000": f"127.0.0.1:{port}",
            "0.0.0.0:7080": "127.0.0.1:0",
        }

    def local(self, command, pod=""):
        places = self.places | {"$(POD)": pod}
        pattern = "|".join(map(re.escape, places))
        return [re.sub(pattern, lambda found: places[found[0]], word) for word in command]

    def start(self, kind, pod=""):
        """Returns once the pod is ready."""
        spec = container(kind)
        program, *arguments = self.local(spec["command"] + spec["args"], pod)
        process = self.cluster.start(BIN / program, *arguments, CUDA_VISIBLE_DEVICES="")
        probe = self.local(spec["readinessProbe"]["exec"]["command"])[1:]

        def ready():
            assert process.poll() is None, process.output
            return self.cluster.tandem(*probe, check=False).returncode == 0

        eventually(ready)
        return process

    def delete(self, *pods):
        for _, process in pods:
            process.terminate()
        for kind, process in pods:
            grace = manifest(kind)["template"]["spec"]["terminationGracePeriodSeconds"]
            assert process.wait(grace) == 0, process.output


def test_kubernetes_roll_outs_lose_no_step(bare):
    kubelet = Kubelet(bare)
    write_job(bare.folder)
    assert manifest("Deployment")["strategy"]["rollingUpdate"] == {
        "maxUnavailable": 0,
        "maxSurge": 1,
    }
    server = kubelet.start("StatefulSet")
    workers = [kubelet.start("Deployment", f"old-{i}") for i in range(2)]
    job_id = bare.tandem("submit", "job.txtpb").strip()

    @contextlib.contextmanager
    def losing_no_step():
        reached = bare.job(is_training)["rounds"]
        yield
        bare.job(lambda job: first_round(job) >= reached)

    for i, old in enumerate(workers):
        workers[i] = kubelet.start("Deployment", f"new-{i}")
        with losing_no_step():
            kubelet.delete(("Deployment", old))
    with losing_no_step():
        kubelet.delete(("StatefulSet", server))
        server = kubelet.start("StatefulSet")
    # A new image starts both roll-outs together.
    kubelet.start("Deployment", "newer")
    with losing_no_step():
        kubelet.delete(("StatefulSet", server), ("Deployment", workers[0]))
        kubelet.start("StatefulSet")

    bare.tandem("cancel", job_id)
    length = f"stop.steps={bare.job()['checkpoint_round'] + 10}"
    bare.tandem("resume", job_id, "--set", length, "--wait")
    bare.tandem("submit", "job.txtpb", "--set", length, "--wait")
    rolled, undisturbed = bare.status()["jobs"]
    assert rolled["model_hash"] == undisturbed["model_hash"] != ""


# Stand-ins for two commands of Slurm 22.05. They keep their state in files of the current folder.
SCONTROL = """#!/usr/bin/env bash
case "$1 $2" in
  "show node") echo "   NodeAddr=127.0.0.1 NodeHostName=node Version=22.05.8" ;;
  "show job") cat facts ;;
  requeue*) echo "$2" >>requeued ;;
esac
"""
SRUN = """#!/usr/bin/env bash
while [[ $1 == --* ]]; do shift; done
for ((task = 0; task < SLURM_NTASKS; task++)); do
  "$@" &
  echo $! >>tasks
done
trap 'if grep -q RUNNING facts; then kill -KILL $(<tasks) 2>/dev/null; fi' TERM
until wait; do :; done
"""


class Slurm:
    """Runs the batch script, and sends the signals that Slurm does."""

    def __init__(self, cluster):
        self.cluster, self.folder = cluster, cluster.folder
        self.scripts = []
        # The script takes its port from the job's id.
        self.id = free_port(range(20000 + os.getpid() % 9000, 30000)) - 20000
        write_job(self.folder)
        (self.folder / "bin").mkdir()
        for name, text in [("scontrol", SCONTROL), ("srun", SRUN)]:
            (self.folder / "bin" / name).write_text(text)
            (self.folder / "bin" / name).chmod(0o755)
        cluster.env |= {
            "PATH": f"{self.folder}/bin:{BIN}:{os.environ['PATH']}",
            "SLURM_JOB_ID": str(self.id),
            "SLURM_NTASKS": "2",
            "SLURMD_NODENAME": "node",
            "TANDEM_COORDINATOR": f"127.0.0.1:{20000 + self.id}",
            "CUDA_VISIBLE_DEVICES": "",
        }

    def set_state(self, state, reason="None", preempted=False):
        when = "2027-01-01T00:01:00" if preempted else "None"
        (self.folder / "facts.new").write_text(
            f"   JobState={state} Reason={reason} Dependency=(null)\n"
            f"   PreemptEligibleTime=2027-01-01T00:00:00 PreemptTime={when}\n"
        )
        (self.folder / "facts.new").replace(self.folder / "facts")

    def allocate(self, *arguments):
        self.set_state("RUNNING")
        for name in ("tasks", "requeued"):
            (self.folder / name).write_text("")
        self.scripts.append(
            Process(
                ["bash", DEPLOY / "slurm/tandem.sbatch", "job.txtpb", *arguments],
                self.folder / f"allocation-{len(self.scripts)}.log",
                cwd=self.folder,
                env=self.cluster.env | {"SLURM_RESTART_COUNT": str(len(self.scripts))},
                start_new_session=True,
            )
        )
        return self.scripts[-1]

    def job(self, condition):
        def current():
            assert self.scripts[-1].poll() is None, self.scripts[-1].output
            if "starts from round" not in self.scripts[-1].output:
                return None
            (admin,) = self.folder.glob("tandem-job-*/cluster-*/admin")
            (job,) = json.loads(self.cluster.tandem("status", "--json", "--credentials", admin))[
                "jobs"
            ]
            return job if condition(job) else None

        return eventually(current)

    def warn_of_time_limit(self):
        self.scripts[-1].send_signal(signal.SIGUSR1)

    def begin_grace_time(self):
        self.set_state("RUNNING", preempted=True)
        for task in (self.folder / "tasks").read_text().split():
            os.kill(int(task), signal.SIGTERM)

    def end_job(self, reason="None"):
        self.set_state("COMPLETING", reason)
        os.killpg(self.scripts[-1].pid, signal.SIGTERM)

    def requeued(self):
        return (self.folder / "requeued").read_text().split() == [str(self.id)]


@pytest.fixture
def slurm(bare):
    slurm = Slurm(bare)
    yield slurm
    for script in slurm.scripts:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(script.pid, signal.SIGKILL)
        script.wait()


def test_a_slurm_job_comes_back_from_its_last_step_unless_it_is_cancelled(slurm):
    reached = 0
    for interrupt, comes_back in [
        (slurm.begin_grace_time, True),
        (slurm.warn_of_time_limit, True),
        (lambda: slurm.end_job("TimeLimit"), True),
        (slurm.end_job, False),
        (slurm.begin_grace_time, True),
    ]:
        script = slurm.allocate()
        job = slurm.job(is_training)
        assert first_round(job) >= reached
        reached = job["rounds"]
        interrupt()
        output = script.fails()
        assert slurm.requeued() == comes_back, output
        assert list(slurm.folder.glob("tandem-job-*/**/*key.pem")) == []
        (slurm.folder / "job.txtpb").write_text("name: 'the next experiment'")


def test_a_slurm_job_that_gains_nothing_before_its_time_limit_is_not_requeued_for_ever(slurm):
    # The job waits for a second shard, which never comes.
    script = slurm.allocate("--set", "plan={servers{shards:2}}")
    slurm.job(lambda job: job["state"] == "QUEUED")
    slurm.warn_of_time_limit()
    script.fails()
    assert slurm.requeued()
    assert "stored no new checkpoint" in slurm.allocate().fails()
    assert not slurm.requeued()


def test_a_slurm_job_that_finishes_leaves_its_model_and_is_not_requeued(slurm):
    script = slurm.allocate("--set", "stop.steps=5", "--set", "name=$(touch injected) *")
    slurm.set_state("RUNNING", preempted=True)
    assert "$(touch injected) *" in script.succeeds()
    assert len(list(slurm.folder.glob("tandem-job-*/model.safetensors"))) == 1
    assert not slurm.requeued() and not (slurm.folder / "injected").exists()
