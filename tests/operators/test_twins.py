"""Other domains' twins of standard operators. ONNX Runtime judges each, or else its parts."""

import ml_dtypes
import numpy as np
import pytest

from engine.binding import Status
from engine.checks import fails_with
from engine.nets import F16, F32, Input, Weight, integers, normal

from .support import I8, U8, Net, between, check, f32, floats

TENSORS = {
    "x": floats("n", 3, 5, 6),
    "tokens": floats("n", 4, 6),
    "matrix": floats("n", 6),
    "bytes": between(0, 256, "n", 5, 6, 3, dtype=U8),
    "shorts": between(-30000, 30000, 2, 2, dtype=np.int16),
    "few": between(0, 5, 12, dtype=F32),
    "grid": Input(F32, ("n", 2, 4, 2)),
    "w": Weight(F32, (3, 3, 2, 2)),
    "square": Weight(F32, (6, 6)),
    "taps": Weight(F32, (4, 1, 3)),
    "three": Weight(F32, (3,)),
    "six": Weight(F32, (6,)),
    "rows": Weight(F32, (5, 6)),
    "codes": Weight(I8, (4, 3, 2, 2), integers(-60, 60)),
    "places": np.int32([[0, 2], [0, 0]]),
    "margins": [[0, 0, 1, -1, 0, 0, 2, 1]],
    "pads": [1, 0, 0, 2],
    "one": [1],
    "last": np.int32(-1),
    "half": f32(0.5),
    "nine": f32(9),
    "step": np.float32(0.125),
    "zero": np.uint8(120),
    "nought": np.int8(0),
}
FIRST, LAST = "Transpose<perm = [0, 3, 1, 2]>", "Transpose<perm = [0, 2, 3, 1]>"


@pytest.mark.parametrize(
    "node",
    [
        'CausalConvWithState<ndim = 1, state_window = 0, activation = "silu">(tokens, taps)',
        "ConvTransposeWithDynamicPads<strides = [2, 1]>(x, w, pads, three)",
        "ExpandDims(x, last)",
        "GatherND(x, places)",
        "GridSample(x, grid)",
        'GridSample<mode = "bicubic", padding_mode = "border", align_corners = 1>(x, grid)',
        "MatMulInteger16(shorts, shorts)",
        "NhwcMaxPool<kernel_shape = [2, 3], strides = [2, 2], ceil_mode = 1>(bytes)",
        "Pad(x, margins, half)",
        'Pad<mode = "reflect">(x, margins)',
        "QLinearConv<channels_last = 1>(bytes, step, zero, codes, step, nought, half, zero)",
        "Range(half, nine)",
        "Range(half, nine, half)",
        "TransposeMatMul<transB = 1, alpha = 0.5>(x, square)",
        "Trilu<upper = 0>(x, one)",
    ],
    ids=lambda node: node[:12],
)
def test_against_onnx_runtime(load, node):
    outputs = "y, state" if node.startswith("Causal") else "y"
    net = Net(f"{outputs} = com.microsoft.{node}", outputs.replace(",", ""), **TENSORS)
    check(load, net, {"n": 2})


def test_unique_values_in_their_first_order(session):
    graph = (
        "net (float[7] x) => (y, places, counts) { y, places, counts = com.microsoft.Unique(x) }"
    )
    session(graph).check(x=f32(2, 1, 1, 3, 2, 0, 1))


EQUIVALENTS = {
    "BiasDropout(x, six, x)": "y = Sum(x, six, x)",
    "BiasSoftmax<axis = 3, is_inner_broadcast = 0>(x, rows)": "s = Add(x, rows) y = Softmax(s)",
    "BiasSoftmax<axis = 2, is_inner_broadcast = 1>(tokens, matrix)": """
        b = Unsqueeze(matrix, one) s = Add(tokens, b) y = Softmax(s)""",
    'FusedMatMulActivation<activation = "Softmax", activation_axis = 1>(x, square)': """
        p = MatMul(x, square) y = Softmax<axis = 1>(p)""",
    "MulInteger(bytes, zero, bytes)": """a = Cast<to = 6>(bytes) z = Cast<to = 6>(zero)
        c = Sub(a, z) y = Mul(c, a)""",
    "QLinearReduceMean<axes = [1], keepdims = 0>(bytes, step, zero, half, zero)": """
        r = DequantizeLinear(bytes, step, zero) m = ReduceMean<keepdims = 0>(r, one)
        y = QuantizeLinear(m, half, zero)""",
    "ReduceSumInteger<axes = [1], keepdims = 1>(codes)": """
        a = Cast<to = 6>(codes) y = ReduceSum(a, one)""",
    "TorchEmbedding(square, places)": "y = Gather(square, places)",
}


@pytest.mark.parametrize("node", EQUIVALENTS, ids=lambda node: node[:12])
def test_against_its_parts(load, node):
    net = Net(f"y = com.microsoft.{node}", **TENSORS)
    net.expected = Net(EQUIVALENTS[node], **TENSORS).expected
    check(load, net, {"n": 2})


def test_a_fused_convolution_with_its_channels_last(load):
    attributes = '<activation = "HardSigmoid", activation_params = [0.3, 0.4], pads = [1, 1, 0, 0]>'
    body = f"""h = MemcpyFromHost(x) l = {LAST}(h)
        c = com.microsoft.NhwcFusedConv{attributes}(l, w, three, l) y = {FIRST}(c)"""
    net = Net(body, **TENSORS)
    net.expected = Net(
        f"y = com.microsoft.FusedConv{attributes}(x, w, three, x)", **TENSORS
    ).expected
    check(load, net, {"n": 2})


def test_an_attribute_that_the_standards_twin_lacks(load_on):
    with fails_with(Status.UNSUPPORTED, "'dilation'"):
        body = "y = com.microsoft.CausalConvWithState<dilation = 2>(tokens, taps)"
        load_on("cpu", Net(body, **TENSORS))


@pytest.mark.parametrize("dtype", [F32, F16])
def test_tensorrts_float8_pair(load, dtype):
    def oracle(x, scale):
        return np.clip(x / scale, -448, 448).astype(ml_dtypes.float8_e4m3fn).astype(F32) * scale

    body = "q = trt.TRT_FP8QuantizeLinear(x, scale) y = trt.TRT_FP8DequantizeLinear(q, scale)"
    x = Input(dtype, (8, 8), normal(40))
    check(load, Net(body, oracle=oracle, x=x, scale=np.array(0.125, dtype)))


def test_float8_weights_that_are_stored_as_bytes(load):
    def oracle(codes, scale):
        return codes.view(ml_dtypes.float8_e4m3fn).astype(F32) * scale

    body = "y = trt.TRT_FP8DequantizeLinear(codes, scale)"
    check(load, Net(body, oracle=oracle, codes=np.arange(127, dtype=U8), scale=f32(0.3)))
