"""Shows how alike sentences are in meaning, with MiniLM run through `infer`."""

import argparse
import itertools
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

SENTENCES = [
    "A man is playing the guitar.",
    "Someone strums an instrument.",
    "The stock market fell sharply today.",
    "Share prices dropped this morning.",
]


def tokenize(tokenizer_file: Path, sentences: list[str]) -> dict[str, NDArray[np.int64]]:
    # The file itself says to pad and cut each sentence to 128 tokens.
    encodings = Tokenizer.from_file(str(tokenizer_file)).compile().encode_batch(sentences)
    return {
        "input_ids": np.array([encoding.ids for encoding in encodings]),
        "attention_mask": np.array([encoding.attention_mask for encoding in encodings]),
        "token_type_ids": np.array([encoding.type_ids for encoding in encodings]),
    }


def embed(infer: Path, model: Path, inputs: dict[str, NDArray[np.int64]]) -> NDArray[np.float32]:
    """One unit vector for each sentence: the mean over its real tokens."""
    with tempfile.TemporaryDirectory() as folder:
        request = Path(folder) / "inputs.npz"
        np.savez(request, allow_pickle=False, **inputs)
        done = subprocess.run(
            [infer.absolute(), "run", model, "--input", request, "--output-dir", folder],
            stdout=subprocess.DEVNULL,
        )
        if done.returncode != 0:
            sys.exit(done.returncode)
        tokens = np.load(Path(folder) / "last_hidden_state.npy")
    sums = (tokens * inputs["attention_mask"][..., None]).sum(axis=1)
    return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True), np.float32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", nargs="*", default=SENTENCES, metavar="SENTENCE")
    parser.add_argument("--infer", type=Path, default=Path("build/infer"))
    parser.add_argument("--model", type=Path, required=True)
    parser.add_argument("--tokenizer", type=Path, required=True)
    args = parser.parse_args()
    if len(args.sentences) < 2:
        parser.error("give at least two sentences")

    vectors = embed(args.infer, args.model, tokenize(args.tokenizer, args.sentences))
    similarity = vectors @ vectors.T
    pairs = itertools.combinations(range(len(vectors)), 2)
    print("cosine similarity")
    for first, second in sorted(pairs, key=lambda pair: -similarity[pair]):
        print(
            f"{similarity[first, second]:6.3f}  {args.sentences[first]} | {args.sentences[second]}"
        )


if __name__ == "__main__":
    main()
