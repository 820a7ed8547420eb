"""Stock scripts for Trainer, SFTTrainer, Lightning and Accelerate, each beside its own DDP run."""

import functools
import re
import subprocess
import sys

import pytest
import torch
from conftest import HERE
from guides_test import follow

sys.path.append(str(HERE / "frameworks"))
from runs import CHANGES, under_ddp, under_tandem

BSP = {"sync": "bsp"}
SCRIPTS = list(CHANGES)
# One for each of Tandem's classes.
CLASSES = ["trainer_lora", "lightning_fit", "accelerate_loop"]
# 70 examples in batches of 4 give each of 2 processes 9 batches, and so 5 steps, in an epoch.
STEPS_IN_EPOCH, STEPS = 5, 15
CHECKPOINTS = {
    "trainer_lora": "tuned/checkpoint-7",
    "sft": "tuned/checkpoint-7",
    "lightning_fit": "saved/step=7.ckpt",
    "accelerate_loop": "saved/step-7",
}


@pytest.fixture(scope="module")
def ddp(tmp_path_factory):
    @functools.cache
    def report(script):
        return under_ddp(tmp_path_factory.mktemp("ddp"), script).reports()[0]

    return report


@pytest.fixture(scope="module")
def bsp(tmp_path_factory):
    @functools.cache
    def run(script):
        folder = tmp_path_factory.mktemp("bsp")
        # In the Accelerate loop, the second worker skips the evaluations between epochs.
        started = under_tandem(folder, script, tandem=BSP, only_first_evaluates=True)
        started.reports()
        return started

    return run


def assert_follows(reports, expected):
    for report in reports:
        assert report["step"] == expected["step"]
        assert report["weights"] == pytest.approx(expected["weights"], abs=2e-5)
        assert report["loss"] == pytest.approx(expected["loss"], rel=1e-5)


def assert_one_model(reports, step):
    assert [report["step"] for report in reports] == [step] * len(reports)
    assert all(report["weights"] == reports[0]["weights"] for report in reports)


def trained_weights(model, names):
    return torch.cat([p.float().flatten() for name, p in model.named_parameters() if names(name)])


@pytest.mark.parametrize("script", SCRIPTS)
def test_under_bsp_a_stock_script_follows_its_ddp_run(script, ddp, bsp):
    assert len(CHANGES[script]) <= 2
    reports = bsp(script).reports()
    assert len(reports) == 2
    assert_follows(reports, ddp(script))
    assert reports[0]["steps"] == ddp(script)["steps"]
    assert reports[0]["job_step"] == STEPS


def test_one_worker_of_a_trainer_prints_and_saves(ddp, bsp):
    run = bsp("trainer_lora")
    assert run.output.count("'train_runtime'") == 1
    saved = sorted(each.name for each in (run.folder / "tuned").glob("checkpoint-*"))
    assert saved == ["checkpoint-14", "checkpoint-15", "checkpoint-7"]
    assert (run.folder / "tuned/adapter_model.safetensors").exists()
    for name in ("step", "epoch", "grad_norm", "learning_rate", "eval_loss"):
        own, expected = (
            [row[name] for row in report["history"] if name in row]
            for report in (run.reports()[0], ddp("trainer_lora"))
        )
        assert own == pytest.approx(expected, rel=1e-4), name


def test_one_worker_of_lightning_logs_and_saves(bsp):
    run = bsp("lightning_fit")
    assert [each.name for each in (run.folder / "lightning_logs").iterdir()] == ["version_0"]
    saved = sorted(each.name for each in (run.folder / "saved").iterdir())
    assert saved == ["step=14.ckpt", "step=7.ckpt"]
    final = torch.load(run.folder / "final.ckpt")["state_dict"].values()
    assert torch.cat([each.flatten() for each in final]).tolist() == run.reports()[0]["weights"]


def test_one_worker_of_accelerate_prints_and_saves(bsp):
    run = bsp("accelerate_loop")
    assert run.output.count("epoch 0: ") == 1
    assert (run.folder / "final/model.safetensors").exists()


@pytest.mark.parametrize("script", CLASSES)
def test_a_new_job_resumes_through_the_frameworks_switch(script, ddp, bsp, tmp_path):
    checkpoint = str(bsp(script).folder / CHECKPOINTS[script])
    reports = under_tandem(tmp_path, script, tandem=BSP, resume=checkpoint).reports()
    assert_follows(reports, ddp(script))
    assert reports[0]["steps"] == ddp(script)["steps"][7:]


