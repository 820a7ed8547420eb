"""Times DeepFM in one PyTorch process, with sparse embeddings, on a file in Criteo's format.

    python tools/bench/deepfm_in_torch.py clicks.txt --batch 2048 --threads 2

The model and the optimizers are those of configs/jobs/deepfm.txtpb. Reading the file and numbering
its categories are not timed, and the last tenth of the rows is the test. With --torchrec the table is
TorchRec's, with Adagrad fused into its backward pass. TorchRec 1.9 needs PyTorch 2.14.
"""

import argparse
import math
import time
from collections.abc import Callable

import numpy as np
import pandas as pd
import torch
from sklearn.metrics import roc_auc_score

FIELDS = 39
COUNTS = 13
FACTORS = 16
DEEP_RATE = 2e-3
FINAL_FRACTION = 0.05


def read(path: str) -> tuple[torch.Tensor, torch.Tensor, int]:
    """Returns each row's 39 row numbers, its label, and the size of the table."""
    types = {i: "float32" if i <= COUNTS else "category" for i in range(FIELDS + 1)}
    frame = pd.read_csv(path, sep="\t", header=None, dtype=types)
    ids = np.empty((len(frame), FIELDS), dtype=np.int32)
    rows = 0
    for field in range(FIELDS):
        column = frame.pop(field + 1)
        if field < COUNTS:
            column = column.to_numpy().view(np.uint32) >> 21
        codes, values = pd.factorize(column, use_na_sentinel=False)
        ids[:, field] = rows + codes
        rows += len(values)
    return torch.from_numpy(ids), torch.tensor(frame[0].to_numpy()), rows


# Looks up the rows of a batch, as [examples, FIELDS, 1 + FACTORS]; and the rows' optimizer.
Table = tuple[Callable[[torch.Tensor], torch.Tensor], torch.optim.Optimizer]


def draw_rows(weight: torch.Tensor) -> None:
    torch.nn.init.normal_(weight, std=0.01)
    weight.data[:, 0] = 0


def sparse_table(rows: int, rate: float) -> Table:
    table = torch.nn.Embedding(rows, 1 + FACTORS, sparse=True)
    draw_rows(table.weight)
    return table, torch.optim.Adagrad(table.parameters(), lr=rate)


def torchrec_table(rows: int, rate: float) -> Table:
    import torchrec
    from torchrec.modules.fused_embedding_modules import FusedEmbeddingBagCollection

    # Its rows' width must be a multiple of 4.
    width = 4 + FACTORS
    config = torchrec.EmbeddingBagConfig(rows, width, name="table", feature_names=["id"])
    table = FusedEmbeddingBagCollection(
        [config], torch.optim.Adagrad, {"lr": rate, "eps": 1e-10}, device=torch.device("cpu")
    )
    draw_rows(next(iter(table.state_dict().values())))

    def look_up(batch: torch.Tensor) -> torch.Tensor:
        offsets = torch.arange(batch.numel() + 1)
        bags = torchrec.KeyedJaggedTensor(["id"], batch.flatten().long(), offsets=offsets)
        return table(bags).values().view(len(batch), FIELDS, width)[..., : 1 + FACTORS]

    return look_up, table.fused_optimizer()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("--batch", type=int, default=2048)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rate", type=float, default=0.02, help="of the table")
    parser.add_argument("--torchrec", action="store_true")
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    torch.set_flush_denormal(True)
    torch.manual_seed(1)
    ids, labels, rows = read(arguments.file)

    new_table = torchrec_table if arguments.torchrec else sparse_table
    table, table_optimizer = new_table(rows, arguments.rate)
    deep = torch.nn.Sequential(
        torch.nn.Linear(FIELDS * FACTORS, 256),
        torch.nn.ReLU(),
        torch.nn.Linear(256, 128),
        torch.nn.ReLU(),
        torch.nn.Linear(128, 1),
    )

    def logits(batch: torch.Tensor) -> torch.Tensor:
        weights, vectors = table(batch).split([1, FACTORS], dim=2)
        pairs = (vectors.sum(1).square() - vectors.square().sum(1)).sum(1) / 2
        return weights.sum((1, 2)) + pairs + deep(vectors.flatten(1)).squeeze(1)

    cut = len(ids) * 9 // 10
    batches = torch.randperm(cut).split(arguments.batch)
    optimizers = [table_optimizer, torch.optim.AdamW(deep.parameters(), lr=DEEP_RATE, fused=True)]
    start = time.perf_counter()
    for step, batch in enumerate(batches):
        cosine = (1 + math.cos(math.pi * step / len(batches))) / 2
        torch.nn.functional.binary_cross_entropy_with_logits(
            logits(ids[batch]), labels[batch]
        ).backward()
        for optimizer, rate in zip(optimizers, [arguments.rate, DEEP_RATE], strict=True):
            for group in optimizer.param_groups:
                group["lr"] = rate * (FINAL_FRACTION + (1 - FINAL_FRACTION) * cosine)
            optimizer.step()
            optimizer.zero_grad()
    seconds = time.perf_counter() - start

    with torch.no_grad():
        scores = torch.cat([logits(batch) for batch in ids[cut:].split(arguments.batch)])
    auc = roc_auc_score(labels[cut:], scores)
    print(f"{cut / seconds:.0f} examples a second, {rows} rows, AUC {auc:.4f}")


if __name__ == "__main__":
    main()
