"""One process of a job whose workers may be sites: site_script.py SETTINGS, as JSON."""

import itertools
import json
import os
import signal
import sys
from pathlib import Path
from types import SimpleNamespace

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import tandem

DEFAULTS = {
    "wrap": None,
    "epochs": 2,
    "tandem": {},
    "stream": False,
    "fault": None,
    "endless": False,
}
OPTIONS = SimpleNamespace(**DEFAULTS | json.loads(sys.argv[1]))
PROCESS = int(os.environ.get("RANK", "0"))

torch.manual_seed(0)
X = torch.randn(24 * 16, 33)
DATA = TensorDataset(X, torch.tanh(X @ torch.randn(33, 1) / 6), torch.arange(len(X)))
# No size divides by 2 or 3, and the last layer has fewer rows than a site has processes.
net = nn.Sequential(
    nn.Linear(33, 127),
    nn.Tanh(),
    nn.Linear(127, 127),
    nn.Linear(127, 101),
    nn.Tanh(),
    nn.Linear(101, 1),
)
net[2].requires_grad_(False)
model = net
if OPTIONS.wrap:
    if "MASTER_PORT" in os.environ:
        dist.init_process_group("gloo")
    else:
        store = f"file://{Path.cwd()}/{os.environ['SITE_STORE']}"
        dist.init_process_group(
            "gloo", store, rank=PROCESS, world_size=int(os.environ["WORLD_SIZE"])
        )
if OPTIONS.wrap == "ddp":
    model = nn.parallel.DistributedDataParallel(net)
elif OPTIONS.wrap == "fsdp":
    from torch.distributed._composable.fsdp import fully_shard
    from torch.distributed.device_mesh import init_device_mesh

    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    for module in (net[0], net):
        fully_shard(module, mesh=mesh)
elif OPTIONS.wrap == "tensor":
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module

    parallelize_module(net[0], init_device_mesh("cpu", (2,)), ColwiseParallel())

inner = torch.optim.AdamW(model.parameters(), 3e-3, eps=1e-4)
optimizer = tandem.Optimizer(inner, model, job="sites", clip_norm=0.5, **OPTIONS.tandem)
if OPTIONS.stream:
    loader = tandem.Stream(DataLoader(DATA, 16))
else:
    loader = DataLoader(DATA, 16, sampler=tandem.Sampler(DATA, batch_size=16))


def fault(name, step):
    return OPTIONS.fault == [name, tandem.rank(), PROCESS, step]


def loss_of(module):
    with torch.no_grad():
        return nn.functional.mse_loss(module(X), DATA.tensors[1]).item()


steps, seen = 0, []
with optimizer:
    for _ in itertools.count() if OPTIONS.endless else range(OPTIONS.epochs):
        if OPTIONS.endless and Path("enough").exists():
            break
        for x, y, rows in loader:
            if fault("ends", steps):
                optimizer.close()
            if fault("killed", steps):
                os.kill(os.getpid(), signal.SIGKILL)
            if fault("signalled", steps):
                os.kill(os.getpid(), signal.SIGTERM)
            optimizer.zero_grad()
            loss = nn.functional.mse_loss(model(x), y)
            if fault("raises", steps):
                raise ValueError("a fault of the script's")
            loss.backward()
            if fault("weighs", steps):
                optimizer.set_step_weight(7)
            optimizer.step()
            steps += 1
            if fault("raises_later", steps):
                raise ValueError("a fault of the script's")
            if fault("breaks", steps):
                optimizer.close()
            seen += rows.tolist()
        # Under DDP any process may evaluate alone.
        if OPTIONS.wrap == "fsdp" or PROCESS == 1:
            with optimizer.global_model():
                evaluated = loss_of(net)

weights = {
    name: tensor.full_tensor() if OPTIONS.wrap == "fsdp" else tensor
    for name, tensor in net.state_dict().items()
}
result = {"weights": weights, "loss": loss_of(net), "seen": seen, "status": optimizer.status()}
result |= {"evaluated": globals().get("evaluated"), "global_step": optimizer.global_step}
torch.save(result, f"result-{tandem.rank()}-{PROCESS}.pt")
if OPTIONS.wrap:
    dist.destroy_process_group()
