"""The CPU device's fast paths, at sizes on both sides of their tiles, blocks and vectors."""

import itertools
import math
from functools import partial

import numpy as np
import pytest

from .binding import Runner
from .checks import assert_right
from .nets import F16, F32, F64, I32, I64, Input, Net, Weight, integers

U8, I8 = np.dtype(np.uint8), np.dtype(np.int8)


@pytest.fixture
def load(load_on):
    return partial(load_on, "cpu")


def check(load, net, *requests):
    model = load(net)
    for sizes in requests or [{}]:
        assert_right(model, net, net.request(**sizes))
    return model


def correlate(x, w, group, strides, dilations, pads):
    """A convolution by its definition, a tap at a time."""
    x = np.pad(x, [(0, 0), (0, 0), *((pad, pad) for pad in pads)])
    x = x.reshape(len(x), group, -1, *x.shape[2:])
    w = w.reshape(group, -1, *w.shape[1:])
    y = 0
    for tap in itertools.product(*map(range, w.shape[3:])):
        axes = zip(tap, x.shape[3:], w.shape[3:], strides, dilations, strict=True)
        seen = [
            slice(t * gap, size - (taps - 1 - t) * gap, step) for t, size, taps, step, gap in axes
        ]
        y = y + np.einsum("ngc...,goc->ngo...", x[:, :, :, *seen], w[:, :, :, *tap])
    return y.reshape(len(y), -1, *y.shape[3:])


# The image, the filters, the groups, and each axis's stride, dilation and padding.
CONVOLUTIONS = {
    "depthwise": ((2, 43, 9, 7), (43, 1, 3, 3), 43, [1, 1], [1, 1], [1, 1]),
    "depthwise_all_border": ((1, 33, 2, 11), (33, 1, 5, 5), 33, [2, 1], [1, 1], [2, 2]),
    "depthwise_long": ((2, 9, 300), (9, 1, 131), 9, [3], [2], [70]),
    "depthwise_3d": ((2, 5, 4, 6, 5), (5, 1, 2, 3, 3), 5, [1, 2, 1], [2, 1, 1], [1, 0, 2]),
    "depth_multiplier": ((2, 7, 6, 5), (21, 1, 3, 2), 7, [1, 2], [2, 1], [2, 1]),
    "one_channel": ((1, 1, 999), (1, 1, 65), 1, [2], [1], [31]),
    "few_filters": ((1, 7, 23, 19), (3, 7, 3, 9), 1, [1, 1], [1, 1], [1, 4]),
    "dilated": ((3, 17, 8, 21), (70, 17, 2, 3), 1, [1, 2], [1, 3], [0, 4]),
    "groups": ((2, 15, 6, 7), (6, 5, 3, 3), 3, [1, 1], [1, 1], [3, 1]),
    "pointwise": ((2, 19, 5, 3), (7, 19, 1, 1), 1, [1, 1], [1, 1], [0, 0]),
    "3d": ((2, 3, 5, 4, 7), (5, 3, 3, 2, 3), 1, [2, 1, 1], [1, 1, 1], [1, 1, 1]),
}


def attributes(group, strides, dilations, pads):
    return f"{group=}, {strides=}, {dilations=}, pads={pads * 2}"


@pytest.mark.parametrize(("dtype", "kind"), [(F32, Weight), (F32, Input), (F64, Weight)])
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolutions(load, name, dtype, kind):
    image, filters, *window = CONVOLUTIONS[name]
    net = Net(
        f"y = Conv<{attributes(*window)}>(x, w)",
        oracle=lambda x, w: correlate(x, w, *window),
        x=Input(dtype, image),
        w=kind(dtype, filters),
    )
    check(load, net)


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_integer_convolutions_are_exact(load, name):
    image, filters, *window = CONVOLUTIONS[name]
    net = Net(
        f"y = ConvInteger<{attributes(*window)}>(x, w, p, q)",
        oracle=lambda x, w, p, q: correlate(x.astype(I32) - p, w.astype(I32) - q, *window),
        x=Input(U8, image, integers(0, 256)),
        w=Weight(I8, filters, integers(-128, 128)),
        p=np.uint8(201),
        q=np.int8(-128),
    )
    check(load, net)


