"""Writes tests/golden/pytorch/muon.safetensors: steps of torch.optim.Muon and AdamW on a GPT.

python tests/golden/make_muon.py
"""

import json
from pathlib import Path

import torch
import transformers
from safetensors.torch import save_file

STEPS = 3
CARD = {
    "format_version": 1,
    "model": {"gpt": {"layers": 1, "heads": 2, "width": 16, "context": 5}},
    "schema": {"kind": "TOKENS", "tokens": "IDS", "vocabulary": 7},
}

torch.manual_seed(1)
config = transformers.GPT2Config(n_layer=1, n_head=2, n_embd=16, n_positions=5, vocab_size=7)
parameters = dict(transformers.GPT2LMHeadModel(config).named_parameters())
tensors = {name: value.detach().clone() for name, value in parameters.items()}
hidden = {name for name, value in parameters.items() if value.ndim == 2 and ".h." in name}
optimizers = [
    torch.optim.Muon(
        [parameters[name] for name in hidden],
        lr=0.05,
        momentum=0.8,
        weight_decay=0.5,
        adjust_lr_fn="match_rms_adamw",
    ),
    torch.optim.AdamW(
        [value for name, value in parameters.items() if name not in hidden],
        lr=0.05,
        betas=(0.7, 0.95),
        weight_decay=0.2,
    ),
]
for step in range(STEPS):
    for name, value in parameters.items():
        value.grad = torch.randn_like(value)
        tensors[f"case.gradient{step}.{name}"] = value.grad.clone()
    for optimizer in optimizers:
        optimizer.step()
tensors |= {f"case.after.{name}": value.detach() for name, value in parameters.items()}
save_file(
    tensors, Path(__file__).parent / "pytorch" / "muon.safetensors", {"tandem": json.dumps(CARD)}
)
