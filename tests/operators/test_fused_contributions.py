"""ONNX Runtime's fusions. Where only its CUDA provider has one, its parts are the judge."""

import math

import ml_dtypes
import numpy as np
import pytest

from engine.nets import F32, Weight, integers, normal

from .support import I8, U8, Net, between, check, floats

TENSORS = {
    "x": floats("n", 5, 6, 8),
    "tokens": floats("n", 3, 8),
    "matrix": floats("n", 8),
    "w": Weight(F32, (8, 8)),
    "gamma": Weight(F32, (8,)),
    "beta": Weight(F32, (8,)),
    "filters": Weight(F32, (4, 3, 2, 8)),
    "planar": Weight(F32, (6, 5, 1, 1)),
    "four": Weight(F32, (4,)),
    "middle": [1, 2],
    "qkv": floats("n", 5, 2, 3, 4),
    "kv": floats("n", 5, 2, 2, 4),
    "merged": [0, 0, 8],
    "bias": Weight(F32, (24,)),
    "bytes": between(0, 256, "n", 3, 8, dtype=U8),
    "codes": Weight(I8, (8, 24), integers(-64, 64)),
    "step": np.float32(0.01),
    "steps": Weight(F32, (24,), normal(0.001, 0.01)),
    "ends": between(1, 4, "n", dtype=np.int32),
    "zero": np.uint8(120),
}
FIRST, LAST = "Transpose<perm = [0, 3, 1, 2]>", "Transpose<perm = [0, 2, 3, 1]>"
NORMALISED = f"p = {FIRST}(s) q = GroupNormalization<num_groups = 2>(p, gamma, beta) g = {LAST}(q)"
EQUIVALENTS = {
    "BiasAdd(tokens, gamma, tokens)": "y = Sum(tokens, gamma, tokens)",
    "BiasSplitGelu(tokens, gamma)": """s = Add(tokens, gamma)
        a, b = Split<axis = 2, num_outputs = 2>(s) g = Gelu(b) y = Mul(a, g)""",
    "GemmFastGelu(tokens, w, beta)": "p = MatMul(tokens, w) y = com.microsoft.FastGelu(p, beta)",
    "GroupNorm<groups = 2, activation = 1>(x, gamma, beta)": f"""s = Identity(x) {NORMALISED}
        gate = Sigmoid(g) y = Mul(g, gate)""",
    "SkipGroupNorm<groups = 2, activation = 0>(x, gamma, beta, matrix, beta)": f"""
        skip = Unsqueeze(matrix, middle) s = Sum(x, skip, beta) {NORMALISED} y = Identity(g)""",
    "NhwcConv<pads = [1, 0, 1, 1], strides = [2, 1]>(x, filters, four)": f"""
        p = {FIRST}(x) k = {FIRST}(filters)
        c = Conv<pads = [1, 0, 1, 1], strides = [2, 1]>(p, k, four) y = {LAST}(c)""",
    'MultiHeadAttention<num_heads = 2>(qkv, "", "", bias)': """
        a, b, c = Split<axis = 3, num_outputs = 3>(qkv)
        q = Reshape(a, merged) k = Reshape(b, merged) v = Reshape(c, merged)
        y = com.microsoft.MultiHeadAttention<num_heads = 2>(q, k, v, bias)""",
    "MultiHeadAttention<num_heads = 2>(tokens, kv)": """
        b, c = Split<axis = 3, num_outputs = 2>(kv) k = Reshape(b, merged) v = Reshape(c, merged)
        y = com.microsoft.MultiHeadAttention<num_heads = 2>(tokens, k, v)""",
}


@pytest.mark.parametrize("node", EQUIVALENTS, ids=lambda node: node[:9])
def test_against_its_parts(load, node):
    net = Net(f"y = com.microsoft.{node}", **TENSORS)
    net.expected = Net(EQUIVALENTS[node], **TENSORS).expected
    check(load, net, {"n": 2}, {"n": 1})


@pytest.mark.parametrize(
    "node",
    [
        'FusedConv<activation = "Clip", activation_params = [-0.5, 1.0]>(x, planar)',
        'FusedConv<activation = "HardSigmoid", activation_params = [0.2, 0.5]>(x, planar)',
        'FusedGemm<activation = "LeakyRelu", activation_alpha = 0.1, transB = 1>(matrix, w, beta)',
        'CDist<metric = "euclidean">(matrix, w)',
        "QAttention<num_heads = 2>(bytes, codes, bias, step, steps, ends, zero)",
    ],
)
def test_against_onnx_runtime(load, node):
    check(load, Net(f"y = com.microsoft.{node}", **TENSORS), {"n": 2})


