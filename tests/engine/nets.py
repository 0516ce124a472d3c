"""Small models in ONNX's text form, with seeded weights, requests and expected values."""

import re
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

F16, BF16, F32, F64 = map(np.dtype, (np.float16, ml_dtypes.bfloat16, np.float32, np.float64))
I32, I64, BOOL = map(np.dtype, (np.int32, np.int64, np.bool_))
F8 = np.dtype(ml_dtypes.float8_e4m3fn)
HALVES = (F16, BF16)
FLOATS = (F16, BF16, F32)


def code(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def normal(spread=1.0, mean=0.0):
    return lambda rng, shape: rng.standard_normal(shape) * spread + mean


def integers(low, high):
    return lambda rng, shape: rng.integers(low, high, shape)


STANDARD_NORMAL = normal()


@dataclass
class Input:
    """A name in the shape is a dynamic dimension."""

    dtype: np.dtype
    shape: tuple
    draw: Callable = STANDARD_NORMAL

    def sample(self, seed, sizes):
        shape = tuple(sizes[dim] if isinstance(dim, str) else dim for dim in self.shape)
        values = self.draw(np.random.default_rng(zlib.crc32(seed.encode())), shape)
        return np.array(np.broadcast_to(values, shape), order="C").astype(self.dtype)


class Weight(Input):
    """A constant that is drawn only when the model is needed."""


def matrix(dtype, depth, columns):
    """Weights that keep a product's values near 1."""
    return Weight(dtype, (depth, columns), normal(depth**-0.5))


def scalar(dtype, value):
    return np.array(value, dtype)


def widened(array):
    return array.astype(F32) if array.dtype in HALVES else array


class Net:
    """`body` lists the nodes. A tensor is an Input, or a constant: a Weight, an array or a list of
    int64. `oracle` computes the outputs from float64 tensors, in place of ONNX Runtime."""

    def __init__(self, body, outputs="y", oracle=None, opset=23, **tensors):
        self.body, self.outputs, self.oracle, self.opset = body, outputs.split(), oracle, opset
        self.tensors = tensors
        self.inputs = {name: value for name, value in tensors.items() if type(value) is Input}

    @cached_property
    def constants(self):
        return {
            name: value.sample(name, {}) if isinstance(value, Weight) else np.asarray(value)
            for name, value in self.tensors.items()
            if name not in self.inputs and re.search(rf"\b{name}\b", self.body)
        }

    def proto(self, in_float32=False):
        body, convert = self.body, np.asarray
        if in_float32:
            body, convert = re.sub(r"\bto ?= ?1[06]\b", "to = 1", body), widened
        graph = onnx.parser.parse_graph(f"net () => () {{ {body} }}")
        for node in graph.node:
            node.name = node.output[0]
        for name, given in self.inputs.items():
            dtype = convert(np.empty(0, given.dtype)).dtype
            graph.input.append(helper.make_tensor_value_info(name, code(dtype), given.shape))
        for name, array in self.constants.items():
            graph.initializer.append(numpy_helper.from_array(convert(array), name))
        graph.output.extend(map(helper.make_empty_tensor_value_info, self.outputs))
        opsets = [helper.make_opsetid("", self.opset)]
        opsets += [helper.make_opsetid("com.microsoft", 1)] * ("com.microsoft" in body)
        return helper.make_model(graph, ir_version=10, opset_imports=opsets)

    def file(self):
        return self.proto().SerializeToString()

    def request(self, seed=0, **sizes):
        return {name: given.sample(f"{name} {seed}", sizes) for name, given in self.inputs.items()}

    @cached_property
    def _session(self):
        # Without VNNI, ONNX Runtime saturates each pair of uint8 by int8 products at 16 bits.
        if "MatMulInteger(" in self.body:
            return ReferenceEvaluator(self.proto(in_float32=True))
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = 1
        options.log_severity_level = 4
        file = self.proto(in_float32=True).SerializeToString()
        return onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])

    def expected(self, request):
        if self.oracle is None:
            return self._session.run(None, {name: widened(x) for name, x in request.items()})
        tensors = {
            name: x.astype(F64) if x.dtype in FLOATS else x
            for name, x in (self.constants | request).items()
        }
        with np.errstate(invalid="ignore"):
            results = self.oracle(**tensors)
        return list(results) if isinstance(results, tuple) else [results]
