"""atan2 as PyTorch's exporters write it, which has to give PyTorch's angle."""

import numpy as np
import pytest

from engine.binding import Runner
from engine.checks import assert_close
from engine.machine import needs_nvrtc
from engine.nets import F16, F32, F64, Input, scalar

from .support import Net, floats

ATAN2 = """slope = Div(im, re) t = Atan(slope) up = Add(t, pi) down = Sub(t, pi)
    above = Greater(im, zero) turned = Where(above, up, down)
    left = Less(re, zero) y = Where(left, turned, t)"""
FORMS = {
    "torchscript": ATAN2,
    "dynamo": ATAN2.replace("y =", "a =") + " bad = IsNaN(a) y = Where(bad, zero, a)",
    "constants that are cast": "zero = CastLike(whole_zero, re) pi = CastLike(single_pi, re) "
    + ATAN2,
    "converted to 16 bits": ATAN2.replace(
        "t = Atan(slope)", "s = Cast<to = 1>(slope) u = Atan(s) t = CastLike(u, re)"
    ),
}
EDGES = [0.0, -0.0, 1, -1, 0.25, -3, np.inf, -np.inf]


def angles(body, dtype=F32, **tensors):
    constants = {"whole_zero": np.array(0), "single_pi": scalar(F32, np.pi)}
    if "CastLike(whole_zero" not in body:
        constants = {"zero": scalar(dtype, 0), "pi": scalar(dtype, np.pi)}
    operands = {
        "im": Input(dtype, ("n", 1), lambda rng, shape: np.c_[EDGES]),
        "re": Input(dtype, (8,), lambda rng, shape: EDGES),
    }
    return Net(body, **constants | operands | tensors)


@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize("dtype", [F16, F32, F64])
@pytest.mark.parametrize("form", FORMS)
def test_the_axes_and_the_origin(load, form, dtype, fuse):
    net = angles(FORMS[form], dtype)
    request = net.request(n=8)
    (y,) = Runner(load(net, fuse=fuse)).run(request)
    assert_close(y, np.arctan2(request["im"], request["re"], dtype=F64))


@pytest.mark.parametrize(
    "constant", [{"re": scalar(F32, -2)}, *({"im": scalar(F32, y)} for y in (1, 0))]
)
def test_a_constant_operand(load, constant):
    net = angles(ATAN2, **constant)
    request = net.request(n=8)
    operands = request | constant
    assert_close(Runner(load(net)).run(request)[0], np.arctan2(operands["im"], operands["re"]))


@pytest.mark.parametrize(
    "swap",
    [
        ("Greater(im", "Greater(re"),
        ("Less(re", "Less(im"),
        ("Add(t, pi)", "Add(t, zero)"),
        ("Sub(t, pi)", "Sub(pi, t)"),
        ("turned, t)", "turned, slope)"),
        ("up, down", "down, up"),
    ],
)
def test_a_near_miss_runs_as_it_is_written(load, swap):
    net = angles(ATAN2.replace(*swap))
    request = net.request(n=8)
    assert_close(Runner(load(net)).run(request)[0], net.expected(request)[0])


@pytest.mark.parametrize("length", [20, 21, 1030])
@pytest.mark.parametrize("transform", ["STFT(x, length, , length)", "DFT<onesided = 1>(x)"])
def test_the_real_bins_of_a_spectrum(load, transform, length):
    net = angles(
        f"z = {transform} re = Gather<axis = -1>(z, first) im = Gather<axis = -1>(z, second)"
        f" {ATAN2}",
        x=floats(16, length, 1),
        length=np.array(length),
        first=np.array(0),
        second=np.array(1),
    )
    del net.inputs["im"], net.inputs["re"], net.tensors["im"], net.tensors["re"]
    request = net.request()
    (y,) = Runner(load(net)).run(request)
    assert_close(y.reshape(16, -1), np.angle(np.fft.rfft(request["x"][..., 0].astype(F64))))


@needs_nvrtc
@pytest.mark.parametrize("dtype", [F32, F64])
def test_the_kernel_compiles(load_on, dtype):
    net = angles(ATAN2, dtype)
    assert len(load_on("cpu", net).plan(net.request(n=8), "sm_90", compile=True)["launches"]) == 1
