"""Under the precision fp16, a product whose operands float16 cannot hold runs in float32."""

import numpy as np
import pytest

from .binding import Runner, Status
from .checks import assert_all_close, fails_with, kernels
from .kernel_cases.case import OTHER_CARDS
from .machine import needs_gpu, needs_nvrtc
from .nets import F16, F32, Input, Net, Weight, matrix, normal, scalar

FINE = np.float32(1 + 2.0**-14)  # which float16 rounds to 1
LARGE = {"large": scalar(F32, 1e6), "small": scalar(F32, 1e-6)}
X, W = Input(F32, ("n", 128)), matrix(F32, 128, 128)
HEADS = Input(F32, (1, 2, "n", 16))
ATTENTION = "t = Transpose<perm = [0, 1, 3, 2]>(k) p = MatMul(q, t) s = Softmax(p) y = MatMul(s, v)"
IMAGE, FILTERS = (1, 8, "n", 9), (8, 8, 3, 3)
NETS = {
    "an input": Net("y = MatMul(x, w)", x=Input(F32, ("n", 128), normal(1e5)), w=W),
    "a second input": Net("y = MatMul(x, w)", x=X, w=Input(F32, (128, 8), normal(1e5))),
    "a weight": Net("y = MatMul(x, w)", x=X, w=Weight(F32, (128, 128), normal(1e5))),
    "a computed weight": Net("v = Mul(w, large) y = MatMul(x, v)", x=X, w=W, **LARGE),
    "an epilogue": Net(
        "p = MatMul(x, w) q = Mul(p, large) y = MatMul(q, v)", x=X, w=W, v=W, **LARGE
    ),
    "a norm": Net(
        "q = LayerNormalization(x, gain) y = MatMul(q, w)", x=X, w=W, gain=np.full(128, 1e5, F32)
    ),
    "siblings": Net(
        "q = Mul(x, large) y = MatMul(q, w) z = MatMul(q, v)", "y z", x=X, w=W, v=W, **LARGE
    ),
    "a result": Net(
        "y = MatMul(x, w)", x=Input(F32, ("n", 9), normal(1e3)), w=Weight(F32, (9, 3), normal(1e3))
    ),
    "an image": Net("y = Conv(x, w)", x=Input(F32, IMAGE, normal(1e5)), w=Weight(F32, FILTERS)),
    "filters": Net("y = Conv(x, w)", x=Input(F32, IMAGE), w=Weight(F32, FILTERS, normal(1e5))),
    "values": Net(f"v = Mul(x, large) {ATTENTION}", q=HEADS, k=HEADS, x=HEADS, **LARGE),
    "keys": Net(
        ATTENTION,
        q=Input(F32, HEADS.shape, normal(1e-5)),
        k=Input(F32, HEADS.shape, normal(1e5)),
        v=HEADS,
    ),
    "a loop": Net(
        """y = Loop(trips, yes, x) <body = b (int64 i, bool c, float[] s) => (c, t) {
            u = Add(s, s) t = MatMul(u, w) }>""",
        x=X,
        w=np.eye(128, dtype=F32),
        trips=np.array(20),
        yes=np.array(True),
    ),
    "two stages": Net(
        """q = Mul(x, large) p = MatMul(q, w) all = Equal(p, p) flags = Reshape(all, flat)
        kept = Compress(p, flags) rows = Reshape(kept, shape) y = MatMul(rows, v)""",
        x=X,
        w=W,
        v=W,
        flat=[-1],
        shape=[-1, 128],
        **LARGE,
    ),
    "every layer": Net(
        "y0 = Mul(x, large) " + " ".join(f"y{n + 1} = MatMul(y{n}, w)" for n in range(20)),
        "y20",
        x=X,
        w=np.eye(128, dtype=F32),
        **LARGE,
    ),
}


@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize("name", NETS)
def test_large_operands(load, name, fuse):
    net = NETS[name]
    model = load(net, precision="fp16", fuse=fuse)
    runner = Runner(model)
    for rows in (5, 70):
        request = net.request(n=rows)
        assert_all_close(runner.run(request), net.expected(request), slack=8, computed_in=F16)
    lowerings = model.counters()["lowerings"]
    Runner(model).run(request)
    assert model.counters()["lowerings"] == lowerings


@needs_gpu
def test_the_repeat_does_not_read_an_input_that_the_output_has_replaced(load_on):
    net = NETS["an input"]
    request = net.request(n=5)
    wanted = net.expected(request)
    Runner(load_on("cuda", net, precision="fp16")).run_into(request, [request["x"]])
    assert_all_close([request["x"]], wanted, slack=8, computed_in=F16)


COPIES = Net(
    "first = MatMul(a, w) second = MatMul(b, w)",
    "first second",
    a=Input(F32, (8, 8)),
    b=Input(F32, (8, 8)),
    w=np.eye(8, dtype=F32),
)


def copies(a, b):
    return {"a": np.full((8, 8), a, F32), "b": np.full((8, 8), b, F32)}


def test_only_what_overflows_is_widened(load):
    runner = Runner(load(COPIES, precision="fp16"))
    copied = [[y[0, 0] for y in runner.run(copies(a, FINE))] for a in (65519, 65520, FINE)]
    assert copied == [[65504, 1], [65520, 1], [FINE, 1]]


def test_a_nan_widens_nothing(load):
    runner = Runner(load(COPIES, precision="fp16"))
    assert np.isnan(runner.run(copies(np.nan, 1))[0]).all()
    assert runner.run(copies(FINE, 1))[0][0, 0] == 1


def test_a_large_weight_needs_no_second_try(load):
    model = load(NETS["a computed weight"], precision="fp16")
    Runner(model).run(NETS["a computed weight"].request(n=3))
    assert model.counters()["lowerings"] == 1


def test_a_submitted_request_is_repeated(load):
    model, request = load(COPIES, precision="fp16"), copies(1e6, 1)
    runner = Runner(model)
    outputs = runner.submit(request)
    runner.wait()
    assert model.read(outputs[0])[0, 0] == 1e6


@needs_gpu
def test_on_the_callers_stream_it_fails_once(load_on):
    """Later work on that stream may have read the outputs already."""
    legacy_stream = 1
    model, request = load_on("cuda", COPIES, precision="fp16"), copies(1, 1e6)
    runner = Runner(model)
    runner.submit(request, stream=legacy_stream)
    with fails_with(Status.BAD_REQUEST, "too large for the precision fp16, in node 'second'"):
        runner.wait()
    outputs = runner.submit(request, stream=legacy_stream)
    runner.wait()
    assert model.read(outputs[1])[0, 0] == 1e6


@needs_gpu
@pytest.mark.parametrize("name", ["a result", "an epilogue", "an image"])
@pytest.mark.parametrize("card", OTHER_CARDS.values(), ids=OTHER_CARDS)
def test_through_the_libraries(load_on, name, card):
    request = NETS[name].request(n=70)
    got = Runner(load_on("cuda", NETS[name], precision="fp16", **card)).run(request)
    assert_all_close(got, NETS[name].expected(request), slack=8, computed_in=F16)


@needs_nvrtc
@pytest.mark.parametrize(
    ("name", "rows", "kernel"), [("an epilogue", 40_000, "wide"), ("a result", 5, "cublaslt")]
)
def test_the_checks_compile(load_on, name, rows, kernel):
    model = load_on("cpu", NETS[name], precision="fp16")
    plan = model.plan(NETS[name].request(n=rows), "sm_90", compile=True)
    assert any(kernel in chosen for chosen in kernels(plan))
