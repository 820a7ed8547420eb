"""One worker, in this process, against plain PyTorch."""

import copy
import io
import multiprocessing
import shutil
from types import SimpleNamespace

import pytest
import safetensors.torch
import torch
from conftest import HERE
from scenarios import Odd, batch, flat
from torch import nn

import tandem
from tandem._groups import kind_of
from tandem._progress import Progress
from tandem._schedules import Schedules

# With these, one worker's rounds change nothing.
TRANSPARENT = {"sync": {"local_sgd": {"period": 3}}, "push": "raw", "pull": "raw"}


def train(model, optimizer, steps, scaler=None, dtype=torch.float32):
    for step in range(steps):
        x, y = batch(step)
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.float16, enabled=scaler is not None):
            loss = nn.functional.mse_loss(model(x.to(dtype)).float(), y)
        if scaler is None:
            loss.backward()
            optimizer.step()
        else:
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()


def twins(dtype=torch.float32):
    torch.manual_seed(0)
    model = Odd().to(dtype)
    return model, copy.deepcopy(model)


@pytest.mark.parametrize("settings", [{"sync": "bsp"}, TRANSPARENT])
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.02), (torch.float64, 1e-5)]
)
def test_one_worker_trains_as_pytorch_does(here, settings, dtype, tolerance):
    plain, model = twins(dtype)
    train(plain, torch.optim.SGD(plain.parameters(), 0.02, momentum=0.9), 20, dtype=dtype)
    with tandem.Optimizer(
        torch.optim.SGD(model.parameters(), 0.02, momentum=0.9), model, job="one", **settings
    ) as optimizer:
        train(model, optimizer, 20, dtype=dtype)
    assert model.last.weight.dtype == dtype and model.tied.weight is model.first.weight
    torch.testing.assert_close(
        model.state_dict(), plain.state_dict(), atol=tolerance, rtol=tolerance
    )


def test_a_grad_scaler_skips_the_same_steps(here):
    plain, model = twins()
    scalers = [torch.amp.GradScaler("cpu", 2.0**20) for _ in range(2)]
    train(plain, torch.optim.AdamW(plain.parameters()), 20, scalers[0])
    with tandem.Optimizer(
        torch.optim.AdamW(model.parameters(), fused=True), model, job="scaled", sync="bsp"
    ) as optimizer:
        train(model, optimizer, 20, scalers[1])
    assert 5 < optimizer.global_step < 20 and scalers[0].get_scale() == scalers[1].get_scale()
    torch.testing.assert_close(
        flat(model.parameters()), flat(plain.parameters()), atol=1e-4, rtol=0
    )


def test_the_global_model_is_the_exported_one_and_the_own_comes_back(here):
    model = nn.Sequential(nn.Linear(8, 4096), nn.Linear(4096, 1), nn.Flatten(0))
    sync = {"local_sgd": {"period": 4}}
    with tandem.Optimizer(
        torch.optim.AdamW(model.parameters()), model, job="global", sync=sync
    ) as optimizer:
        train(model, optimizer, 4)
        with optimizer.global_model():
            after_a_round = flat(model.parameters())
        train(model, optimizer, 2)
        own = flat(model.parameters())
        with optimizer.global_model():
            assert torch.equal(flat(model.parameters()), after_a_round)
            with pytest.raises(tandem.BadInput, match="no step inside"):
                optimizer.step()
        assert torch.equal(flat(model.parameters()), own) and not torch.equal(own, after_a_round)
    here.tandem("export", optimizer.job_id, "--out", ".")
    exported = safetensors.torch.load_file(here.folder / "model.safetensors")
    torch.testing.assert_close(exported, dict(model.state_dict()), atol=0, rtol=0)
    safetensors.torch.save_file(model.state_dict(), here.folder / "own.safetensors")
    torch.save(model[1].bias, alone := io.BytesIO())
    assert len(alone.getvalue()) < 4096


def test_state_dict_schedules_and_logs(here):
    model, _ = twins()
    with tandem.Optimizer(
        torch.optim.AdamW(model.parameters(), 1.0), model, job="state"
    ) as optimizer:
        optimizer.drive(
            torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1e-3 / (1 + step))
        )
        train(model, optimizer, 9)
        assert optimizer.global_step == 9 and optimizer.param_groups[0]["lr"] == pytest.approx(1e-4)
        saved = copy.deepcopy(optimizer.state_dict())
        train(model, optimizer, 3)
        optimizer.load_state_dict(saved)
        assert optimizer.state[model.last.bias]["step"] == 9
        optimizer.log(loss=torch.tensor(0.5, requires_grad=True), bad=float("nan"))
    job = here.job()
    assert job["train_loss"] == 0.5 and job["workers"][0]["logged"] == {"loss": 0.5}
    assert optimizer.status()["steps"] == 12


