"""A small residual network on Fashion-MNIST, as a torchvision script would train it.

tandem launch --workers 2 examples/image_model.py
"""

import argparse

import torch
from torch import nn
from torch.utils.data import DataLoader
from torchvision import datasets, transforms
from torchvision.models.resnet import BasicBlock

import tandem


def build_model() -> nn.Module:
    def halving(inputs: int, outputs: int) -> nn.Module:
        shortcut = nn.Sequential(
            nn.Conv2d(inputs, outputs, 1, 2, bias=False), nn.BatchNorm2d(outputs)
        )
        return BasicBlock(inputs, outputs, stride=2, downsample=shortcut)

    return nn.Sequential(
        nn.Conv2d(1, 16, 3, padding=1, bias=False),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        halving(16, 32),
        halving(32, 64),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(64, 10),
    )


@torch.no_grad()
def accuracy(model: nn.Module, data: datasets.FashionMNIST, device: str) -> float:
    model.eval()
    hits = sum(
        int((model(x.to(device)).argmax(1).cpu() == y).sum()) for x, y in DataLoader(data, 250)
    )
    model.train()
    return hits / len(data)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="data", help="where torchvision keeps FashionMNIST/")
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--out", default="image_model.pt")
    args = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"

    # Each worker may have to download them, so no two share a folder.
    folder = f"{args.data}/{tandem.rank()}"
    train, test = (
        datasets.FashionMNIST(folder, part, transforms.ToTensor(), download=True)
        for part in (True, False)
    )
    loader = DataLoader(train, 128, sampler=tandem.Sampler(train, batch_size=128), num_workers=1)

    model = build_model().to(device)
    optimizer = tandem.Optimizer(
        torch.optim.AdamW(model.parameters(), 3e-3), model, job="image-model", batch_size=128
    )
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, step_size=1, gamma=0.3)

    for _ in range(args.epochs):
        for images, labels in loader:
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(images.to(device)), labels.to(device))
            loss.backward()
            optimizer.step()
            optimizer.log(loss=loss)
        scheduler.step()
        with optimizer.global_model():
            optimizer.log(accuracy=accuracy(model, test, device))

    optimizer.close()
    if tandem.rank() == 0:
        print(f"accuracy {accuracy(model, test, device):.2%} after {optimizer.global_step} steps")
        torch.save(model.state_dict(), args.out)


if __name__ == "__main__":
    main()
