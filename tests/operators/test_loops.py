"""If, Loop and Scan where the data decides them."""

import threading

import numpy as np
import pytest

from engine.binding import Runner, Status
from engine.checks import assert_all_close, fails_with, primitives, run_fenced
from engine.machine import needs_gpu, needs_nvrtc
from engine.nets import BOOL, F16, F32, I64, Input, Weight, matrix, normal

from .support import Net, between, check, floats

SCALARS = {
    "zero": np.array(0, F32),
    "limit": np.array(40, F32),
    "yes": np.array(True),
    "one": np.array(1),
}


def check_seeds(load, net, stages, count=6, **sizes):
    """Requests that differ only in their data. Gives the model."""
    model = load(net)
    runner = Runner(model)
    for seed in range(count):
        request = net.request(seed, **sizes)
        assert_all_close(run_fenced(runner, request), net.expected(request), slack=100)
    if stages is not None:
        assert model.plan(request)["stages"] == stages
    return model


def branching(then, otherwise, outputs="y", tail="", **tensors):
    def graph(name, body):
        results = ", ".join(f"{name}_{output}" for output in outputs.split())
        return f"{name} () => ({results}) {{ {body.replace('@', name + '_')} }}"

    return Net(
        f"""total = ReduceSum<keepdims=0>(x)
        flag = Greater(total, zero)
        turned = Transpose(x)
        {outputs.replace(" ", ", ")} = If(flag)
            <then_branch = {graph("a", then)}, else_branch = {graph("b", otherwise)}>
        {tail}""",
        outputs + (" last" if tail else ""),
        x=floats("n", 8),
        w=matrix(F32, 8, 8),
        **SCALARS | tensors,
    )


BRANCHES = {
    "products": branching("p = MatMul(x, w) @y = Relu(p)", "@y = Neg(x)"),
    "constants": branching("@y = Identity(w)", "@y = Transpose(w)"),
    "an input as it is": branching("@y = Identity(x)", "@y = Softmax(x)"),
    "one value twice": branching(
        "@y = Exp(x) @z = Identity(@y)", "@y = Sin(x) @z = Add(@y, x)", "y z"
    ),
    "a copy that is needed later": branching(
        "@y = Reshape(turned, flat)",
        "@y = Reshape(x, flat)",
        tail="again = Reshape(turned, flat) last = Add(again, y)",
        flat=[-1],
    ),
    "nested": branching(
        """top = ReduceMax<keepdims=0>(x) high = Greater(top, total) e = Exp(x)
        @y = If(high) <then_branch = c () => (p) { p = MatMul(e, w) },
                       else_branch = d () => (q) { q = Add(e, x) }>""",
        "@y = Abs(x)",
    ),
}


@pytest.mark.parametrize("name", BRANCHES)
def test_branches_of_one_shape_stay_on_the_device(load, name):
    model = check_seeds(load, BRANCHES[name], stages=1, count=8, n=3)
    assert model.counters()["lowerings"] == 1


def test_branches_of_different_shapes_end_a_stage(load):
    net = branching("@y = Concat<axis=0>(x, x)", "@y = ReduceSum<keepdims=0>(x)")
    assert check_seeds(load, net, stages=2, n=3).counters()["lowerings"] == 3


def test_a_size_from_data_inside_a_branch(load):
    net = branching("m = Greater(x, zero) @y = NonZero(m)", "m = Less(x, zero) @y = NonZero(m)")
    check_seeds(load, net, stages=3, n=3)


@pytest.mark.parametrize("fault", ["@y = Gather(x, far)", "@y = MatMul(x, x)"])
def test_only_the_branch_that_is_taken_can_fail(load, fault):
    net = branching("@y = Neg(x)", fault, far=between(5, 9, "n"))
    runner = Runner(load(net))
    request = net.request(n=3) | {"x": np.ones((3, 8), F32)}
    with fails_with(Status.BAD_REQUEST):
        runner.run(request | {"x": -request["x"]})
    np.testing.assert_array_equal(runner.run(request)[0], -request["x"])


def looping(inputs, outputs, states, results, body, head="", **tensors):
    """The body has the iteration `i` and the condition `c`, and gives the next condition `go`."""
    return Net(
        f"""{head} {outputs.replace(" ", ", ")} = Loop({inputs})
        <body = step (int64 i, bool c, {states}) => (bool go, {results}) {{ {body} }}>""",
        outputs,
        **{"x": floats("n", 8), "w": matrix(F32, 8, 8)} | SCALARS | tensors,
    )


def growing(most, rows, **tensors):
    """Until the state's sum passes a limit, which takes each request its own time."""
    return looping(
        f"{most}, yes, x",
        "y rows" if rows else "y",
        "s",
        "next, row" if rows else "next",
        """p = MatMul(x, w) a = Abs(p) next = Add(s, a) row = Identity(s)
        sum = ReduceMax<keepdims=0>(next) go = Less(sum, limit)""",
        **tensors,
    )


