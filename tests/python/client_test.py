"""The pure-Python client."""

import socket
import subprocess
import sys

import pytest
import safetensors.numpy
import torch
from conftest import BIN, eventually

import tandem


def test_it_submits_watches_exports_and_cancels(cluster):
    cluster.worker("one")
    cluster.tandem("cancel", cluster.submit())
    with tandem.Client(f"127.0.0.1:1,{cluster.address}") as client:
        job_id = client.submit(
            cluster.folder / "job.txtpb", {"stop.steps": 400, "sync": {"bsp": {}}}
        )
        job = client.wait(job_id)
        assert job.steps == 400 and job.metrics["accuracy"] == 1
        assert job.fields == cluster.job()
        assert safetensors.numpy.load_file(client.export(job_id, cluster.folder / "out"))[
            "0.weight"
        ].shape == (64, 2)

        endless = client.submit(
            {"model": {"linear": {}}, "data": {"train": "rows.csv"}, "stop": {"seconds": 1000}}
        )
        for job in client.watch(endless, every=0.05):
            if job.steps > 0 and not job.ended:
                client.cancel(endless)
        assert job.state == "CANCELLED" and client.jobs()[-1].id == endless
        with pytest.raises(tandem.JobFailed, match="was cancelled"):
            client.wait(endless)


def test_bad_input_is_named(cluster):
    client = tandem.Client(cluster.address)
    (cluster.folder / "typo.txtpb").write_text("\ufeffname: 'x'\r\nmodle {}")
    for call, message in [
        (
            lambda: client.submit(cluster.folder / "typo.txtpb"),
            'typo.txtpb: 2:1 .* no field named "modle"',
        ),
        (lambda: client.submit({}), "model is required"),
        (lambda: client.submit({}, {"stop.stpes": 1}), "stpes"),
        (lambda: client.export("9-none", cluster.folder), "there is no job"),
    ]:
        with pytest.raises(tandem.BadInput, match=message):
            call()
    cluster.server.kill()
    with pytest.raises(tandem.ClusterLost, match="cannot reach a coordinator"):
        client.jobs()


def test_it_loads_neither_torch_nor_the_library():
    script = "import sys, tandem; tandem.Client; print('torch' in sys.modules, 'tandem._native' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False False\n"


def test_a_joined_user_needs_no_settings_and_may_share_a_job(bare, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    serve = bare.start(
        BIN / "tandem", "serve", "--host", "127.0.0.1", "--port", port, "--set", "http="
    )
    eventually(lambda: "--join" in serve.output)
    for name in ("ann", "bob"):
        token = bare.tandem("invite", "--role", "user", "--name", name).split()[-1]
        bare.tandem("join", token, "--dir", name)
    for name in ("TANDEM_COORDINATOR", "TANDEM_CREDENTIALS", "RANK", "WORLD_SIZE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TANDEM_HOME", str(bare.folder / "ann"))

    model = torch.nn.Linear(2, 2)
    inner = torch.optim.SGD(model.parameters())
    with tandem.Optimizer(inner, model, job="ours", share_with=["bob", "carol"]) as optimizer:
        model(torch.ones(2)).sum().backward()
        optimizer.step()
    with tandem.Client() as ann, tandem.Client(credentials=bare.folder / "bob/user") as bob:
        (job,) = bob.jobs()
        assert (job.fields["owner"], job.fields["shared_with"]) == ("ann", ["bob", "carol"])
        assert bob.export(job.id, bare.folder / "model").exists()
        assert ann.share(job.id, "bob", remove=True).fields["shared_with"] == ["carol"]
        with pytest.raises(tandem.BadInput, match="belongs to ann"):
            bob.export(job.id, bare.folder / "model")
