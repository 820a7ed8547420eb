"""What another user of the machine can reach of a `run`, a `launch` and a coordinator."""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import grpc
import pytest
from conftest import BIN, HERE, Cluster, eventually

import tandem

NOBODY = 65534
pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")


@pytest.fixture
def shared():
    """In a folder that all may enter."""
    cluster = Cluster(Path(tempfile.mkdtemp()))
    cluster.folder.chmod(0o755)
    cluster.env["TANDEM_CACHE"] = str(cluster.folder / "cache")
    yield cluster
    cluster.stop()
    shutil.rmtree(cluster.folder)


def as_user(user, script, *arguments):
    command = ["/bin/bash", "-c", script, "bash", *map(str, arguments)]
    return subprocess.run(
        command, user=user, group=user, extra_groups=[], capture_output=True, text=True, check=False
    ).stdout


def page_status(user, url):
    script = r'exec 3<>"/dev/tcp/127.0.0.1/$1"; printf "GET /state.json HTTP/1.0\r\nHost: localhost\r\n\r\n" >&3; head -n 1 <&3'
    return as_user(user, script, re.search(r":(\d+)/", url)[1]).split()[1]


def readable_files(folder):
    return as_user(NOBODY, 'find "$1" -type f -readable -size +0 -printf "%P\\n"', folder).split()


@pytest.mark.parametrize("command", ["run", "launch"])
def test_run_and_launch_are_private_to_their_user(shared, command, monkeypatch):
    (shared.folder / "rows.csv").write_text("x,label\n" + "1,a\n2,b\n" * 20)
    (shared.folder / "job.txtpb").write_text(
        "model { linear {} } data { train: 'rows.csv' } stop { steps: 1000000000 }"
    )
    words = ["job.txtpb"] if command == "run" else ["--workers", 1, HERE / "scenarios.py", "waits"]
    process = shared.start(BIN / "tandem", command, "--dir", "out", *words)
    address = shared.folder / "out/coordinator.address"
    eventually(address.exists)
    # Its own user needs no more than the address.
    shared.env["TANDEM_COORDINATOR"] = address.read_text()
    eventually(lambda: shared.tandem("status", check=False).returncode == 0)
    job = shared.job(lambda job: job["steps"] > 0)
    monkeypatch.setenv("TANDEM_CACHE", shared.env["TANDEM_CACHE"])
    with tandem.Client(address.read_text()) as client:
        client.export(job["id"], shared.folder / "out")

    stranger = shared.tandem("submit", "job.txtpb", check=False, TANDEM_CACHE="/nonexistent")
    assert stranger.returncode == 2 and "give credentials" in stranger.stderr
    with grpc.insecure_channel(address.read_text()) as channel, pytest.raises(grpc.RpcError):
        channel.unary_unary("/tandem.Coordinator/Status")(b"", timeout=5)
    page = shared.status()["page"]
    assert (page_status(0, page), page_status(NOBODY, page)) == ("200", "403")
    assert readable_files(shared.folder / "out") == ["coordinator.address"]
    assert readable_files(shared.folder / "cache/runs" / address.read_text() / ".") == []
    outside = shared.tandem(
        "submit", "job.txtpb", "--set", "checkpoint.store=/var/tmp", check=False
    )
    assert "lies outside what this daemon allows" in outside.stderr

    process.terminate()
    process.fails()
    assert not list(shared.folder.glob("**/*.pem")) and not list(shared.folder.glob("cache/runs/*"))


@pytest.mark.parametrize(("config", "status"), [("", "403"), (f"page_users: '{NOBODY}'", "200")])
def test_a_coordinators_page_and_store_are_private(shared, config, status):
    shared.coordinator(config)
    shared.worker("a")
    shared.submit(f"checkpoint.store={shared.folder}/own")
    shared.job(lambda job: job["state"] == "SUCCEEDED")
    assert page_status(NOBODY, shared.status()["page"]) == status
    assert readable_files(shared.folder / "state") == readable_files(shared.folder / "own") == []
