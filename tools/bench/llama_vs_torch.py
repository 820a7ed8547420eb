"""Compares a model of the Llama family in Tandem and in transformers, in turns.

    python tools/bench/llama_vs_torch.py steps [--compile] [--device CUDA --precision BF16]
    python tools/bench/llama_vs_torch.py text
    python tools/bench/llama_vs_torch.py loss TEXT...
    python tools/bench/llama_vs_torch.py tokens TEXT...

`steps` times a LoRA step and a full one. transformers gets SDPA, fused AdamW and a batch that is
already on the device. With `--documents N` each sequence is packed from N documents, which do not
attend to each other. `text` times greedy generation, and the other two check a loss and ids.
"""

import argparse
import json
import multiprocessing
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers

JOB = Path(__file__).parents[2] / "configs" / "jobs" / "fine_tune.txtpb"
RANK = 16
SMOLLM2_135M = {
    "vocab_size": 49152,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "tie_word_embeddings": True,
}


def tandem(flags: argparse.Namespace, *arguments: object) -> str:
    command = [str(word) for word in (flags.tandem, *arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def load(flags: argparse.Namespace, dtype: torch.dtype = torch.float32) -> Any:
    torch.set_num_threads(flags.threads)
    torch.set_flush_denormal(True)
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(flags.model, dtype=dtype)
    return model.to(flags.device.lower())


def tokenizer_of(flags: argparse.Namespace) -> Any:
    """tokenizer.json as it is written. AutoTokenizer may put steps of its own in its place."""
    path = transformers.utils.cached_file(flags.model, "tokenizer.json")
    return tokenizers.Tokenizer.from_file(path)


def torch_step(flags: argparse.Namespace, lora: bool, compiled: bool) -> tuple[float, float, float]:
    """Returns milliseconds, the process's peak in megabytes, and what it had before the model."""
    if lora:
        import peft  # A GPU machine may lack it.

    def peak() -> float:
        return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024

    before = peak()
    bf16 = flags.precision == "BF16"
    model = load(flags, torch.bfloat16 if bf16 and lora else torch.float32).train()
    if lora:
        config = peft.LoraConfig(r=RANK, lora_alpha=2 * RANK, target_modules="all-linear")
        model = peft.get_peft_model(model, config)
    trained = [each for each in model.parameters() if each.requires_grad]
    optimizer = torch.optim.AdamW(trained, 1e-5, fused=True)
    batch = torch.randint(model.config.vocab_size, (flags.batch, flags.context)).to(model.device)
    positions = None
    if flags.documents > 1:
        places = torch.arange(flags.context, device=model.device)
        positions = (places % (flags.context // flags.documents)).expand_as(batch)

    def eager() -> Any:
        with torch.autocast(model.device.type, torch.bfloat16, enabled=bf16):
            return model(batch, position_ids=positions, labels=batch, use_cache=False).loss

    find_loss = torch.compile(eager) if compiled else eager
    times: list[float] = []
    while len(times) < 5 or sum(times[2:]) < 3:
        start = time.perf_counter()
        optimizer.zero_grad()
        loss = find_loss()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        loss.item()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times[2:]), peak(), before


def tandem_step(flags: argparse.Namespace, lora: bool, data: str) -> tuple[float, float]:
    adapters = f"lora{{rank:{RANK}}}" if lora else ""
    sets = [f"init={flags.model}", f"model={{llama{{context:{flags.context} {adapters}}}}}"]
    sets += [f"data={{{data}}}", "optimizer.learning_rate=1e-5"]
    sets += [f"batch_size={flags.batch}", f"precision={flags.precision}"]
    device = [f"--device={flags.device}", f"--threads={flags.threads}"]
    output = tandem(flags, "bench", "step", JOB, *device, *(f"--set={each}" for each in sets))
    step, peak = re.findall(r"takes ([\d.]+) ms.* peak is (\d+) MB", output)[0]
    return float(step), float(peak)


def write_random_model(folder: Path) -> None:
    """Its tokenizer has a token for each byte."""
    config = transformers.LlamaConfig(**SMOLLM2_135M, eos_token_id=256)
    transformers.LlamaForCausalLM(config).bfloat16().save_pretrained(folder)
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    vocabulary = {byte: index for index, byte in enumerate(alphabet)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    wrapped = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="</s>")
    wrapped.save_pretrained(folder)


def write_data(flags: argparse.Namespace, scratch: Path) -> str:
    """Writes 200 sequences, and returns the fields of a job's `data` that read them."""
    if flags.documents == 1:
        ids = scratch / "ids.bin"
        torch.randint(30000, (200 * flags.context,), dtype=torch.int16).numpy().tofile(ids)
        return f"train:'{ids}' token_bits:16"
    # SmolLM2 has a token for each digit, and a document gets one more for its end.
    digits = torch.randint(10, (200 * flags.documents, flags.context // flags.documents - 1))
    lines = [json.dumps({"text": "".join(map(str, row))}) + "\n" for row in digits.tolist()]
    texts = scratch / "texts.jsonl"
    texts.write_text("".join(lines), encoding="utf-8")
    return f"train:'{texts}'"


def compare_steps(flags: argparse.Namespace, scratch: Path) -> None:
    if flags.random:
        flags.model = scratch / "model"
        write_random_model(flags.model)
    data = write_data(flags, scratch)
    for case in flags.cases:
        ours = []
        peers: dict[bool, list[Any]] = {compiled: [] for compiled in {False, flags.compile}}
        for _ in range(flags.repeats):
            ours.append(tandem_step(flags, case == "lora", data))
            for compiled, trials in peers.items():
                with multiprocessing.get_context("spawn").Pool(1) as pool:
                    trials.append(pool.apply(torch_step, (flags, case == "lora", compiled)))
        step, peak = map(statistics.median, zip(*ours, strict=True))
        print(
            f"{case}, {flags.batch} x {flags.context} tokens: {step:.0f} ms, {peak:.0f} MB on the host"
        )
        for compiled, trials in peers.items():
            theirs, peak, before = map(statistics.median, zip(*trials, strict=True))
            ratios = sorted(a[0] / b[0] for a, b in zip(ours, trials, strict=True))
            print(
                f"  {'torch.compile' if compiled else 'transformers'}: {theirs:.0f} ms, {peak:.0f} MB "
                f"with {before:.0f} of libraries; Tandem takes {statistics.median(ratios):.2f} "
                f"({ratios[0]:.2f} to {ratios[-1]:.2f})",
                flush=True,
            )


def compare_text(flags: argparse.Namespace) -> None:
    prompt, length = "The history of the city begins", 100
    tokenizer = tokenizer_of(flags)
    ids = torch.tensor([tokenizer.encode(prompt).ids])
    models = {dtype: load(flags, dtype) for dtype in (torch.float32, torch.bfloat16)}

    def timed_predict(tokens: int) -> tuple[float, str]:
        start = time.perf_counter()
        options = ["--prompt", prompt, "--temperature=0", f"--threads={flags.threads}"]
        text = tandem(flags, "predict", flags.model, *options, f"--length={tokens}")
        return time.perf_counter() - start, text

    for _ in range(flags.repeats):
        # The run with one token gives the time to load the model.
        (whole, text), (loading, _) = timed_predict(length + 1), timed_predict(1)
        line = f"Tandem: {length / (whole - loading):.1f} tokens/s"
        for dtype, model in models.items():
            start = time.perf_counter()
            theirs = model.generate(ids, max_new_tokens=length + 1, do_sample=False)[0].tolist()
            rate = (len(theirs) - ids.shape[1]) / (time.perf_counter() - start)
            same = "the same" if tokenizer.decode(theirs) + "\n" == text else "other"
            line += f"; transformers in {dtype}: {rate:.1f}, {same} text"
        print(line, flush=True)


@torch.no_grad()
def compare_loss(flags: argparse.Namespace, path: Path) -> None:
    context = f"--set=model.llama.context={flags.context}"
    ours = json.loads(tandem(flags, "eval", flags.model, path, "--json", context))["loss"]
    ids = torch.tensor(tokenizer_of(flags).encode(path.read_text(encoding="utf-8")).ids)
    model, total = load(flags), 0.0
    for first in range(0, len(ids) - 1, flags.context):
        window = ids[first : first + flags.context + 1]
        logits = model(window[None, :-1], use_cache=False).logits[0]
        total += torch.nn.functional.cross_entropy(logits, window[1:], reduction="sum").item()
    theirs = total / (len(ids) - 1)
    print(f"{path.name}, {len(ids)} tokens: loss {ours:.7f}, transformers {theirs:.7f}")


def compare_tokens(flags: argparse.Namespace, path: Path) -> None:
    """Tandem's time is its whole process, and the library's only its encoding."""
    tokenizer, text = tokenizer_of(flags), path.read_bytes().decode()
    start = time.process_time()
    theirs = tokenizer.encode_batch_fast([text])[0].ids
    library = time.process_time() - start
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    ours = [int(word) for word in tandem(flags, "tokenize", flags.model, path).split()]
    own = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    same = "the same" if ours == theirs else "OTHER"
    print(f"{path.name}: {len(ours)} ids, {same}; {own:.2f} s of CPU, tokenizers {library:.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["steps", "text", "loss", "tokens"])
    parser.add_argument("texts", type=Path, nargs="*", metavar="TEXT")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--random", action="store_true", help="steps: its shape, with no download")
    parser.add_argument("--cases", nargs="+", choices=["lora", "full"], default=["lora", "full"])
    parser.add_argument("--batch", type=int, default=2)
    parser.add_argument("--context", type=int, default=512)
    parser.add_argument("--documents", type=int, default=1, help="steps: in each sequence")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--precision", choices=["FP32", "BF16"], default="FP32")
    parser.add_argument("--device", choices=["CPU", "CUDA"], default="CPU")
    parser.add_argument("--compile", action="store_true", help="steps: time torch.compile too")
    parser.add_argument("--tandem", type=Path, default=Path(sys.executable).with_name("tandem"))
    flags = parser.parse_args()
    if flags.what == "steps":
        with tempfile.TemporaryDirectory() as scratch:
            compare_steps(flags, Path(scratch))
    elif flags.what == "text":
        compare_text(flags)
    else:
        for path in flags.texts:
            (compare_loss if flags.what == "loss" else compare_tokens)(flags, path)


if __name__ == "__main__":
    main()
