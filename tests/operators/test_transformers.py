"""The operators that ONNX Runtime's transformer optimiser writes, against ONNX Runtime."""

import numpy as np
import pytest

from engine.checks import primitives
from engine.machine import needs_nvrtc
from engine.nets import F16, F32, I32, Input, Weight, matrix

from .support import Net, between, check, floats

TENSORS = {
    "x": floats(2, "n", 16),
    "other": floats(2, "n", 16),
    "gamma": Weight(F32, (16,)),
    "beta": Weight(F32, (16,)),
    "bias": Weight(F32, (16,)),
    "cos": Weight(F32, (20, 2)),
    "sin": Weight(F32, (20, 2)),
    "ids": between(0, 20, 2, "n"),
    "start": [3],
}


def using(body, outputs="y", opset=23, **tensors):
    """A model with only those of the tensors that it names."""
    words = set("".join(c if c.isalnum() or c == "_" else " " for c in body).split())
    return Net(body, outputs, opset=opset, **{k: v for k, v in tensors.items() if k in words})


@pytest.mark.parametrize(
    "node",
    [
        "Gelu(x)",
        "BiasGelu(x, bias)",
        "FastGelu(x, bias)",
        "QuickGelu<alpha=1.3>(x)",
        "FusedMatMul<alpha=0.5, transB=1>(x, other)",
        "FusedMatMul<transA=1, transBatchA=1, transBatchB=1>(x, other)",
        "RotaryEmbedding(x, ids, cos, sin)",
        "RotaryEmbedding<interleaved=1>(x, start, cos, sin)",
        "RotaryEmbedding<num_heads=2, rotary_embedding_dim=4>(x, ids, cos, sin)",
    ],
)
def test_simple_operators(load, node):
    assert check(load, using(f"y = com.microsoft.{node}", **TENSORS), {"n": 5}, {"n": 7}) == 1


@pytest.mark.parametrize(
    "node",
    [
        "SkipLayerNormalization<epsilon=0.1>(x, other, gamma, beta, bias)",
        "SkipLayerNormalization(x, other, gamma)",
        "SkipSimplifiedLayerNormalization<epsilon=0.1>(x, other, gamma, bias)",
    ],
)
def test_skip_norms(load, node):
    check(load, using(f"y, , , sum = com.microsoft.{node}", "y sum", **TENSORS), {"n": 5})


@pytest.mark.parametrize("operator", ["LayerNormalization", "SimplifiedLayerNormalization"])
def test_norms_in_an_opset_that_lacks_them(load, operator):
    net = using(f"y = {operator}<epsilon=0.1>(x, gamma)", opset=11, **TENSORS)
    check(load, net, {"n": 5})


@pytest.mark.parametrize("rest", ["", ", mask", ", mask, places"])
@pytest.mark.parametrize("segments", ["segments", ""])
def test_embeddings(load, segments, rest):
    inputs = f"ids, {segments}, words, positions, kinds, gamma, beta" + rest
    tensors = TENSORS | {
        "ids": between(0, 30, 2, 5, dtype=I32),
        "segments": between(0, 2, 2, 5, dtype=I32),
        "words": Weight(F32, (30, 16)),
        "positions": Weight(F32, (9, 16)),
        "kinds": Weight(F32, (2, 16)),
        "mask": np.array([[1, 1, 1, 0, 0], [1] * 5], I32),
        "places": between(0, 9, 2, 5, dtype=I32),
    }
    body = f"y, lengths, sum = com.microsoft.EmbedLayerNormalization({inputs})"
    check(load, using(body, "y lengths sum", **tensors))


ATTENTION = {
    "x": floats(2, 5, 16),
    "k": floats(2, 5, 16),
    "v": floats(2, 5, 16),
    "w": matrix(F32, 16, 48),
    "bias": Weight(F32, (48,)),
    "ends": np.array([5, 3], I32),
    "spans": np.array([5, 4, 0, 2], I32),
    "flags": np.array([[1, 0, 1, 1, 0], [0] * 4 + [1]], I32),
    "pairs": np.tile(np.tri(5, dtype=I32), (2, 1, 1)),
    "added": floats(1, 2, 5, 5),
    "past": floats(2, 2, 2, 3, 8),
    "past_k": floats(2, 2, 3, 8),
    "past_v": floats(2, 2, 3, 8),
}


