"""A window's taps are folded as they are read, so that its length costs no memory."""

import numpy as np
import pytest

from engine.binding import Runner
from engine.checks import kernels, primitives
from engine.machine import needs_nvrtc
from engine.nets import F16, F32, Input

from .support import Net, between, check, floats

SIGNAL = between(-99, 99, 2, 3, "n", dtype=F32)  # with ties
LONG = "kernel_shape=[601], pads=[300, 300]"
WIDE = {
    "average": Net(f"y = AveragePool<{LONG}>(x)", x=SIGNAL),
    "average in float16": Net(f"y = AveragePool<{LONG}>(x)", x=Input(F16, (2, 3, "n"))),
    "norm": Net(f"y = LpPool<{LONG}>(x)", x=SIGNAL),
    "maximum": Net(f"y, i = MaxPool<{LONG}>(x)", "y i", x=SIGNAL),
    "maximum of a plane": Net(
        "y, i = MaxPool<kernel_shape=[7, 9], dilations=[1, 2], storage_order=1>(x)",
        "y i",
        x=between(-99, 99, 1, 2, 12, "n", dtype=F32),
    ),
    "average of a volume": Net(
        "y = AveragePool<kernel_shape=[2, 27, 99]>(x)", x=floats(1, 1, 3, 28, "n")
    ),
    "channels": Net("y = LRN<size=201, alpha=0.5>(x)", x=floats(1, "n", 2, 2)),
    "columns": Net(
        "y = Col2Im<dilations=[1, 200]>(x, image, block)",
        x=floats(1, 2, "n"),
        image=[1, 900],
        block=[1, 2],
    ),
    "regions": Net(
        "y = RoiAlign<output_height=40, output_width=40, sampling_ratio=8>(x, r, i)",
        x=floats(1, 2, 9, "n"),
        r=np.array([[1, 2, 600, 8]], F32),
        i=[0],
        opset=16,
    ),
    "antialiasing": Net(
        'y = Resize<mode="cubic", antialias=1>(x, , , sizes)',
        x=floats(1, 8, 9, "n"),
        sizes=[1, 8, 9, 5],
    ),
}


@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize("name", WIDE)
def test_a_long_window_takes_no_room(load_on, name, fuse):
    request = WIDE[name].request(n=700)
    model = load_on("cpu", WIDE[name], fuse=fuse)
    for target in ("cpu", "sm_90"):
        assert model.plan(request, target)["arena_bytes"] <= 8 * 4 * request["x"].size


@pytest.mark.parametrize("name", WIDE)
def test_a_long_window_is_right(load, name):
    check(load, WIDE[name], {"n": 700})


@pytest.mark.parametrize("reduction", ["ReduceSum", "ReduceMin", "ArgMin"])
def test_a_reduction_over_all_pairs_takes_no_room(load, reduction):
    operands = "<axis=2>(e)" if reduction == "ArgMin" else "(e, last)"
    net = Net(
        f"d = Sub(a, b) e = Mul(d, d) y = {reduction}{operands}",
        a=floats("n", 1, 600),
        b=floats(9, 600),
        last=[2],
    )
    check(load, net, {"n": 7}, {"n": 12})
    assert load(net).plan(net.request(n=7))["arena_bytes"] == 0


@needs_nvrtc
@pytest.mark.parametrize("name", ["average in float16", "maximum", "regions"])
def test_the_kernels_compile(load_on, name):
    plan = load_on("cpu", WIDE[name]).plan(WIDE[name].request(n=700), "sm_90", compile=True)
    assert any("reduce" in kernel for kernel in kernels(plan))


@pytest.mark.parametrize("has_bias", [False, True])
def test_a_convolution_of_padding_alone(load, has_bias):
    bias = np.arange(1, 5, dtype=F32)
    net = Net(
        f"y = Conv<pads=[1, 1]>(x, w{', bias' * has_bias})",
        x=floats(2, 3, "n"),
        w=np.ones((4, 3, 2), F32),
        bias=bias,
    )
    model, request = load(net), net.request(n=0)
    [y] = Runner(model).run(request)
    np.testing.assert_array_equal(y, np.tile(bias[:, None] * has_bias, (2, 1, 1)))
    assert "conv" not in primitives(model.plan(request, "sm_90"))
