import numpy as np
import pytest

from engine.binding import Runner
from engine.nets import F32, I32, Input, Weight, integers, normal

from .support import I8, U8, Net, between, check, floats

SCALES = {
    "s": np.array(0.02, F32),
    "t": np.array(0.013, F32),
    "out": np.array(0.11, F32),
    "z": np.array(121, U8),
}


def packed(*shape):
    return Weight(U8, shape, integers(0, 256))


def column_scales(*shape):
    return Weight(F32, shape, normal(0.002, 0.02))


def test_integer_products_are_exact_beyond_float32(load):
    net = Net(
        "y = MatMulInteger(a, b, row, column)",
        oracle=lambda a, b, row, column: (a.astype(I32) - row[:, None]) @ (b.astype(I32) - column),
        a=between(200, 256, 2, 3, 4097, dtype=U8),
        b=between(100, 128, 4097, 5, dtype=I8),
        row=np.array([1, 2, 3], U8),
        column=np.array([-128, 0, 1, 2, 3], I8),
    )
    check(load, net)


def test_dynamic_quantisation_of_zeros(load):
    x = Input(F32, (2, 3), lambda *_: 0)
    check(load, Net("y, s, z = DynamicQuantizeLinear(x)", "y s z", x=x))


@pytest.mark.parametrize("scale", [np.inf, -np.inf, np.nan, 0, -0.5, 1e-30])
@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.uint16, np.int16])
def test_scales_and_values_that_are_not_finite(load, dtype, scale):
    """A calibration that meets an attention mask writes such scales."""
    values = [0, -0.0, 1.5, -2, 1e30, -1e30, np.inf, -np.inf, np.nan]
    net = Net(
        "steps = QuantizeLinear(x, s, z) y = DequantizeLinear(steps, s, z)",
        "steps y",
        x=Input(F32, (len(values),), lambda *_: values),
        s=np.array(scale, F32),
        z=np.array(3, dtype),
    )
    check(load, net)


