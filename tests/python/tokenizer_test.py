"""`tandem tokenize` gives the ids that the tokenizers library gives."""

import functools
import json
import random
import shutil
import subprocess
import unicodedata
from pathlib import Path

import pytest
from conftest import BIN
from huggingface_hub import hf_hub_download
from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)

ROOT = Path(__file__).resolve().parents[2]
WIKITEXT = ROOT.parent / "shared/data/wikitext-2.test.txt"
PUBLISHED = {"gpt2": "openai-community/gpt2", "smollm2": "HuggingFaceTB/SmolLM2-135M"}
LLAMA3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
CASED_WORDS = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# The code points left out are ideographs, tags, private use or unassigned.
CODES = [*range(0xD800), *range(0xF900, 0x20000), *range(0x2F800, 0x2FA20)]
ADDED = [
    AddedToken("<left>", lstrip=True, normalized=False),
    AddedToken("<right>", rstrip=True, normalized=False),
    AddedToken("<both>", lstrip=True, rstrip=True, normalized=True),
    AddedToken("<both>s", normalized=True),
    AddedToken("cafe\u0301 au", normalized=True),
    AddedToken("\t\t", normalized=False),
]


@functools.cache
def source_code():
    files = sorted([*ROOT.glob("common/base/*"), *ROOT.glob("tests/python/*.py")])
    return "".join(file.read_text(encoding="utf-8") for file in files)[:100_000]


def random_text(seed, pieces=15_000):
    """Mixes any code point with those on which splitting and normalization turn."""
    rng = random.Random(seed)
    tricky = [
        *"     \t\n\n\r\v\f\0\x1c\x85\xa0\xad\u180e\u2003\u200b\u2028\u3000\ufeff▁09²Ⅷ٣.,/'",
        *"\u0301\u0323\u0334\u0345\u0958\u09c7\u09be\u1100\u1161\u11a7\u11a8가ﬁÅeA\u1df6\u32ff",
        *["'s", "'S", "'ſ", "'LL", "'re", "\r\n", "the", " The", "12345", "café au", "<0x41>"],
        *["<s>", "</s>", "<unk>", "<|endoftext|>", "<|im_start|>", "<|"],
        *(token.content for token in ADDED),
    ]

    def piece():
        if rng.random() < 0.7:
            return rng.choice(tricky)
        code = rng.randrange(rng.choice([0x80, 0x800, 0x3400, 0x20000, 0x110000]))
        return "" if 0xD800 <= code < 0xE000 else chr(code)

    return "".join(piece() for _ in range(pieces))


def trained(pre_tokenizer, normalizer=None, alphabet=(), **options):
    tokenizer = Tokenizer(models.BPE(**options))
    tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = pre_tokenizer
    trainer = trainers.BpeTrainer(
        vocab_size=1200,
        special_tokens=["<unk>", "<s>", "</s>"],
        initial_alphabet=list(alphabet),
        limit_alphabet=300,
        show_progress=False,
    )
    text = source_code()[:20_000] + random_text(0, 3000)
    tokenizer.train_from_iterator(text.splitlines(keepends=True), trainer)
    return tokenizer


def with_template(tokenizer, single):
    template = processors.TemplateProcessing(single, special_tokens=[("<s>", 1), ("</s>", 2)])
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), template])
    return tokenizer


def byte_level(pattern, normalizer=None, **options):
    steps = [
        pre_tokenizers.Split(Regex(pattern), "isolated"),
        pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
    ]
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    tokenizer = trained(pre_tokenizers.Sequence(steps), normalizer, alphabet, **options)
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def sentence_piece(pre_tokenizer, normalizer=None, fallback_bytes=256):
    tokenizer = trained(
        pre_tokenizer, normalizer, unk_token="<unk>", fuse_unk=True, byte_fallback=True
    )
    config = json.loads(tokenizer.to_str())
    vocab = config["model"]["vocab"]
    for byte in range(fallback_bytes):
        vocab.setdefault(f"<0x{byte:02X}>", len(vocab))
    tokenizer = Tokenizer.from_str(json.dumps(config))
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)])
    return with_template(tokenizer, "<s> $A")


FAMILIES = {
    "llama3": lambda: with_template(byte_level(LLAMA3_WORDS, ignore_merges=True), "<s> $A"),
    "qwen": lambda: byte_level(LLAMA3_WORDS.replace("{1,3}", ""), normalizers.NFC()),
    "mistral_nemo": lambda: byte_level(CASED_WORDS, ignore_merges=True),
    "llama2": lambda: sentence_piece(
        None, normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    ),
    "mistral": lambda: sentence_piece(
        pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    ),
    "some_fallback_bytes": lambda: sentence_piece(
        pre_tokenizers.Metaspace(), normalizers.NFKC(), fallback_bytes=0xE0
    ),
    "unfused_unknowns": lambda: trained(
        pre_tokenizers.Sequence(
            [pre_tokenizers.Digits(), pre_tokenizers.Metaspace(prepend_scheme="first")]
        ),
        unk_token="<unk>",
    ),
    "prefix_space": lambda: with_template(
        trained(
            pre_tokenizers.Sequence(
                [pre_tokenizers.Split(".", "isolated"), pre_tokenizers.ByteLevel()]
            )
        ),
        "<s> $A </s> </s>",
    ),
}


