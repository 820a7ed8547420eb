"""Runs configs/jobs/fine_tune.txtpb on two hosts, in Tandem or under DDP with PEFT.

    python tools/bench/llama_fine_tune.py chats DIR --text tinyshakespeare.txt
    tandem bench hosts --workers 2 python tools/bench/llama_fine_tune.py ddp DIR
    tandem bench hosts --workers 2 --rate 10mbit --delay 50 python tools/bench/llama_fine_tune.py tandem DIR

`chats` makes conversations of a play's speeches. Under `tandem`, the second worker is killed
halfway and started again, and transformers tests the export. The hosts reach no hub, so the model
must be in the cache, with HF_HUB_OFFLINE=1.
"""

import argparse
import json
import math
import os
import random
import subprocess
import time
from pathlib import Path
from typing import Any

import peft
import tokenizers
import torch
import torch.distributed as dist
import transformers

JOB = Path(__file__).parents[2] / "configs" / "jobs" / "fine_tune.txtpb"
# The job's settings.
MODEL, CONTEXT, BATCH, EPOCHS = "HuggingFaceTB/SmolLM2-135M-Instruct", 512, 2, 2
RATE, WARMUP, FINAL_FRACTION = 1e-3, 5, 0.05
IGNORED = -100

Example = tuple[list[int], list[int]]


def write_chats(text: Path, folder: Path, counts: dict[str, int]) -> None:
    """Each has four speeches in a row. The user has the first and the third."""
    speeches = text.read_text(encoding="utf-8").split("\n\n")
    runs = [speeches[i : i + 4] for i in range(0, len(speeches) - 3, 4)]
    runs = [run for run in runs if len("".join(run)) < 1000]
    random.Random(0).shuffle(runs)
    folder.mkdir(parents=True, exist_ok=True)
    for name, count in counts.items():
        with (folder / f"{name}.jsonl").open("w") as file:
            for _ in range(count):
                pairs = zip(["user", "assistant"] * 2, runs.pop(), strict=True)
                messages = [{"role": role, "content": speech} for role, speech in pairs]
                print(json.dumps({"messages": messages}), file=file)


def read_chats(path: Path, model: str) -> list[Example]:
    """Each chat's ids and labels."""
    template: Any = transformers.AutoTokenizer.from_pretrained(model)
    file = transformers.utils.cached_file(model, "tokenizer.json")
    tokenizer = tokenizers.Tokenizer.from_file(file)

    def encode(messages: list[Any], asks: bool) -> list[int]:
        text = template.apply_chat_template(messages, tokenize=False, add_generation_prompt=asks)
        return list(tokenizer.encode(text).ids)

    examples = []
    for line in path.read_text().splitlines():
        messages = json.loads(line)["messages"]
        ids = encode(messages, False)
        labels = [IGNORED] * len(ids)
        for i in range(1, len(messages), 2):
            answer = slice(len(encode(messages[:i], True)), len(encode(messages[: i + 1], False)))
            labels[answer] = ids[answer]
        examples.append((ids[:-1], labels[1:]))
    return examples


def pack(examples: list[Example]) -> torch.Tensor:
    """Returns [rows, 3, CONTEXT] of ids, labels and positions, by best fit."""
    rows: list[list[tuple[int, int, int]]] = []
    for ids, labels in examples:
        row = max((row for row in rows if len(row) + len(ids) <= CONTEXT), key=len, default=None)
        if row is None:
            rows.append(row := [])
        row += zip(ids, labels, range(len(ids)), strict=True)
    padded = [row + [(0, IGNORED, i) for i in range(CONTEXT - len(row))] for row in rows]
    return torch.tensor(padded).transpose(1, 2)


def loss_sum(model: Any, rows: torch.Tensor) -> torch.Tensor:
    # Positions that start again make transformers keep the documents apart.
    logits = model(rows[:, 0], position_ids=rows[:, 2], use_cache=False).logits
    labels = rows[:, 1].flatten()
    return torch.nn.functional.cross_entropy(logits.flatten(0, 1), labels, reduction="sum")


@torch.no_grad()
def held_out_loss(model: Any, rows: torch.Tensor) -> float:
    total = sum(loss_sum(model.eval(), row).item() for row in rows.split(1))
    return float(total) / int((rows[:, 1] != IGNORED).sum())


