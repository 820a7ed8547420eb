"""Training loops as PyTorch's users write them: loops.py NAME STEPS SETTINGS, the last as JSON.

A loop takes the ranks whose batches it joins, and returns its model and a function for one step. So
one process with all ranks' batches is the oracle for a job under BSP."""

import itertools
import json
import os
import signal
import sys
from pathlib import Path

import torch
from torch import nn
from torch.nn.functional import mse_loss, softplus

import tandem


def batch(step, ranks, rows=lambda step, rank: 16):
    x = torch.cat(
        [
            torch.randn(
                rows(step, rank), 6, generator=torch.Generator().manual_seed(8 * step + rank)
            )
            for rank in ranks
        ]
    )
    return x, torch.tanh(x[:, :1] - x[:, 1:2]) + 0.5 * x[:, 2:3]


def network(inputs=6, outputs=1):
    return nn.Sequential(nn.Linear(inputs, 32), nn.Tanh(), nn.Linear(32, outputs))


def descend(model, optimizer, x, y):
    optimizer.zero_grad()
    mse_loss(model(x), y).backward()
    optimizer.step()


def gan(ranks, wrap):
    model = nn.ModuleDict({"generator": network(), "critic": network(1)})
    generator, critic = model.values()
    for_critic = torch.optim.Adam(critic.parameters(), 0.01, eps=1e-3)
    optimizer = wrap(torch.optim.Adam(generator.parameters(), 0.01, eps=1e-3), model)

    def step(number):
        noise, real = batch(number, ranks)
        for_critic.zero_grad()
        (softplus(critic(generator(noise).detach())) + softplus(-critic(real))).mean().backward()
        for_critic.step()
        optimizer.zero_grad()
        softplus(-critic(generator(noise))).mean().backward()
        optimizer.step()

    return model, step


def toggling_gan(ranks, wrap):
    """The wrapped optimizer steps first, and each net is frozen during the other's step."""
    model = nn.ModuleDict({"generator": network(), "critic": network(1)})
    generator, critic = model.values()
    optimizer = wrap(torch.optim.Adam(generator.parameters(), 0.01, eps=1e-3), model)
    for_critic = torch.optim.Adam(critic.parameters(), 0.01, eps=1e-3)

    def step(number):
        noise, real = batch(number, ranks)
        critic.requires_grad_(False)
        optimizer.zero_grad()
        softplus(-critic(generator(noise))).mean().backward()
        optimizer.step()
        critic.requires_grad_(True)
        for_critic.zero_grad()
        (softplus(critic(generator(noise).detach())) + softplus(-critic(real))).mean().backward()
        for_critic.step()

    return model, step


def lbfgs(ranks, wrap):
    model = network().double()
    optimizer = wrap(
        torch.optim.LBFGS(
            model.parameters(), max_iter=3, history_size=4, line_search_fn="strong_wolfe"
        ),
        model,
    )

    def step(number):
        x, y = batch(0, ranks, lambda *_: 64)

        def closure():
            optimizer.zero_grad()
            loss = mse_loss(model(x.double()), y.double())
            loss.backward()
            return loss

        optimizer.step(closure)

    return model, step


def sparse(ranks, wrap):
    model = nn.Sequential(nn.Embedding(500, 4, sparse=True), nn.Linear(4, 1))
    optimizer = wrap(torch.optim.SparseAdam(model[0].parameters(), 0.05, eps=1e-4), model)
    dense = torch.optim.SGD(model[1].parameters(), 0.1)

    def step(number):
        x, y = batch(number, ranks)
        dense.zero_grad()
        descend(model, optimizer, (x[:, 0].sigmoid() * 499).long(), y)
        dense.step()

    return model, step


def thaw(ranks, wrap):
    model = network()
    model[0].requires_grad_(False)
    optimizer = wrap(
        torch.optim.Adam(model[2].parameters(), 0.01, eps=1e-3), model, thaws=[model[0]]
    )

    def step(number):
        if number == 4:
            model[0].requires_grad_(True)
            optimizer.add_param_group({"params": model[0].parameters(), "lr": 0.02})
        descend(model, optimizer, *batch(number, ranks))

    return model, step


def weighted(ranks, wrap):
    model = network()
    optimizer = wrap(torch.optim.SGD(model.parameters(), 0.1), model)

    def step(number):
        x, y = batch(number, ranks, lambda step, rank: 1000 + (3000 * step + 7000 * rank) % 11000)
        getattr(optimizer, "set_step_weight", lambda _: None)(len(x))
        descend(model, optimizer, x, y)

    return model, step


def compiled(ranks, wrap):
    model = network()
    optimizer = wrap(torch.optim.Adam(model.parameters(), 0.01, eps=1e-3), model)
    whole_step = torch.compile(descend, backend="aot_eager")
    return model, lambda number: whole_step(model, optimizer, *batch(number, ranks))


class MasterWeights(torch.optim.Optimizer):
    """SGD on a copy, from which it overwrites the model's weights."""

    def __init__(self, parameters):
        super().__init__(parameters, {"lr": 0.1})

    @torch.no_grad()
    def step(self, closure=None):
        for parameter in self.param_groups[0]["params"]:
            state = self.state[parameter]
            state.setdefault("master", parameter.double()).sub_(parameter.grad, alpha=0.1)
            state["last_gradient"] = parameter.grad.clone()
            parameter.copy_(state["master"])


def master_weights(ranks, wrap):
    model = network()
    optimizer = wrap(MasterWeights(model.parameters()), model)
    return model, lambda number: descend(model, optimizer, *batch(number, ranks))


def plateau(ranks, wrap):
    model = network()
    optimizer = wrap(torch.optim.SGD(model.parameters(), 0.1), model)
    scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=0)
    model.rates = []
    optimizer.register_step_pre_hook(lambda *_: model.rates.append(optimizer.param_groups[0]["lr"]))

    def step(number):
        descend(model, optimizer, *batch(number, ranks))
        # The first worker's metric gets worse twice, and the other's at every step.
        scheduler.step(number if ranks[0] else -number + 100 * (number in (5, 15)))

    return model, step


def train(name, steps, ranks):
    torch.manual_seed(0)
    model, step = globals()[name](ranks, lambda optimizer, *_, **__: optimizer)
    for number in range(steps):
        step(number)
    return model


def main():
    name, steps, settings = sys.argv[1], int(sys.argv[2]), json.loads(sys.argv[3])
    stops_at = settings.pop("stops_at", None)
    torch.manual_seed(0)
    model, step = globals()[name](
        [tandem.rank()], lambda *both, **more: tandem.Optimizer(*both, job=name, **settings | more)
    )
    with tandem.Optimizer.latest as optimizer:
        first = optimizer.global_step
        for number in range(first, steps) if steps else itertools.count(first):
            if number == stops_at:
                os.kill(os.getpid(), signal.SIGTERM)
            if Path(f"enough-{tandem.rank()}").exists():
                break
            step(number)
    result = {"weights": model.state_dict(), "first": first, "last": optimizer.global_step}
    result |= {"rates": getattr(model, "rates", None), "rate": optimizer.param_groups[0]["lr"]}
    torch.save(result, f"result-{tandem.rank()}.pt")


if __name__ == "__main__":
    main()