LOOPS = {
    "while": (1, growing('""', False)),
    "while, with rows": (2, growing('""', True)),
    "while, with a limit": (2, growing("trips", True, trips=np.array(22))),
    "while, with the largest limit": (2, growing("trips", True, trips=np.array(2**63 - 1))),
    "a limit from data": (1, growing("trips", False, trips=between(-2, 9))),
    "rows up to a limit from data": (2, growing("trips", True, trips=between(1, 30))),
    "for each row": (
        1,
        looping(
            "count, yes, w",
            "y rows steps",
            "s",
            "next, row, step",
            """r = Gather(x, i) p = MatMul(s, w) q = Add(p, r) next = Tanh(q)
            row = ReduceSum(next) step = Identity(i) go = Identity(c)""",
            "shape = Shape<end=1>(x) count = Squeeze(shape)",
        ),
    ),
    "states that swap": (
        1,
        looping(
            "trips, yes, x, x, other",
            "y z v",
            "s, t, u",
            "next_s, next_t, next_u",
            "next_s = Add(t, u) next_t = Identity(s) next_u = Identity(u) go = Identity(c)",
            "other = Cos(x)",
            trips=between(0, 12),
        ),
    ),
    "a state that is transposed": (
        1,
        looping(
            "trips, yes, w", "y", "s", "t", "t = Transpose(s) go = Identity(c)", trips=between(0, 9)
        ),
    ),
    "nested": (
        1,
        looping(
            "trips, yes, x",
            "y",
            "s",
            "next",
            """go = Identity(c) e = Sin(s)
            inner = Loop(i, yes, s) <body = step (int64 j, bool d, t) => (bool on, u) {
                on = Identity(d) p = MatMul(t, w) q = Add(p, e) r = Add(q, x) u = Tanh(r) }>
            total = ReduceSum<keepdims=0>(inner) flag = Greater(total, zero)
            next = If(flag) <then_branch = a () => (f) { f = Mul(inner, e) },
                             else_branch = b () => (g) { g = Neg(inner) }>""",
            trips=between(0, 5),
        ),
    ),
    "a state that grows": (
        1,
        looping(
            "trips, yes, x",
            "y",
            "s",
            "next",
            "go = Identity(c) e = Sin(s) next = Concat<axis=0>(x, e)",
            trips=between(0, 5),
        ),
    ),
    "a state that grows until the data says stop": (
        None,
        looping(
            '"", yes, x',
            "y rows",
            "s",
            "next, sum",
            """e = Abs(x) next = Concat<axis=0>(s, e)
            sum = ReduceSum<keepdims=0>(next) go = Less(sum, limit)""",
        ),
    ),
}


@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize("name", LOOPS)
def test_loops(load, name, fuse):
    stages, net = LOOPS[name]
    check_seeds(lambda net: load(net, fuse=fuse), net, stages, n=3)


def test_one_lowering_serves_any_number_of_iterations(load):
    assert check(load, LOOPS["for each row"][1], {"n": 3}, {"n": 3000}, {"n": 40}, slack=100) == 1


def test_a_loop_that_never_starts(load):
    net = growing("trips", True, trips=np.array(5), yes=Input(BOOL, (), lambda *_: False))
    request = net.request(n=3)
    y, rows = Runner(load(net)).run(request)
    np.testing.assert_array_equal(y, request["x"])
    assert rows.shape == (0, 3, 8)


def test_a_loop_with_only_a_trip_count_ignores_its_condition(load):
    net = looping('trips, "", one', "y", "s", "t", "t = Add(s, i) go = Not(c)", trips=np.array(20))
    assert Runner(load(net)).run(net.request(n=1))[0] == 1 + sum(range(20))


def test_short_loops_in_one_another_are_not_all_written_out(load):
    depth, body = 7, "t0 = Add(s0, one)"
    for n in range(1, depth + 1):
        inner = f"g (i{n}, c{n}, s{n - 1}) => (d{n}, t{n - 1}) {{ d{n} = Identity(c{n}) {body} }}"
        body = f"t{n} = Loop(trips, yes, s{n}) <body = {inner}>"
    net = Net(body, f"t{depth}", trips=np.array(3), **{f"s{depth}": Input(I64, ())}, **SCALARS)
    model, request = load(net), {f"s{depth}": np.array(5)}
    assert Runner(model).run(request) == [5 + 3**depth]
    assert len(model.plan(request)["launches"]) < 200


def test_sizes_from_one_table_take_no_stage_each(load):
    """PyTorch exports repeat_interleave so."""
    net = looping(
        "count, yes, none",
        "y",
        "s",
        "t",
        """go = Identity(c) r = Gather(x, i) times = Gather(repeats, i) n = Unsqueeze(times, first)
        shape = Concat<axis=0>(n, eight) part = Expand(r, shape) t = Concat<axis=0>(s, part)""",
        """sums = ReduceL1<keepdims=0>(x, last) repeats = Cast<to=7>(sums)
        count = Size(repeats)""",
        none=np.zeros((0, 8), F32),
        first=[0],
        last=[1],
        eight=[8],
    )
    check_seeds(load, net, stages=3, count=2, n=70)


