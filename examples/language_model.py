"""Fine-tunes a causal language model on a text file with Hugging Face's Trainer.

tandem launch --workers 2 examples/language_model.py train.txt valid.txt
"""

import argparse
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, TrainingArguments

import tandem
from tandem.transformers import Trainer


def blocks(path: Path, tokenizer: Any, context: int) -> list[dict[str, torch.Tensor]]:
    ids = torch.tensor(tokenizer(path.read_text(encoding="utf-8"), verbose=False).input_ids)
    return [{"input_ids": block, "labels": block} for block in ids.unfold(0, context, context)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path)
    parser.add_argument("valid", type=Path)
    parser.add_argument(
        "--model", default="distilbert/distilgpt2", help="a name on the hub, or a folder"
    )
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--batch", type=int, default=2)
    parser.add_argument("--context", type=int, default=128)
    parser.add_argument("--valid-blocks", type=int, default=64)
    parser.add_argument("--out", default="language_model")
    args = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(args.model)
    train = blocks(args.train, tokenizer, args.context)
    trainer = Trainer(
        AutoModelForCausalLM.from_pretrained(args.model),
        TrainingArguments(
            args.out,
            max_steps=args.steps,
            per_device_train_batch_size=args.batch,
            logging_steps=5,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        ),
        train_dataset=train,
        job="language-model",
        store_model=False,
        # In a short fine-tuning, frequent and denser rounds are worth their cost.
        sync="losp { min_steps: 4 }",
        push="top_k { density: 0.09 }",
        pull="top_k { density: 0.09 }",
    )
    trainer.train()
    trainer.save_model()
    if tandem.rank() == 0:
        valid = blocks(args.valid, tokenizer, args.context)[: args.valid_blocks]
        print(f"validation loss {trainer.evaluate(valid)['eval_loss']:.4f}")


if __name__ == "__main__":
    main()
