"""Training scripts that the tests run as workers: scenarios.py NAME [ARGUMENT...]."""

import itertools
import json
import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import tandem

RANK, WORKERS = tandem.rank(), tandem.workers()


class Odd(nn.Module):
    """With frozen, tied, unused and rarely used parameters, and buffers."""

    def __init__(self):
        super().__init__()
        self.frozen = nn.Linear(8, 16).requires_grad_(False)
        self.norm = nn.BatchNorm1d(16)
        self.first = nn.Linear(16, 16, bias=False)
        self.tied = nn.Linear(16, 16)
        self.tied.weight = self.first.weight
        self.unused = nn.Linear(3, 3)
        self.rare = nn.Parameter(torch.randn(16))
        self.last = nn.Linear(16, 1)
        self.register_buffer("table", torch.randn(20000))

    def forward(self, x, rarely=False):
        x = self.norm(self.frozen(x) + self.table[:16])
        x = self.tied(self.first(x).tanh())
        return self.last(x + self.rare if rarely else x)[:, 0]


def batch(seed, size=16):
    x = torch.randn(size, 8, generator=torch.Generator().manual_seed(seed))
    return x, x[:, 0] - 2 * x[:, 1]


def flat(tensors):
    return torch.cat([tensor.detach().flatten().double() for tensor in tensors])


def report(**values):
    Path(f"report-{RANK}.json").write_text(json.dumps(values))


def beside_ddp():
    """Each rank starts from weights of its own."""
    dist.init_process_group(
        "gloo", init_method=f"file://{os.getcwd()}/rendezvous", rank=RANK, world_size=WORKERS
    )
    models = []
    for through_tandem in (False, True):
        torch.manual_seed(RANK)
        model = forward = Odd()
        start = flat(model.parameters())
        optimizer = torch.optim.AdamW(model.parameters(), 1e-2, eps=1e-4)
        if through_tandem:
            optimizer = tandem.Optimizer(
                optimizer, model, job="beside", sync="bsp", push="raw", clip_norm=1
            )
        else:
            forward = nn.parallel.DistributedDataParallel(model, find_unused_parameters=True)
        scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=40)
        for step in range(40):
            optimizer.zero_grad()
            for part in range(2):
                x, y = batch(100 * step + 10 * part + RANK)
                nn.functional.mse_loss(forward(x, step % 5 == 0 and RANK == 1), y).backward()
            if not through_tandem:
                nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimizer.step()
            scheduler.step()
        models.append(model)
    optimizer.close()
    ddp, own = (flat(model.parameters()) for model in models)
    report(
        error=(ddp - own).abs().max().item(),
        moved=(own - start).abs().max().item(),
        state=flat(model.state_dict().values()).tolist(),
        steps=optimizer.global_step,
    )


def until_told(sync, *settings):
    """Trains until there is a file named stop."""
    torch.manual_seed(os.getpid() if not settings else 0)
    model = Odd()
    optimizer = tandem.Optimizer(
        torch.optim.AdamW(model.parameters(), 1e-2),
        model,
        job="told",
        sync=sync,
        **json.loads(settings[0]) if settings else {},
    )
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 / (1 + step / 100))
    # A small batch's loss varies too much to tell a trained model from a new one.
    x, y = batch(0, size=4096)
    first = {"step": optimizer.global_step, "loss": nn.functional.mse_loss(model(x), y).item()}
    while not Path("stop").exists() or "schedule" not in first:
        x, y = batch(optimizer.global_step * 10 + RANK)
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(model(x), y)
        loss.backward()
        optimizer.step()
        scheduler.step()
        optimizer.log(loss=loss, **{"own steps": scheduler.last_epoch})
        if "schedule" not in first:
            moments = optimizer.state[model.last.bias]
            first |= {"schedule": scheduler.last_epoch, "updates": int(moments["step"])}
    optimizer.close()
    report(first=first, weights=flat(model.parameters()).tolist(), table=model.table[:4].tolist())


def uneven(sync):
    torch.manual_seed(0)
    model = nn.Linear(8, 1)
    optimizer = tandem.Optimizer(
        torch.optim.SGD(model.parameters(), 0.05), model, job="uneven", sync=sync
    )
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.995)
    for step in range([0, 5, 300][RANK]):
        x, y = batch(step)
        optimizer.zero_grad()
        nn.functional.mse_loss(model(x)[:, 0], y).backward()
        optimizer.step()
        scheduler.step()
    # Rank 1 leaves the closing to the interpreter's exit.
    if RANK != 1:
        optimizer.close()
        report(weights=model.weight[0].tolist())


