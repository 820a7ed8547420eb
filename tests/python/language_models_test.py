"""Models of the Llama family, through the command line, against transformers and PEFT."""

import json
import math
import random
import subprocess

import peft
import pytest
import tiny_models as tiny
import torch
import transformers
from conftest import BIN, HERE

JOBS = HERE.parent.parent / "configs" / "jobs"
RATE = 0.3
# All of a file's records fit into one example, so each step is on the whole file.
PLAIN_SGD = [
    "model={llama{context:256}}",
    f"optimizer={{sgd{{}} learning_rate:{RATE}}}",
    "sync={bsp{}}",
    "batch_size=1",
]


def tandem(*arguments, status=0):
    command = [BIN / "tandem", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, timeout=300, check=False)
    assert done.returncode == status, done.stderr.decode()
    return done.stdout if status == 0 else done.stderr.decode()


def run(out, *settings, job="fine_tune", status=0):
    sets = [word for setting in settings for word in ("--set", setting)]
    report = out.with_suffix(".json")
    command = ["run", JOBS / f"{job}.txtpb", "--dir", out, "--report", report, "--servers", 1]
    output = tandem(*command, *sets, status=status)
    return json.loads(report.read_text()) if status == 0 else output


def evaluate(model, file, *settings):
    sets = [word for setting in settings for word in ("--set", setting)]
    return json.loads(tandem("eval", model, file, "--json", *sets))


def descend(model, tokenizer, lines, steps):
    optimizer = torch.optim.SGD([each for each in model.parameters() if each.requires_grad], RATE)
    for _ in range(steps):
        optimizer.zero_grad()
        tiny.mean_loss(model, tokenizer, lines).backward()
        optimizer.step()
    return model


def assert_same_change(actual, expected, start):
    """Each tensor has moved as it should, to a thousandth of the move."""
    for name, before in start.state_dict().items():
        wanted = expected.state_dict()[name]
        error = (actual.state_dict()[name] - wanted).abs().max()
        assert error <= 1e-3 * (wanted - before).abs().max() + 2e-7, name


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("llama3", ["workers=1"]),
        ("qwen2", ["workers=1", "recompute=true"]),
        ("qwen3", ["workers=1"]),
        ("qwen3", ["plan={ring{} sharded:true}", "recompute=true"]),
    ],
)
def test_steps_follow_transformers_and_the_export_gives_the_jobs_loss(tmp_path, family, settings):
    base, out, lines = tmp_path / "base", tmp_path / "out", tiny.records(1)
    tokenizer = tiny.save_model(base, family)
    data = tiny.write_lines(tmp_path / "data.jsonl", lines)
    files = [f"init={base}", f"data.train={data}", f"data.test={data}"]
    report = run(out, *PLAIN_SGD, *files, "stop={steps:2}", *settings)

    exported = tiny.load(out)
    assert_same_change(exported, descend(tiny.load(base), tokenizer, lines, 2), tiny.load(base))
    loss = tiny.mean_loss(exported, tokenizer, lines).item()
    assert report["metrics"]["loss"] == pytest.approx(loss, abs=1e-5)
    assert report["tokens_per_second"] == pytest.approx(256 * report["examples_per_second"])
    assert transformers.AutoTokenizer.from_pretrained(out).chat_template == tiny.TEMPLATE


@pytest.mark.parametrize(
    ("family", "dtype", "settings"),
    [
        ("llama3", torch.bfloat16, ["workers=1", "recompute=true"]),
        ("qwen2", torch.bfloat16, ["plan={ring{} sharded:true}"]),
        (
            "qwen3",
            torch.float32,
            ["model.llama.lora={rank:3 alpha:5 targets:['v_proj','up_proj']}"],
        ),
    ],
)
def test_lora_follows_peft_and_exports_both_forms(tmp_path, family, dtype, settings):
    base, lines = tmp_path / "base", tiny.records(2)
    tokenizer = tiny.save_model(base, family, dtype)
    data = tiny.write_lines(tmp_path / "data.jsonl", lines)
    files = [f"init={base}", f"data.train={data}", f"data.test={data}"]
    for steps in (1, 3):
        lora = ["model.llama.lora={rank:4}", f"stop={{steps:{steps}}}"]
        report = run(tmp_path / str(steps), *PLAIN_SGD, *files, *lora, *settings)

    def adapted(steps):
        folder = tmp_path / str(steps) / "adapter"
        return peft.PeftModel.from_pretrained(tiny.load(base), folder, is_trainable=True)

    assert_same_change(adapted(3), descend(adapted(1), tokenizer, lines, 2), adapted(1))
    assert report["parameters"] == adapted(3).get_nb_trainable_parameters()[0]
    for model in (adapted(3), tiny.load(tmp_path / "3")):
        loss = tiny.mean_loss(model, tokenizer, lines).item()
        assert report["metrics"]["loss"] == pytest.approx(loss, abs=1e-5)
    assert evaluate(tmp_path / "3", data)["loss"] == pytest.approx(loss, abs=1e-5)


