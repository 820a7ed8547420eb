"""Processes under DDP or FSDP2 act as one worker."""

import json
import sys
from collections import Counter

import pytest
import safetensors.torch
import torch
from conftest import BIN, HERE, Cluster
from torch import nn

import tandem

BSP = {"sync": "bsp"}
needs_fsdp = pytest.mark.skipif(
    torch.__version__ < "2.6",
    reason="FSDP2 is public from PyTorch 2.6 on",
)
FSDP = pytest.param("fsdp", marks=needs_fsdp)


def start_site(cluster, rank, sites, size, wrap, **settings):
    script = ["site_script.py", json.dumps(settings | {"wrap": wrap})]
    shared = {"TANDEM_RANK": str(rank), "SITE_STORE": f"store-{len(cluster.processes)}"}
    shared |= {"TANDEM_WORKERS": str(sites)} if sites else {}
    return [cluster.fork(*script, RANK=str(i), WORLD_SIZE=str(size), **shared) for i in range(size)]


def start(cluster, sites, **settings):
    """Each site is its size and its wrapper."""
    return [
        start_site(cluster, rank, len(sites), *site, **settings) for rank, site in enumerate(sites)
    ]


def results(cluster, sites):
    for process in (process for site in sites for process in site):
        process.succeeds()
    return [
        torch.load(cluster.folder / f"result-{rank}-{process}.pt")
        for rank, site in enumerate(sites)
        for process in range(len(site))
    ]


def assert_one_model(results, tolerance=0):
    for each in results:
        torch.testing.assert_close(each["weights"], results[0]["weights"], atol=tolerance, rtol=0)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """By their number: what whole workers end with under BSP."""
    cluster = Cluster(tmp_path_factory.mktemp("whole"))
    cluster.coordinator()
    try:
        return {n: results(cluster, start(cluster, [(1, None)] * n, tandem=BSP)) for n in (3, 4)}
    finally:
        cluster.stop()


@pytest.mark.parametrize(
    "sites",
    [
        [(2, "ddp"), (2, "ddp")],
        [(1, None), (2, "ddp")],
        pytest.param([(2, "fsdp"), (2, "fsdp")], marks=needs_fsdp),
        pytest.param([(2, "fsdp"), (1, None)], marks=needs_fsdp),
    ],
    ids=str,
)
def test_sites_match_whole_workers_under_bsp_and_each_sends_what_one_does(cluster, whole, sites):
    ended = results(cluster, start(cluster, sites, tandem=BSP))
    expected = whole[len(ended)]
    assert_one_model([expected[0], *ended], tolerance=2e-6)
    assert [each["seen"] for each in ended] == [each["seen"] for each in expected]
    assert ended[0]["global_step"] == expected[0]["global_step"] == 48 // len(ended)
    for name in ("bytes_pushed", "bytes_pulled"):
        assert 0.9 < ended[0]["status"][name] / expected[0]["status"][name] < 1.1


@needs_fsdp
@pytest.mark.parametrize("stream", [False, True])
def test_unlike_sites_end_with_one_model_under_the_defaults_and_take_every_batch(cluster, stream):
    ended = results(
        cluster, start(cluster, [(2, "fsdp"), (2, "ddp"), (1, None)], epochs=20, stream=stream)
    )
    assert_one_model(ended)
    assert ended[0]["loss"] < 0.02 and ended[0]["evaluated"] == ended[1]["evaluated"]
    assert ended[3]["evaluated"] < 0.1
    counts = Counter(row for each in ended for row in each["seen"])
    # A site that is short of batches at an epoch's end takes one twice.
    assert len(counts) == 384 and min(counts.values()) >= 19 and counts.total() <= 20 * (384 + 32)
    cluster.tandem("export", cluster.job()["id"], "--out", ".")
    for name, tensor in safetensors.torch.load_file(cluster.folder / "model.safetensors").items():
        assert torch.equal(tensor, ended[0]["weights"][name])


@needs_fsdp
def test_a_sharded_site_codes_its_rounds_as_a_whole_one_does(cluster):
    settings = {
        "sync": {"local_sgd": {"period": 2}},
        "push": "top_k { density: 0.1 bits: 32 }",
        "pull": "raw",
    }
    sharded, whole = (
        results(cluster, start(cluster, [(2, wrap)], tandem=settings, stream=True))[1]
        for wrap in ("fsdp", "ddp")
    )
    torch.testing.assert_close(sharded["weights"], whole["weights"], atol=1e-5, rtol=0)
    assert sharded["evaluated"] == pytest.approx(whole["evaluated"], rel=1e-4)


