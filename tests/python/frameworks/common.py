"""What the stock scripts share: a tiny language, a tiny model, and the tests' hooks.

The environment has OPTIONS, as JSON. `tandem` among them holds the settings for Tandem's class."""

import json
import os
import random
import signal
import time
from pathlib import Path

import torch

OPTIONS = json.loads(os.environ.get("OPTIONS", "{}"))
SETTINGS = OPTIONS.get("tandem", {})
WORKER = int(os.environ.get("TANDEM_RANK", "0"))
PROCESS = int(os.environ.get("RANK", "0"))
RESTARTED = int(os.environ.get("TANDEM_RESTARTS", "0")) > 0
WORDS = 32
EPOCHS = OPTIONS.get("epochs", 3)
# Neither the batches nor the steps come out even.
EXAMPLES = OPTIONS.get("examples", 70)
BATCH, ACCUMULATION, CLIP = OPTIONS.get("batch", 4), 2, 0.3
RATE = OPTIONS.get("rate", 0.01)
SAVE_STEPS = 7 if EXAMPLES * EPOCHS < 300 else 500
_steps = []


def sentences(count, seed, *, even):
    """From a chain in which each word has three likely successors."""
    draw = random.Random(seed)
    rows = []
    for _ in range(count):
        row = [draw.randrange(2, WORDS)]
        for _ in range(8 if even else draw.randrange(4, 16)):
            row.append(2 + (row[-1] * 7 + draw.choice((0, 0, 3, 11))) % (WORDS - 2))
        rows.append({"input_ids": row})
    return rows


class Stream(torch.utils.data.IterableDataset):
    def __init__(self, rows):
        self.rows = rows

    def __iter__(self):
        return iter(self.rows)


def training_data():
    rows = sentences(EXAMPLES, 0, even=OPTIONS.get("even"))
    return Stream(rows) if OPTIONS.get("stream") else rows


def validation_data():
    """Of one length, so that its mean loss does not depend on how it is batched."""
    return sentences(OPTIONS.get("validation", 48), 1, even=True)


def collate(rows):
    ids = [torch.tensor(row["input_ids"]) for row in rows]
    ids = torch.nn.utils.rnn.pad_sequence(ids, batch_first=True)
    return {"input_ids": ids, "labels": ids.masked_fill(ids == 0, -100)}


def llama():
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(
        vocab_size=WORDS,
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=1,
        num_attention_heads=2,
        initializer_range=0.1,
        pad_token_id=0,
        bos_token_id=None,
        eos_token_id=1,
    )
    return LlamaForCausalLM(config)


class Bigrams(torch.nn.Sequential):
    """For the scripts that need no transformers."""

    def __init__(self):
        layers = torch.nn.Embedding(WORDS, 32), torch.nn.Tanh(), torch.nn.Linear(32, WORDS)
        super().__init__(*layers)

    def forward(self, input_ids, labels):
        logits = super().forward(input_ids[:, :-1])
        return torch.nn.functional.cross_entropy(logits.transpose(1, 2), labels[:, 1:])


def on_step(step, rate):
    """Records the step, and injects the test's fault at the third."""
    _steps.append([step, rate])
    fault = OPTIONS.get("fault")
    if RESTARTED:
        Path("back").touch()
    elif len(_steps) == 3 and WORKER == OPTIONS.get("victim", 0):
        if fault == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        elif fault == "raise":
            raise RuntimeError("the test's fault")
        elif fault == "interrupt":
            Path("interrupt-now").touch()
    if fault == "kill" and len(_steps) > 6 and not RESTARTED:
        # The job is to outlast the restart, and a joiner needs the others to go on stepping.
        while not Path("restarted").exists():
            time.sleep(0.05)
    if fault in ("kill", "interrupt") and len(_steps) >= 3 and not Path("back").exists():
        time.sleep(0.1)


def on_start():
    if RESTARTED:
        Path("restarted").touch()


def report(model, step, loss, optimizer=None, **more):
    """`optimizer` is Tandem's."""
    trained = (each.detach() for each in model.parameters() if each.requires_grad)
    whole = [each.full_tensor() if hasattr(each, "full_tensor") else each for each in trained]
    fields = {
        "weights": torch.cat([each.float().flatten() for each in whole]).tolist(),
        "step": step,
        "loss": float(loss),
        "steps": _steps,
        "job_step": optimizer and optimizer.global_step,
        "job_id": optimizer and optimizer.job_id,
    }
    Path(f"report-{WORKER}-{PROCESS}.json").write_text(json.dumps(fields | more))
