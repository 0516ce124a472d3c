"""A float32 model computes in float32 unless the user asks for less."""

import numpy as np
import pytest

from .binding import Runner
from .checks import assert_right, primitives
from .kernel_cases import attention, conv
from .nets import BF16, F16, F32, Input, Net, matrix, normal

# In each of these, 1 + 2^-14 is 1.
LOWER = {"tf32": F16, "fp16": F16, "bf16": BF16}
FINE = np.float32(1 + 2.0**-14)
COPIES = Net(
    "first = MatMul(x, w) second = MatMul(x, v) third = Conv(image, filters)",
    "first second third",
    x=Input(F32, (256, 256), normal(0, FINE)),
    w=np.eye(256, dtype=F32),
    v=np.eye(256, dtype=F32)[::-1].copy(),
    image=Input(F32, (4, 64, 16, 16), normal(0, FINE)),
    filters=np.pad(np.eye(64, dtype=F32)[..., None, None], [(0, 0), (0, 0), (1, 1), (1, 1)]),
)


def copied_values(model):
    """Each product only copies its operand, so its result shows how that was rounded."""
    return [round(float(y.mean(dtype=float)), 5) for y in Runner(model).run(COPIES.request())]


EXACT = round(float(FINE), 5)


def test_the_default_keeps_every_bit(load):
    assert copied_values(load(COPIES)) == [EXACT] * 3


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize("fuse", [True, False])
def test_only_the_named_nodes_keep_float32(load, precision, fuse):
    assert copied_values(load(COPIES, precision=precision, fuse=fuse)) == [1, 1, 1]
    model = load(COPIES, precision=precision, fuse=fuse, keep_float32=["second", "third"])
    assert copied_values(model) == [1, EXACT, EXACT]


def test_tf32_spares_the_named_nodes(load, device):
    model = load(COPIES, precision="tf32", keep_float32=["second", "third"])
    assert copied_values(model) == [1 if device == "cuda" else EXACT, EXACT, EXACT]


@pytest.mark.parametrize("precision", LOWER)
def test_results_stay_float32_and_close(load, precision):
    net = conv.conv(F32, (2, 32, 9, 11), (32, 32, 3, 3), "pads = [1, 1, 1, 1]", "y = Add(p, x)")
    model = load(net, precision=precision)
    assert Runner(model).output_shapes(net.request())[0].dtype == F32
    assert_right(model, net, net.request(), slack=2, computed_in=LOWER[precision])


def test_a_float32_mask_keeps_its_range_in_lowered_attention(load):
    mask = Input(F32, (2, 1, 1, 150), lambda rng, shape: (rng.random(shape) < 0.5) * -1e30)
    net = attention.written_out(F32, 64, mask)
    model, request = load(net, precision="fp16"), net.request()
    request["mask"][1] = -1e30
    assert "attention" in primitives(model.plan(request))
    assert_right(model, net, request, slack=6, computed_in=F16)
    kept = load(net, precision="fp16", keep_float32="w")
    assert_right(kept, net, request)


@pytest.mark.parametrize(("outputs", "maps"), [("y", 1), ("y v", 5)])
def test_lowered_attention_casts_only_what_float32_readers_share(load, outputs, maps):
    net = Net(
        "all = MatMul(x, w) h = Reshape(all, by_head) t = Transpose<perm = [0, 2, 1, 3]>(h) "
        "q, k, v = Split<axis = 1, num_outputs = 3>(t) turned = Transpose<perm = [0, 1, 3, 2]>(k) "
        "p = MatMul(q, turned) s = Softmax(p) o = MatMul(s, v) "
        "back = Transpose<perm = [0, 2, 1, 3]>(o) flat = Reshape(back, by_row) y = MatMul(flat, u)",
        outputs,
        x=Input(F32, (2, 9, 16), normal(0.5)),
        w=matrix(F32, 16, 48),
        u=matrix(F32, 16, 16),
        by_head=[2, 9, 6, 8],
        by_row=[2, 9, 16],
    )
    model = load(net, precision="fp16")
    assert sorted(primitives(model.plan(net.request()))) == [
        *("attention", "gemm", "gemm"),
        *["map"] * maps,
    ]
    assert_right(model, net, net.request(), slack=8, computed_in=F16)