@pytest.mark.parametrize("wrap", ["ddp", FSDP])
def test_a_signal_to_one_process_stops_the_site_and_the_resumed_job_is_the_unbroken_one(
    cluster, whole, wrap
):
    # Checkpoints have whole tensors, so the job goes on under another wrapper.
    for process in start(
        cluster, [(3, wrap)], tandem=BSP, fault=["signalled", 0, 1, 3], endless=True
    )[0]:
        assert "stopped at step" in process.fails()
    ended = results(
        cluster, start(cluster, [(3, "ddp" if wrap == "fsdp" else wrap)], tandem=BSP, epochs=2)
    )
    torch.testing.assert_close(ended[0]["weights"], whole[3][0]["weights"], atol=2e-6, rtol=0)
    assert 0 < len(ended[0]["seen"]) < 16 * 16


@pytest.mark.parametrize(
    ("wrap", "fault", "process", "message"),
    [
        ("ddp", "killed", 1, ""),
        ("ddp", "raises", 1, "a fault of the script's"),
        ("ddp", "ends", 0, "has begun another batch, while this one has ended its loop"),
        pytest.param("fsdp", "raises", 0, "a fault of the script's", marks=needs_fsdp),
    ],
)
def test_a_fault_in_one_process_loses_that_site_alone_and_it_can_come_back(
    cluster, wrap, fault, process, message
):
    settings = {"tandem": BSP, "endless": True}
    other, faulty = start(cluster, [(1, None), (2, wrap)], fault=[fault, 1, process, 5], **settings)
    assert message in [each.fails() for each in faulty][process]
    steps = cluster.job()["steps"]
    cluster.job(lambda job: job["steps"] > steps + 10)
    again = start_site(cluster, 1, 2, 2, wrap, **settings)
    cluster.job(
        lambda job: any("/1" in each["name"] and each["steps"] > 20 for each in job["workers"])
    )
    # Only the lone worker may end at any time, so the site is told to stop.
    again[0].terminate()
    assert all("stopped at step" in each.fails() for each in again)
    (cluster.folder / "enough").touch()
    assert results(cluster, [other])[0]["loss"] < 0.05


@pytest.mark.parametrize(
    ("fault", "process", "message"),
    [
        ("raises_later", 1, "a fault of the script's"),
        ("breaks", 1, "asks for another batch, while this one has ended its loop"),
        ("weighs", 0, "takes the whole site's weight"),
    ],
)
def test_with_leases_a_site_that_comes_apart_ends_and_its_leader_saves_its_steps(
    cluster, fault, process, message
):
    # A fork would not show a process that hangs while Python exits.
    cluster.fork = lambda script, *words, **env: cluster.start(
        sys.executable, HERE / script, *words, **env
    )
    (site,) = start(cluster, [(2, "ddp")], fault=[fault, 0, process, 5], endless=True)
    assert message in [each.fails() for each in site][process]
    assert cluster.job(lambda job: "checkpoint_round" in job)["steps"] == 5


def test_launch_starts_each_site_with_torchrun(bare, whole):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    settings = json.dumps({"wrap": "ddp", "tandem": BSP})
    bare.start(
        BIN / "tandem",
        "launch",
        "--workers",
        2,
        "--dir",
        "out",
        *torchrun,
        HERE / "site_script.py",
        settings,
    ).succeeds()
    for name, tensor in safetensors.torch.load_file(bare.folder / "out/model.safetensors").items():
        torch.testing.assert_close(tensor, whole[4][0]["weights"][name], atol=2e-6, rtol=0)


@pytest.mark.parametrize(
    ("wrap", "message"),
    [("ddp", "start torchrun once for each site"), ("tensor", "as by tensor parallelism")],
)
def test_a_set_up_that_cannot_be_right_is_refused(cluster, wrap, message):
    for process in start_site(cluster, 0, None, 2, wrap):
        assert message in process.fails()
    assert not cluster.status()["jobs"]


def test_deepspeeds_parameters_are_refused(here):
    model = nn.Linear(2, 2)
    model.weight.ds_id = 0
    with pytest.raises(tandem.BadInput, match="cannot work with DeepSpeed.* use DDP or FSDP2"):
        tandem.Optimizer(torch.optim.SGD(model.parameters()), model, job="zero")
