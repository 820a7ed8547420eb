"""Whatever a script changes in its model is carried, or is an error that names the tensor."""

import pytest
import safetensors.torch
import torch
from conftest import BIN, reports
from torch import nn
from torch.nn.utils import prune

import tandem

BOTH = pytest.mark.parametrize("sync", ["losp", "bsp"])


def start(cluster, name, sync):
    return [
        cluster.fork("habits.py", name, sync, RANK=str(rank), WORLD_SIZE="2") for rank in range(2)
    ]


def run(cluster, name, sync):
    for process in start(cluster, name, sync):
        process.succeeds()
    first, second = reports(cluster, range(2))
    assert first["hash"] == second["hash"] and first["accuracy"] > 0.9
    return first, second


@BOTH
def test_buffers_of_any_size_and_type_are_carried_and_constant_ones_cost_nothing(cluster, sync):
    first, _ = run(cluster, "buffers", sync)
    assert first["changed"] and first["bytes"] < 1e6


@BOTH
def test_a_second_optimizers_parameters_are_synchronised(cluster, sync):
    assert run(cluster, "second_optimizer", sync)[0]["moved"] > 0.005


@BOTH
def test_an_optimizer_that_is_made_after_the_wrapper_is_synchronised_too(cluster, sync):
    run(cluster, "late_optimizer", sync)


@BOTH
def test_pruned_and_clamped_weights_stay_so_in_the_model_and_in_its_export(cluster, sync):
    first, _ = run(cluster, "constraints", sync)
    assert first["back"] == 0 and first["largest"] == 0.03125
    cluster.tandem("export", cluster.job()["id"], "--out", ".")
    exported = safetensors.torch.load_file(cluster.folder / "model.safetensors")
    assert exported["2.weight"].abs().max() == 0.03125
    assert 0.45 < (exported["0.weight"] == 0).float().mean() < 0.55


def test_close_finds_workers_whose_models_differ(cluster):
    for process in start(cluster, "noise", "bsp"):
        assert "different values of 2.bias" in process.fails()
    job = cluster.job()
    assert job["state"] == "FAILED" and "2.bias" in job["error"] and "checkpoint_round" in job


def test_each_sampler_gets_all_its_batches(cluster):
    first, second = run(cluster, "phases", "losp")
    assert [a + b for a, b in zip(first["steps"], second["steps"], strict=True)] == [50, 50]
    assert first["validated"] + second["validated"] == 1000


def step(model, optimizer):
    optimizer.zero_grad()
    model(torch.ones(1, 2)).sum().backward()
    optimizer.step()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda model: model.register_buffer("extra", torch.ones(1)), "extra was added"),
        (lambda model: setattr(model, "bias", nn.Parameter(torch.ones(2))), "bias was replaced"),
        (lambda model: setattr(model, "scale", torch.ones(5)), r"scale was \[2\] and is now \[5\]"),
        (lambda model: prune.identity(model, "weight"), "weight has been removed or reparam"),
        (lambda model: model.ids.data.add_(1), "ids changes but is not averaged"),
        (lambda model: model.load_state_dict({"bias": torch.ones(2)}, False), "loaded into bias"),
    ],
)
def test_a_change_that_cannot_be_carried_is_named(here, change, message):
    model = nn.Linear(2, 2)
    model.register_buffer("scale", torch.ones(2))
    model.register_buffer("ids", torch.arange(2 << 20))
    inner = torch.optim.SGD(model.parameters())
    with (
        pytest.raises(tandem.BadInput, match=message),
        tandem.Optimizer(inner, model, job="x") as optimizer,
    ):
        step(model, optimizer)
        change(model)
        step(model, optimizer)
    assert here.job()["state"] != "SUCCEEDED" and "checkpoint_round" in here.job()


@BOTH
def test_clip_norm_reaches_the_gradient_of_a_closure(here, sync):
    model = nn.Linear(1, 1, bias=False)
    before = model.weight.item()
    inner = torch.optim.SGD(model.parameters(), 1)
    with tandem.Optimizer(inner, model, job="clip", sync=sync, clip_norm=0.01) as optimizer:
        optimizer.step(lambda: (200 * model.weight).sum().backward())
        assert before - model.weight.item() == pytest.approx(0.01, rel=1e-3)