@pytest.mark.parametrize("both_ways", [0, 1])
def test_relative_position_bias(load, both_ways):
    def bucket(ahead):
        count = 16 if both_ways else 32
        distance, exact = abs(ahead) if both_ways else max(-ahead, 0), count // 2
        if distance >= exact:
            spread = math.log2(distance / exact) / math.log2(128 / exact) * (count - exact)
            distance = min(exact + int(spread), count - 1)
        return distance + (count if both_ways and ahead > 0 else 0)

    def oracle(table, length):
        buckets = [[bucket(key - query) for key in range(length)] for query in range(length)]
        return table.reshape(3, 32)[None, :, np.array(buckets)]

    body = f"""y = com.microsoft.RelativePositionBias<
        max_distance = 128, is_bidirectional = {both_ways}>(table, length, length)"""
    check(load, Net(body, oracle=oracle, table=floats(32, 3), length=np.array(150)))


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize("dtype", [np.uint8, ml_dtypes.int4, ml_dtypes.uint4])
def test_a_lookup_in_a_quantised_table(load, dtype, has_zeros):
    is_packed = dtype == np.uint8
    draw = integers(0, 256) if is_packed else integers(0, 8)
    net = Net(
        f"""y = com.microsoft.GatherBlockQuantized<block_size = 16>(
            table, ids, scales{", zeros" * has_zeros})""",
        table=Weight(np.dtype(dtype), (10, 24 if is_packed else 48), draw),
        scales=Weight(F32, (10, 3)),
        zeros=Weight(np.dtype(dtype), (10, 2 if is_packed else 3), draw),
        ids=between(-10, 10, 2, "n"),
    )
    check(load, net, {"n": 7})


@pytest.mark.parametrize("kind", [0, 1])
def test_bitsandbytes_weights(load, kind):
    net = Net(
        f"""y = com.microsoft.MatMulBnb4<K = 21, N = 9, block_size = 16, quant_type = {kind}>(
            x, codes, scales)""",
        x=floats("n", 21),
        codes=Weight(U8, (95,), integers(0, 256)),
        scales=Weight(F32, (12,)),
    )
    check(load, net, {"n": 3})


def test_a_quantised_embedding(load):
    shapes = {"words": (9, 8), "places": (6, 8), "parts": (2, 8), "gamma": (8,), "beta": (8,)}
    net = Net(
        f"""y, lengths = com.microsoft.QEmbedLayerNormalization(ids, kinds, {", ".join(shapes)},
            kinds, big, small, big, small, small, low, high, high, low, high)""",
        outputs="y",
        ids=between(0, 9, "n", 5, dtype=np.int32),
        kinds=between(0, 2, "n", 5, dtype=np.int32),
        big=np.float32(0.1),
        small=np.float32(0.01),
        low=np.uint8(100),
        high=np.uint8(140),
        **{name: Weight(U8, shape, integers(0, 256)) for name, shape in shapes.items()},
    )
    check(load, net, {"n": 2})


@pytest.mark.parametrize("scale_shape", [(2,), (2, 12)])
def test_a_quantised_lstm_is_the_lstm_of_its_weights(load, scale_shape):
    tensors = {
        "x": floats("n", 2, 5),
        "w": Weight(U8, (2, 5, 12), integers(0, 256)),
        "r": Weight(U8, (2, 3, 12), integers(0, 256)),
        "b": Weight(F32, (2, 24)),
        "s": Weight(F32, scale_shape, normal(0.0005, 0.004)),
        "z": np.full(scale_shape, 125, U8),
    }
    settings, outputs = '<hidden_size = 3, direction = "bidirectional">', "y h c"
    net = Net(
        f"""y, h, c = com.microsoft.DynamicQuantizeLSTM{settings}(
            x, w, r, b, "", "", "", "", s, z, s, z)""",
        outputs,
        **tensors,
    )
    rounded, request = net.expected, net.request(n=4)
    scale, zero = (net.constants[name].reshape(2, 1, -1).astype(F32) for name in "sz")
    real = {name: ((net.constants[name] - zero) * scale).transpose(0, 2, 1) for name in "wr"}
    net.expected = Net(f"y, h, c = LSTM{settings}(x, w, r, b)", outputs, **tensors | real).expected
    check(load, net, {"n": 4})
    # ONNX Runtime also rounds the activations to 8 bits, so it only confirms the layout.
    np.testing.assert_allclose(net.expected(request)[0], rounded(request)[0], atol=0.02)