@pytest.mark.parametrize("sync", ["bsp{}", "local_sgd{period:1} outer{rate:1}"])
def test_workers_weigh_as_their_answer_tokens(tmp_path, sync):
    base, out = tmp_path / "base", tmp_path / "out"
    tokenizer = tiny.save_model(base, "llama3")
    parts = [tiny.records(3, answer_words=1), tiny.records(4, answer_words=12)]
    for rank, lines in enumerate(parts):
        tiny.write_lines(tmp_path / f"{rank}.jsonl", lines)
    data = f"data={{train:'{tmp_path}/{{rank}}.jsonl' test:'{tmp_path}/0.jsonl' partitioned:true}}"
    raw = [f"sync={{{sync}}}", "push={raw{}}", "pull={raw{}}"]
    run(out, *PLAIN_SGD, f"init={base}", data, *raw, "stop={steps:1}")
    expected = descend(tiny.load(base), tokenizer, parts[0] + parts[1], 1)
    assert_same_change(tiny.load(out), expected, tiny.load(base))


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_eval_and_greedy_text_equal_transformers(tmp_path, family):
    tokenizer = tiny.save_model(tmp_path, family)
    model = tiny.load(tmp_path)
    text = tiny.sentence(random.Random(5), 120) + "\n"
    (tmp_path / "text.txt").write_text(text)
    metrics = evaluate(tmp_path, tmp_path / "text.txt", "model.llama.context=100")
    loss = tiny.text_loss(model, tokenizer.encode(text), 100)
    assert metrics["loss"] == pytest.approx(loss, abs=1e-5)
    assert metrics["perplexity"] == pytest.approx(math.exp(loss), rel=1e-4)

    # The prompt is longer than what the model takes at once.
    chat = tokenizer.apply_chat_template(
        [{"role": "user", "content": text}], add_generation_prompt=True, return_tensors="pt"
    )
    answer = model.generate(**chat, max_new_tokens=100, do_sample=False)[
        0, chat.input_ids.shape[1] :
    ]
    flags = ["--chat", "--prompt", text, "--temperature", 0, "--length", 100]
    written = tandem("predict", tmp_path, *flags).decode(errors="replace")
    assert len(answer) > 20
    assert written == tokenizer.decode(answer).removesuffix("<|end|>") + "\n"


def test_a_real_model_from_the_hub_gives_transformers_loss_and_text(tmp_path):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    text = (HERE.parent.parent / "LICENSE").read_text()[:1500] + "\n"
    (tmp_path / "text.txt").write_text(text)
    loss = evaluate(name, tmp_path / "text.txt", "model.llama.context=128")["loss"]
    # AutoTokenizer would leave out the step of this tokenizer.json that splits off digits.
    model, tokenizer = tiny.load(name), transformers.PreTrainedTokenizerFast.from_pretrained(name)
    assert loss == pytest.approx(tiny.text_loss(model, tokenizer.encode(text), 128), abs=1e-4)

    prompt = tokenizer("The three primary colours are", return_tensors="pt")
    ids = model.generate(**prompt, max_new_tokens=20, do_sample=False)[0]
    flags = ["--prompt", tokenizer.decode(prompt.input_ids[0]), "--temperature", 0, "--length", 20]
    assert tandem("predict", name, *flags).decode() == tokenizer.decode(ids, True) + "\n"


def test_a_pretrained_model_loads_in_transformers_and_is_tuned_in_its_own_folder(tmp_path):
    tokenizer, out = tiny.save_tokenizer(tmp_path / "tokenizer"), tmp_path / "out"
    text = tiny.sentence(random.Random(6), 600) + "\n"
    (tmp_path / "text.txt").write_text(text)
    files = [f"data.train={tmp_path}/text.txt", f"data.test={tmp_path}/text.txt", "stop={steps:30}"]
    model = "model={llama{layers:2 width:24 heads:3 kv_heads:1 context:32 rope_scaling{original_context:16}}}"
    report = run(out, *files, model, f"data.tokenizer={tmp_path}/tokenizer", job="pretrain")
    ids = transformers.AutoTokenizer.from_pretrained(out).encode(text)
    assert ids == tokenizer.encode(text)
    assert report["metrics"]["loss"] == pytest.approx(
        tiny.text_loss(tiny.load(out), ids, 32), abs=1e-5
    )

    tuned = run(out, *files, f"init={out}", "model.llama.context=32")["metrics"]["loss"]
    assert tuned < report["metrics"]["loss"]
    assert tuned == pytest.approx(tiny.text_loss(tiny.load(out), ids, 32), abs=1e-5)
    assert not (out / "adapter").exists()


