"""Times what tandem.Optimizer adds to the steps of a model of distilgpt2's shape, on a lone worker.

    tandem launch --workers 1 tools/bench/wrapper_cost.py

Both times are of the same steps: the wrapper's is all of step() but the wrapped optimizer's own.
"""

import argparse
import statistics
import time

import torch
import transformers

import tandem


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=64)
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--context", type=int, default=128)
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()

    def now() -> float:
        if args.device == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()

    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=6)).to(args.device)
    inner = torch.optim.AdamW(model.parameters(), 5e-5, fused=True)
    optimizer = tandem.Optimizer(
        inner, model, job="cost", store_model=False, checkpoint={"at_end": False}
    )
    inner_times: list[float] = []
    inner.register_step_pre_hook(lambda *_: inner_times.append(now()))
    inner.register_step_post_hook(lambda *_: inner_times.append(now()))
    added, own = [], []
    for batch in torch.randint(model.config.vocab_size, (args.steps, args.batch, args.context)).to(
        args.device
    ):
        start = now()
        optimizer.zero_grad()
        with torch.autocast(args.device, torch.bfloat16, enabled=args.device == "cuda"):
            loss = model(batch, labels=batch).loss
        loss.backward()
        computed = now()
        optimizer.step()
        update = inner_times[-1] - inner_times[-2]
        added.append(now() - computed - update)
        own.append(computed - start + update)
    status = optimizer.status()
    optimizer.close()
    print(
        f"A step takes {1e3 * statistics.mean(own):.0f} ms. The wrapper adds {sum(added) / sum(own):.1%} in all, "
        f"of which {status['coding_seconds'] / sum(own):.1%} codes {status['rounds']} rounds. "
        f"The shortest addition is {1e3 * min(added):.2f} ms, and the median {1e3 * statistics.median(added):.1f}."
    )


if __name__ == "__main__":
    main()
