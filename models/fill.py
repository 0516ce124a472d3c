"""Turns the weightless graphs in graphs/ into runnable ONNX test cases, in seconds, offline.

    python3 models/fill.py OUT_DIR bert resnet50-fp32 llama1b ... [--expected small|all]

writes OUT_DIR/NAME/model.onnx and its seeded weights. --expected adds test_data_set_N/ folders
whose outputs come from ONNX Runtime on the CPU, in float32, with its optimiser off: `small` sizes
suit a CPU, and `all` adds every timed size. Needs numpy and onnx, and onnxruntime for --expected.
"""

import argparse
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx
from onnx.helper import tensor_dtype_to_np_dtype

from common.cases import WORKLOADS, Size, load_graph
from common.reference import Array, Reference, Tensors, write_data_sets

WEIGHTS_FILE = "model.onnx.data"


def draw_weight(seed: int, blank: onnx.TensorProto) -> Array:
    mean, spread = map(float, blank.doc_string.split())
    values = np.random.default_rng(seed).standard_normal(tuple(blank.dims), np.float32)
    return (values * spread + mean).astype(tensor_dtype_to_np_dtype(blank.data_type))


def write_weight(data: BinaryIO, tensor: onnx.TensorProto, weight: Array) -> None:
    tensor.data_location = onnx.TensorProto.EXTERNAL
    place = {"location": WEIGHTS_FILE, "offset": data.tell(), "length": weight.nbytes}
    for key, value in place.items():
        tensor.external_data.add(key=key, value=str(value))
    data.write(weight.data)


def write_model(model: onnx.ModelProto, folder: Path) -> Tensors:
    """Writes the model with external weights, and returns those by name."""
    blanks = [tensor for tensor in model.graph.initializer if tensor.doc_string]
    with ThreadPoolExecutor() as pool:
        weights = list(pool.map(draw_weight, range(len(blanks)), blanks))
    with open(folder / WEIGHTS_FILE, "wb") as data:
        for tensor, weight in zip(blanks, weights, strict=True):
            write_weight(data, tensor, weight)
    onnx.save(model, folder / "model.onnx")
    return {tensor.name: weight for tensor, weight in zip(blanks, weights, strict=True)}


def awkward_mask(shape: Sequence[int]) -> Array:
    """The first row is full; the next have a hole, right padding, left padding and no keys."""
    mask = np.ones(shape, np.int64)
    mask[1:2, 2:9] = mask[2:3, -11:] = mask[3:4, :20] = mask[4:5] = 0
    return mask


def token_ids(rng: np.random.Generator, size: Size) -> Array:
    return rng.integers(1000, 30000, (size.batch, size.length))


def sample_input(value: onnx.ValueInfoProto, rng: np.random.Generator, size: Size) -> Array:
    if value.name == "input_ids":
        return token_ids(rng, size)
    if value.name == "attention_mask":
        return awkward_mask(size.shape_of(value))
    if value.name == "position_ids":
        return np.tile(np.arange(size.past, size.past + size.length), (size.batch, 1))
    noise = rng.standard_normal(size.shape_of(value))
    if value.name == "image":  # a tint, so that pooling does not make all images alike
        noise += rng.standard_normal((size.batch, 3, 1, 1))
    return noise.astype(tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type))


def sample_request(model: onnx.ModelProto, seed: int, size: Size) -> Tensors:
    rng = np.random.default_rng(seed)
    return {value.name: sample_input(value, rng, size) for value in model.graph.input}


def fill(workload: str, folder: Path, sizes: Sequence[Size]) -> None:
    """Writes the workload into `folder`, with a data set for each size."""
    folder.mkdir(parents=True, exist_ok=True)
    model = load_graph(workload)
    weights = write_model(model, folder)
    if sizes:
        requests = (sample_request(model, seed, size) for seed, size in enumerate(sizes))
        write_data_sets(folder, Reference(model, weights), requests)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("out", type=Path)
    parser.add_argument("names", nargs="+", choices=WORKLOADS)
    parser.add_argument("--expected", choices=["small", "all"])
    args = parser.parse_args()
    for name in args.names:
        workload = WORKLOADS[name]
        sizes = {None: (), "small": workload.small, "all": workload.small + workload.large}
        fill(name, args.out / name, sizes[args.expected])


if __name__ == "__main__":
    main()