def test_an_export_has_the_plain_models_names(here):
    plain = nn.ModuleDict(
        {"module": nn.Linear(2, 2), "norm": nn.BatchNorm1d(2, track_running_stats=False)}
    )
    names = set(plain.state_dict())
    plain["norm"] = torch.compile(plain["norm"], backend="eager")
    model = torch.compile(nn.DataParallel(plain), backend="eager")
    with tandem.Optimizer(torch.optim.SGD(model.parameters()), model, job="names") as optimizer:
        step(plain["module"], optimizer)
    here.tandem("export", optimizer.job_id, "--out", ".")
    assert set(safetensors.torch.load_file(here.folder / "model.safetensors")) == names


def test_a_mask_of_the_lowest_float_is_kept(here):
    model = nn.Linear(2, 1)
    mask = torch.full((200, 200), torch.finfo(torch.float32).min).triu(1)
    model.register_buffer("mask", mask.clone())
    with tandem.Optimizer(torch.optim.SGD(model.parameters()), model, job="mask") as optimizer:
        step(model, optimizer)
    assert torch.equal(model.mask, mask)


def test_an_earlier_phases_optimizer_is_not_stepped(here):
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 1))
    earlier = torch.optim.Adam(model.parameters())
    backbone = model[0].weight.detach().clone()
    head = torch.optim.SGD(model[1].parameters())
    with tandem.Optimizer(head, model, job="head", sync="bsp", push="int8") as optimizer:
        step(model, optimizer)
    assert torch.equal(model[0].weight, backbone) and not earlier.state


class FailsOnce(torch.optim.SGD):
    failed = False

    def step(self):
        if not self.failed:
            self.failed = True
            raise MemoryError


def fail_a_second_optimizers_step(sync):
    model = nn.Linear(2, 2)
    inner = torch.optim.SGD([model.weight])
    with tandem.Optimizer(inner, model, job="x", sync=sync) as optimizer:
        second = FailsOnce([model.bias])
        step(model, optimizer)
        with pytest.raises(MemoryError):
            step(model, second)
        step(model, second)
        step(model, inner)


def test_steps_are_still_seen_after_a_second_optimizers_step_has_raised(here):
    with pytest.raises(tandem.BadInput, match="not on the one that it wraps"):
        fail_a_second_optimizers_step("losp")


def test_a_bsp_job_does_not_go_on_after_a_second_optimizers_step_has_raised(here):
    with pytest.raises(tandem.BadInput, match="a step of the FailsOnce raised"):
        fail_a_second_optimizers_step("bsp")


def test_export_refuses_a_checkpoint_from_before_a_finished_jobs_end(here):
    model = nn.Linear(2, 1)
    settings = {"store_model": False, "checkpoint": {"every_rounds": 1, "at_end": False}}
    inner = torch.optim.SGD(model.parameters())
    with tandem.Optimizer(inner, model, job="stale", **settings) as optimizer:
        while "checkpoint_round" not in here.job():
            step(model, optimizer)
    export = here.start(BIN / "tandem", "export", optimizer.job_id, "--out", ".")
    assert "no model of its last round" in export.fails()


def test_state_dict_says_where_an_embeddings_rows_are(here):
    model = nn.ModuleDict({"users": tandem.Embedding(2)})
    inner = torch.optim.SGD(model.parameters())
    with tandem.Optimizer(inner, model, job="rows", store_model=False) as optimizer:
        model["users"](torch.tensor([5])).sum().backward()
        optimizer.step()
    with pytest.raises(
        tandem.BadInput, match=f"rows of users .* `tandem export {optimizer.job_id} "
    ):
        model.state_dict()
    model["users"].omit_rows = True
    assert list(model.state_dict()) == ["users.probe"]
    here.tandem("export", optimizer.job_id, "--out", ".")
    assert safetensors.torch.load_file(here.folder / "model.safetensors")[
        "table.keys"
    ].tolist() == [5]
