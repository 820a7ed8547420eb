"""Times DeepFM in one PyTorch process, with sparse embeddings, on a file in Criteo's format.

    python tools/bench/deepfm_in_torch.py clicks.txt --batch 2048 --threads 2

The model and the optimizers are those of configs/jobs/deepfm.txtpb. Reading the file and numbering
its categories are not timed, and the last tenth of the rows is the test.
"""

import argparse
import time

import numpy as np
import pandas as pd
import torch
from sklearn.metrics import roc_auc_score

FIELDS = 39
COUNTS = 13
FACTORS = 16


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("--batch", type=int, default=2048)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rate", type=float, default=0.02, help="of the table")
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    torch.set_flush_denormal(True)
    torch.manual_seed(1)
    ids, labels, rows = read(arguments.file)

    table = torch.nn.Embedding(rows, 1 + FACTORS, sparse=True)
    torch.nn.init.normal_(table.weight, std=0.01)
    table.weight.data[:, 0] = 0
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
    optimizers = [
        torch.optim.Adagrad(table.parameters(), lr=arguments.rate),
        torch.optim.AdamW(deep.parameters(), lr=2e-3, fused=True),
    ]
    schedules = [
        torch.optim.lr_scheduler.CosineAnnealingLR(each, len(batches), each.defaults["lr"] / 20)
        for each in optimizers
    ]
    start = time.perf_counter()
    for batch in batches:
        torch.nn.functional.binary_cross_entropy_with_logits(
            logits(ids[batch]), labels[batch]
        ).backward()
        for optimizer, schedule in zip(optimizers, schedules, strict=True):
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
    seconds = time.perf_counter() - start

    with torch.no_grad():
        scores = torch.cat([logits(batch) for batch in ids[cut:].split(arguments.batch)])
    auc = roc_auc_score(labels[cut:], scores)
    print(f"{cut / seconds:.0f} examples a second, {rows} rows, AUC {auc:.4f}")


if __name__ == "__main__":
    main()
