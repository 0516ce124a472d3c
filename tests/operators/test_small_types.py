"""Floats of up to 8 bits and integers of fewer, which ml_dtypes judges."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

from engine.binding import Model, Runner, Status
from engine.checks import fails_with, run_fenced
from engine.nets import F16, F32, Input, code

from .support import I8, U8, Net, check, floats

FLOAT8 = ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"]
INTEGERS = ["int4", "uint4", "int2", "uint2"]
ALL = [*FLOAT8, "float8_e8m0fnu", "float4_e2m1fn", *INTEGERS]
E8M0 = np.dtype(ml_dtypes.float8_e8m0fnu)
EVERY_HALF = np.arange(2**16, dtype=np.uint16).view(F16)


def every_value(name):
    info = ml_dtypes.iinfo(name) if name in INTEGERS else ml_dtypes.finfo(name)
    return np.arange(2**info.bits, dtype=U8).view(name)


def run(load, body, x, outputs="y", **constants):
    net = Net(body, outputs, opset=26, x=Input(x.dtype, x.shape), **constants)
    results = run_fenced(Runner(load(net)), {"x": x})
    return results if len(results) > 1 else results[0]


def assert_same_floats(got, wanted):
    """With the sign of zero, and any NaN for another."""
    assert got.dtype == wanted.dtype
    with np.errstate(invalid="ignore"):
        got, wanted = got.astype(F32), wanted.astype(F32)
    assert_array_equal(got, wanted)
    assert_array_equal(np.signbit(got[got == 0]), np.signbit(wanted[wanted == 0]))


@pytest.mark.parametrize("name", ALL)
def test_every_value_widens_exactly_and_comes_back(load, name):
    x = every_value(name)
    body = f"wide = Cast<to=1>(x) y = Cast<to={code(x.dtype)}, saturate=0>(wide)"
    wide, y = run(load, body, x, "wide y")
    assert_same_floats(wide, x.astype(F32))
    assert_same_floats(y, x)


@pytest.mark.parametrize("name", [*FLOAT8, "float4_e2m1fn"])
def test_every_float16_and_its_neighbours_round_to_the_nearest(load, name):
    halves = EVERY_HALF.astype(F32)
    halves = halves if name in FLOAT8 else halves[~np.isnan(halves)]
    to, largest = code(name), float(ml_dtypes.finfo(name).max)
    with np.errstate(all="ignore"):
        x = np.concatenate([halves, np.nextafter(halves, 0), np.nextafter(halves, halves * 2)])
        body = f"kept = Cast<to={to}>(x) y = Cast<to={to}, saturate=0>(x)"
        kept, y = run(load, body, x, "kept y")
        assert_same_floats(kept, np.clip(x, -largest, largest).astype(name))
        assert_same_floats(y, x.astype(name))


@pytest.mark.parametrize("saturate", [0, 1])
@pytest.mark.parametrize("mode", ["up", "down", "nearest"])
def test_rounding_to_powers_of_two(load, mode, saturate):
    steps = np.array([1, 1.25, 1.5, 1.75])
    x = np.append(np.outer(2.0 ** np.arange(-130, 128), steps), [0, np.inf, np.nan]).astype(F32)
    y = run(load, f'y = Cast<to=24, round_mode="{mode}", saturate={saturate}>(x)', x)
    inside = np.clip(x.astype(float), 2.0**-127, 2.0**127)
    below = 2 ** np.floor(np.log2(inside))
    rises = {"up": inside > below, "down": False, "nearest": inside >= 1.5 * below}[mode]
    wanted = np.where(saturate | (inside == x), below * (1 + rises), np.nan)
    assert_same_floats(y, wanted.astype(E8M0))


@pytest.mark.parametrize("name", INTEGERS)
def test_integers_wrap_into_the_low_bits_and_the_others_are_ignored(load, name):
    x, mask = np.arange(-128, 128, dtype=I8), len(every_value(name)) - 1
    y = run(load, f"y = Cast<to={code(name)}>(x)", x)
    assert_array_equal(y.view(U8), x & mask)
    same, wide = run(load, "same = Identity(x) y = Cast<to=3>(x)", x.view(name), "same y")
    assert_array_equal(same.view(U8), x & mask)
    assert_array_equal(wide, y.astype(I8))


@pytest.mark.parametrize("name", ALL)
def test_elements_move_as_they_are(load, name):
    x = np.resize(every_value(name), (5, 7))
    body = "t = Transpose(x) g = Gather(t, rows) y = Concat<axis=0>(g, w)"
    y = run(load, body, x, rows=[6, 0, 3], w=x[:3, :5].copy())
    assert_same_floats(y, np.concatenate([x.T[[6, 0, 3]], x[:3, :5]]))


@pytest.mark.parametrize("name", ["int4", "uint2", "float4_e2m1fn"])
def test_packed_external_data(name, tmp_path):
    w = np.resize(every_value(name), 35)
    proto = Net("y = Identity(w)", opset=26, w=w).proto()
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    assert_same_floats(Runner(Model(tmp_path / "m.onnx", device="cpu")).run({})[0], w)


def test_a_rounding_to_float8_survives_fusion(load):
    body = """p = MatMul(x, w) small = Cast<to=17, saturate=0>(p) wide = Cast<to=1>(small)
        y = Softmax(wide)"""
    net = Net(body, opset=21, x=floats("n", 8), w=np.eye(8, dtype=F32))
    check(load, net, {"n": 3}, {"n": 40})


@pytest.mark.parametrize("name", ["int4", "uint4"])
def test_weights_quantised_in_blocks(load, name):
    rng = np.random.default_rng(0)
    net = Net(
        "w = DequantizeLinear<axis=0, block_size=16>(q, scale, zero) y = MatMul(x, w)",
        x=floats(3, 40),
        q=rng.choice(every_value(name), (40, 9)),
        scale=rng.random((3, 9), F32),
        zero=rng.choice(every_value(name), (3, 9)),
    )
    check(load, net)


def test_infinities_and_nans_of_float8(load):
    x = every_value("float8_e5m2")
    infinite, nan = run(load, "infinite = IsInf(x) y = IsNaN(x)", x, "infinite y")
    assert_array_equal(infinite, np.isinf(x.astype(F32)))
    assert_array_equal(nan, np.isnan(x.astype(F32)))


def test_a_bit_cast_sees_a_float16_rounded(load):
    x = EVERY_HALF[np.isfinite(EVERY_HALF)]
    y = run(load, "third = Div(x, three) y = BitCast<to=5>(third)", x, three=np.array(3, F16))
    assert_array_equal(y, (x / F16.type(3)).view(np.int16))


def test_a_bit_cast_keeps_the_nans_of_float32(load):
    x = np.array([0x7FC00001, 0x7F800001, 0xFFFFFFFF, 1], np.uint32)
    assert_array_equal(run(load, "y = BitCast<to=1>(x)", x).view(np.uint32), x)


@pytest.mark.parametrize(
    ("body", "message"),
    [("y = Add(x, x)", "int4"), ("y = BitCast<to=3>(x)", "bits of int4 cannot be read as int8")],
)
def test_what_the_standard_does_not_define(load, body, message):
    with fails_with(Status.INVALID_MODEL, message):
        run(load, body, every_value("int4"))


@pytest.mark.parametrize("name", ["float8_e5m2", "float8_e8m0fnu", "int4"])
@pytest.mark.parametrize(
    "body",
    [
        "y = MatMul(x, x)",
        'y = Einsum<equation="bij,bjk->bik">(x, x)',
        "y = Conv(x, x)",
        "y = Softmax(x)",
        "y = ReduceSum(x)",
        "y = ArgMax(x)",
        "y = CumSum(x, axis)",
        "y, places = TopK(x, one)",
        'y = ScatterND<reduction="add">(x, rows, x)',
    ],
)
def test_no_kernel_computes_in_them(load_on, body, name):
    x = np.ones((2, 2, 2), name)
    constants = {"axis": np.int64(0), "one": [1], "rows": [[0], [1]]}
    with fails_with(Status.INVALID_MODEL, name[:4]):
        run(lambda net: load_on("cpu", net), body, x, **constants)
