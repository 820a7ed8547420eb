"""One rank of a PyTorch run, by one method. race.py starts it on each host.

Rank 0 prints a line of JSON. Tests of the model are left out of the time, and waiting for the slower
rank before them is not.
"""

import argparse
import json
import time
from pathlib import Path

import torch
import torch.distributed as dist
from race_courses import COURSES, Course
from race_methods import METHODS, Racer

# DDP rebuilds its buckets, and PowerSGD starts, within these.
UNTIMED_STEPS = 3


class Run:
    def __init__(self, course: Course, racer: Racer, seed: int, bf16: bool) -> None:
        self.course, self.racer, self.bf16 = course, racer, bf16
        self.feed = course.batches(seed, dist.get_rank(), dist.get_world_size())
        self.step = 0

    def train_until(self, step: int) -> float:
        """Returns the seconds that it took."""
        self.racer.barrier()
        start = time.perf_counter()
        while self.step < step:
            inputs, labels = next(self.feed)
            self.course.set_rate(self.step)
            self.racer.optimizer.zero_grad()
            with torch.autocast("cpu", enabled=self.bf16):
                loss = torch.nn.functional.cross_entropy(self.racer.forward(inputs), labels)
            loss.backward()
            self.racer.optimizer.step()
            self.step += 1
            self.racer.after_step(self.step)
        self.racer.barrier()
        return time.perf_counter() - start

    def time_steps(self, steps: int) -> dict[str, float]:
        self.train_until(UNTIMED_STEPS)
        return {"seconds": self.train_until(UNTIMED_STEPS + steps), "steps": steps}

    def reach(self, target: float, first_test: int, test_every: int) -> dict[str, float]:
        store = dist.distributed_c10d._get_default_store()
        seconds = 0.0
        for step in range(first_test, self.course.horizon + 1, test_every):
            seconds += self.train_until(step)
            with self.racer.global_model():
                if dist.get_rank() == 0 and self.course.reaches(self.course.score(), target):
                    store.set("reached", "")
            self.racer.barrier()
            if store.check(["reached"]):
                break
        return {"seconds": seconds, "steps": self.step, "reached": store.check(["reached"])}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("course", choices=COURSES)
    parser.add_argument("data", type=Path, help="Fashion-MNIST's folder, or a text")
    parser.add_argument(
        "method", help="NAME or NAME:NUMBER, with a period or a rank; " + ", ".join(METHODS)
    )
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--precision", choices=["FP32", "BF16"], default="FP32")
    goal = parser.add_mutually_exclusive_group(required=True)
    goal.add_argument("--steps", type=int, help="time this many steps")
    goal.add_argument("--target", type=float, help="train to this accuracy or loss")
    parser.add_argument("--first-test", type=int, default=64, help="a step")
    parser.add_argument("--test-every", type=int, default=64, help="steps")
    args = parser.parse_args()
    name, _, number = args.method.partition(":")

    dist.init_process_group("gloo")
    # The moments of idle units decay into denormals, which are slow.
    torch.set_flush_denormal(True)
    torch.manual_seed(args.seed)
    course = COURSES[args.course](args.data)
    run = Run(course, METHODS[name](course, int(number or 0)), args.seed, args.precision == "BF16")
    if args.steps is not None:
        result = run.time_steps(args.steps)
    else:
        result = run.reach(args.target, args.first_test, args.test_every)
    run.racer.close()
    dist.barrier()
    if dist.get_rank() == 0:
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