def test_the_share_of_the_peak_rate_is_whole_in_a_warm_up_and_survives_a_checkpoint():
    def schedules_at(rate):
        optimizer = torch.optim.AdamW([nn.Parameter(torch.zeros(1))], 1.0)
        schedules = Schedules(optimizer)
        optimizer.param_groups[0]["lr"] = rate
        return schedules, optimizer.param_groups[0]

    schedules, group = schedules_at(0.0)
    for rate, share in [(0.0, 1), (0.1, 1), (0.8, 1), (0.4, 0.5), (float("nan"), 1), (0.2, 0.25)]:
        group["lr"] = rate
        assert schedules.share_of_peak_rate() == share
    resumed, _ = schedules_at(1.0)
    resumed.load(schedules.save(mid_step=False))
    resumed.settle()
    assert resumed.share_of_peak_rate() == 0.25


@pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="PyTorch has Muon from 2.9 on")
def test_a_job_is_muons_if_most_parameters_take_its_steps():
    class Scaled(torch.optim.Muon):
        pass

    def matrix(rows):
        return [nn.Parameter(torch.zeros(rows, 4))]

    assert kind_of([torch.optim.AdamW(matrix(2)), Scaled(matrix(3))]) == "muon"
    assert kind_of([torch.optim.Muon(matrix(2)), torch.optim.AdamW(matrix(3))]) == "adamw"
    assert kind_of([torch.optim.SGD(matrix(2))]) == "sgd"


def test_embeddings_train_as_dense_ones_do(here):
    """Two tables, one of them used twice, with accumulation and a GradScaler that overflows."""

    def run(tables, wrap):
        torch.manual_seed(0)
        model = nn.ModuleList([*tables, nn.Linear(5, 1)])
        torch.manual_seed(1)
        model[2].reset_parameters()
        optimizer = wrap(torch.optim.SGD(model.parameters(), 0.1), model)
        scaler = torch.amp.GradScaler("cpu")
        for step in range(30):
            optimizer.zero_grad()
            for part in range(2):
                ids = torch.randint(
                    6, (3, 4), generator=torch.Generator().manual_seed(2 * step + part)
                )
                rows = torch.cat([model[0](ids[0]) + model[0](ids[1]), model[1](ids[2])], 1)
                loss = (model[2](rows)[:, 0] - ids[0]).square().mean()
                scaler.scale(loss * (torch.inf if step % 7 == 3 else 1)).backward()
            scaler.step(optimizer)
            scaler.update()
        return optimizer, [model[i](torch.arange(6)).detach() for i in (0, 1)]

    _, expected = run(
        [nn.Embedding.from_pretrained(torch.zeros(6, d), freeze=False) for d in (3, 2)],
        lambda own, _: own,
    )
    table = {"sgd": {}, "learning_rate": 0.1}
    optimizer, rows = run(
        [tandem.Embedding(d, init_std=0) for d in (3, 2)],
        lambda *both: tandem.Optimizer(*both, job="rows", sync="bsp", table=table),
    )
    optimizer.close()
    assert optimizer.global_step == 26 and expected[0].abs().max() > 0.1
    torch.testing.assert_close(rows, expected, atol=1e-4, rtol=1e-4)


def test_a_late_sampler_starts_where_the_job_stands():
    progress = Progress()
    progress.follow(13, 1, 2, 2)
    progress.load(13, None, None)
    worker = SimpleNamespace(
        progress=progress,
        resume_guard=SimpleNamespace(refuse_changes=lambda changes: None),
        session=SimpleNamespace(open=True),
        optimizers=SimpleNamespace(main=SimpleNamespace(optimizer=None)),
        has_leases=lambda: False,
    )
    optimizer = SimpleNamespace(_worker=worker)
    sampler = tandem.Sampler(range(20), batch_size=2, shuffle=False, optimizer=optimizer)
    assert list(sampler) == []
    second = iter(sampler)
    assert [next(second) for _ in range(4)] == [6, 7, 10, 11]
    progress.follow(16, 0, 1, 1)
    assert list(second) == list(range(12, 20))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sync": "fast"}, "Its fields: bsp"),
        ({"push": {"top_k": {"density": 2}}}, "push.top_k.density must be at most 1"),
        ({"plan": "ring"}, "must be servers or libra"),
        ({"coordinator": "nowhere"}, "is not HOST:PORT"),
        ({"credentials": "/nowhere"}, "certificate.pem is missing"),
        ({"job": "a\nb"}, "no control characters"),
        ({"buffers": ["nothing"]}, "names nothing"),
    ],
)
def test_bad_settings_are_named(here, settings, message):
    model = nn.Linear(2, 2)
    with pytest.raises(tandem.BadInput, match=message):
        tandem.Optimizer(torch.optim.SGD(model.parameters()), model, **{"job": "bad"} | settings)


