"""Puts symmetric Q and DQ round each GEMM and convolution with weights, as TensorRT's users do.

    PYTHONPATH=models python3 -m exports.qdq IN.onnx OUT.onnx int8|fp8

Weights get a scale for each channel. Nothing is calibrated: every activation is taken to lie within
8 of zero, which suits the seeded workloads, whose speed this is for.
"""

import argparse
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
from onnx import helper, numpy_helper

CODES = {"int8": (np.int8, 127), "fp8": (ml_dtypes.float8_e4m3fn, 448)}
ACTIVATION_PEAK = 8


def add_qdq(model: onnx.ModelProto, form: str) -> None:
    codes, largest = CODES[form]
    graph = model.graph
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    nodes: list[onnx.NodeProto] = []
    done: dict[str, str] = {}

    def round_trip(name: str, scale: np.ndarray, axis: int) -> str:
        if name not in done:
            factors = {f"{name}.scale": scale, f"{name}.zero": np.zeros(scale.shape, codes)}
            graph.initializer.extend(numpy_helper.from_array(x, key) for key, x in factors.items())
            coded, done[name] = f"{name}.codes", f"{name}.dequantised"
            nodes.append(helper.make_node("QuantizeLinear", [name, *factors], [coded], axis=axis))
            nodes.append(
                helper.make_node("DequantizeLinear", [coded, *factors], [done[name]], axis=axis)
            )
        return done[name]

    for node in graph.node:
        if node.op_type in ("MatMul", "Conv") and node.input[1] in constants:
            weights = constants[node.input[1]]
            axis = 1 if node.op_type == "MatMul" else 0
            peaks = np.abs(np.moveaxis(weights, axis, 0)).reshape(weights.shape[axis], -1).max(1)
            step = np.array(ACTIVATION_PEAK / largest, weights.dtype)
            node.input[0] = round_trip(node.input[0], step, axis)
            node.input[1] = round_trip(node.input[1], peaks / largest, axis)
        nodes.append(node)
    graph.ClearField("node")
    graph.node.extend(nodes)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("source", type=Path)
    parser.add_argument("result", type=Path)
    parser.add_argument("form", choices=CODES)
    args = parser.parse_args()
    model = onnx.load(args.source)
    add_qdq(model, args.form)
    onnx.save(model, args.result)


if __name__ == "__main__":
    main()
