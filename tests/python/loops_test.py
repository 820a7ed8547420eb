"""What PyTorch's users take for granted, against one process that has all workers' batches."""

import json
from typing import Any, Protocol, runtime_checkable

import loops
import pytest
import safetensors.torch
import torch
from torch import nn
from torch.utils.data import DataLoader, IterableDataset

import tandem

BSP = {"sync": "bsp"}
# With SGD, these rounds give the mean of the workers' steps.
EVERY_STEP = {"sync": {"local_sgd": {"period": 1}}, "push": "raw", "pull": "raw"}


def start(cluster, name, steps, settings, ranks=(0, 1)):
    return [
        cluster.fork("loops.py", name, steps, json.dumps(settings), RANK=str(rank), WORLD_SIZE="2")
        for rank in ranks
    ]


def results(cluster, processes):
    for process in processes:
        process.succeeds()
    first, second = (torch.load(cluster.folder / f"result-{rank}.pt") for rank in range(2))
    torch.testing.assert_close(first["weights"], second["weights"], atol=0, rtol=0)
    return first, second


def assert_follows_oracle(result, name, steps):
    # Rounds are in fp32, and L-BFGS magnifies their rounding.
    tolerance = 1e-3 if name == "lbfgs" else 2e-5
    expected = loops.train(name, steps, [0, 1]).state_dict()
    torch.testing.assert_close(result["weights"], expected, atol=tolerance, rtol=0)
    assert result["last"] == steps


@pytest.mark.parametrize(
    "name", ["gan", "toggling_gan", "lbfgs", "sparse", "thaw", "weighted", "compiled"]
)
def test_a_loop_follows_one_process_under_bsp(cluster, name):
    steps = 4 if name == "lbfgs" else 12
    assert_follows_oracle(results(cluster, start(cluster, name, steps, BSP))[0], name, steps)


@pytest.mark.parametrize("name", ["weighted", "master_weights"])
def test_a_loop_follows_one_process_when_weights_are_averaged_at_every_step(cluster, name):
    assert_follows_oracle(results(cluster, start(cluster, name, 12, EVERY_STEP))[0], name, 12)


@pytest.mark.parametrize("name", ["gan", "thaw", "master_weights"])
def test_a_loop_ends_with_one_trained_model_under_the_defaults(cluster, name):
    weights = results(cluster, start(cluster, name, 200, {}))[0]["weights"]
    for key, first in loops.train(name, 0, [0]).state_dict().items():
        assert (weights[key] - first).abs().max() > 1e-3, key


@pytest.mark.parametrize("name", ["thaw", "lbfgs", "sparse"])
def test_a_resumed_loop_is_the_unbroken_one(cluster, name):
    stops_at = 1 if name == "lbfgs" else 6
    for process in start(cluster, name, 0, BSP | {"stops_at": stops_at}):
        assert "stopped at step" in process.fails()
    cluster.job(lambda job: "checkpoint_round" in job)
    steps = int(process.output.split("stopped at step ")[1].split()[0]) + 3
    resumed, _ = results(cluster, start(cluster, name, steps, BSP))
    assert resumed["first"] == steps - 3
    for rank in range(2):
        (cluster.folder / f"result-{rank}.pt").unlink()
    unbroken, _ = results(cluster, start(cluster, name, steps, BSP))
    assert unbroken["first"] == 0
    torch.testing.assert_close(resumed["weights"], unbroken["weights"], atol=1e-5, rtol=0)


@pytest.mark.parametrize("name", ["gan", "toggling_gan", "lbfgs", "thaw"])
def test_under_bsp_a_worker_joins_at_any_round_and_follows_the_others_once_it_has_closed(
    cluster, name
):
    first, second = start(cluster, name, 0, BSP)
    cluster.job(lambda job: job["rounds"] > 20)
    first.kill()
    cluster.job(lambda job: len(job["workers"]) == 1)
    (first,) = start(cluster, name, 0, BSP, ranks=[0])
    cluster.job(
        lambda job: len(job["workers"]) == 2 and all(each["steps"] > 10 for each in job["workers"])
    )
    (cluster.folder / "enough-1").touch()
    rounds = cluster.job()["rounds"]
    cluster.job(lambda job: job["rounds"] > rounds + 50)
    (cluster.folder / "enough-0").touch()
    assert results(cluster, [first, second])[0]["first"] > 0