def test_a_nan_fails_the_worker_and_a_forked_child_cannot_step(here):
    model = nn.Linear(2, 2)
    optimizer = tandem.Optimizer(
        torch.optim.SGD(model.parameters()), model, job='"<odd>\\', sync="bsp"
    )

    def child():
        with pytest.raises(tandem.BadInput, match="forked"):
            optimizer.step()
        optimizer.close()

    forked = multiprocessing.get_context("fork").Process(target=child)
    forked.start()
    forked.join()
    assert forked.exitcode == 0
    model(torch.full([2], torch.nan)).sum().backward()
    with pytest.raises(tandem.JobFailed, match="NaN or infinite at step 1"):
        optimizer.step()
    optimizer.close()
    assert here.job(lambda job: job["state"] == "FAILED")["name"] == '"<odd>\\'


def test_a_released_checkpoint_opens(bare):
    shutil.copytree(HERE.parent / "golden/state_guest_v1", bare.folder / "state")
    bare.coordinator()
    model = nn.Linear(2, 1)
    inner = torch.optim.AdamW(model.parameters(), 0.5e-12)
    with tandem.Optimizer(
        inner, model, job="golden", coordinator=bare.address, sync="bsp"
    ) as optimizer:
        scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
        assert optimizer.global_step == 3 and model.weight.tolist() == [[1, 2]]
        model(torch.ones(2)).sum().backward()
        optimizer.step()
        assert scheduler.last_epoch == 3 and inner.state[model.bias]["step"] == 4
        # It was saved at twice this rate.
        assert inner.param_groups[0]["lr"] == 0.5e-12 / 8


def test_a_released_checkpoint_of_a_compiled_model_with_a_large_buffer_opens(bare):
    """Its names begin with `_orig_mod.`, and it lacks the buffer, which counted as a constant."""
    shutil.copytree(HERE.parent / "golden/state_guest_wrapped_v1", bare.folder / "state")
    bare.coordinator()
    plain = nn.Linear(2, 1)
    plain.register_buffer("large", torch.full([20_000], 7.0))
    model = torch.compile(plain, backend="eager")
    inner = torch.optim.SGD(model.parameters(), 1e-12)
    with tandem.Optimizer(
        inner, model, job="wrapped", coordinator=bare.address, sync="bsp"
    ) as optimizer:
        assert optimizer.global_step == 4
        plain(torch.ones(2)).sum().backward()
        optimizer.step()
    assert (plain.weight.tolist(), plain.bias.tolist()) == ([[1, 2]], [3])
    assert plain.large.eq(7).all()
    assert bare.job(lambda job: job["state"] == "SUCCEEDED")["id"] == "1-1470"


def test_a_parameter_can_be_thawed_only_if_it_is_synchronised(here):
    model, _ = twins()
    with tandem.Optimizer(torch.optim.SGD(model.parameters()), model, job="thaw") as optimizer:
        model.last.requires_grad_(False)
        train(model, optimizer, 1)
        model.last.requires_grad_(True)
        train(model, optimizer, 1)
        model.frozen.requires_grad_(True)
        with pytest.raises(tandem.BadInput, match="frozen.weight was frozen"):
            train(model, optimizer, 1)


def test_work_that_would_be_lost_is_not_lost_in_silence(here):
    model = nn.Linear(2, 2)
    inner = torch.optim.SGD(model.parameters())
    with tandem.Optimizer(inner, model, job="careless"):
        with pytest.raises(tandem.BadInput, match="not on the one that it wraps"):
            inner.step()
        # Other weights may be tested, if the model's own come back.
        own = copy.deepcopy(model).state_dict()
        model.load_state_dict(nn.Linear(2, 2).state_dict())
        model.load_state_dict(own)
    inner.step()
