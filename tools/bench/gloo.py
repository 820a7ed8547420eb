"""Times PyTorch's Gloo on the hosts of `tandem bench collective`, which starts it on each:

    tandem bench collective --beside 'python tools/bench/gloo.py'

Gloo has several ways to each collective. All are timed, and the fastest is reported.
"""

import json
import statistics
import sys
import time
from collections.abc import Callable

import torch
import torch.distributed as dist

Times = dict[str, list[float]]


def measure(call: Callable[[], object], repeats: int) -> tuple[float, Times]:
    """Returns the median time of the slowest host, and this host's own clock readings."""
    times: Times = {"starts": [], "ends": []}
    call()
    for _ in range(repeats):
        dist.barrier()
        times["starts"].append(time.monotonic())
        call()
        times["ends"].append(time.monotonic())
    seconds = torch.tensor([b - a for a, b in zip(times["starts"], times["ends"], strict=True)])
    dist.all_reduce(seconds, dist.ReduceOp.MAX)
    return statistics.median(seconds.tolist()), times


def main() -> None:
    values, repeats = int(sys.argv[1]), int(sys.argv[2])
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    hosts = dist.get_world_size()
    part = torch.randn(max(values // hosts, 1))
    whole = torch.randn(hosts * len(part))
    other = torch.empty_like(whole)

    def exchange_and_add() -> None:
        dist.all_to_all_single(other, whole)
        torch.sum(other.view(hosts, -1), dim=0, out=part)

    ways: dict[str, dict[str, Callable[[], object]]] = {
        "allgather": {
            "all_gather": lambda: dist.all_gather(list(other.chunk(hosts)), part),
            "all_gather_into_tensor": lambda: dist.all_gather_into_tensor(other, part),
        },
        "reduce-scatter": {
            "reduce_scatter_tensor": lambda: dist.reduce_scatter_tensor(part, whole),
            "all_to_all_single": exchange_and_add,
        },
        "all-reduce": {"all_reduce": lambda: dist.all_reduce(other.copy_(whole))},
    }
    results = {}
    for collective, calls in ways.items():
        timed = {method: measure(call, repeats) for method, call in calls.items()}
        best = min((seconds, method) for method, (seconds, _) in timed.items())[1]
        results[collective] = {"method": best, **timed[best][1]}
    dist.barrier()
    dist.destroy_process_group()
    print(json.dumps(results), flush=True)


if __name__ == "__main__":
    main()