@pytest.mark.parametrize("settings", [BSP, {"sync": {"local_sgd": {"period": 2}}}], ids=str)
def test_a_scheduler_that_follows_a_metric_gives_all_the_first_workers_rate(cluster, settings):
    first, second = results(cluster, start(cluster, "plateau", 30, settings))
    assert first["rates"] == [0.1] * 6 + [0.05] * 10 + [0.025] * 14
    assert second["rates"][20:] == first["rates"][20:] and second["rate"] == first["rate"]
    assert min(second["rates"][2:]) == 0.025


def test_it_is_an_optimizer_to_any_check(here):
    @runtime_checkable
    class Optimizable(Protocol):
        param_groups: Any
        defaults: Any
        state: Any

    model = nn.Linear(2, 1)
    inner = torch.optim.SGD(model.parameters())
    with tandem.Optimizer(inner, model, job="real") as optimizer:
        assert isinstance(optimizer, torch.optim.Optimizer) and isinstance(optimizer, Optimizable)
        optimizer.param_groups = groups = list(inner.param_groups)
        assert inner.param_groups is groups and optimizer.state is inner.state
        with pytest.raises(tandem.BadInput, match="needs one tandem.Optimizer"):
            tandem.Optimizer(torch.optim.SGD(model.parameters()), model, job="second")
        with pytest.raises(tandem.BadInput, match="parameters that the model does not"):
            optimizer.add_param_group({"params": nn.Linear(1, 1).parameters()})
        for weight in (-1, 0.5, 2**24 + 1, float("nan")):
            with pytest.raises(tandem.BadInput, match="must be a whole number from 0"):
                optimizer.set_step_weight(weight)
    assert "add_param_group" not in vars(inner)


def test_under_bsp_an_update_that_could_not_be_averaged_rightly_is_refused(here):
    model, step = loops.gan(
        [0], lambda *both: tandem.Optimizer(*both, job="gan", sync="bsp", push="int8")
    )
    with (
        pytest.raises(tandem.BadInput, match="Adam steps on a gradient of its own"),
        tandem.Optimizer.latest,
    ):
        step(0)
    model = loops.network()
    optimizer = tandem.Optimizer(
        torch.optim.SGD(model[2].parameters()), model, job="by hand", sync="bsp"
    )
    with pytest.raises(tandem.BadInput, match="0.bias is being trained by no optimizer"), optimizer:
        for number in range(2):
            loops.descend(model, optimizer, *loops.batch(number, [0]))
            model[0].bias.data -= model[0].bias.grad


class TwoPoints(torch.optim.SGD):
    """Its eval() moves the weights by 1, as a schedule-free optimizer's moves them to its average."""

    def __init__(self, parameters):
        super().__init__(parameters, 0.1)
        self.param_groups[0]["train_mode"] = True

    def _switch(self, training):
        group = self.param_groups[0]
        for parameter in group["params"] if group["train_mode"] != training else ():
            parameter.data += -1 if training else 1
        group["train_mode"] = training

    def train(self):
        self._switch(True)

    def eval(self):
        self._switch(False)


@pytest.mark.parametrize("settings", [BSP, EVERY_STEP], ids=["bsp", "local"])
def test_a_schedule_free_optimizer_may_evaluate_and_ends_at_the_point_to_be_tested(here, settings):
    def run(wrap, evaluating):
        torch.manual_seed(0)
        model = nn.Linear(6, 1)
        optimizer = wrap(TwoPoints(model.parameters()), model)
        for number in range(3):
            optimizer.train()
            loops.descend(model, optimizer, *loops.batch(number, [0]))
            with evaluating(optimizer):
                optimizer.eval()
        return model, optimizer

    expected, _ = run(lambda inner, _: inner, lambda _: torch.no_grad())
    model, optimizer = run(
        lambda *both: tandem.Optimizer(*both, job="free", **settings), tandem.Optimizer.global_model
    )
    optimizer.close()
    here.tandem("export", optimizer.job_id, "--out", ".")
    for weights in (
        model.state_dict(),
        safetensors.torch.load_file(here.folder / "model.safetensors"),
    ):
        torch.testing.assert_close(dict(weights), dict(expected.state_dict()))


