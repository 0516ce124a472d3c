"""Large float16 decoders with seeded weights, in the form that GenAI's builder writes."""

import json
import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from common.reference import Array
from fill import write_model

HEAD_SIZE = 128
POSITIONS = 8192
MICROSOFT = "com.microsoft"


class Shape(NamedTuple):
    layers: int
    width: int
    heads: int
    kv_heads: int
    hidden: int  # of the MLP, or of one expert
    vocabulary: int
    experts: int = 0
    active_experts: int = 0


SHAPES = {
    "qwen8b": Shape(36, 4096, 32, 8, 12288, 151936),
    "experts64": Shape(16, 2048, 16, 16, 1024, 50304, 64, 8),  # as OLMoE-1B-7B
}


class Graph:
    def __init__(self) -> None:
        self.proto = onnx.GraphProto(name="decoder")

    def add(self, op_type: str, *inputs: str, results: int = 1, **attributes: Any) -> list[str]:
        outputs = [f"{op_type}_{len(self.proto.node)}.{index}" for index in range(results)]
        self.proto.node.append(helper.make_node(op_type, inputs, outputs, **attributes))
        return outputs

    def __call__(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        return self.add(op_type, *inputs, **attributes)[0]

    def constant(self, values: Array) -> str:
        name = f"constant_{len(self.proto.initializer)}"
        self.proto.initializer.append(numpy_helper.from_array(values, name))
        return name

    def integers(self, *values: int) -> str:
        return self.constant(np.array(values, np.int64))

    def weight(self, *shape: int, mean: float = 0, spread: float = 1) -> str:
        """A blank, which fill.py draws."""
        name = f"weight_{len(self.proto.initializer)}"
        self.proto.initializer.add(
            name=name, data_type=TensorProto.FLOAT16, dims=shape, doc_string=f"{mean} {spread}"
        )
        return name

    def linear(self, x: str, k: int, n: int) -> str:
        return self("MatMul", x, self.weight(k, n, spread=k**-0.5))

    def norm(self, x: str, width: int) -> str:
        scale = self.weight(width, mean=1, spread=0.1)
        return self("SimplifiedLayerNormalization", x, scale, epsilon=1e-6)

    def input(self, name: str, shape: list[int | str], dtype: int = TensorProto.FLOAT16) -> str:
        self.proto.input.append(helper.make_tensor_value_info(name, dtype, shape))
        return name

    def output(self, name: str, value: str, shape: list[int | str]) -> None:
        self.proto.node.append(helper.make_node("Identity", [value], [name]))
        self.proto.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT16, shape))


def attention(g: Graph, s: Shape, layer: int, x: str, shared: list[str]) -> str:
    """With norms of Q and K."""

    def normed_heads(count: int) -> str:
        projected = g.linear(x, s.width, count * HEAD_SIZE)
        heads = g("Reshape", projected, g.integers(0, 0, count, HEAD_SIZE))
        return g("Reshape", g.norm(heads, HEAD_SIZE), g.integers(0, 0, -1))

    q, k = normed_heads(s.heads), normed_heads(s.kv_heads)
    v = g.linear(x, s.width, s.kv_heads * HEAD_SIZE)
    names = [f"{layer}.key", f"{layer}.value"]
    pasts = [
        g.input(f"past_key_values.{n}", ["batch", s.kv_heads, "past", HEAD_SIZE]) for n in names
    ]
    form: dict[str, Any] = {"num_heads": s.heads, "kv_num_heads": s.kv_heads, "do_rotary": 1}
    mixed, *presents = g.add(
        "GroupQueryAttention", q, k, v, *pasts, *shared, results=3, domain=MICROSOFT, **form
    )
    for name, present in zip(names, presents, strict=True):
        g.output(f"present.{name}", present, ["batch", s.kv_heads, "total", HEAD_SIZE])
    return g.linear(mixed, s.heads * HEAD_SIZE, s.width)


def mlp(g: Graph, s: Shape, x: str) -> str:
    if not s.experts:
        gate, up = (g.linear(x, s.width, s.hidden) for _ in range(2))
        return g.linear(g("Mul", g("Mul", gate, g("Sigmoid", gate)), up), s.hidden, s.width)
    logits = g("Reshape", g.linear(x, s.width, s.experts), g.integers(-1, s.experts))
    up = g.weight(s.experts, 2 * s.hidden, s.width, spread=s.width**-0.5)
    down = g.weight(s.experts, s.width, s.hidden, spread=s.hidden**-0.5)
    form = {"k": s.active_experts, "activation_type": "swiglu", "swiglu_fusion": 1}
    return g("MoE", x, logits, up, "", down, domain=MICROSOFT, **form)


def write_decoder(s: Shape, folder: Path) -> None:
    g = Graph()
    ids = g.input("input_ids", ["batch", "new"], TensorProto.INT64)
    mask = g.input("attention_mask", ["batch", "total"], TensorProto.INT64)
    last = g("Sub", g("ReduceSum", mask, g.integers(1), keepdims=0), g.integers(1))
    total = g("Gather", g("Shape", mask), g.constant(np.array(1, np.int64)))
    angles = np.outer(range(POSITIONS), 1e6 ** -np.linspace(0, 1, HEAD_SIZE // 2, endpoint=False))
    shared = [g("Cast", length, to=TensorProto.INT32) for length in (last, total)]
    shared += [g.constant(wave(angles).astype(np.float16)) for wave in (np.cos, np.sin)]

    x = g("Gather", g.weight(s.vocabulary, s.width), ids)
    for layer in range(s.layers):
        x = g("Add", x, attention(g, s, layer, g.norm(x, s.width), shared))
        x = g("Add", x, mlp(g, s, g.norm(x, s.width)))
    logits = g.linear(g.norm(x, s.width), s.width, s.vocabulary)
    g.output("logits", logits, ["batch", "new", s.vocabulary])

    opsets = [helper.make_opsetid("", 21), helper.make_opsetid(MICROSOFT, 1)]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps({"max_position_embeddings": POSITIONS}))
    write_model(helper.make_model(g.proto, ir_version=10, opset_imports=opsets), folder)


def idle_bytes(s: Shape) -> int:
    """The weights that one token does not read: the embedding table, and the other experts."""
    idle_experts = math.prod([s.layers, s.experts - s.active_experts, 3, s.hidden, s.width])
    return 2 * (s.vocabulary * s.width + idle_experts)
