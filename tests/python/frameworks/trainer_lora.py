"""Hugging Face's Trainer with LoRA, as a stock script."""

import torch
from peft import LoraConfig, get_peft_model
from transformers import (
    EarlyStoppingCallback,
    Trainer,
    TrainerCallback,
    TrainingArguments,
    set_seed,
)
from transformers.distributed import DistributedConfig

import common
from common import OPTIONS


class Hooks(TrainerCallback):
    def on_step_end(self, args, state, control, optimizer, **_):
        common.on_step(state.global_step, optimizer.param_groups[0]["lr"])


set_seed(0)
model = common.llama()
if OPTIONS.get("fsdp"):
    with torch.random.fork_rng():
        model = type(model).from_pretrained(
            OPTIONS["fsdp"], distributed_config=DistributedConfig(fsdp_size=2)
        )
if OPTIONS.get("full"):
    model.to(getattr(torch, OPTIONS["full"])).model.embed_tokens.requires_grad_(False)
else:
    model = get_peft_model(model, LoraConfig(r=8, target_modules="all-linear"))
arguments = {
    "use_cpu": True,
    "num_train_epochs": common.EPOCHS,
    "per_device_train_batch_size": common.BATCH,
    "gradient_accumulation_steps": common.ACCUMULATION,
    "max_grad_norm": common.CLIP,
    "learning_rate": common.RATE,
    "adam_epsilon": 1e-5,
    "warmup_steps": 2,
    "logging_steps": 2,
    "eval_strategy": "epoch",
    "save_steps": common.SAVE_STEPS,
    "report_to": "none",
    "disable_tqdm": True,
    "remove_unused_columns": False,
}
trainer = Trainer(
    model,
    TrainingArguments("tuned", **arguments | OPTIONS.get("arguments", {})),
    data_collator=common.collate,
    train_dataset=common.training_data(),
    eval_dataset=common.validation_data(),
    callbacks=[Hooks(), *([EarlyStoppingCallback(1, 10)] if OPTIONS.get("stops_early") else [])],
    **common.SETTINGS,
)
common.on_start()
trainer.train(resume_from_checkpoint=OPTIONS.get("resume"))
trainer.save_model()
common.report(
    model,
    trainer.state.global_step,
    trainer.evaluate()["eval_loss"],
    getattr(trainer, "tandem_optimizer", None),
    history=trainer.state.log_history,
)
