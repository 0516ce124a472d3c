"""com.microsoft.GroupQueryAttention, against ONNX Runtime."""

import re

import numpy as np
import pytest

from engine.binding import Runner, Status
from engine.checks import assert_all_close, assert_close, fails_with
from engine.nets import F32, I32, Weight

from .support import Net, between, check, floats

CACHED = "past_k, past_v, last, total"
STEPS = pytest.mark.parametrize(
    ("new", "kept", "totals"),
    [(6, 0, [6, 6]), (1, 6, [7, 7]), (1, 6, [7, 4]), (3, 5, [8])],
    ids=["prompt", "step", "ragged step", "second prompt"],
)


def attention(attributes, inputs, new, kept, totals, before="", **more):
    batch = len(totals)
    body = f"""{before} y, new_k, new_v = com.microsoft.GroupQueryAttention
        <num_heads=4, kv_num_heads=2, {attributes}>({inputs})"""
    tensors = {
        "q": floats(batch, new, 64),
        "k": floats(batch, new, 32),
        "v": floats(batch, new, 32),
        "qkv": floats(batch, new, 128),
        "past_k": floats(batch, 2, kept, 16),
        "past_v": floats(batch, 2, kept, 16),
        "last": np.array(totals, I32) - 1,
        "total": np.array(max(totals), I32),
        "cos": Weight(F32, (40, 8)),
        "sin": Weight(F32, (40, 8)),
        "ids": between(0, 10, batch, new),
        "added": floats(batch, 1, new, max(totals)),
        "sinks": Weight(F32, (4,)),
        "q_scale": Weight(F32, (16,)),
        "k_scale": Weight(F32, (16,)),
    } | more
    used = {name: value for name, value in tensors.items() if re.search(rf"\b{name}\b", body)}
    return Net(body, "y new_k new_v", **used)


@pytest.mark.parametrize(
    ("attributes", "inputs"),
    [
        ("scale=0.3", f"q, k, v, {CACHED}"),
        ("do_rotary=1, softcap=2.0", f"q, k, v, {CACHED}, cos, sin"),
        ("do_rotary=1, rotary_interleaved=1", f"qkv, , , {CACHED}, cos, sin"),
        ("do_rotary=1", f"q, k, v, {CACHED}, cos, sin, ids"),
        ("local_window_size=3", f"q, k, v, {CACHED}, , , , added"),
        ("smooth_softmax=1", f"q, k, v, {CACHED}"),
        ("local_window_size=3, softcap=2.0", f"q, k, v, {CACHED}, , , , , sinks"),
        ("causal=0, qk_output=0", f"q, k, v, {CACHED}"),
    ],
)
@STEPS
def test_forms(load, attributes, inputs, new, kept, totals):
    check(load, attention(attributes, inputs, new, kept, totals))


@STEPS
def test_norms_of_queries_and_keys_come_before_the_rotation(load, new, kept, totals):
    fused = attention(
        "do_rotary=1, qk_norm_epsilon=0.5, k_norm_epsilon=0.25",
        f"q, k, v, {CACHED}, cos, sin, , , , , , q_scale, k_scale",
        *(new, kept, totals),
    )
    norms = "".join(
        f"""{x}1 = Reshape({x}, heads) {x}2 = RMSNormalization<epsilon={epsilon}>({x}1, {x}_scale)
            {x}3 = Reshape({x}2, flat) """
        for x, epsilon in (("q", 0.5), ("k", 0.25))
    )
    shapes = {"heads": [0, 0, -1, 16], "flat": [0, 0, -1]}
    inputs = f"q3, k3, v, {CACHED}, cos, sin"
    apart = attention("do_rotary=1", inputs, new, kept, totals, norms, **shapes)
    request = fused.request()
    assert_all_close(Runner(load(fused)).run(request), apart.expected(request))


def assert_valid_parts(load, net, queries, rows):
    """What lies past each sample's queries, or its rows of the cache, is unspecified."""
    request = net.request()
    (y, *caches), (wanted, *wanted_caches) = Runner(load(net)).run(request), net.expected(request)
    for sample, (count, held) in enumerate(zip(queries, rows, strict=True)):
        assert_close(y[sample, :count], wanted[sample, :count])
        for ours, theirs in zip(caches, wanted_caches, strict=True):
            assert ours.shape == theirs.shape
            assert_close(ours[sample, :, :held], theirs[sample, :, :held])


@pytest.mark.parametrize("capacity", [4, 6])
@pytest.mark.parametrize(
    ("new", "totals"), [(3, [3, 3]), (11, [11]), (1, [4, 5, 7, 8, 20]), (2, [7]), (9, [21])]
)
def test_a_sliding_cache(load, capacity, new, totals):
    form = "do_rotary=1, local_window_size=4, sliding_window_cache=1"
    net = attention(form, f"q, k, v, {CACHED}, cos, sin, , added", new, capacity, totals)
    spare = capacity - 4 + 1
    rows = [total + spare * min(0, (capacity - total) // spare) for total in totals]
    assert_valid_parts(load, net, [new] * len(totals), rows)


def test_a_sliding_cache_holds_its_window(load):
    net = attention("local_window_size=4, sliding_window_cache=1", f"q, k, v, {CACHED}", 1, 3, [9])
    with fails_with(Status.INVALID_MODEL, "window's 4 positions, but has 3"):
        Runner(load(net)).run(net.request())


@pytest.mark.parametrize(
    ("form", "kept", "rows"),
    [("", 12, [9, 2, 6]), (", local_window_size=4, sliding_window_cache=1", 4, [4, 2, 4])],
)
def test_chunks_with_padding(load, form, kept, rows):
    queries = np.array([4, 2, 0], I32)
    inputs = f"q, k, v, {CACHED}, cos, sin, , , , , , , , queries"
    net = attention(f"do_rotary=1{form}", inputs, 4, kept, [9, 2, 6], queries=queries)
    assert_valid_parts(load, net, queries, rows)
