"""Scripts that change their model in ways that no optimizer step shows: habits.py NAME SYNC."""

import hashlib
import sys

import torch
from scenarios import RANK, report
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import tandem

torch.manual_seed(1)
INPUTS = torch.randn(1000, 12)
DATA = TensorDataset(INPUTS, (INPUTS[:, 0] * 2 > INPUTS[:, 1]).long())
NAME, SYNC = sys.argv[1:3]


def network(*middle):
    return nn.Sequential(nn.Linear(12, 600), *middle, nn.Tanh(), nn.Linear(600, 2))


def wrap(model, parameters=None):
    inner = torch.optim.Adam(parameters or model.parameters(), 0.01)
    return tandem.Optimizer(inner, model, job=NAME, sync=SYNC)


def train(model, optimizer, epochs=3, after=lambda: None):
    """An epoch has 25 batches, so one of two workers sits the last step out."""
    loader = DataLoader(DATA, 40, sampler=tandem.Sampler(DATA, batch_size=40))
    steps = 0
    for _ in range(epochs):
        for x, y in loader:
            model.zero_grad()
            nn.functional.cross_entropy(model(x), y).backward()
            optimizer.step()
            after()
            steps += 1
    return steps


class Memory(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("recent", torch.zeros(40, 600))
        self.register_buffer("winners", torch.zeros(600, dtype=torch.int64) + 2**40)
        self.register_buffer("lowest", torch.full([600], torch.inf))
        self.register_buffer("constant", torch.ones(1000, 1000))

    def forward(self, x):
        if self.training:
            self.recent = x.detach().clone()
            self.winners.data += x.argmax(1).bincount(minlength=600)
            self.lowest.copy_(torch.minimum(self.lowest, x.detach().amin(0)))
        return x


def buffers():
    model = network(Memory())
    with wrap(model) as optimizer:
        train(model, optimizer)
    memory = model[1]
    return model, {
        "changed": bool(
            memory.recent.any() and memory.winners.max() > 2**40 and memory.lowest.isfinite().all()
        ),
        "bytes": optimizer.status()["bytes_pushed"] / optimizer.status()["rounds"],
    }


def second_optimizer():
    model = network()
    start = model[0].weight.detach().clone()
    second = torch.optim.SGD(model[0].parameters(), 0.5, momentum=0.5)
    with wrap(model, model[2].parameters()) as optimizer:
        train(model, optimizer, after=second.step)
    return model, {"moved": (model[0].weight - start).abs().max().item()}


def late_optimizer():
    model = network()
    with wrap(model, model[2].parameters()) as optimizer:
        train(model, optimizer, after=torch.optim.SGD(model[0].parameters(), 0.5).step)
    return model, {}


def constraints():
    model, keep = network(), torch.rand(600, 12) < 0.5

    def constrain():
        model[0].weight.data.mul_(keep)
        model[2].weight.data.clamp_(-0.03125, 0.03125)

    with wrap(model) as optimizer:
        train(model, optimizer, after=constrain)
    return model, {
        "back": int(model[0].weight[~keep].count_nonzero()),
        "largest": model[2].weight.abs().max().item(),
    }


def noise():
    model = network()
    with wrap(model) as optimizer:
        train(model, optimizer, after=lambda: model[2].bias.data.add_(0.01 * RANK))


def phases():
    model = network()
    with wrap(model) as optimizer:
        steps = [train(model, optimizer, 2)]
        validated = sum(1 for _ in tandem.Sampler(DATA, batch_size=40))
        steps.append(train(model, optimizer, 2))
    return model, {"steps": steps, "validated": validated}


model, figures = globals()[NAME]()
state = b"".join(tensor.numpy().tobytes() for tensor in model.state_dict().values())
hits = model.eval()(INPUTS).argmax(1) == DATA.tensors[1]
report(hash=hashlib.sha256(state).hexdigest(), accuracy=hits.float().mean().item(), **figures)
