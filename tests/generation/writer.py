"""Writes an ONNX graph as Python calls: `g.Add(x, g.MatMul(y, g.matrix("w", 4, 8)))`."""

import zlib

import numpy as np
from onnx import helper, numpy_helper

from engine.nets import code


class Writer:
    """Weights are seeded by their names and exact in float16, so every dtype gets the same ones."""

    def __init__(self, dtype, scope=""):
        self.dtype, self.scope = np.dtype(dtype), scope
        self.nodes, self.constants, self.inputs, self.outputs = [], {}, [], []

    def __getattr__(self, op_type):
        def add_node(*inputs, results=1, domain=None, **attributes):
            names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
            name = f"{self.scope}{op_type}_{len(self.nodes)}"
            outputs = [f"{name}.{index}" for index in range(results)]
            node = helper.make_node(op_type, names, outputs, name, domain=domain, **attributes)
            self.nodes.append(node)
            return outputs if results > 1 else outputs[0]

        return add_node

    def constant(self, value, name=None):
        """A Python float becomes the graph's dtype, and other plain values int64."""
        name = self.scope + (name or f"constant_{len(self.constants)}")
        self.constants[name] = np.asarray(value, self.dtype if isinstance(value, float) else None)
        return name

    def random(self, name):
        return np.random.default_rng(zlib.crc32(name.encode()))

    def exact(self, values):
        return values.astype(np.float16).astype(self.dtype)

    def weight(self, name, *shape, mean=0.0, spread=1.0):
        return self.constant(self.exact(self.random(name).normal(mean, spread, shape)), name)

    def matrix(self, name, depth, columns):
        return self.weight(name, depth, columns, spread=depth**-0.5)

    def input(self, name, shape, dtype=None):
        self.inputs.append(helper.make_tensor_value_info(name, code(dtype or self.dtype), shape))
        return name

    def output(self, name, value, shape):
        name = self.scope + name
        self.nodes.append(helper.make_node("Identity", [value], [name]))
        self.outputs.append(helper.make_tensor_value_info(name, code(self.dtype), shape))

    def graph(self):
        constants = [numpy_helper.from_array(array, name) for name, array in self.constants.items()]
        return helper.make_graph(self.nodes, f"{self.scope}g", self.inputs, self.outputs, constants)

    def file(self):
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(self.graph(), ir_version=10, opset_imports=opsets)
        return model.SerializeToString()
