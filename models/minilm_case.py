"""Makes a case for `infer test` from a real MiniLM file, float32 or float16. Works offline.

    python3 models/minilm_case.py "$(python3 models/fetch.py minilm)" CASE_DIR

The data sets have shapes A, B and A again, with padded sentences. Check a float32 file with
--rel-l2 1e-4, and a float16 file with --rel-l2 5e-3.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx

from common.cases import Size
from common.reference import Reference, Tensors, write_data_sets
from fill import token_ids

START_TOKEN, END_TOKEN = 101, 102
# The padded length of each request, and the lengths of its sentences.
REQUESTS = [(128, [128]), (37, [37, 21, 5, 30]), (128, [90])]


def padded_request(seed: int, length: int, sentences: Sequence[int]) -> Tensors:
    ends = np.array(sentences)
    mask = (np.arange(length) < ends[:, None]).astype(np.int64)
    ids = token_ids(np.random.default_rng(seed), Size(len(ends), length)) * mask
    ids[:, 0] = START_TOKEN
    ids[np.arange(len(ends)), ends - 1] = END_TOKEN
    second_half = np.arange(length) > ends[:, None] // 2
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": second_half * mask}


def write_case(model_file: Path, folder: Path) -> None:
    model = onnx.load(model_file)
    folder.mkdir(parents=True, exist_ok=True)
    link, target = folder / "model.onnx", model_file.resolve()
    if link.resolve() != target:
        link.unlink(missing_ok=True)
        link.symlink_to(target)
    requests = (padded_request(seed, *request) for seed, request in enumerate(REQUESTS))
    in_order = ({v.name: request[v.name] for v in model.graph.input} for request in requests)
    write_data_sets(folder, Reference(model, {}), in_order)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", type=Path)
    parser.add_argument("case_dir", type=Path)
    args = parser.parse_args()
    write_case(args.model, args.case_dir)


if __name__ == "__main__":
    main()
