"""Follows each guide in docs/guides: it saves the guide's files and runs its `sh` blocks."""

import contextlib
import os
import re
import signal
import socket

import pytest
from conftest import HERE, Process

ROOT = HERE.parent.parent


def follow(cluster, name, **replacements):
    text = (ROOT / "docs/guides" / name).read_text()
    for file, contents in re.findall(r"Save this as `(\S+)`:\n\n```\w*\n(.*?)```", text, re.DOTALL):
        (cluster.folder / file).write_text(contents)
    script = "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL))
    for variable, value in replacements.items():
        script = re.sub(rf"\b{variable}=\S+", f"{variable}={value}", script)
    shell = Process(
        ["bash", "-ec", script],
        cluster.folder / "guide.log",
        cwd=cluster.folder,
        env=cluster.env,
        start_new_session=True,
    )
    try:
        return shell.succeeds()
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)


def test_a_fine_tuned_model_answers_as_it_was_taught(bare):
    bare.env["JOBS"] = str(ROOT / "configs/jobs")
    follow(bare, "fine-tune.md")
    assert "Ask the parrot" in (bare.folder / "answer.txt").read_text()


def test_a_first_job_predicts_the_prices(bare):
    follow(bare, "first-job.md")
    prices = [float(line) for line in (bare.folder / "prices.csv").read_text().split()[1:]]
    assert prices == pytest.approx([300_000, 200_000], rel=0.05)


def test_two_machines_train_a_model(bare):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    follow(bare, "two-machines.md", port=port)
    answers = bare.tandem("predict", "model", "points.csv").split()[1:]
    predicted = [row.split(",")[0] for row in answers]
    labels = [row.split(",")[2] for row in (bare.folder / "points.csv").read_text().split()[1:]]
    assert sum(a == b for a, b in zip(predicted, labels, strict=True)) > 0.95 * len(labels)


def test_a_pytorch_loop_learns(bare):
    output = follow(bare, "pytorch.md")
    assert float(re.search(r"accuracy ([\d.]+)", output)[1]) > 0.9
    assert (bare.folder / "model.pt").exists()


def test_every_link_in_the_manual_leads_to_a_file_and_a_heading():
    broken = []
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
            anchors = [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
            if not target.exists() or (anchor and anchor not in anchors):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []
