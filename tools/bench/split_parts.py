"""Splits a text and Fashion-MNIST into unlike parts, one for each worker of a partitioned job."""

import argparse
import gzip
import struct
from pathlib import Path

PIXELS = 28 * 28


def bounds(size: int, parts: int) -> list[slice]:
    return [slice(rank * size // parts, (rank + 1) * size // parts) for rank in range(parts)]


def split_text(file: Path, out: Path, parts: int) -> None:
    """Consecutive parts, with the last tenth as the test."""
    text = file.read_text(encoding="utf-8")
    cut = len(text) - len(text) // 10
    (out / "test.txt").write_text(text[cut:], encoding="utf-8")
    for rank, part in enumerate(bounds(cut, parts)):
        (out / f"text{rank}.txt").write_text(text[part], encoding="utf-8")


def split_images(folder: Path, out: Path, parts: int) -> None:
    """Equal parts of the training images, sorted by class, as IDX files."""
    images = gzip.decompress((folder / "train-images-idx3-ubyte.gz").read_bytes())[16:]
    labels = gzip.decompress((folder / "train-labels-idx1-ubyte.gz").read_bytes())[8:]
    order = sorted(range(len(labels)), key=lambda row: labels[row])
    for rank, part in enumerate(bounds(len(order), parts)):
        rows = order[part]
        pixels = b"".join(images[row * PIXELS : (row + 1) * PIXELS] for row in rows)
        classes = bytes(labels[row] for row in rows)
        (out / f"images{rank}").write_bytes(struct.pack(">4I", 0x803, len(rows), 28, 28) + pixels)
        (out / f"labels{rank}").write_bytes(struct.pack(">2I", 0x801, len(rows)) + classes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, help="Fashion-MNIST's folder")
    parser.add_argument("text", type=Path)
    parser.add_argument("out", type=Path, help="a folder for the parts")
    parser.add_argument("--parts", type=int, default=8)
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    split_text(args.text, args.out, args.parts)
    split_images(args.images, args.out, args.parts)


if __name__ == "__main__":
    main()
