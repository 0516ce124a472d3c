"""Generated tokenizers for the workloads, in which each of `words` is one token."""

import itertools
import json
import string
from pathlib import Path
from typing import Any

import numpy as np

MINILM: dict[str, Any] = {
    "model_type": "bert",
    "hidden_size": 384,
    "intermediate_size": 1536,
    "num_hidden_layers": 6,
    "num_attention_heads": 12,
    "max_position_embeddings": 512,
    "vocab_size": 30522,
}
_SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
_IN_EVERY_VOCABULARY = 30000


def words(count: int) -> list[str]:
    spellings = itertools.product(string.ascii_lowercase, repeat=4)
    return ["".join(letters) for letters in itertools.islice(spellings, count)]


def texts(lengths: list[int], rng: np.random.Generator) -> list[str]:
    """Each has that many tokens, besides special ones."""
    known = np.array(words(_IN_EVERY_VOCABULARY))
    return ["".join(f" {word}" for word in rng.choice(known, length)) for length in lengths]


def _write(folder: Path, tokens: list[str], model: dict[str, Any], **parts: Any) -> None:
    vocabulary = {token: at for at, token in enumerate(tokens)}
    whole = {"version": "1.0", "added_tokens": [], "model": model | {"vocab": vocabulary}, **parts}
    (folder / "tokenizer.json").write_text(json.dumps(whole))


def write_decoder_tokenizer(folder: Path, size: int) -> None:
    """Byte-level BPE that looks whole words up, as Llama 3's does."""
    alphabet = map(chr, [*range(33, 127), *range(161, 173), *range(174, 324)])
    level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    tokens = [*alphabet, *(f"Ġ{word}" for word in words(size - 256))]
    model = {"type": "BPE", "merges": [], "ignore_merges": True}
    _write(folder, tokens, model, pre_tokenizer=level, decoder=level)


def write_minilm_files(folder: Path) -> None:
    """BERT's WordPiece, and the configuration from which the peer builds the same network."""
    (folder / "config.json").write_text(json.dumps(MINILM))
    pieces = {"continuing_subword_prefix": "##", "max_input_chars_per_word": 100}
    cleaning = dict.fromkeys(["clean_text", "handle_chinese_chars", "lowercase"], True)
    _write(
        folder,
        [*_SPECIAL, *words(MINILM["vocab_size"] - len(_SPECIAL))],
        {"type": "WordPiece", "unk_token": "[UNK]", **pieces},
        normalizer={"type": "BertNormalizer", "strip_accents": None, **cleaning},
        pre_tokenizer={"type": "BertPreTokenizer"},
        post_processor={"type": "BertProcessing", "cls": ["[CLS]", 2], "sep": ["[SEP]", 3]},
    )
