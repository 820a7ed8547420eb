"""The jobs fashion_mlp and tiny_gpt in PyTorch: their models, data, optimizers and schedules."""

import gzip
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

WARMUP = 50


@dataclass
class Course:
    net: nn.Module
    optimizer: torch.optim.AdamW
    batch: int
    horizon: int
    train: tuple[Tensor, Tensor]
    test: tuple[Tensor, Tensor]
    metric: str

    def __post_init__(self) -> None:
        self.peak: float = self.optimizer.param_groups[0]["lr"]

    def set_rate(self, step: int) -> None:
        """A warm-up, and then a cosine down to a twentieth."""
        angle = math.pi * max(step - WARMUP, 0) / (self.horizon - 1 - WARMUP)
        share = min((step + 1) / WARMUP, 0.05 + 0.95 * (1 + math.cos(angle)) / 2)
        self.optimizer.param_groups[0]["lr"] = self.peak * share

    def batches(self, seed: int, rank: int, ranks: int) -> Iterator[tuple[Tensor, Tensor]]:
        """The ranks take turns at one shuffled order."""
        generator = torch.Generator().manual_seed(seed)
        while True:
            order = torch.randperm(len(self.train[0]), generator=generator)
            steps = len(order) // (ranks * self.batch)
            for rows in order[: steps * ranks * self.batch].view(steps, ranks, -1)[:, rank]:
                yield self.train[0][rows], self.train[1][rows].flatten()

    @torch.no_grad()
    def score(self) -> float:
        outputs = torch.cat([self.net(part) for part in self.test[0].split(256)])
        labels = self.test[1].flatten()
        if self.metric == "loss":
            return float(functional.cross_entropy(outputs, labels))
        return float((outputs.argmax(1) == labels).float().mean())

    def reaches(self, score: float, target: float) -> bool:
        return score <= target if self.metric == "loss" else score >= target


def mlp(folder: Path) -> Course:
    def read(name: str, header: int) -> Tensor:
        data = bytearray(gzip.decompress((folder / f"{name}-ubyte.gz").read_bytes()))
        return torch.frombuffer(data, dtype=torch.uint8, offset=header)

    train, test = (
        (
            read(f"{part}-images-idx3", 16).view(-1, 784) / 255,
            read(f"{part}-labels-idx1", 8).long(),
        )
        for part in ("train", "t10k")
    )
    net = nn.Sequential(
        nn.Linear(784, 1024), nn.ReLU(), nn.Linear(1024, 512), nn.ReLU(), nn.Linear(512, 10)
    )
    optimizer = torch.optim.AdamW(net.parameters(), 1e-3, weight_decay=0.01, fused=True)
    return Course(net, optimizer, 128, 1000, train, test, "accuracy")


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.attention_in = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.attention_out = nn.Linear(width, width)
        self.mlp_in = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU("tanh")
        )
        self.mlp_out = nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        parts = self.attention_in(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(*parts, is_causal=True)
        x = x + self.attention_out(mixed.transpose(1, 2).flatten(2))
        return x + self.mlp_out(self.mlp_in(x))


class Gpt(nn.Module):
    """GPT-2, without the bookkeeping that makes transformers' class slow at so small a size."""

    def __init__(self, vocabulary: int, layers: int, heads: int, width: int, context: int) -> None:
        super().__init__()
        self.tokens = nn.Parameter(0.02 * torch.randn(vocabulary, width))
        self.positions = nn.Parameter(0.02 * torch.randn(context, width))
        self.body = nn.Sequential(
            *(Block(width, heads) for _ in range(layers)), nn.LayerNorm(width)
        )
        for name, layer in self.named_modules():
            if isinstance(layer, nn.Linear):
                residual = name.endswith("_out")
                nn.init.normal_(layer.weight, std=0.02 / math.sqrt(2 * layers if residual else 1))
                nn.init.zeros_(layer.bias)

    def forward(self, tokens: Tensor) -> Tensor:
        features = self.body(functional.embedding(tokens, self.tokens) + self.positions)
        return functional.linear(features.flatten(0, 1), self.tokens)


def gpt(file: Path) -> Course:
    context = 32
    characters = torch.frombuffer(
        bytearray(file.read_text().encode("utf-32-le")), dtype=torch.int32
    )
    alphabet, tokens = characters.unique(return_inverse=True)
    split = len(tokens) - len(tokens) // 10
    train = tokens[:split].unfold(0, context + 1, 1)
    test = tokens[split:].unfold(0, context + 1, context)
    net = Gpt(len(alphabet), layers=2, heads=4, width=96, context=context)
    optimizer = torch.optim.AdamW(net.parameters(), 3e-3, (0.9, 0.99), weight_decay=0, fused=True)
    pairs = [(windows[:, :-1], windows[:, 1:]) for windows in (train, test)]
    return Course(net, optimizer, 12, 3840, pairs[0], pairs[1], "loss")


COURSES = {"mlp": mlp, "gpt": gpt}