def mistuned(sync):
    """The last worker's rate is 1000 times the others'."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.Linear(16, 1))
    inner = torch.optim.AdamW(model.parameters(), 10 if RANK == WORKERS - 1 else 0.01)
    with tandem.Optimizer(inner, model, job="mistuned", sync=sync) as optimizer:
        for step in range(200):
            x, y = batch(10 * step + RANK, 64)
            optimizer.zero_grad()
            nn.functional.mse_loss(model(x)[:, 0], y).backward()
            optimizer.step()
    x, y = batch(-1, 1000)
    report(loss=nn.functional.mse_loss(model.eval()(x)[:, 0], y).item())


def dealt():
    """With forked loaders."""
    model = nn.Linear(1, 1)
    data = TensorDataset(torch.arange(103.0))
    sampler = tandem.Sampler(data, batch_size=4)
    loader = DataLoader(data, 4, sampler=sampler, num_workers=2, multiprocessing_context="fork")
    seen = []
    with tandem.Optimizer(
        torch.optim.SGD(model.parameters(), 0.0), model, job="dealt"
    ) as optimizer:
        for _ in range(3):
            seen.append([])
            for (rows,) in loader:
                seen[-1] += rows.tolist()
                model(rows[:, None]).sum().backward()
                optimizer.step()
    report(seen=seen)


def leased(trouble):
    """The last worker is "slow", or else it closes early."""
    model = nn.Linear(400, 1, bias=False)
    data = TensorDataset(torch.arange(400))
    loader = DataLoader(data, 2, sampler=tandem.Sampler(data, batch_size=2))
    troubled = RANK == WORKERS - 1
    seen = []
    with tandem.Optimizer(
        torch.optim.SGD(model.parameters(), 0.0), model, job="leased"
    ) as optimizer:
        for (rows,) in itertools.chain(loader, loader, loader):
            if troubled and trouble != "slow" and len(seen) == 20:
                break
            model.weight[0, rows].sum().backward()
            optimizer.step()
            seen += rows.tolist()
            time.sleep(0.05 if troubled and trouble == "slow" else 0.005)
    report(seen=seen)


def leased_habits():
    """Rank 0 looks at a batch first and tests on the training data. All read two loaders in pairs."""
    model = nn.Linear(1, 1)
    sets = [TensorDataset(torch.arange(103) + offset) for offset in (0, 1000)]
    samplers = [tandem.Sampler(data, batch_size=4) for data in sets]
    first, second = (
        DataLoader(data, 4, sampler=each) for data, each in zip(sets, samplers, strict=True)
    )
    seen, tested = [], []
    with tandem.Optimizer(
        torch.optim.SGD(model.parameters(), 0.0), model, job="habits"
    ) as optimizer:
        if RANK == 0:
            next(iter(first))
        for epoch in [0, 1, 0, 1]:
            samplers[0].set_epoch(epoch)
            for (rows,), (partners,) in zip(first, second, strict=False):
                assert torch.equal(rows + 1000, partners)
                model(rows[:, None].float()).sum().backward()
                optimizer.step()
                seen += rows.tolist()
            with torch.no_grad():
                tested += [len(list(first))] if RANK == 0 else []
    report(seen=seen, tested=tested)


def flipped():
    """The last worker climbs its loss."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 64), nn.ReLU(), nn.Linear(64, 1))
    data = TensorDataset(*batch(0, 4096))
    loader = DataLoader(data, 32, sampler=tandem.Sampler(data, batch_size=32))
    inner = torch.optim.AdamW(model.parameters(), 1e-3, maximize=RANK == WORKERS - 1)
    with tandem.Optimizer(inner, model, job="flipped", sync="losp {min_steps: 4}") as optimizer:
        for _ in range(25):
            for x, y in loader:
                optimizer.zero_grad()
                nn.functional.mse_loss(model(x)[:, 0], y).backward()
                optimizer.step()
                time.sleep(0.003)
    x, y = batch(-1, 1000)
    report(loss=nn.functional.mse_loss(model(x)[:, 0], y).item())


def crashes_once():
    model = nn.Linear(1, 1)
    with tandem.Optimizer(
        torch.optim.SGD(model.parameters(), 0.0), model, job="crash", sync="bsp"
    ) as optimizer:
        if os.environ["TANDEM_RESTARTS"] != "0":
            Path("back").write_text(str(optimizer.global_step))
        while not Path("back").exists():
            model(torch.ones(1)).sum().backward()
            optimizer.step()
            if RANK == 1 and optimizer.global_step == 10:
                os.kill(os.getpid(), 9)


def waits(width="4", settings="{}"):
    model = nn.Sequential(nn.Linear(2, 3), nn.Linear(3, int(width)))
    optimizer = tandem.Optimizer(
        torch.optim.SGD(model.parameters(), 0.0),
        model,
        job="waits",
        sync="bsp",
        **json.loads(settings),
    )
    while not Path("stop").exists():
        model(torch.ones(2)).sum().backward()
        optimizer.step()
        time.sleep(0.002)


def rows(sync):
    """Each rank sees ids of its own, and in the end reads the other's."""
    model = nn.ModuleList([tandem.Embedding(2)])
    optimizer = tandem.Optimizer(
        torch.optim.SGD(model.parameters(), 0.1),
        model,
        job="rows",
        sync=sync,
        table={"sgd": {}, "learning_rate": 0.1},
    )
    ids = torch.arange(10) + 10**12 * RANK
    for _ in range(100 + 100 * RANK):
        optimizer.zero_grad()
        (model[0](ids) - (1 + RANK)).square().sum().backward()
        optimizer.step()
    if RANK == 1:
        with torch.no_grad():
            report(own=model[0](ids).mean().item(), other=model[0](torch.arange(10)).mean().item())
    optimizer.close()


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
