"""Bad attributes and operands get an error that names the cause."""

import numpy as np
import pytest

from engine.binding import Runner, Status
from engine.checks import fails_with

from .support import Net, between, f32, floats

TENSORS = {
    "x": floats(1, 4, 6, 6),
    "row": floats(4),
    "long": floats(3000, 1, 1),
    "unit": np.ones((1, 1, 1), np.float32),
    "prime": np.array(4099),
    "k": np.ones((4, 2, 3, 3), np.float32),
    "scales": f32(1, 1, 0, 2),
    "five": [5],
    "unknown": [-1, -1],
    "beside_zero": [0, -1],
}


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Cast<to=14>(x)", "COMPLEX64"),
        ("y = com.microsoft.nchwc.ReorderInput(x)", "ORT_ENABLE_EXTENDED"),
        ('y = com.microsoft.FusedGemm<activation="Abs">(x, x)', "activation 'Abs'"),
        ("y = Conv<kernel_shape=[1, 1, 1, 1]>(x, k)", "1 to 3 spatial axes"),
        ("y = com.microsoft.MatMulNBits<bits=3>(x, x, x)", "not 3"),
        ("y = com.microsoft.Attention<past_present_share_buffer=1>(x, x)", "share_buffer"),
        ("y = com.microsoft.QOrderedGelu<order_X=2>(x, x, x)", "order_X"),
        (
            "y = com.microsoft.GroupQueryAttention<kv_cache_bit_width=8>(x, x, x, x, x, x, x)",
            "bit_width",
        ),
        ("z, y = com.microsoft.SkipLayerNormalization(x, x, row)", "mean"),
    ],
)
def test_unsupported_forms_are_found_at_load(load, body, message):
    with fails_with(Status.UNSUPPORTED, message):
        load(Net(body, **TENSORS))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = DFT(long, prime)", "prime factor 4099"),
    ],
)
def test_limits(load, body, message):
    net = Net(body, **TENSORS)
    with fails_with(Status.UNSUPPORTED, message):
        Runner(load(net)).run(net.request())


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ('y = Resize<mode="sinc">(x, , scales)', "'mode' is 'sinc'"),
        ("y = Resize(x, , scales)", "scale 0 is out of range"),
        ("y = Resize(x, , , five)", "1 scales or sizes for 4 axes"),
        ("y = Resize(x, , scales, five)", "exactly one"),
        ("y = ConvTranspose<strides=[0, 1]>(x, k)", "'strides' must be"),
        ("y = ConvTranspose<group=3>(x, k)", "4 channels cannot be divided by 3"),
        ("y = ConvTranspose<pads=[9, 9, 9, 9]>(x, k)", "negative"),
        ("y = MaxPool<kernel_shape=[7, 7]>(x)", "does not fit"),
        ("y = MaxPool<kernel_shape=[2]>(x)", "2 spatial axes"),
        ('y = Einsum<equation="ij">(row)', "does not suit"),
        ('y = Einsum<equation="i->j">(row)', "output's 'j'"),
        ('y = Einsum<equation="i,j">(row)', "2 operands"),
        ('y = Einsum<equation="..i">(row)', "only letters"),
        ("y, i = TopK(row, five)", "k is 5"),
        ("y = DepthToSpace<blocksize=3>(x)", "4 channels cannot be divided by 9"),
        ("y = SpaceToDepth<blocksize=0>(x)", "'blocksize' must be"),
        ("y = ReduceSum<keepdims=2>(row)", "must be 0 or 1"),
        ("y = CumSum(row, five)", "axis 5"),
        ("y = LSTM(row, unit, unit)", "rank 3"),
        ("y = GRU(unit, unit, unit)", r"must have the shape \[1, 3, 1\]"),
        ("y = GridSample(x, x)", "must have the shape"),
        ("y = Reshape(x, unknown)", r"\[-1, -1\]"),
        ("y = Reshape<allowzero=1>(x, beside_zero)", "beside a size of 0"),
        ("y = Clip(x, row)", "one value"),
        ("y = BitShift(five, five)", "'direction' is missing"),
        ("y = And(five, five)", "must hold bools"),
        ("y, z = Split<num_outputs=3>(row)", "'num_outputs' is 3"),
        ("y = SequenceLength(x)", "must be a sequence"),
    ],
)
def test_invalid_nodes(load, body, message):
    net = Net(body, **TENSORS)
    with fails_with(Status.INVALID_MODEL, message):
        Runner(load(net)).run(net.request())


@pytest.mark.parametrize(
    "body",
    [
        "y = ScatterElements(row, index, one)",
        "i = Unsqueeze(index, zero) y = ScatterND(row, i, one)",
        "r = Unsqueeze(row, zero) y = NegativeLogLikelihoodLoss(r, index)",
        "r = Unsqueeze(row, zero) y = ReverseSequence<batch_axis=0, time_axis=1>(r, index)",
    ],
)
def test_a_bad_index_fails_only_its_request(load, body):
    index = between(0, 4, 1)
    net = Net(body, row=floats(4), index=index, one=f32(1), zero=[0])
    runner = Runner(load(net))
    with fails_with(Status.BAD_REQUEST, "index"):
        runner.run(net.request() | {"index": np.array([5])})
    runner.run(net.request() | {"index": np.array([3])})
