"""One rank of a PyTorch run to a target, by one method. race.py starts it on each host.

Rank 0 prints a line of JSON. Tests of the model are left out of the time, and waiting for the slower
rank before them is not.
"""

import argparse
import gzip
import json
import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook

BATCH = 128
TEST_EVERY = 64


@dataclass
class Racer:
    forward: nn.Module
    optimizer: Any
    after_step: Callable[[int], None] = lambda step: None
    global_model: Callable[[], AbstractContextManager[None]] = nullcontext
    close: Callable[[], None] = lambda: None
    # Whether the ranks stop together for a test. One that does not gets the others' steps meanwhile.
    barrier: Callable[[], object] = dist.barrier


def adamw(parameters: Any) -> torch.optim.AdamW:
    return torch.optim.AdamW(parameters, 1e-3, weight_decay=0, fused=True)


def lone(net: nn.Module, _: int) -> Racer:
    return Racer(net, adamw(net.parameters()))


def ddp(net: nn.Module, _: int) -> Racer:
    # On Gloo, PowerSGD's chained collectives need all gradients in one bucket.
    wrapped = nn.parallel.DistributedDataParallel(
        net, bucket_cap_mb=1024, gradient_as_bucket_view=True
    )
    return Racer(wrapped, adamw(net.parameters()))


def fp16(net: nn.Module, _: int) -> Racer:
    racer = ddp(net, 0)
    racer.forward.register_comm_hook(None, default_hooks.fp16_compress_hook)
    return racer


def powersgd(net: nn.Module, rank: int) -> Racer:
    racer = ddp(net, 0)
    state = powerSGD_hook.PowerSGDState(None, matrix_approximation_rank=rank, start_powerSGD_iter=2)
    racer.forward.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
    return racer


def local(net: nn.Module, period: int) -> Racer:
    @torch.no_grad()
    def average(step: int) -> None:
        if step % period == 0:
            mean = (
                torch.cat([p.flatten() for p in net.parameters()])
                .div_(dist.get_world_size())
                .half()
            )
            dist.all_reduce(mean)
            parts = mean.split([p.numel() for p in net.parameters()])
            for parameter, part in zip(net.parameters(), parts, strict=True):
                parameter.copy_(part.view_as(parameter))

    return Racer(net, adamw(net.parameters()), average)


def hivemind(net: nn.Module, period: int) -> Racer:
    """Local updates, with the weights averaged in fp16."""
    # hivemind 1.1 decorates an unrelated layer with this, which PyTorch 2.16 no longer has.
    vars(torch.jit).setdefault("script", lambda function: function)
    import hivemind

    own = {
        "host_maddrs": [f"/ip4/{os.environ['HOST_ADDR']}/tcp/0"],
        "nat_port_map": False,
        "start": True,
    }
    dht = hivemind.DHT(**own) if dist.get_rank() == 0 else None
    first = [None if dht is None else [str(address) for address in dht.get_visible_maddrs()]]
    dist.broadcast_object_list(first)
    dht = dht or hivemind.DHT(initial_peers=first[0], **own)
    optimizer = hivemind.Optimizer(
        dht=dht,
        run_id="race",
        optimizer=adamw(net.parameters()),
        batch_size_per_step=BATCH,
        target_batch_size=period * BATCH * dist.get_world_size(),
        use_local_updates=True,
        matchmaking_time=0.5,
        averaging_timeout=10,
        state_averaging_compression=hivemind.compression.Float16Compression(),
        averager_opts={"request_timeout": 0.4, "target_group_size": dist.get_world_size()},
        tracker_opts={
            "min_refresh_period": 0.1,
            "default_refresh_period": 0.3,
            "max_refresh_period": 1,
            "expected_drift_peers": 0,
            "expected_drift_rate": 0,
        },
    )

    def close() -> None:
        optimizer.shutdown()
        dht.shutdown()

    # A rank at a barrier would miss the averaging that the other waits for.
    return Racer(net, optimizer, close=close, barrier=lambda: None)


def tandem(net: nn.Module, _: int) -> Racer:
    import tandem

    optimizer = tandem.Optimizer(adamw(net.parameters()), net, job="race", store_model=False)
    return Racer(net, optimizer, global_model=optimizer.global_model, close=optimizer.close)


METHODS = {each.__name__: each for each in (lone, ddp, fp16, powersgd, local, hivemind, tandem)}


def fashion(folder: Path, part: str) -> tuple[Tensor, Tensor]:
    def read(name: str, header: int) -> Tensor:
        data = bytearray(gzip.decompress((folder / f"{part}-{name}-ubyte.gz").read_bytes()))
        return torch.frombuffer(data, dtype=torch.uint8, offset=header)

    return read("images-idx3", 16).view(-1, 784) / 255, read("labels-idx1", 8).long()


def batches(data: tuple[Tensor, Tensor], seed: int) -> Iterator[tuple[Tensor, Tensor]]:
    generator = torch.Generator().manual_seed(1000 * seed + dist.get_rank())
    while True:
        rows = torch.randint(len(data[1]), (BATCH,), generator=generator)
        yield data[0][rows], data[1][rows]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "method", help="NAME or NAME:NUMBER, with a period or a rank; " + ", ".join(METHODS)
    )
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--target", type=float, default=math.inf)
    parser.add_argument("--steps", type=int, default=4096, help="at most")
    args = parser.parse_args()
    name, _, number = args.method.partition(":")

    dist.init_process_group("gloo")
    torch.manual_seed(args.seed)
    net = nn.Sequential(
        nn.Linear(784, 1024), nn.ReLU(), nn.Linear(1024, 512), nn.ReLU(), nn.Linear(512, 10)
    )
    feed, test = batches(fashion(args.data, "train"), args.seed), fashion(args.data, "t10k")
    racer = METHODS[name](net, int(number or 0))

    store = dist.distributed_c10d._get_default_store()
    seconds, step, accuracy = 0.0, 0, 0.0
    racer.barrier()
    while step < args.steps and not store.check(["reached"]):
        start = time.perf_counter()
        for _ in range(min(TEST_EVERY, args.steps - step)):
            images, labels = next(feed)
            racer.optimizer.zero_grad()
            nn.functional.cross_entropy(racer.forward(images), labels).backward()
            racer.optimizer.step()
            step += 1
            racer.after_step(step)
        testing = step == args.steps or math.isfinite(args.target)
        if testing:
            racer.barrier()
        seconds += time.perf_counter() - start
        if testing and dist.get_rank() == 0:
            with torch.no_grad(), racer.global_model():
                accuracy = (net(test[0]).argmax(1) == test[1]).float().mean().item()
            if accuracy >= args.target:
                store.set("reached", "")
        if testing:
            racer.barrier()
    racer.close()
    dist.barrier()
    if dist.get_rank() == 0:
        print(json.dumps({"seconds": seconds, "steps": step, "accuracy": accuracy}), flush=True)


if __name__ == "__main__":
    main()
