"""TRL's SFTTrainer, as a stock script."""

from datasets import Dataset
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast, TrainerCallback, set_seed
from trl import SFTConfig, SFTTrainer

import common
from common import OPTIONS


class Hooks(TrainerCallback):
    def on_step_end(self, args, state, control, optimizer, **_):
        common.on_step(state.global_step, optimizer.param_groups[0]["lr"])


def texts(rows):
    return Dataset.from_list([{"text": " ".join(f"w{i}" for i in r["input_ids"])} for r in rows])


vocabulary = {"<pad>": 0, "<eos>": 1} | {f"w{i}": i for i in range(2, common.WORDS)}
words = Tokenizer(models.WordLevel(vocabulary, "<pad>"))
words.pre_tokenizer = pre_tokenizers.Whitespace()
set_seed(0)
model = common.llama()
trainer = SFTTrainer(
    model,
    SFTConfig(
        "tuned",
        use_cpu=True,
        bf16=False,
        activation_checkpointing=False,
        num_train_epochs=common.EPOCHS,
        per_device_train_batch_size=common.BATCH,
        gradient_accumulation_steps=common.ACCUMULATION,
        max_grad_norm=common.CLIP,
        learning_rate=common.RATE,
        adam_epsilon=1e-5,
        logging_steps=2,
        save_steps=common.SAVE_STEPS,
        report_to="none",
        disable_tqdm=True,
    ),
    train_dataset=texts(common.training_data()),
    eval_dataset=texts(common.validation_data()),
    processing_class=PreTrainedTokenizerFast(
        tokenizer_object=words, pad_token="<pad>", eos_token="<eos>"
    ),
    callbacks=[Hooks()],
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
)
