"""A PyTorch worker for tools/gpu/check. It fits a random linear map, and fails unless the fit is
good and its rounds ran on the model's own device, or with `offload` on the CPU.

tandem launch --workers 2 torch_worker.py [cuda | cpu] [offload]
"""

import sys

import torch

import tandem


def main() -> None:
    device = torch.device(sys.argv[1] if len(sys.argv) > 1 else "cuda")
    offload = "offload" in sys.argv
    torch.manual_seed(0)
    model = torch.nn.Linear(256, 256).to(device)
    target = torch.randn(256, 256, device=device) / 16
    torch.seed()

    def error() -> torch.Tensor:
        x = torch.randn(256, 256, device=device)
        return torch.nn.functional.mse_loss(model(x), x @ target)

    inner = torch.optim.AdamW(model.parameters(), lr=1e-3)
    with tandem.Optimizer(inner, model, job="gpu-check", offload=offload) as optimizer:
        for _ in range(1500):
            optimizer.zero_grad()
            error().backward()
            optimizer.step()
        used = optimizer.status()["device"]
    loss = error().item()
    print(f"rounds on {used}; the final model's loss is {loss:.2g}, from about 1.3")
    if not (used.startswith("CPU" if offload else device.type.upper()) and loss < 0.01):
        sys.exit(1)


if __name__ == "__main__":
    main()
