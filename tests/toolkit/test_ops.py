"""Single operators. Each device is held to NumPy, and so the two to each other."""

import numpy as np
import pytest

from engine.binding import Status

from .binding import Array, Op, Pool, create, device_named, longs, pointers, refused, rp


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def convolve(x, w):
    windows = np.lib.stride_tricks.sliding_window_view(x, w.shape[2:], (2, 3))
    return np.einsum("nchwij,fcij->nfhw", windows, w)


CASES = {
    "Gemm": (
        {"transB": 1, "alpha": 0.5},
        [(5, 16), (7, 16), (7,)],
        lambda a, b, c: a @ b.T / 2 + c,
    ),
    "RMSNormalization": (
        {"epsilon": 0.25},
        [(3, 40), (40,)],
        lambda x, scale: x / np.sqrt((x * x).mean(-1, keepdims=True) + 0.25) * scale,
    ),
    "Identity": ({}, [(3, 4)], lambda x: x),
    "Transpose": ({"perm": [2, 0, 1]}, [(2, 3, 4)], lambda x: x.transpose(2, 0, 1)),
    "Add": ({}, [(3, 1), (4,)], np.add),
    "ReduceMax": ({"keepdims": 0}, [(9, 31)], np.max),
    "Softmax": ({}, [(4, 50)], softmax),
    "Conv": ({"auto_pad": "VALID"}, [(1, 4, 6, 6), (8, 4, 3, 3)], convolve),
    "Attention": (
        {},
        [(1, 2, 5, 16)] * 3,
        lambda q, k, v: softmax(q @ k.swapaxes(2, 3) / 4) @ v,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_an_operator(pool, stream, name):
    attributes, shapes, oracle = CASES[name]
    rng = np.random.default_rng(0)
    inputs = [rng.standard_normal(shape, np.float32) for shape in shapes]
    y = Op(name, **attributes)(*(pool.put(x, stream) for x in inputs), stream=stream)
    np.testing.assert_allclose(y.numpy(), oracle(*inputs), atol=1e-4)


def test_a_scan_a_sort_and_a_scatter(pool, stream):
    values = np.random.default_rng(0).permutation(40).astype(np.float32)
    x, scan, top = pool.put(values), Op("CumSum"), Op("TopK")
    rp.op_set_input_ints(scan, 1, longs([0]), 1)
    assert scan(x, stream=stream).tolist() == values.cumsum().tolist()
    rp.op_set_input_ints(top, 1, longs([3]), 1)
    outputs = pointers([None, None])
    rp.op_call(top, pointers([x]), 1, outputs, 2, stream)
    best, places = map(Array, outputs)
    assert (best.tolist(), places.tolist()) == ([39, 38, 37], np.argsort(-values)[:3].tolist())
    cleared = Op("ScatterElements")(x, places, pool.full([3], -1), stream=stream)
    assert cleared.tolist() == np.where(values > 36, -1, values).tolist()


def test_one_operator_serves_new_arrays_shapes_and_attributes(pool, stream):
    total = Op("ReduceSum", keepdims=0)
    for rows, axis in [(2, 0), (2, 0), (3, 0), (3, 1), (2, 0)]:
        values = np.random.default_rng(rows + axis).integers(0, 99, (rows, 4))
        rp.op_set_input_ints(total, 1, longs([axis]), 1)
        assert total(pool.put(values), stream=stream).tolist() == values.sum(axis).tolist()


def test_strided_unaligned_and_overlapping_arrays(pool, stream):
    values = np.arange(25, dtype=np.float32).reshape(5, 5)
    x = pool.put(values)
    Op("MatMul")(x, x.transpose(1, 0), out=x, stream=stream)
    values = values @ values.T
    Op("Neg")(x.slice(0, 1, 1).transpose(1, 0), out=x.slice(1, 3, 1), stream=stream)
    values[:, 3] = -values[1]
    assert x.tolist() == values.tolist()


def test_a_bad_index_is_reported_and_the_operator_survives(pool, stream):
    gather, table = Op("Gather"), pool.put(np.float32([10, 20]))
    with refused("index", Status.BAD_REQUEST):
        gather(table, pool.put([2]), stream=stream)
        rp.stream_synchronize(stream)
        rp.op_check(gather)
    assert gather(table, pool.put([1])).tolist() == [20]


def test_refusals(pool):
    x = pool.empty([2, 3])
    with refused("no operator 'Frobnicate'", Status.UNSUPPORTED):
        Op("Frobnicate")
    with refused(r"Softmax has no attribute 'axsi'; it has \[axis\]"):
        Op("Softmax", axsi=0)
    with refused("Add"):
        Op("Add")(x)
    with refused(r"MatMul.*\[2, 3\]"):
        Op("MatMul")(x, x)
    with refused(r"float32 \[2, 3\], but its array is float32 \[3\]", Status.BAD_REQUEST):
        Op("Neg")(x, out=pool.empty([3]))
    with refused("needs a runner", Status.UNSUPPORTED):
        Op("NonZero")(x)
    with refused("random numbers", Status.UNSUPPORTED):
        Op("RandomNormalLike")(x)
    with refused("decide a shape", Status.UNSUPPORTED):
        Op("Reshape")(x, pool.put([6]))


def test_mixed_devices_are_both_named(memory):
    cpu = device_named("cpu")
    with refused("input 0 is on cuda:0, but input 1 is on cpu"):
        Op("Add")(memory.empty([2]), Pool(cpu).empty([2]))
    with refused("for cuda:0, but the stream is on cpu"):
        Op("Neg")(memory.empty([2]), stream=create("stream", cpu, 0))
