"""Lightning, as a stock script."""

import os

import lightning
import torch
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.strategies import DDPStrategy
from torch.distributed.fsdp import FSDPModule, fully_shard
from torch.utils.data import DataLoader

import common
from common import OPTIONS


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = common.Bigrams()
        if OPTIONS.get("lora"):
            from peft import LoraConfig, get_peft_model

            self.model = get_peft_model(self.model, LoraConfig(target_modules=["2"]))

    def configure_model(self):
        if OPTIONS.get("fsdp") and not isinstance(self.model, FSDPModule):
            fully_shard(self.model, mesh=self.device_mesh["data_parallel"])

    def training_step(self, batch):
        return self.model(**batch)

    def validation_step(self, batch):
        self.log("val_loss", self.model(**batch), sync_dist=True, batch_size=1)

    def on_train_batch_end(self, *_):
        if not self.trainer.fit_loop._should_accumulate():
            common.on_step(self.global_step, self.optimizers().param_groups[0]["lr"])

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), common.RATE, eps=1e-5)
        steps = self.trainer.estimated_stepping_batches
        scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, common.RATE, steps)
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]


lightning.seed_everything(0)
module = Module()
callbacks = [
    ModelCheckpoint("saved", "{step}", every_n_train_steps=common.SAVE_STEPS, save_top_k=-1)
]
if OPTIONS.get("stops_early"):
    callbacks = [EarlyStopping("val_loss", 10, 1), ModelCheckpoint("saved", monitor="val_loss")]
trainer = lightning.Trainer(
    strategy=DDPStrategy(**common.SETTINGS),
    accelerator="cpu",
    devices=int(os.environ.get("WORLD_SIZE", "1")),
    accumulate_grad_batches=common.ACCUMULATION,
    gradient_clip_val=common.CLIP,
    callbacks=callbacks,
    enable_progress_bar=OPTIONS.get("bar", False),
    **{"max_epochs": common.EPOCHS} | OPTIONS.get("arguments", {}),
)
shuffle = not OPTIONS.get("stream")
train = DataLoader(common.training_data(), common.BATCH, shuffle, collate_fn=common.collate)
valid = DataLoader(common.validation_data(), 1, collate_fn=common.collate)
common.on_start()
trainer.fit(module, train, valid, ckpt_path=OPTIONS.get("resume"))
trainer.save_checkpoint("final.ckpt")
best = "best" if OPTIONS.get("stops_early") else None
common.report(
    module,
    trainer.global_step,
    trainer.validate(module, valid, best, verbose=False)[0]["val_loss"],
    getattr(trainer.strategy, "tandem_optimizer", None),
)