@pytest.mark.parametrize(
    ("outputs", "node"),
    [
        ("y", "Attention<num_heads=2>(x, w, bias, ends)"),
        ("y", "Attention<num_heads=2>(x, w, bias, spans)"),
        ("y", "Attention<num_heads=2, scale=0.2>(x, w, bias, flags, , added)"),
        ("y", "Attention<num_heads=2, qkv_hidden_sizes=[12, 12, 24]>(x, w, bias, pairs)"),
        ("y, present", "Attention<num_heads=2, unidirectional=1>(x, w, bias, , past)"),
        ("y", "MultiHeadAttention<num_heads=2>(x, k, v, bias, flags, added)"),
        ("y", "MultiHeadAttention<num_heads=2>(x, k, v, , ends)"),
        ("y", "MultiHeadAttention<num_heads=2>(x, past_k, past_v, bias)"),
        (
            "y, new_k, new_v",
            "MultiHeadAttention<num_heads=2, unidirectional=1>(x, k, v, bias, , , past_k, past_v)",
        ),
    ],
)
def test_attention(load, outputs, node):
    check(load, using(f"{outputs} = com.microsoft.{node}", outputs.replace(",", ""), **ATTENTION))


@pytest.mark.parametrize(
    ("attributes", "inputs"),
    [
        ("scale=0.3", "q, k, v, past_k, past_v, last, total"),
        ("do_rotary=1, softcap=2.0", "q, k, v, past_k, past_v, last, total, cos, sin"),
        ("do_rotary=1, rotary_interleaved=1", "qkv, , , past_k, past_v, last, total, cos, sin"),
        ("do_rotary=1", "q, k, v, past_k, past_v, last, total, cos, sin, ids"),
        ("local_window_size=3", "q, k, v, past_k, past_v, last, total, , , , added"),
    ],
)
@pytest.mark.parametrize(
    ("new", "kept", "totals"),
    [(6, 0, [6, 6]), (1, 6, [7, 7]), (1, 6, [7, 4]), (3, 5, [8])],
    ids=["prompt", "step", "ragged step", "second prompt"],
)
def test_group_query_attention(load, attributes, inputs, new, kept, totals):
    batch = len(totals)
    net = using(
        f"""y, new_k, new_v = com.microsoft.GroupQueryAttention
            <num_heads=4, kv_num_heads=2, {attributes}>({inputs})""",
        "y new_k new_v",
        q=floats(batch, new, 64),
        k=floats(batch, new, 32),
        v=floats(batch, new, 32),
        qkv=floats(batch, new, 128),
        past_k=floats(batch, 2, kept, 16),
        past_v=floats(batch, 2, kept, 16),
        last=np.array(totals, I32) - 1,
        total=np.array(max(totals), I32),
        cos=Weight(F32, (20, 8)),
        sin=Weight(F32, (20, 8)),
        ids=between(0, 10, batch, new),
        added=floats(batch, 1, new, max(totals)),
    )
    check(load, net)


@needs_nvrtc
@pytest.mark.parametrize(
    "node",
    [
        "Attention<q_num_heads=2, kv_num_heads=2, is_causal=1>(x, x, x)",
        "com.microsoft.MultiHeadAttention<num_heads=2>(x, x, x, , ends)",
        "com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=2>(x, x, x, , , ends, total)",
    ],
)
def test_attention_in_halves_is_fused(load_on, node):
    net = using(
        f"y = {node}",
        x=Input(F16, (2, 64, 128)),
        ends=between(1, 64, 2, dtype=I32),
        total=np.array(64, I32),
    )
    assert "attention" in primitives(load_on("cpu", net).plan(net.request(), "sm_90"))
