"""A stream of new shapes: shared graphs, the option `deterministic`, and large host arrays."""

import time

import numpy as np
import pytest

from .binding import Runner
from .checks import assert_all_close, run_fenced
from .encoders import encoder
from .kernel_cases.case import OTHER_CARDS
from .machine import needs_gpu
from .nets import BOOL, F16, F32, I64, Input, Net, Weight, integers, normal

IMAGES = Net(
    """a = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(x, stem) b = Relu(a)
    c = Conv<pads = [1, 1, 1, 1], group = 32>(b, each) d = Conv<pads = [1, 1, 1, 1]>(c, mix)
    mean = GlobalAveragePool(d) gate = Sigmoid(mean) e = Mul(d, gate) f = Concat<axis = 1>(e, b)
    y = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(f)""",
    x=Input(F32, ("n", 3, "h", "w")),
    stem=Weight(F32, (32, 3, 3, 3), normal(0.2)),
    each=Weight(F32, (32, 1, 3, 3), normal(0.3)),
    mix=Weight(F32, (64, 32, 3, 3), normal(0.06)),
)
STAGED = Net(
    """big = Greater(x, level) at = NonZero(big) kept = Gather(x, at) sums = CumSum(kept, axis)
    y = Softmax(sums)""",
    # Sums of these are exact. ONNX Runtime's own CumSum would otherwise round too much to judge by.
    x=Input(F32, ("n",), lambda rng, shape: rng.integers(-2048, 2048, shape) / 2**20),
    level=np.float32(0),
    axis=1,
)
CONTROL = Net(
    """a = Abs(x) b = Softmax(a) first = Gather(flags, at)
    c = Loop<body = body (int64 i, bool go, float[n, 8] p) => (bool on, float[n, 8] q) {
        on = Identity(go)
        q = If<then_branch = yes () => (float[n, 8] r) { r = Softmax(p) },
               else_branch = no () => (float[n, 8] s) { s = Add(p, x) }>(first)
    }>(count, , b)
    y = LogSoftmax(c)""",
    x=Input(F32, ("n", 8)),
    flags=Input(BOOL, (2,), integers(0, 2)),
    at=0,
    count=20,
)
STREAMS = {
    "float32": (encoder(head="rows"), {"b": 20, "l": 250}, 0),
    "float16": (encoder(head="rows", dtype=F16), {"b": 20, "l": 250}, 12),
    "images": (IMAGES, {"n": 4, "h": 200, "w": 200}, 0),
    "staged": (STAGED, {"n": 30000}, 0),
    "control": (CONTROL, {"n": 9000}, 0),
}


def stream(net, most, count, seed=0):
    rng = np.random.default_rng(seed)
    for number in range(count):
        yield net.request(
            number, **{name: int(rng.integers(3, top + 2)) for name, top in most.items()}
        )


@needs_gpu
@pytest.mark.parametrize("options", [{}, OTHER_CARDS["portable"]], ids=["own", "portable"])
@pytest.mark.parametrize(("net", "most", "slack"), STREAMS.values(), ids=STREAMS)
def test_new_shapes_are_right_and_share_graphs(load_on, net, most, slack, options):
    runner = Runner(load_on("cuda", net, **options))
    for number, request in enumerate(stream(net, most, 80)):
        got = runner.run(request) if number % 2 or net is STAGED else run_fenced(runner, request)
        assert_all_close(got, net.expected(request), slack)
    assert runner.model.counters()["graph_builds"] < 60


@needs_gpu
def test_a_shape_that_keeps_coming_gets_a_graph_of_its_own(load_on):
    net = encoder(head="rows")
    runner = Runner(load_on("cuda", net))
    runner.prepare(net.request(b=5, l=100))
    request = net.request(b=5, l=101)
    wanted, deadline = net.expected(request), time.monotonic() + 60
    while runner.model.counters()["graph_builds"] < 3:  # its own, the shared one, and the new one
        assert_all_close(runner.run(request), wanted)
        assert time.monotonic() < deadline
    for _ in range(3):
        assert_all_close(run_fenced(runner, request), wanted)


@pytest.mark.parametrize("name", ["float16", "images", "staged"])
def test_deterministic_bits_do_not_depend_on_earlier_requests(load, name):
    net, most, _ = STREAMS[name]
    requests = list(stream(net, most, 4))
    results = []
    for order in (1, -1):
        runner = Runner(load(net, deterministic=True))
        for _ in range(2):
            results.append(
                [runner.run(request)[0].tobytes() for request in requests[::order]][::order]
            )
    assert all(bits == results[0] for bits in results)


def test_a_deterministic_plan_does_not_depend_on_the_first_request(load_on):
    net = Net(
        """gate = Sigmoid(x) soft = Tanh(gate) a = Neg(soft) b = Add(soft, other)
        y = Softmax(a) z = Softmax(b)""",
        "y z",
        x=Input(F32, ("n", 64)),
        other=Input(F32, ("n", 64)),
    )

    def formulas(first, **options):
        model = load_on("cpu", net, **options)
        model.plan(net.request(n=first))
        return [launch["formula"] for launch in model.plan(net.request(n=9))["launches"]]

    assert formulas(2) != formulas(100000)
    assert formulas(2, deterministic=True) == formulas(100000, deterministic=True)


@pytest.mark.parametrize("blocking", [True, False])
def test_host_arrays_of_all_sizes(load, blocking):
    """Either side of a chunk, and of all the pinned memory."""
    net = Net("y = Neg(a) z = Neg(b)", "y z", a=Input(I64, ("n",)), b=Input(I64, ("m",)))
    runner = Runner(load(net))
    for n, m in [(5, 32767), (32768, 65537), (3_000_001, 7), (1_048_576, 1_200_000), (9, 9)]:
        request = {"a": np.arange(n), "b": np.arange(m) * 3}
        outputs = [np.empty(n, I64), np.empty(m, I64)]
        if blocking:
            runner.run_into(request, outputs)
        else:
            runner.submit(request, outputs)
            runner.wait()
        assert_all_close(outputs, [-request["a"], -request["b"]])


@needs_gpu
@pytest.mark.parametrize("handle", [1, 2], ids=["cudaStreamLegacy", "cudaStreamPerThread"])
def test_large_host_arrays_on_a_default_stream(load_on, handle):
    runner = Runner(load_on("cuda", Net("y = Neg(x)", x=Input(I64, ("n",)))))
    for seed in range(4):
        x, y = np.arange(500_000) + seed, np.empty(500_000, I64)
        runner.submit({"x": x}, [y], handle)
        runner.wait()
        assert_all_close([y], [-x])
