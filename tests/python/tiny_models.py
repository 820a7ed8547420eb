"""Tiny random models of the Llama family as transformers saves them, and their losses by it."""

import json
import random

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

WORDS = ["red", "fox", "jumps", "über", "seven", "dogs", "and", "sleeps", "why", "not", "日本"]
TEMPLATE = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
FAMILIES = {
    "llama3": (transformers.LlamaConfig, {"rope_parameters": LLAMA3_ROPE}),
    "qwen2": (transformers.Qwen2Config, {"tie_word_embeddings": True}),
    "qwen3": (transformers.Qwen3Config, {"head_dim": 12}),
}


def sentence(rng, words):
    return " ".join(rng.choices(WORDS, k=words))


def save_tokenizer(folder, template=TEMPLATE):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=290,
        special_tokens=["<|start|>", "<|end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
    )
    tokenizer.train_from_iterator([sentence(random.Random(0), 300)], trainer)
    wrapped = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token="<|end|>", chat_template=template
    )
    wrapped.save_pretrained(folder)
    return wrapped


def save_model(folder, family, dtype=torch.bfloat16):
    """In several files, and with no weight at a value that would hide its use."""
    tokenizer = save_tokenizer(folder)
    kind, settings = FAMILIES[family]
    config = kind(
        vocab_size=len(tokenizer),
        hidden_size=32,
        intermediate_size=72,
        num_hidden_layers=3,
        num_attention_heads=4,
        num_key_value_heads=2,
        max_position_embeddings=512,
        eos_token_id=tokenizer.eos_token_id,
        **settings,
    )
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config)
    for parameter in model.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    model.to(dtype).save_pretrained(folder, max_shard_size="30KB")
    return tokenizer


def load(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


def records(seed, answer_words=4):
    """One of each kind of line."""
    rng = random.Random(seed)
    roles = ["system", "user", "assistant", "user", "assistant"]
    return [
        {"messages": [{"role": role, "content": sentence(rng, answer_words)} for role in roles]},
        {"prompt": sentence(rng, 5) + "\n", "completion": sentence(rng, answer_words)},
        {"text": sentence(rng, 9)},
    ]


def write_lines(path, lines):
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path


def parts_of(record):
    """The record's text, in parts that are answers or are not."""
    if "text" in record:
        return [(record["text"] + "<|end|>", True)]
    if "prompt" in record:
        return [(record["prompt"], False), (record["completion"] + "<|end|>", True)]
    parts = []
    for message in record["messages"]:
        parts.append((f"<|start|>{message['role']}\n", False))
        parts.append((f"{message['content']}<|end|>\n", message["role"] == "assistant"))
    return parts


def mean_loss(model, tokenizer, lines):
    """Over the tokens of the answers, with each record alone in a pass."""
    total, count = 0, 0
    for record in lines:
        ids, labels = [], []
        for text, is_answer in parts_of(record):
            own = tokenizer.encode(text)
            ids += own
            labels += own if is_answer else [-100] * len(own)
        logits = model(torch.tensor([ids])).logits[0, :-1]
        targets = torch.tensor(labels[1:])
        total += torch.nn.functional.cross_entropy(logits, targets, reduction="sum")
        count += int((targets >= 0).sum())
    return total / count


def text_loss(model, ids, context):
    """Over windows that overlap by one token."""
    total = 0
    with torch.no_grad():
        for first in range(0, len(ids) - 1, context):
            window = torch.tensor(ids[first : first + context + 1])
            logits = model(window[None, :-1]).logits[0]
            total += torch.nn.functional.cross_entropy(logits, window[1:], reduction="sum").item()
    return total / (len(ids) - 1)