@pytest.mark.parametrize("zero_points", ["", "packed_zeros", "real_zeros"])
@pytest.mark.parametrize("bits", [4, 8])
def test_matmul_n_bits(load, bits, zero_points):
    if bits == 8 and zero_points == "real_zeros":
        pytest.skip("ONNX Runtime has no such kernel to compare with")
    attributes = f"K=72, N=6, bits={bits}, block_size=32"
    net = Net(
        f"y = com.microsoft.MatMulNBits<{attributes}>(x, w, scales, {zero_points}, , bias)",
        x=floats(2, "n", 72),
        w=packed(6, 3, 4 * bits),
        scales=column_scales(6, 3),
        packed_zeros=packed(6, -(-3 * bits // 8)),
        real_zeros=Weight(F32, (6, 3), normal(2, 8)),
        bias=Weight(F32, (6,)),
    )
    assert check(load, net, {"n": 3}, {"n": 5}) == 1


@pytest.mark.parametrize(
    "node",
    [
        "DynamicQuantizeMatMul(x, w, scales, z, bias)",
        "MatMulIntegerToFloat(a, w, s, scales, z, z, bias)",
        "QGemm<alpha=0.5>(a, s, z, w, t, z, offsets)",
    ],
)
def test_integer_products_with_float_results(load, node):
    net = Net(
        f"y = com.microsoft.{node}",
        x=floats(5, 40),
        a=between(0, 256, 5, 40, dtype=U8),
        w=packed(40, 6),
        scales=column_scales(6),
        bias=Weight(F32, (6,)),
        offsets=Weight(I32, (6,), integers(-999, 999)),
        **SCALES,
    )
    check(load, net)


@pytest.mark.parametrize(
    "body",
    [
        "y = QLinearConv<group=2, pads=[1, 1, 1, 1]>(a, s, z, w, scales, zeros, out, z, offsets)",
        "y = com.microsoft.QLinearAdd(a, s, z, b, t, z, out, z)",
        "y = com.microsoft.QLinearMul(a, s, z, b, t, z, out, z)",
        "y = com.microsoft.QLinearSigmoid(a, s, z, t, z)",
        "y = com.microsoft.QLinearLeakyRelu<alpha=0.3>(a, s, z, t, z)",
        "y = com.microsoft.QLinearGlobalAveragePool<channels_last=0>(a, s, z, t, z)",
        "y = com.microsoft.QLinearAveragePool<kernel_shape=[3,3], pads=[1,0,1,0]>(a, s, z, t, z)",
        "y = com.microsoft.QLinearAveragePool<kernel_shape=[3, 3], channels_last=1>(a, s, z, t, z)",
        "y = com.microsoft.QLinearSoftmax<axis=1, opset=13>(a, s, z, share, nought)",
        "y = com.microsoft.QLinearSoftmax<axis=2, opset=11>(a, s, z, share, nought)",
        "c = Less(a, b) y = com.microsoft.QLinearWhere(c, a, s, z, b, t, z, out, z)",
        "y = com.microsoft.QLinearConcat<axis=1>(t, z, a, s, z, b, t, z)",
        "x = com.microsoft.DequantizeLinear(a, s, z) y = com.microsoft.QuantizeLinear(x, t, z)",
    ],
)
def test_quantised_results_differ_only_at_ties(load, body):
    net = Net(
        body,
        a=between(0, 256, 2, 4, 9, 9, dtype=U8),
        b=between(0, 256, 2, 4, 9, 9, dtype=U8),
        w=packed(6, 2, 3, 3),
        scales=column_scales(6),
        zeros=np.full(6, 130, U8),
        share=np.array(1 / 256, F32),
        nought=np.array(0, U8),
        offsets=Weight(I32, (6,), integers(-999, 999)),
        **SCALES,
    )
    request = net.request()
    (got,), (wanted,) = Runner(load(net)).run(request), net.expected(request)
    assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
    error = np.abs(got.astype(int) - wanted)
    assert error.max() <= 1
    assert error.mean() < 0.02


@pytest.mark.parametrize(
    ("left", "right", "factors"),
    [
        ((4, 8), (8, 4), (1,)),
        ((4, 8), (8, 4), (4,)),
        ((4, 8), (8, 4), (1, 4)),
        ((8,), (8, 4), (4,)),
        ((8,), (8, 4), (1, 4)),
        ((4, 8), (8,), (1,)),
        ((8,), (8,), (1,)),
        ((4, 4, 8), (4, 8, 4), (4, 1, 4)),
        ((8,), (4, 8, 4), (4, 1, 4)),
    ],
)
@pytest.mark.parametrize(
    "node",
    [
        "MatMulInteger(a, w, z, zeros)",
        "QLinearMatMul(a, power, z, w, scales, zeros, out, z)",
        "com.microsoft.DynamicQuantizeMatMul(x, w, scales, zeros)",
        "com.microsoft.MatMulIntegerToFloat(a, w, power, scales, z, zeros)",
    ],
    ids=lambda node: node.partition("(")[0],
)
def test_the_shapes_of_a_right_operands_scales_and_zero_points(load, node, left, right, factors):
    """Scales that are powers of two leave no doubt about ties."""
    net = Net(
        f"y = {node}",
        x=floats(*left),
        a=between(0, 256, *left, dtype=U8),
        w=packed(*right),
        scales=Weight(F32, factors, lambda rng, shape: 2.0 ** rng.integers(-7, -3, shape)),
        zeros=packed(*factors),
        power=np.array([2**-5], F32),
        out=np.array([0.5], F32),
        z=np.array([121], U8),
    )
    check(load, net)


@pytest.mark.parametrize("shape", [(1,), (4,), (1, 4), (4, 1), (2, 4, 1)])
def test_the_first_scale_of_a_product_broadcasts_over_its_result(load, shape):
    net = Net(
        "y = com.microsoft.MatMulIntegerToFloat(a, w, first, scales, z, z)",
        a=between(0, 256, 2, 4, 8, dtype=U8),
        w=packed(8, 4),
        first=Input(F32, shape),
        scales=column_scales(4),
        **SCALES,
    )
    check(load, net)


@pytest.mark.parametrize("right", [(8,), (8, 3)])
@pytest.mark.parametrize("factors", [(3,), (3, 1), (3, 3, 1)])
def test_the_standards_first_scale_goes_by_row(load, factors, right):
    def oracle(a, first, w, **_):
        rows = first.reshape(-1, 3, 1)
        return np.clip(np.round((a * rows) @ w / 64), 0, 255).astype(U8)

    net = Net(
        "y = QLinearMatMul(a, first, nought, w, one, nought, out, nought)",
        oracle=oracle,
        a=between(0, 256, 3, 3, 8, dtype=U8),
        first=Weight(F32, factors, lambda rng, shape: 2.0 ** rng.integers(-8, -3, shape)),
        w=packed(*right),
        nought=np.uint8(0),
        one=np.float32(1),
        out=np.float32(64),
    )
    check(load, net)
