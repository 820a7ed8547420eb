"""Hugging Face's own Trainer, with tandem.Optimizer and tandem.Sampler: trainer_script.py [CHECKPOINT]."""

import os
import signal
import sys
from pathlib import Path

import torch
from torch import nn
from transformers import Trainer, TrainerCallback, TrainingArguments

import tandem


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.line = nn.Linear(1, 1)
        self.seen = []

    def forward(self, x):
        self.seen += x.tolist()
        return {"loss": self.line(x[:, None] / 100).square().mean()}


class TandemTrainer(Trainer):
    def _get_train_sampler(self, *_):
        return tandem.Sampler(self.train_dataset, batch_size=2, accumulation=2)


class Log(TrainerCallback):
    def on_optimizer_step(self, args, state, control, **_):
        with Path("steps-0.log").open("a") as log:
            print(state.global_step, model.seen, f"{optimizer.param_groups[0]['lr']:.6g}", file=log)
        model.seen = []
        if str(state.global_step) == os.environ.get("INTERRUPT_AT"):
            signal.raise_signal(signal.SIGINT)


torch.manual_seed(0)
model = Model()
inner = torch.optim.AdamW(model.parameters(), 0.01)
optimizer = tandem.Optimizer(inner, model, job=os.environ["JOB"], sync="bsp")
TandemTrainer(
    model,
    TrainingArguments(
        "trainer",
        num_train_epochs=8,
        per_device_train_batch_size=2,
        gradient_accumulation_steps=2,
        save_steps=20,
        report_to="none",
        disable_tqdm=True,
    ),
    train_dataset=[{"x": torch.tensor(float(i))} for i in range(78)],
    optimizers=(optimizer, None),
    callbacks=[Log()],
).train(resume_from_checkpoint=sys.argv[1] if sys.argv[1:] else None)
optimizer.close()
print("weight", model.line.weight.item().hex())
