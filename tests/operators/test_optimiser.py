"""What ONNX Runtime's transformer optimiser makes of a BERT layer, against the layer as it was.

ONNX Runtime has only CUDA kernels for these operators. Whole exports are in
models/exports/toy_models.py."""

import numpy as np
import pytest
from onnx import helper
from onnxruntime.transformers.fusion_options import FusionOptions
from onnxruntime.transformers.optimizer import optimize_model

from engine.binding import Runner
from engine.checks import assert_close
from engine.nets import F32, I64, Input, Weight, code, integers, matrix, normal

from .support import I8, Net, floats

WIDTH, HEADS = 32, 2


class Layer:
    """Writes the nodes as PyTorch's exporter does. If `quantised`, in QDQ form."""

    def __init__(self, quantised):
        self.quantised, self.lines = quantised, []
        self.tensors = {
            "embedded": floats("batch", "n", WIDTH),
            "mask": Input(I64, ("batch", "n")),
            "zero": np.array(0, I8),
        }
        x = self.norm(self.rounded("embedded", 0.03))
        x = self.norm(self.rounded(self.add("Add", self.linear(self.attention(x)), x), 0.04))
        wide = self.rounded(self.linear(x, columns=48), 0.03)
        bent = self.rounded(self.add("com.microsoft.Gelu", wide), 0.025)
        self.result = self.norm(self.rounded(self.add("Add", self.linear(bent, 48), x), 0.04))

    def add(self, operator, *inputs):
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        self.lines.append(f"t{len(self.lines)} = {operator}({', '.join(names)})")
        return f"t{len(self.lines) - 1}"

    def constant(self, value):
        name = f"c{len(self.tensors)}"
        self.tensors[name] = value
        return name

    def rounded(self, x, step):
        if not self.quantised:
            return x
        scale = self.constant(np.array(step, F32))
        steps = self.add("QuantizeLinear", x, scale, "zero")
        return self.add("DequantizeLinear", steps, scale, "zero")

    def norm(self, x):
        gamma, beta = Weight(F32, (WIDTH,), normal(0.1, 1)), Weight(F32, (WIDTH,), normal(0.1))
        return self.rounded(self.add("LayerNormalization", x, gamma, beta), 0.03)

    def linear(self, x, depth=WIDTH, columns=WIDTH):
        weights = matrix(F32, depth, columns)
        if self.quantised:
            steps = Weight(I8, (depth, columns), integers(-127, 128))
            scales = Weight(F32, (columns,), normal(2e-4, 2e-3))
            weights = self.add("DequantizeLinear<axis=1>", steps, scales, np.zeros(columns, I8))
        return self.add("Add", Weight(F32, (columns,), normal(0.1)), self.add("MatMul", x, weights))

    def attention(self, x):
        def heads(order, step):
            split = self.add("Reshape", self.rounded(self.linear(x), step), [0, 0, HEADS, 16])
            return self.add(f"Transpose<perm={order}>", split)

        flags = self.add("Unsqueeze", self.add("Unsqueeze", "mask", [1]), [2])
        hidden = self.add("Sub", np.array(1, F32), self.add("Cast<to=1>", flags))
        penalty = self.add("Mul", hidden, np.array(-10000, F32))
        products = self.add("MatMul", heads([0, 2, 1, 3], 0.02), heads([0, 2, 3, 1], 0.025))
        scores = self.add("Div", self.rounded(products, 0.11), np.array(4, F32))
        weights = self.add("Softmax<axis=3>", self.add("Add", scores, penalty))
        mixed = self.add("MatMul", self.rounded(weights, 0.008), heads([0, 2, 1, 3], 0.03))
        merged = self.add("Transpose<perm=[0, 2, 1, 3]>", self.rounded(mixed, 0.015))
        return self.add("Reshape", merged, [0, 0, WIDTH])

    def net(self):
        return Net("\n".join(self.lines), self.result, opset=17, **self.tensors)


class Optimised:
    def __init__(self, net, packed=False, **settings):
        model, options = net.proto(), FusionOptions("bert")
        shape = ["batch", "n", WIDTH]
        model.graph.output[0].CopyFrom(
            helper.make_tensor_value_info(net.outputs[0], code(F32), shape)
        )
        vars(options).update(settings)
        self.model = optimize_model(model, "bert", HEADS, WIDTH, options, opt_level=0)
        if packed:
            self.model.convert_to_packing_mode()
        self.model.topological_sort()
        self.operators = {node.op_type for node in self.model.nodes()}

    def file(self):
        return self.model.model.SerializeToString()


def requests(net, optimised):
    """Each request for both models, and which of its positions hold tokens."""
    mask_type = next(x for x in optimised.model.graph().input if x.name == "mask").type
    dtype = helper.tensor_dtype_to_np_dtype(mask_type.tensor_type.elem_type)
    for lengths in ([7, 3, 5], [2, 7, 7], [9, 4]):
        is_token = np.arange(max(lengths)) < np.array(lengths)[:, None]
        request = net.request(batch=len(lengths), n=max(lengths)) | {"mask": is_token.astype(I64)}
        yield request | {"mask": is_token.astype(dtype)}, net.expected(request)[0], is_token


@pytest.mark.parametrize(
    ("multi_head", "attention"), [(False, "Attention"), (True, "MultiHeadAttention")]
)
def test_fused_layer(load, multi_head, attention):
    net = Layer(quantised=False).net()
    optimised = Optimised(net, use_multi_head_attention=multi_head)
    assert {attention, "SkipLayerNormalization", "BiasGelu"} <= optimised.operators
    runner = Runner(load(optimised))
    for request, expected, _ in requests(net, optimised):
        assert_close(runner.run(request)[0], expected)


@pytest.mark.parametrize(
    ("multi_head", "attention"), [(False, "PackedAttention"), (True, "PackedMultiHeadAttention")]
)
def test_packing_mode(load, multi_head, attention):
    net = Layer(quantised=False).net()
    optimised = Optimised(net, packed=True, use_multi_head_attention=multi_head)
    assert {"RemovePadding", attention, "RestorePadding"} <= optimised.operators
    model = load(optimised)
    runner = Runner(model)
    lowerings = set()
    for request, expected, is_token in requests(net, optimised):
        assert_close(runner.run(request)[0], expected * is_token[..., None])
        lowerings.add(model.counters()["lowerings"])
    assert len(lowerings) == 1


def test_quantised_layer_differs_only_at_ties(load):
    net = Layer(quantised=True).net()
    optimised = Optimised(net)
    kinds = ["Attention", "Gelu", "LayerNormalization", "MatMul"]
    assert {f"QOrdered{kind}" for kind in kinds} <= optimised.operators
    runner = Runner(load(optimised))
    for request, expected, _ in requests(net, optimised):
        steps = np.abs(runner.run(request)[0] - expected) / 0.03
        assert steps.max() < 2.5
        assert steps.mean() < 0.05