def tokenize(folder, data):
    (folder / "text").write_bytes(data)
    return subprocess.run(
        [BIN / "tandem", "tokenize", folder, folder / "text"],
        capture_output=True,
        text=True,
        timeout=180,
        check=False,
    )


def saved(tokenizer, folder):
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def assert_same_ids(folder, *texts):
    reference = Tokenizer.from_file(str(folder / "tokenizer.json"))
    reference.no_truncation()
    reference.no_padding()
    for text in texts:
        done = tokenize(folder, text.encode())
        assert done.returncode == 0, done.stderr
        ours = [int(word) for word in done.stdout.split()]
        theirs = reference.encode_batch_fast([text])[0].ids
        if ours != theirs:
            pairs = zip([*ours, None], [*theirs, None], strict=False)
            at = next(index for index, (a, b) in enumerate(pairs) if a != b)
            near = slice(max(0, at - 3), at + 5)
            tokens = [[reference.id_to_token(i) for i in ids[near]] for ids in (ours, theirs)]
            pytest.fail(f"at token {at}, {tokens[0]!a} should be {tokens[1]!a}")


@pytest.fixture(params=PUBLISHED)
def published(request, tmp_path):
    file = hf_hub_download(PUBLISHED[request.param], "tokenizer.json")
    shutil.copyfile(file, tmp_path / "tokenizer.json")
    return tmp_path


def test_published_tokenizers(published):
    assert_same_ids(published, source_code(), random_text(1))


@pytest.mark.skipif(not WIKITEXT.exists(), reason="WikiText-2 is not in ../shared/data")
def test_published_tokenizers_on_wikitext(published):
    assert_same_ids(published, WIKITEXT.read_text(encoding="utf-8"))


@pytest.mark.parametrize("family", FAMILIES)
def test_families(family, tmp_path):
    tokenizer = FAMILIES[family]()
    tokenizer.add_tokens(ADDED)
    edges = ["", " ", "a", " a", "▁a", "1a b", "<s>a", "<s> a", "<both>a", " <left> a <right> "]
    assert_same_ids(saved(tokenizer, tmp_path), *edges, source_code()[-30_000:], random_text(2))


@pytest.mark.parametrize("form", ["NFC", "NFKC"])
def test_normal_forms(form, tmp_path):
    """Each character alone, decomposed, and between marks that reveal its combining class."""
    alphabet = {letter: i for i, letter in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}
    tokenizer = Tokenizer(models.BPE(alphabet, []))
    tokenizer.normalizer = getattr(normalizers, form)()
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    text = "".join(f"{unicodedata.normalize('NFD', c)} \u0345{c}\u0334" for c in map(chr, CODES))
    assert_same_ids(saved(tokenizer, tmp_path), text)


def test_character_classes(tmp_path):
    """A letter, digit or sign merges with the next character only if the two are in one word."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    merges = [(left, right) for left in "a1!" for right in alphabet]
    tokens = alphabet + [left + right for left, right in merges]
    tokenizer = Tokenizer(models.BPE({token: i for i, token in enumerate(tokens)}, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Digits(), pre_tokenizers.ByteLevel(add_prefix_space=False)]
    )
    text = "".join(f"a{c}1{c}!{c}" for c in map(chr, CODES))
    assert_same_ids(saved(tokenizer, tmp_path), text)


def test_truncation_and_padding_are_ignored(tmp_path):
    tokenizer = FAMILIES["llama3"]()
    tokenizer.enable_truncation(4)
    tokenizer.enable_padding(length=64)
    assert_same_ids(saved(tokenizer, tmp_path), "more than four tokens, and fewer than 64")


@pytest.mark.parametrize("model", [models.Unigram, models.WordPiece, models.WordLevel])
def test_other_models_are_refused_by_name(model, tmp_path):
    done = tokenize(saved(Tokenizer(model()), tmp_path), b"text")
    assert done.returncode == 2
    assert f'"{model.__name__}" is not supported' in done.stderr


def test_invalid_utf8_is_refused(tmp_path):
    done = tokenize(saved(Tokenizer(models.BPE({"a": 0}, [])), tmp_path), b"aa\xff")
    assert done.returncode == 2
    assert "not valid UTF-8 at byte 2" in done.stderr