GEMMS = [(1, 1, 1), (1, 9, 65), (7, 1, 130), (5, 7, 31), (6, 35, 8195), (67, 131, 77)]


@pytest.mark.parametrize("dtype", [F32, F64, I64], ids=str)
@pytest.mark.parametrize("kind", [Weight, Input])
@pytest.mark.parametrize(("m", "n", "k"), GEMMS)
def test_gemms(load, m, n, k, kind, dtype):
    values = {"draw": integers(-(2**62), 2**62)} if dtype == I64 else {}
    a, b = Input(dtype, (m, k), **values), kind(dtype, (k, n), **values)
    check(load, Net("y = MatMul(a, b)", oracle=lambda a, b: a @ b, a=a, b=b))


@pytest.mark.parametrize(("m", "n", "k"), GEMMS)
def test_integer_gemms_are_exact(load, m, n, k):
    net = Net(
        "y = MatMulInteger(a, b, p, q)",
        oracle=lambda a, b, p, q: (a.astype(I32) - p) @ (b.astype(I32) - q),
        a=Input(U8, (2, m, k), integers(0, 256)),
        p=Input(U8, (), integers(0, 256)),
        b=Weight(I8, (k, n), integers(-128, 128)),
        q=Weight(I8, (n,), integers(-128, 128)),
    )
    check(load, net)


def test_integer_sums_may_pass_32_bits(load):
    k = 40_001
    net = Net(
        "y = com.microsoft.MatMulIntegerToFloat(a, b, one, one)",
        oracle=lambda **_: np.full((5, 3), 255.0 * 255 * k),
        a=Input(U8, (5, k), lambda *_: 255),
        b=Weight(U8, (k, 3), lambda *_: 255),
        one=np.float32(1),
    )
    check(load, net)


def test_an_integer_weight_takes_two_bytes(load):
    net = Net(
        "y = MatMulInteger(a, b, p)",
        a=Input(U8, ("m", 304), integers(0, 256)),
        p=Input(U8, (), integers(0, 256)),
        b=Weight(I8, (304, 200), integers(-128, 128)),
    )
    model = check(load, net, {"m": 1}, {"m": 3}, {"m": 9})
    column_sums = 4 * 200
    assert model.counters()["weight_bytes"] == 2 * 304 * 200 + column_sums


@pytest.mark.parametrize("pads", [[1, 1, 1, 1], [0, 2, 1, 0]])
def test_an_integer_filter_takes_two_bytes(load, pads):
    net = Net(
        f"y = ConvInteger<{pads=}, group=2>(x, w, p)",
        x=Input(U8, (1, 40, 6, 7), integers(0, 256)),
        p=Input(U8, (), integers(0, 256)),
        w=Weight(U8, (30, 20, 3, 3), integers(0, 256)),
    )
    assert check(load, net).counters()["weight_bytes"] == 2 * 30 * 20 * 9


@pytest.mark.parametrize("offset", [0.5, 40_000])
def test_other_float64_operands_are_not_taken_for_int16(load, offset):
    net = Net(
        "c = Cast<to=11>(a) d = Sub(c, offset) e = Cast<to=11>(b) y = MatMul(d, e)",
        a=Input(U8, (5, 70), integers(0, 256)),
        b=Weight(U8, (70, 30), integers(0, 256)),
        offset=np.float64(offset),
    )
    check(load, net)


TILES = [
    {"n": n, "r": r, "c": c}
    for n, r, c in [
        (2, 700, 3),
        (3, 41, 25),
        (2, 19, 1024),
        (2, 17, 1025),
        (2, 2, 2050),
        (5, 333, 1),
    ]
]


def test_maps_of_rows_columns_and_positions(load):
    net = Net(
        """t = Transpose<perm=[0, 2, 1]>(turned) a = Mul(x, row) b = Sub(column, sample)
        c = Max(a, b) d = Add(c, t) e = Mul(d, a) y = Trilu<upper=0>(e)""",
        x=Input(F32, ("n", "r", "c")),
        turned=Input(F32, ("n", "c", "r")),
        row=Input(F32, ("r", 1)),
        column=Input(F32, ("c",)),
        sample=Input(F32, ("n", 1, 1)),
    )
    check(load, net, *TILES)