def test_a_run_whose_export_failed_exports_again_without_training(tmp_path):
    tiny.save_model(tmp_path / "base", "llama3")
    data = tiny.write_lines(tmp_path / "data.jsonl", tiny.records(10))
    settings, out = [f"init={tmp_path}/base", f"data.train={data}"], tmp_path / "out"
    (out / "config.json").mkdir(parents=True)
    assert "the export is not complete" in run(out, *settings, status=2)
    (out / "config.json").rmdir()
    assert run(out, *settings)["id"].startswith("1-")
    assert tiny.load(out).config.num_hidden_layers == 3


def test_cut_examples_and_those_with_no_answer_are_counted(tmp_path):
    tiny.save_model(tmp_path / "base", "llama3")
    long = tiny.sentence(random.Random(7), 80)
    lines = [{"prompt": "why", "completion": long}] * 3 + [
        {"prompt": long, "completion": " not"}
    ] * 2
    lines.append({"prompt": "why", "completion": " "})
    data = tiny.write_lines(tmp_path / "data.jsonl", lines)
    settings = [f"init={tmp_path}/base", f"data.train={data}", "model.llama.context=32"]
    warning = run(tmp_path / "out", *settings)["warning"]
    assert "3 example(s) were cut" in warning and "3 example(s) were left out" in warning

    reading = [f"--set=data.tokenizer={tmp_path}/base", "--set=model.llama.context=32"]
    summary = json.loads(tandem("data", "inspect", data, "--json", *reading))
    assert (summary["rows"], summary["cut"], summary["without_answer"]) == (3, 3, 3)

    tiny.write_lines(data, lines[3:])
    assert "none remains" in run(tmp_path / "none", *settings, status=2)


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("config.json", {"model_type": "gemma3"}, '"gemma3" is not supported'),
        ("tokenizer.json", {"model": {"type": "Unigram", "vocab": []}}, "Unigram"),
        ("chat_template.jinja", "{{ messages | wordwrap }}", "wordwrap"),
        ("chat_template.jinja", "", "-Instruct"),
        ("data.jsonl", '{"messages": [{"role": "gpt", "content": "a"}]}', ':1: the role "gpt"'),
        ("data.jsonl", '{"text": "a"}\n\n{"messages": [{"from": "gpt"}]}\n', "data.jsonl:3: each"),
        (
            "data.jsonl",
            '{"text": "a"}\n{"text": "b"\n',
            "data.jsonl:2: the JSON object does not end",
        ),
    ],
)
def test_what_is_not_supported_is_refused_by_name(tmp_path, file, change, message):
    tiny.save_model(tmp_path, "llama3")
    tiny.write_lines(tmp_path / "data.jsonl", tiny.records(8))
    if isinstance(change, dict):
        change = json.dumps(json.loads((tmp_path / file).read_text()) | change)
    (tmp_path / file).write_text(change)
    files = [f"init={tmp_path}", f"data.train={tmp_path}/data.jsonl"]
    assert message in run(tmp_path / "out", *files, status=2)


def test_a_job_that_cannot_fit_says_what_helps(tmp_path):
    (tmp_path / "text.txt").write_text(tiny.sentence(random.Random(11), 3000))
    settings = [f"data={{train:'{tmp_path}/text.txt'}}", "batch_size=1000000", "workers=1"]
    error = run(tmp_path / "out", *settings, "model.llama.layers=900", job="pretrain", status=1)
    assert "cannot hold the" in error and "a lower batch_size" in error


def test_an_export_merges_only_into_the_weights_that_were_adapted(cluster):
    base, moved, out = (cluster.folder / name for name in ("base", "moved", "out"))
    tokenizer, lines = tiny.save_model(base, "llama3"), tiny.records(9)
    tiny.write_lines(cluster.folder / "data.jsonl", lines)
    cluster.daemon("worker", f"coordinator: '{cluster.address}' data_root: '{cluster.folder}'")
    where = ["--coordinator", cluster.address]
    settings = ["init=base", "data={train:'data.jsonl' test:'data.jsonl'}", "workers=1"]
    sets = [word for setting in settings for word in ("--set", setting)]
    job = tandem("submit", JOBS / "fine_tune.txtpb", *where, *sets, "--wait").split()[0].decode()

    base.rename(moved)
    assert "--base" in tandem("export", job, *where, "--out", out, status=2)
    assert sorted(each.name for each in out.iterdir()) == ["adapter"]
    tiny.save_model(base, "llama3", torch.float32)
    assert "other weights" in tandem("export", job, *where, "--out", out, "--base", base, status=2)
    tiny.save_model(base, "qwen3")
    assert "another config" in tandem("export", job, *where, "--out", out, "--base", base, status=2)
    tandem("export", job, *where, "--out", out, "--base", moved)
    loss = tiny.mean_loss(tiny.load(out), tokenizer, lines).item()
    assert cluster.job()["metrics"]["loss"] == pytest.approx(loss, abs=1e-5)
