"""Copies a filled decoder with each weight matrix in four bits, its output head too.

    PYTHONPATH=models python3 -m exports.to_int4 cases/llama1b cases/llama1b-int4

Each MatMul by a weight becomes a MatMulNBits with blocks of 32 and no zero points. The embedding
table stays as it is.
"""

import argparse
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from common.reference import Array, Tensors
from fill import write_weight

BLOCK = 32
ZERO = 8
WEIGHTS_FILE = "model.onnx.data"


def read_model(folder: Path) -> tuple[onnx.ModelProto, Tensors]:
    """The model, and its external weights mapped from their file."""
    model = onnx.load(folder / "model.onnx", load_external_data=False)
    weights: dict[str, Array] = {}
    for tensor in model.graph.initializer:
        if place := {entry.key: entry.value for entry in tensor.external_data}:
            dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
            offset, shape = int(place.get("offset", 0)), tuple(tensor.dims)
            weights[tensor.name] = np.memmap(folder / place["location"], dtype, "r", offset, shape)
    return model, weights


def quantise(matrix: Array) -> tuple[Array, Array]:
    """From [K, N] to the bytes [N, K / 32, 16] and the scales [N, K / 32]."""
    blocks = np.ascontiguousarray(matrix.T, np.float32).reshape(matrix.shape[1], -1, BLOCK)
    scales = (np.abs(blocks).max(axis=2).clip(min=1e-4) / 7.5).astype(matrix.dtype)
    blocks /= scales.astype(np.float32)[..., None]
    fields = (blocks + (ZERO + 0.5)).clip(0, 15).astype(np.uint8)
    return fields[..., ::2] | fields[..., 1::2] << 4, scales


def quantise_in_parts(matrix: Array, pool: ThreadPoolExecutor) -> tuple[Array, Array]:
    columns = 64  # few enough for the processor's cache
    parts = [matrix[:, first : first + columns] for first in range(0, matrix.shape[1], columns)]
    packed, scales = zip(*pool.map(quantise, parts), strict=True)
    return np.concatenate(packed), np.concatenate(scales).ravel()


def write_model(model: onnx.ModelProto, weights: Tensors, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    graph = model.graph
    used = {name for node in graph.node for name in node.input}
    inline = [tensor for tensor in graph.initializer if tensor.name not in weights]
    graph.ClearField("value_info")
    graph.ClearField("initializer")
    graph.initializer.extend(tensor for tensor in inline if tensor.name in used)
    with open(folder / WEIGHTS_FILE, "wb") as data:
        for name in filter(used.__contains__, weights):
            weight = weights[name]
            code = helper.np_dtype_to_tensor_dtype(weight.dtype)
            tensor = graph.initializer.add(name=name, data_type=code, dims=weight.shape)
            write_weight(data, tensor, weight)
    onnx.save(model, folder / "model.onnx")


def to_int4(source: Path, target: Path) -> None:
    model, stored = read_model(source)
    weights = dict(stored)
    matrices = {name: weight for name, weight in stored.items() if weight.ndim == 2}
    nodes = []
    with ThreadPoolExecutor() as pool:
        for node in model.graph.node:
            if node.op_type == "Transpose" and node.input[0] in matrices:  # a tied output head
                matrices[node.output[0]] = matrices[node.input[0]].T
            elif node.op_type == "MatMul" and node.input[1] in matrices:
                x, name = node.input
                parts = [f"{name}.int4", f"{name}.scales"]
                weights |= zip(parts, quantise_in_parts(matrices[name], pool), strict=True)
                k, n = matrices[name].shape
                nodes.append(
                    helper.make_node(
                        "MatMulNBits",
                        [x, *parts],
                        node.output,
                        node.name,
                        domain="com.microsoft",
                        K=k,
                        N=n,
                        bits=4,
                        block_size=BLOCK,
                    )
                )
            else:
                nodes.append(node)
    model.graph.ClearField("node")
    model.graph.node.extend(nodes)
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    write_model(model, weights, target)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("source", type=Path, help="a folder that fill.py wrote")
    parser.add_argument("target", type=Path)
    args = parser.parse_args()
    if args.source.resolve() == args.target.resolve():
        parser.error("the copy needs a folder of its own")
    to_int4(args.source, args.target)


if __name__ == "__main__":
    main()