@pytest.mark.parametrize(
    "body",
    [
        "y = Concat<axis=2>(x, x, x)",
        "y = Concat<axis=1>(x, x)",
        "y = Pad(x, pads)",
        'y = Pad<mode="edge">(x, pads)',
        "y = Gather<axis=2>(x, columns)",
        "y = GatherElements<axis=1>(x, cells)",
        "y = MaxPool<kernel_shape=[31], pads=[15, 15]>(x)",
    ],
)
def test_lookups(load, body):
    net = Net(
        body,
        x=Input(F32, ("n", "r", "c")),
        pads=[0, 1, 2, 1, 0, 5],
        columns=Input(I64, ("c",), lambda rng, shape: rng.integers(-shape[0], shape[0], shape)),
        cells=Input(I64, ("n", "r", "c"), lambda rng, shape: rng.integers(0, shape[1], shape)),
    )
    check(load, net, *TILES)


@pytest.mark.parametrize("axis", [1, 2])
@pytest.mark.parametrize(("name", "oracle"), [("Sum", np.sum), ("Min", np.min), ("Max", np.max)])
def test_reductions(load, name, oracle, axis):
    def with_nans(rng, shape):
        return np.where(rng.random(shape) < 0.3 / shape[axis], np.nan, rng.standard_normal(shape))

    net = Net(
        f"y = Reduce{name}(x, axes)",
        oracle=lambda x, axes: oracle(x, axis, keepdims=True),
        x=Input(F32, ("n", "r", "c"), with_nans),
        axes=[axis],
    )
    check(load, net, *TILES)


@pytest.mark.parametrize("dtype", [F16, F32, I32], ids=str)
def test_a_mean_whose_contiguous_axis_comes_between_others(load, dtype):
    net = Net(
        "t = Transpose<perm=[0, 3, 1, 2]>(x) y = ReduceMean(t, axes)",
        x=Input(dtype, (2, 3, 37, 131), integers(0, 100)),
        axes=[3],
    )
    check(load, net)


@pytest.mark.parametrize("extreme", [2**30 - 64, 2**30, 2**31, -(2**31) - 256, 2**40])
@pytest.mark.parametrize("dtype", [F32, F64], ids=str)
def test_casts_on_both_sides_of_32_bits(load, dtype, extreme):
    values = [*np.linspace(-70_000, 70_000, 36), extreme]
    net = Net(
        "y = Cast<to=7>(x) z = CastLike(y, x)",
        "y z",
        x=Input(dtype, (len(values),), lambda *_: values),
    )
    y, z = Runner(load(net)).run(request := net.request())
    np.testing.assert_array_equal(y, request["x"].astype(I64))
    np.testing.assert_array_equal(z, np.trunc(request["x"]))


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.uint16, np.int16])
@pytest.mark.parametrize("zero_is_given", [False, True])
def test_a_round_trip_through_quantisation(load, dtype, zero_is_given):
    values = [*np.arange(-300, 300) / 4, 1e5, -1e5, np.inf, -np.inf, np.nan]
    net = Net(
        "q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z)",
        x=Input(F32, (len(values),), lambda *_: values),
        s=np.float32(0.5),
        z=Input(np.dtype(dtype), (), lambda *_: 7) if zero_is_given else dtype(7),
    )
    request = net.request()
    np.testing.assert_array_equal(Runner(load(net)).run(request), net.expected(request))


ACTIVATIONS = {
    "Cos": np.cos,
    "Elu": lambda x: np.where(x < 0, np.expm1(x), x),
    "Erf": np.vectorize(math.erf),
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Sin": np.sin,
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Tanh": np.tanh,
}


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations_are_accurate_and_alike_in_every_place(load, name):
    sizes = [*np.geomspace(1e-30, 1e30, 301), *np.linspace(0, 80, 1001), np.inf, np.nan]
    x = np.array([*sizes, *np.negative(sizes)], F32)
    runner = Runner(load(Net(f"y = {name}(x)", x=Input(F32, ("n",)))))
    (y,) = runner.run({"x": x})
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(y, ACTIVATIONS[name](x.astype(F64)), rtol=5 * 2**-23, atol=1e-37)
    for start in range(301, 400, 3):
        np.testing.assert_array_equal(
            *runner.run({"x": x[start : start + 3]}), y[start : start + 3]
        )
