"""An Accelerate loop, as a stock script."""

import math

import torch
from accelerate import Accelerator
from torch.utils.data import DataLoader

import common
from common import OPTIONS

accelerator = Accelerator(
    cpu=True, gradient_accumulation_steps=common.ACCUMULATION, **common.SETTINGS
)
torch.manual_seed(0)
model = common.Bigrams()
if OPTIONS.get("lora"):
    from peft import LoraConfig, get_peft_model

    model = get_peft_model(model, LoraConfig(target_modules=["2"]))
optimizer = torch.optim.AdamW(model.parameters(), common.RATE, eps=1e-5)
shuffle = not OPTIONS.get("stream")
train = DataLoader(common.training_data(), common.BATCH, shuffle, collate_fn=common.collate)
valid = DataLoader(common.validation_data(), 1, collate_fn=common.collate)
batches = math.ceil(common.EXAMPLES / common.BATCH / accelerator.num_processes)
steps_in_epoch = math.ceil(batches / common.ACCUMULATION)
total = common.EPOCHS * steps_in_epoch * accelerator.num_processes
scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / total)
model, optimizer, train, valid, scheduler = accelerator.prepare(
    model, optimizer, train, valid, scheduler
)


def evaluate():
    model.eval()
    losses = []
    for batch in valid:
        with torch.no_grad():
            losses.append(accelerator.gather_for_metrics(model(**batch)[None]))
    return torch.cat(losses).mean()


step = 0
if OPTIONS.get("resume"):
    accelerator.load_state(OPTIONS["resume"])
    step = int(OPTIONS["resume"].split("-")[-1])
first_epoch, skipped = divmod(step, steps_in_epoch)
common.on_start()
for epoch in range(first_epoch, common.EPOCHS):
    model.train()
    loader = train
    if epoch == first_epoch and skipped:
        loader = accelerator.skip_first_batches(train, skipped * common.ACCUMULATION)
    for batch in loader:
        with accelerator.accumulate(model):
            accelerator.backward(model(**batch))
            if accelerator.sync_gradients:
                accelerator.clip_grad_norm_(model.parameters(), common.CLIP)
            optimizer.step()
            scheduler.step()
            optimizer.zero_grad()
        if accelerator.sync_gradients:
            step = getattr(accelerator, "global_step", step + 1)
            common.on_step(step, optimizer.param_groups[0]["lr"])
            if step % common.SAVE_STEPS == 0:
                accelerator.save_state(f"saved/step-{step}")
    if common.WORKER == 0 or not OPTIONS.get("only_first_evaluates"):
        accelerator.print(f"epoch {epoch}: {evaluate():.4f}")
accelerator.wait_for_everyone()
accelerator.save_model(model, "final")
common.report(model, step, evaluate(), getattr(accelerator, "tandem_optimizer", None))
accelerator.end_training()