def test_a_large_state(load):
    body = "t = Add(s, x) go = Identity(c) row = Neg(s)"
    x = between(-9, 9, 70001, dtype=F16)
    check(load, looping("trips, yes, x", "y rows", "s", "t, row", body, trips=np.array(9), x=x))


def convolving():
    body = """go = Identity(c) p = Conv<pads=[1, 1, 1, 1]>(s, w) q = Add(p, x) t = Tanh(q)
        row = MatMul(t, m)"""
    return looping(
        "trips, yes, x",
        "y rows",
        "s",
        "t, row",
        body,
        trips=np.array(10),
        x=Input(F16, ("n", 64, 16, 16)),
        w=Weight(F16, (64, 64, 3, 3), normal(0.02)),
        m=matrix(F16, 16, 64),
    )


@pytest.mark.parametrize("backends", ["reprise", "cudnn,cublaslt"])
def test_each_backend_runs_in_a_body(load, backends):
    net = convolving()
    check(lambda net: load(net, backends=backends), net, {"n": 2}, {"n": 2}, slack=8)


@needs_gpu
def test_a_loop_and_its_next_stage_are_tuned(load_on):
    halves = {"x": Input(F16, ("n", 64)), "w": matrix(F16, 64, 64), "limit": np.array(40, F16)}
    net = growing("trips", True, trips=np.array(22), **halves)
    runner, request = Runner(load_on("cuda", net)), net.request(n=64)
    assert runner.tune(request, 2)["problems"]
    assert_all_close(runner.run(request), net.expected(request), slack=8)


def test_a_profile_of_a_loop_ends(load):
    net = LOOPS["nested"][1]
    report = Runner(load(net)).profile(net.request(n=3) | {"trips": np.array(3)})
    assert primitives(report).count("control") == 7


def countdown():
    """Counts down to 0, so it is endless from a negative start."""
    body = "t = Sub(s, one) go = Cast<to=9>(t)"
    return looping('"", yes, x', "y", "s", "t", body, x=Input(I64, ()))


def test_an_endless_loop_is_cancelled(load):
    runner = Runner(load(countdown()))
    start = {"x": np.array(-1)}
    runner.submit(start)
    assert runner.poll() == Status.PENDING
    runner.cancel()
    with fails_with(Status.CANCELLED, "was cancelled"):
        runner.wait()
    assert runner.run({"x": np.array(100)}) == [0]


def test_an_endless_loop_times_out(load):
    runner = Runner(load(countdown(), timeout_ms=200))
    with fails_with(Status.CANCELLED, "timed out after 200 ms"):
        runner.run({"x": np.array(-1)})
    assert runner.run({"x": np.array(20)}) == [0]


def test_a_request_that_ended_in_time_may_be_waited_for_late(load):
    runner = Runner(load(countdown(), timeout_ms=200))
    start = {"x": np.array(20)}
    runner.submit(start)
    threading.Event().wait(0.4)
    assert runner.wait() == Status.OK


def test_an_endless_loop_of_stages_times_out(load):
    net = LOOPS["a state that grows until the data says stop"][1]
    with fails_with(Status.CANCELLED, "timed out"):
        Runner(load(net, timeout_ms=50)).run({"x": np.zeros((3, 8), F32)})


def test_a_fault_ends_an_endless_loop(load):
    net = looping('"", yes, w', "y", "s", "t", "r = Gather(x, i) t = Add(s, r) go = Identity(c)")
    with fails_with(Status.BAD_REQUEST, "out of range"):
        Runner(load(net)).run(net.request(n=5))


SCAN = """total, y = Scan(%s) <num_scan_inputs=1,
    body = step (float[2] sum, float[2] row) => (float[2] next, float[2] out) {
        next = Add(sum, row) out = Mul(next, row) }>"""


def test_a_scan_of_any_length(load):
    net = Net(SCAN % "first, x", "total y", first=floats(2), x=floats("n", 2))
    assert check(load, net, {"n": 3}, {"n": 5000}, {"n": 20}) == 1


def test_a_scan_of_a_batch_with_lengths(load):
    tensors = {"lengths": [12, 1, 5], "first": floats(3, 2), "x": floats(3, 12, 2)}
    check(load, Net(SCAN % "lengths, first, x", "total y", opset=8, **tensors))


@needs_nvrtc
def test_control_kernels_compile(load_on):
    net = LOOPS["nested"][1]
    plan = load_on("cpu", net).plan(net.request(n=3), "sm_90", compile=True)
    assert {"if", "loop", "end loop"} <= {launch["kernel"] for launch in plan["launches"]}
