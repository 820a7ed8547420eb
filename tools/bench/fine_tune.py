"""Fine-tunes a language model on two hosts, through the tandem package or a peer, on the same batches.

    tandem bench hosts --workers 2 --rate 100mbit python tools/bench/fine_tune.py package TRAIN VALID
    tandem bench hosts --workers 2 --rate 100mbit python tools/bench/fine_tune.py diloco:50 TRAIN VALID
    tandem bench hosts --workers 2 python tools/bench/fine_tune.py ddp TRAIN VALID

The hosts reach no hub, so the model must be in the cache, with HF_HUB_OFFLINE=1.
"""

import argparse
import json
import time
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist
import transformers
from race_methods import METHODS


def blocks(path: Path, tokenizer: Any, context: int) -> torch.Tensor:
    ids = tokenizer(path.read_text(encoding="utf-8"), verbose=False).input_ids
    return torch.tensor(ids).unfold(0, context, context)


@torch.no_grad()
def mean_loss(model: Any, valid: torch.Tensor) -> float:
    model.eval()
    own = valid[dist.get_rank() :: dist.get_world_size()]
    total = sum(model(batch, labels=batch).loss * len(batch) for batch in own.split(4))
    dist.all_reduce(total)
    return float(total) / len(valid)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "method", help="NAME or NAME:NUMBER, with a period or a rank; " + ", ".join(METHODS)
    )
    parser.add_argument("train", type=Path)
    parser.add_argument("valid", type=Path)
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--context", type=int, default=128)
    parser.add_argument("--valid-blocks", type=int, default=96, help="spread evenly over VALID")
    parser.add_argument("--settings", type=json.loads, default={}, help="of the method, as JSON")
    args = parser.parse_args()

    dist.init_process_group("gloo")
    rank, workers = dist.get_rank(), dist.get_world_size()
    tokenizer = transformers.AutoTokenizer.from_pretrained(args.model)
    model = transformers.AutoModelForCausalLM.from_pretrained(args.model).train()
    train, valid = (blocks(path, tokenizer, args.context) for path in (args.train, args.valid))
    valid = valid[:: max(len(valid) // args.valid_blocks, 1)][: args.valid_blocks]
    order = torch.randperm(len(train), generator=torch.Generator().manual_seed(0)).split(args.batch)
    torch.manual_seed(rank)

    optimizer = torch.optim.AdamW(model.parameters(), 5e-5, fused=True)
    scheduler = transformers.get_linear_schedule_with_warmup(optimizer, 0, args.steps)
    name, _, number = args.method.partition(":")
    course = SimpleNamespace(net=model, optimizer=optimizer, batch=args.batch)
    racer = METHODS[name](course, int(number or 0), **args.settings)
    dist.barrier()
    start = time.perf_counter()
    for step, rows in enumerate(order[rank::workers][: args.steps]):
        optimizer.zero_grad()
        racer.forward(train[rows], labels=train[rows]).loss.backward()
        racer.optimizer.step()
        scheduler.step()
        racer.after_step(step + 1)
    racer.finish(args.steps)
    result: dict[str, Any] = {"rank": rank, "seconds": time.perf_counter() - start}
    if name == "package":
        shown = (
            "rounds",
            "wait_seconds",
            "train_seconds",
            "coding_seconds",
            "bytes_pushed",
            "closing_bytes",
            "tuning",
        )
        result |= {key: racer.optimizer.status().get(key) for key in shown}
    print(json.dumps(result | {"loss": mean_loss(model, valid)}), flush=True)
    racer.close()


if __name__ == "__main__":
    main()
