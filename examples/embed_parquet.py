"""Embeds a column of a Parquet file with MiniLM, on each GPU of a Ray cluster or else on CPUs."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

import reprise
from reprise.serve.cluster import connect

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
Batch = dict[str, NDArray[Any]]


class Embedder:
    """Ray Data makes one in each worker, and calls it with batch after batch."""

    def __init__(self, column: str, device: str) -> None:
        self.column = column
        self.model = reprise.Model(REPOSITORY, device)
        # The file itself says to pad and cut each text to 128 tokens.
        self.tokenizer = Tokenizer.from_file(
            hf_hub_download(REPOSITORY, "tokenizer.json")
        ).compile()

    def __call__(self, batch: Batch) -> Batch:
        encodings = self.tokenizer.encode_batch([text or "" for text in batch[self.column]])
        mask = np.array([encoding.attention_mask for encoding in encodings])
        inputs = {
            "input_ids": np.array([encoding.ids for encoding in encodings]),
            "attention_mask": mask,
            "token_type_ids": np.zeros_like(mask),
        }
        tokens = self.model.run(inputs, as_numpy=True)["last_hidden_state"]
        sums = tokens.sum(axis=1, where=mask[..., None] == 1)
        return batch | {"embedding": sums / np.linalg.norm(sums, axis=1, keepdims=True)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="a Parquet file, or a folder of them")
    parser.add_argument("target", type=Path, help="a folder for the rows with their embeddings")
    parser.add_argument("--column", default="text")
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--address", help="of a Ray cluster that shares these paths")
    args = parser.parse_args()

    with connect(args.address):
        import ray

        gpus = int(ray.cluster_resources().get("GPU", 0))
        ray.data.read_parquet(str(args.source.absolute())).map_batches(
            Embedder,
            fn_constructor_args=(args.column, "cuda" if gpus else "cpu"),
            batch_size=args.batch_size,
            compute=ray.data.ActorPoolStrategy(size=gpus or len(ray.nodes())),
            num_gpus=1 if gpus else 0,
            num_cpus=0,
        ).write_parquet(str(args.target.absolute()))


if __name__ == "__main__":
    main()