@pytest.mark.parametrize("script", SCRIPTS)
def test_after_ctrl_c_the_same_command_ends_at_the_right_step(script, tmp_path):
    under_tandem(tmp_path, script, epochs=12, fault="interrupt").interrupt()
    resume = True if script == "sft" else None
    reports = under_tandem(tmp_path, script, epochs=12, resume=resume).reports()
    assert_one_model(reports, 12 * STEPS_IN_EPOCH)
    assert reports[0]["job_step"] == 12 * STEPS_IN_EPOCH
    for report in reports:
        steps = [step for step, _ in report["steps"]]
        assert steps == list(range(steps[0], 12 * STEPS_IN_EPOCH + 1))
    assert reports[0]["steps"][0][0] > 3


@pytest.mark.parametrize("script", SCRIPTS)
def test_a_killed_worker_comes_back_and_all_end_at_the_right_step(script, tmp_path):
    total = 40 * STEPS_IN_EPOCH
    reports = under_tandem(tmp_path, script, epochs=40, fault="kill").reports()
    assert len(reports) == 2
    assert_one_model(reports, total)
    # The rest is dealt again from the job's step, as of the last round.
    assert reports[0]["job_step"] == pytest.approx(total, abs=total // 10)
    assert 0 < len(reports[0]["steps"]) < total
    assert reports[1]["steps"][-1][1] < 0.001


@pytest.mark.parametrize("script", CLASSES)
def test_when_a_worker_raises_the_other_takes_its_batches_and_saves(script, cluster):
    runs = [
        under_tandem(
            cluster.folder / str(rank),
            script,
            by_hand=(cluster.address, rank),
            tandem=BSP,
            fault="raise",
        )
        for rank in range(2)
    ]
    assert runs[0].wait() != 0 and "the test's fault" in runs[0].output
    (report,) = runs[1].reports()
    assert report["step"] == STEPS
    assert report["job_step"] == pytest.approx(STEPS, abs=1)
    assert len(report["steps"]) > 1.5 * STEPS
    final = {"trainer_lora": "tuned/adapter_model.safetensors", "lightning_fit": "final.ckpt"}
    assert (runs[1].folder / final.get(script, "final/model.safetensors")).exists()
    assert cluster.job()["state"] == "SUCCEEDED"


@pytest.mark.parametrize("script", ["lightning_fit", "accelerate_loop"])
def test_a_site_under_torchrun_is_one_worker(script, ddp, tmp_path):
    reports = under_tandem(tmp_path, script, workers=1, site=True, tandem=BSP).reports()
    assert len(reports) == 2
    assert_follows(reports, ddp(script))


def test_a_lightning_site_with_fsdp2_follows_ddp_and_resumes(ddp, tmp_path):
    options = {"workers": 1, "site": True, "tandem": BSP, "fsdp": True}
    for folder, resume in (("first", None), ("second", str(tmp_path / "first/saved/step=7.ckpt"))):
        run = under_tandem(tmp_path / folder, "lightning_fit", resume=resume, **options)
        assert_follows(run.reports(), ddp("lightning_fit"))


def test_a_trainers_site_with_fsdp2_follows_ddp(ddp, tmp_path):
    import common

    torch.manual_seed(0)
    common.llama().save_pretrained(tmp_path / "base")
    options = {"tandem": BSP, "fsdp": "base", "arguments": {"save_only_model": True}}
    run = under_tandem(tmp_path, "trainer_lora", workers=1, site=True, **options)
    assert_follows(run.reports(), ddp("trainer_lora"))


def test_a_trainers_site_of_two_and_a_lone_process_follow_ddp_with_three(cluster):
    expected = under_ddp(cluster.folder / "ddp", "trainer_lora", processes=3).reports()[0]
    runs = [
        under_tandem(
            cluster.folder / str(rank),
            "trainer_lora",
            site=rank == 0,
            by_hand=(cluster.address, rank),
            tandem=BSP | {"processes": 3},
        )
        for rank in range(2)
    ]
    assert_follows([report for run in runs for report in run.reports()], expected)


@pytest.mark.parametrize("script", CLASSES)
def test_a_stream_is_dealt_as_its_rows_would_be(script, tmp_path):
    """With 80 rows in order, 2 processes with batches of 4 take what 1 does with batches of 8."""
    options = {"tandem": BSP, "stream": True, "examples": 80, "even": True, "lora": True}
    options["arguments"] = {"max_steps": 12}
    alone = under_tandem(tmp_path / "alone", script, workers=1, batch=8, **options)
    expected = alone.reports()[0]
    assert_follows(under_tandem(tmp_path / "two", script, **options).reports(), expected)
    assert expected["step"] == (STEPS if script == "accelerate_loop" else 12)


def test_a_trainer_stops_early_and_loads_its_best_model(tmp_path):
    arguments = {"save_strategy": "epoch", "load_best_model_at_end": True, "save_total_limit": 1}
    run = under_tandem(tmp_path, "trainer_lora", stops_early=True, arguments=arguments)
    reports = run.reports()
    assert [report["step"] for report in reports] == [2 * STEPS_IN_EPOCH] * 2
    losses = [row["eval_loss"] for row in reports[0]["history"] if "eval_loss" in row]
    assert reports[0]["loss"] == pytest.approx(min(losses))


def test_lightning_stops_early_and_validates_its_best_model(tmp_path):
    reports = under_tandem(tmp_path, "lightning_fit", stops_early=True, bar=True).reports()
    assert [report["step"] for report in reports] == [2 * STEPS_IN_EPOCH] * 2
    assert len(list((tmp_path / "saved").iterdir())) == 1


def test_the_export_of_a_lora_job_loads_through_peft(bsp):
    import peft

    import common

    run = bsp("trainer_lora")
    model = peft.PeftModel.from_pretrained(common.llama(), run.folder / "job")
    assert (
        trained_weights(model, lambda name: "lora" in name).tolist() == run.reports()[0]["weights"]
    )


def test_the_export_of_a_bf16_model_with_frozen_layers_loads_with_from_pretrained(tmp_path):
    import transformers

    run = under_tandem(tmp_path, "trainer_lora", full="bfloat16")
    run.reports()
    exported, saved = (
        transformers.AutoModelForCausalLM.from_pretrained(folder)
        for folder in (run.folder / "job", tmp_path / "tuned")
    )
    assert exported.dtype == torch.bfloat16
    torch.testing.assert_close(exported.state_dict(), saved.state_dict(), rtol=0, atol=0)


def test_no_framework_is_imported_until_it_is_named():
    code = (
        "import sys, tandem; tandem.Optimizer, tandem.Sampler\n"
        "assert not {'accelerate', 'lightning', 'transformers'} & set(sys.modules)\n"
        "tandem.accelerate.Accelerator\n"
        "assert not {'lightning', 'transformers'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("variables", "name"),
    [
        ({"ACCELERATE_USE_DEEPSPEED": "true"}, "DeepSpeed"),
        ({"ACCELERATE_USE_FSDP": "true", "FSDP_VERSION": "1"}, "FSDP1"),
        ({"PARALLELISM_CONFIG_TP_SIZE": "2"}, "tensor parallelism"),
    ],
)
def test_other_parallelism_is_refused_before_it_starts(variables, name, monkeypatch, tmp_path):
    import transformers

    import tandem

    arguments = transformers.TrainingArguments(tmp_path, use_cpu=True, report_to="none")
    for variable, value in variables.items():
        monkeypatch.setenv(variable, value)
    with pytest.raises(tandem.BadInput, match=f"cannot work with {name}.*use DDP"):
        tandem.accelerate.Accelerator()
    with pytest.raises(tandem.BadInput, match=f"cannot work with {name}.*use DDP"):
        tandem.transformers.Trainer(torch.nn.Linear(1, 1), arguments)


def test_accelerate_refuses_to_train_on_a_loader_that_is_not_dealt():
    import tandem

    accelerator = tandem.accelerate.Accelerator(cpu=True)
    loaders = [torch.utils.data.DataLoader(torch.ones(4, 1)) for _ in range(2)]
    model, _, second = accelerator.prepare(torch.nn.Linear(1, 1), *loaders)
    with pytest.raises(tandem.BadInput, match="train on the first DataLoader"):
        accelerator.backward(model(next(iter(second))).sum())


def test_the_guide_to_trainer_learns_to_count(bare):
    output = follow(bare, "transformers.md")
    assert float(re.search(r"validation loss ([\d.]+)", output)[1]) < 0.5
    assert (bare.folder / "counter/adapter_model.safetensors").exists()


@pytest.mark.parametrize(
    ("guide", "file"),
    [("lightning.md", "final.ckpt"), ("accelerate.md", "model/model.safetensors")],
)
def test_a_guides_classifier_learns(guide, file, bare):
    assert float(re.search(r"accuracy ([\d.]+)\n", follow(bare, guide))[1]) > 0.9
    assert (bare.folder / file).exists()