def load(name: str | Path) -> Any:
    return transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)


def train_under_ddp(folder: Path, seed: int) -> None:
    dist.init_process_group("gloo")
    rank, workers = dist.get_rank(), dist.get_world_size()
    torch.manual_seed(seed)
    lora = peft.LoraConfig(r=16, lora_alpha=32, target_modules="all-linear")
    model = torch.nn.parallel.DistributedDataParallel(peft.get_peft_model(load(MODEL), lora))
    trained = [each for each in model.parameters() if each.requires_grad]
    optimizer = torch.optim.AdamW(trained, RATE, weight_decay=0, fused=True)
    rows = pack(read_chats(folder / "train.jsonl", MODEL))
    batches = torch.cat([torch.randperm(len(rows)) for _ in range(EPOCHS)]).split(BATCH * workers)
    start = time.perf_counter()
    for step, batch in enumerate(batches):
        cosine = (1 + math.cos(math.pi * (step - WARMUP) / (len(batches) - WARMUP))) / 2
        share = (
            (step + 1) / WARMUP if step < WARMUP else FINAL_FRACTION + (1 - FINAL_FRACTION) * cosine
        )
        optimizer.param_groups[0]["lr"] = RATE * share
        optimizer.zero_grad()
        own = rows[batch[rank::workers] if len(batch) >= workers else batch]
        (loss_sum(model, own) * workers / (rows[batch, 1] != IGNORED).sum()).backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
    result = {"steps": len(batches), "seconds": time.perf_counter() - start}
    if rank == 0:
        loss = held_out_loss(model.module, pack(read_chats(folder / "test.jsonl", MODEL)))
        print(json.dumps(result | {"loss": loss}), flush=True)


def tandem(*arguments: object) -> str:
    command = ["tandem", *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def await_share(share: float) -> dict[str, Any]:
    """Returns the job's status once that share of it is done, or it has ended."""
    while True:
        for job in json.loads(tandem("status", "--json"))["jobs"]:
            ended = job["state"] in ("SUCCEEDED", "FAILED", "CANCELLED")
            if ended or job["examples"] > share * job["total_examples"] > 0:
                return dict(job)
        time.sleep(2)


def train_under_tandem(folder: Path, settings: list[str]) -> None:
    rank = int(os.environ["RANK"])
    config = folder / f"worker-{rank}.txtpb"
    config.write_text(
        f'name: "worker-{rank}" coordinator: "{os.environ["TANDEM_COORDINATOR"]}" '
        f'insecure: true threads: 1 data_root: "{folder.resolve()}"'
    )
    with config.with_suffix(".log").open("w") as log:
        worker = subprocess.Popen(["tandem-worker", "--config", config], stderr=log)
        try:
            if rank == 0:
                sets = ["data={train:'train.jsonl' test:'test.jsonl'}", *settings]
                tandem("submit", JOB, *(f"--set={each}" for each in sets))
            else:
                await_share(0.5)
                worker.kill()
                worker.wait()
                worker = subprocess.Popen(worker.args, stderr=log)
            job = await_share(math.inf)
        finally:
            worker.terminate()
            worker.wait()
    if rank > 0:
        return
    print(tandem("logs", job["id"]))
    out = folder / "out"
    tandem("export", job["id"], "--out", out)
    keys = ("state", "steps", "rounds", "train_seconds", "wait_fraction", "bytes_pushed", "metrics")
    loss = held_out_loss(load(out), pack(read_chats(folder / "test.jsonl", str(out))))
    print(json.dumps({key: job[key] for key in keys} | {"export's loss": loss}), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("method", choices=["chats", "tandem", "ddp"])
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument("--text", type=Path, help="chats: speeches, with a blank line between")
    parser.add_argument("--set", action="append", default=[], help="tandem: a setting of the job")
    parser.add_argument("--seed", type=int, default=1, help="ddp: of the adapters and the order")
    flags = parser.parse_args()
    if flags.method == "chats":
        write_chats(flags.text, flags.folder, {"train": 640, "test": 100})
    elif flags.method == "ddp":
        train_under_ddp(flags.folder, flags.seed)
    else:
        train_under_tandem(flags.folder, flags.set)


if __name__ == "__main__":
    main()