def test_two_models_can_each_have_a_job(here):
    models = [nn.Linear(6, 1), nn.Linear(6, 1)]
    optimizers = [
        tandem.Optimizer(torch.optim.SGD(each.parameters(), 0.1), each, job=f"model-{i}")
        for i, each in enumerate(models)
    ]
    for number in range(20):
        for model, optimizer in zip(models, optimizers, strict=True):
            loops.descend(model, optimizer, *loops.batch(number, [0]))
    for optimizer in reversed(optimizers):
        optimizer.close()
    assert [(job["state"], job["steps"]) for job in here.status()["jobs"]] == [
        ("SUCCEEDED", 20)
    ] * 2


def test_a_stream_goes_on_where_it_stopped(here):
    class Numbers(IterableDataset):
        def __iter__(self):
            return iter(range(14))

    def run(steps):
        torch.manual_seed(0)
        model, seen = nn.Linear(1, 1), []
        optimizer = tandem.Optimizer(
            torch.optim.SGD(model.parameters()), model, job="stream", sync="bsp"
        )
        stream = tandem.Stream(DataLoader(Numbers(), 2))
        if steps < 100:
            next(iter(stream))
        for _ in range(3):
            for numbers in stream:
                if len(seen) == 2 * steps:
                    optimizer.close(wait=False)
                    return seen
                loops.descend(model, optimizer, numbers[:, None].float(), torch.zeros(2, 1))
                seen += numbers.tolist()
        optimizer.close()
        return seen

    assert run(3) + run(6) + run(100) == 3 * list(range(14))


def test_a_checkpoint_that_lacks_a_parameter_with_no_optimizer_opens(here):
    def wrap(**settings):
        torch.manual_seed(0)
        model = loops.network()
        return model, tandem.Optimizer(
            torch.optim.SGD(model[2].parameters(), 0.1), model, job="head", **settings
        )

    # Release 0.2 left those out.
    model, optimizer = wrap(thaws=False)
    loops.descend(model, optimizer, *loops.batch(0, [0]))
    optimizer.close(wait=False)
    resumed, optimizer = wrap()
    assert optimizer.global_step == 1
    torch.testing.assert_close(resumed.state_dict(), model.state_dict())
    optimizer.close()


def test_a_classifier_with_a_long_config_is_exported_with_it(here):
    transformers = pytest.importorskip("transformers")
    config = transformers.GPT2Config(n_layer=1, n_head=1, n_embd=4, vocab_size=8, num_labels=1000)
    model = transformers.GPT2ForSequenceClassification(config)
    with tandem.Optimizer(torch.optim.SGD(model.parameters()), model, job="labels") as optimizer:
        model(torch.tensor([[1, 2]])).logits.sum().backward()
        optimizer.step()
    here.tandem("export", optimizer.job_id, "--out", "out")
    loaded = transformers.AutoModelForSequenceClassification.from_pretrained(here.folder / "out")
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_an_export_has_the_models_own_types(here, dtype):
    model = nn.Sequential(nn.Linear(6, 33).to(dtype), nn.Linear(33, 1))
    with tandem.Optimizer(
        torch.optim.SGD(model.parameters(), 0.1), model, job="types"
    ) as optimizer:
        x, y = loops.batch(0, [0])
        loops.descend(lambda x: model[1](model[0](x.to(dtype)).float()), optimizer, x, y)
    here.tandem("export", optimizer.job_id, "--out", ".")
    exported = safetensors.torch.load_file(here.folder / "model.safetensors")
    torch.testing.assert_close(exported, dict(model.state_dict()), atol=0, rtol=0)
