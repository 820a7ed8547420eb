"""A script that can be stopped at any step: resumable.py SETTINGS, as JSON.

Each step is logged to steps-RANK.log. From the step in the file `slow` on, it dawdles, so that a
test has time to stop it."""

import hashlib
import json
import sys
import time
from pathlib import Path

import torch
from scenarios import RANK, report
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import tandem

SETTINGS = json.loads(sys.argv[1])
get = SETTINGS.get

torch.manual_seed(get("data_seed", 0))
DATA = TensorDataset(torch.arange(get("examples", 160)), torch.randn(get("examples", 160), 4))
torch.manual_seed(get("model_seed", 0)) if get("seeded", True) else torch.seed()
model = nn.Sequential(nn.Linear(4, 32), nn.BatchNorm1d(32), nn.Dropout(0.2), nn.Linear(32, 1))
torch.manual_seed(RANK) if get("seeded", True) else None
optimizer = tandem.Optimizer(
    torch.optim.AdamW(model.parameters(), get("rate", 0.01)),
    model,
    job=get("job", "resumable"),
    sync=get("sync", "bsp"),
    min_workers=get("min_workers"),
    accept_changes=get("accept_changes", False),
)
length = get("length", 200)
scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / length)


def train(phase, epochs):
    size = get("batch_size", 4)
    sampler = tandem.Sampler(DATA, batch_size=size, seed=phase)
    for _ in range(epochs):
        for ids, x in DataLoader(DATA, size, sampler=sampler):
            if scheduler.last_epoch == get("fail_at"):
                raise SystemExit("diverged")
            optimizer.zero_grad()
            (model(x)[:, 0] - x[:, 0] * x[:, 1]).square().mean().backward()
            optimizer.step()
            with Path(f"steps-{RANK}.log").open("a") as log:
                print(phase, ids.tolist(), f"{optimizer.param_groups[0]['lr']:.6g}", file=log)
            scheduler.step()
            if Path("slow").exists() and scheduler.last_epoch >= int(Path("slow").read_text() or 0):
                time.sleep(0.2)


train(0, 2)
train(1, 4)
optimizer.close()
state = b"".join(tensor.numpy().tobytes() for tensor in model.state_dict().values())
report(hash=hashlib.sha256(state).hexdigest())
