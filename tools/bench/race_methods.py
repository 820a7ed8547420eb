"""The ways in which PyTorch processes can train one model together, for racer.py and fine_tune.py."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Protocol

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.nn.utils import parameters_to_vector


class Course(Protocol):
    net: nn.Module
    optimizer: torch.optim.AdamW
    batch: int


@dataclass
class Racer:
    forward: nn.Module
    optimizer: Any
    after_step: Callable[[int], None] = lambda step: None
    global_model: Callable[[], AbstractContextManager[None]] = nullcontext
    # Gives the model what the last steps have left to be averaged.
    finish: Callable[[int], None] = lambda steps: None
    close: Callable[[], None] = lambda: None
    # Whether the ranks stop together for a test. One that does not gets the others' steps meanwhile.
    barrier: Callable[[], object] = dist.barrier


def lone(course: Course, _: int) -> Racer:
    return Racer(course.net, course.optimizer)


def ddp(course: Course, _: int, **options: int) -> Racer:
    wrapped = nn.parallel.DistributedDataParallel(
        course.net, gradient_as_bucket_view=True, init_sync=False, **options
    )
    return Racer(wrapped, course.optimizer)


def fp16(course: Course, _: int) -> Racer:
    racer = ddp(course, 0)
    racer.forward.register_comm_hook(None, default_hooks.fp16_compress_hook)
    return racer


def powersgd(course: Course, rank: int) -> Racer:
    # On Gloo, its chained collectives need all gradients in one bucket.
    racer = ddp(course, 0, bucket_cap_mb=1024)
    state = powerSGD_hook.PowerSGDState(None, matrix_approximation_rank=rank, start_powerSGD_iter=2)
    racer.forward.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
    return racer


def local(course: Course, period: int) -> Racer:
    parameters = list(course.net.parameters())

    def mean() -> Tensor:
        share = parameters_to_vector(parameters).detach().div_(dist.get_world_size()).half()
        dist.all_reduce(share)
        return share

    def load(weights: Tensor) -> None:
        parts = weights.split([p.numel() for p in parameters])
        for parameter, part in zip(parameters, parts, strict=True):
            parameter.detach().copy_(part.view_as(parameter))

    def average(step: int) -> None:
        if step % period == 0:
            load(mean())

    @contextmanager
    def global_model() -> Iterator[None]:
        """What stopping here, with one more averaging, would leave."""
        own = parameters_to_vector(parameters).detach()
        load(mean())
        yield
        load(own)

    return Racer(course.net, course.optimizer, average, global_model)


def hivemind(course: Course, period: int) -> Racer:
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
        optimizer=course.optimizer,
        batch_size_per_step=course.batch,
        target_batch_size=period * course.batch * dist.get_world_size(),
        use_local_updates=True,
        matchmaking_time=0.5,
        averaging_timeout=10 + sum(each.numel() for each in course.net.parameters()) // 10**6,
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

    def finish(steps: int) -> None:
        """The loop's rate is 0 by now, so these steps only let the last averaging begin."""
        while optimizer.local_epoch < steps // period:
            optimizer.step()
        optimizer.state_averager.step(wait_for_delayed_updates=True)

    def close() -> None:
        optimizer.shutdown()
        dht.shutdown()

    # A rank at a barrier would miss the averaging that the other waits for.
    return Racer(course.net, optimizer, finish=finish, close=close, barrier=lambda: None)


def diloco(course: Course, period: int, outer_rate: float = 0.7, momentum: float = 0.9) -> Racer:
    """torchft's, with the outer optimizer of the paper. Its quantization needs a GPU."""
    import torchft
    from torchft.coordination import LighthouseServer
    from torchft.local_sgd import DiLoCo

    host, workers, patience = os.environ["HOST_ADDR"], dist.get_world_size(), timedelta(minutes=10)
    servers = [dist.TCPStore(host, 0, is_master=True, wait_for_workers=False)]
    if dist.get_rank() == 0:
        servers.append(LighthouseServer(bind=f"{host}:29510", min_replicas=workers))
    dist.barrier()
    manager = torchft.Manager(
        torchft.ProcessGroupGloo(patience),
        load_state_dict=None,
        state_dict=None,
        min_replica_size=workers,
        use_async_quorum=False,
        timeout=patience,
        rank=0,
        world_size=1,
        store_addr=host,
        store_port=servers[0].port,
        lighthouse_addr=f"http://{os.environ['MASTER_ADDR']}:29510",
        replica_id=str(dist.get_rank()),
        hostname=host,
        init_sync=False,
    )
    outer = torch.optim.SGD(course.net.parameters(), outer_rate, momentum, nesterov=momentum > 0)
    DiLoCo(manager, [course.net], course.optimizer, outer, period, pin_memory=False).__enter__()

    def close() -> None:
        dist.barrier()
        manager.shutdown(wait=False)
        servers.clear()

    return Racer(course.net, course.optimizer, close=close)


def package(course: Course, _: int, **settings: Any) -> Racer:
    import tandem

    optimizer = tandem.Optimizer(
        course.optimizer,
        course.net,
        job="race",
        store_model=False,
        checkpoint={"at_end": False},
        **settings,
    )
    return Racer(
        course.net,
        optimizer,
        global_model=optimizer.global_model,
        finish=lambda steps: optimizer.close(),
        close=optimizer.close,
    )


METHODS: dict[str, Callable[..., Racer]] = {
    each.__name__: each for each in (lone, ddp, fp16, powersgd, local, hivemind, diloco, package)
}
