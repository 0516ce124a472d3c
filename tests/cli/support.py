"""Small models, and ways to run the programs under test."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("REPRISE_BUILD", ROOT / "build")).resolve()
INFER = BUILD / "infer"

AFFINE = """affine (float[batch, 3] x) => (float[batch, 2] y)
    <float[3, 2] w = {1, 2, 3, 4, 5, 6}, float[2] b = {0.5, -20}> {
        [product] p = MatMul(x, w)
        [bias] q = Add(p, b)
        [clamp] y = Relu(q)
    }"""
PAIR = """pair (float[n, m] a, float[n, m] b) => (float[n, m] sum, float[n, m] difference) {
    sum = Add(a, b)
    difference = Sub(a, b)
}"""
LOOKUP = """lookup (int64[n] ids) => (float[n] y) <float[3] table = {10, 20, 30}> {
    y = Gather(table, ids)
}"""


def affine(x):
    return np.maximum(x @ np.float32([[1, 2], [3, 4], [5, 6]]) + np.float32([0.5, -20]), 0)


def parse(graph):
    return onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 20, "acme": 1]>' + graph)


def identity(dtype, shape=None, inputs=("x",), outputs=("y",)):
    """Passes each input to its output. The text format cannot spell every name."""
    code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    graph = helper.make_graph(
        [helper.make_node("Identity", [i], [o]) for i, o in zip(inputs, outputs, strict=True)],
        "identity",
        [helper.make_tensor_value_info(name, code, shape) for name in inputs],
        [helper.make_tensor_value_info(name, code, shape) for name in outputs],
    )
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 20)])


def save_model(model, path="model.onnx"):
    onnx.save(parse(model) if isinstance(model, str) else model, path)
    return path


def save_case(folder, model, *data_sets):
    """Each data set is a list of inputs and a list of outputs."""
    Path(folder).mkdir()
    save_model(model, Path(folder, "model.onnx"))
    for number, sides in enumerate(data_sets):
        data_set = Path(folder, f"test_data_set_{number}")
        data_set.mkdir()
        for side, arrays in zip(("input", "output"), sides, strict=True):
            for index, array in enumerate(arrays):
                onnx.save_tensor(numpy_helper.from_array(array), data_set / f"{side}_{index}.pb")
    return folder


def execute(*command, status=0, seconds=600):
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, errors="replace", timeout=seconds
    )
    assert status in (None, done.returncode), (
        f"status {done.returncode}\n{done.stdout}{done.stderr}"
    )
    return done


def script(path, *arguments, status=0):
    return execute(sys.executable, ROOT / path, *arguments, status=status)


def infer(*arguments, status=0):
    return execute(INFER, *arguments, status=status)


def refusal(*arguments):
    """The message of a command that must be refused."""
    return infer(*arguments, status=2).stderr.partition("error: ")[2]
