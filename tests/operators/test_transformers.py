"""The operators that ONNX Runtime's transformer optimiser writes, against ONNX Runtime."""

import numpy as np
import pytest

from engine.binding import Runner
from engine.checks import assert_all_close, primitives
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


@pytest.mark.parametrize(("stated", "width"), [(0, 8), (4, 4)])
@pytest.mark.parametrize("kept", [0, 3])
def test_attention_with_a_rotary_embedding(load, stated, width, kept):
    """ONNX Runtime has this form only for CUDA, so it judges the same steps as separate nodes."""
    angles = np.outer(np.arange(8), 1e4 ** (-np.arange(0, width, 2) / width))
    tensors = ATTENTION | {
        "past": floats(2, 2, 2, kept, 8),
        "cos": np.cos(angles).astype(F32),
        "sin": np.sin(angles).astype(F32),
        "start": [kept],
        "first": [0],
    }
    rotary = f"com.microsoft.RotaryEmbedding<num_heads=2, rotary_embedding_dim={width}>"
    apart = f"""
        product = MatMul(x, w)  all = Add(product, bias)
        a, b, c = Split<axis=2, num_outputs=3>(all)
        turned_a = {rotary}(a, start, cos, sin)  turned_b = {rotary}(b, start, cos, sin)
        p, q = Split<num_outputs=2>(past)  old_k = Squeeze(p, first)  old_v = Squeeze(q, first)
        y, new_k, new_v = com.microsoft.MultiHeadAttention<num_heads=2, unidirectional=1>
            (turned_a, turned_b, c, , , , old_k, old_v)"""
    fused = f"""y, present = com.microsoft.Attention
        <num_heads=2, unidirectional=1, do_rotary=1, rotary_embedding_dim={stated}>
        (x, w, bias, , past)"""
    net = using(fused, "y present", **tensors)
    request = net.request()
    y, *present = using(apart, "y new_k new_v", **tensors).expected(request)
    assert_all_close(Runner(load(net)).run(request), [y, np.stack(present)])


@pytest.mark.parametrize("queries", [1, 3])
def test_queries_are_the_last_of_a_padded_cache(load, queries):
    cache = floats(2, 2, 9, 8)
    net = Net(
        "y = Attention<is_causal=1>(q, k, v, , , , lengths)",
        opset=24,
        q=floats(2, 2, queries, 8),
        k=cache,
        v=cache,
        lengths=between(3, 10, 2),
    )
    check(load, net)


def test_one_query_sees_all_of_longer_keys(load):
    body = "y = com.microsoft.MultiHeadAttention<num_heads=2, unidirectional=1>(q, k, v)"
    check(load, using(body, q=floats(2, 1, 16), **ATTENTION))


@pytest.mark.parametrize("dtype", [F32, F16], ids=str)
def test_a_nan_among_the_keys_shows_but_a_row_with_no_key_is_zero(load, dtype):
    x = Input(dtype, (1, 2, 4, 64))
    sees_none_last = np.tile(np.arange(4)[:, None] < 3, 4)
    net = Net("y = Attention(q, k, v, visible)", q=x, k=x, v=x, visible=sees_none_last)
    request = net.request()
    request["k"][0, 0, 2, 0] = np.nan
    (y,) = Runner(load(net)).run(request)
    assert np.isnan(y[0, 0, :3]).all()
    assert np.isfinite(y[0, 1]).all()
    assert (y[0, 1, 3] == 0).all()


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
