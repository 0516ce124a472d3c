"""Deep nests of subgraphs. If each level doubled the work of lowering, these would never end."""

import numpy as np
import pytest

from engine.binding import Runner, Status
from engine.checks import assert_all_close, fails_with, primitives

from .support import Net, floats

DEPTH = 28
# Each level makes `y#` from `@`. Its body has `s#`, from which the level below, `...`, makes `$`.
LEVELS = {
    "loop": """y# = Loop(trips, yes, @) <body = b (int64 i#, bool c#, float[] s#) => (c#, t#) {
        ... t# = Concat<axis = 0>($, x) }>""",
    "loop on data": """y# = Loop(, yes, @) <body = b (int64 i#, bool c#, float[] s#) => (d#, t#) {
        ... t# = Concat<axis = 0>($, x)
        m# = ReduceMax<keepdims = 0>(t#) d# = Greater(m#, large) }>""",
    "scan": """y# = Scan(@, rows) <num_scan_inputs = 1, body = b (float[] s#, float[] r#) => (t#) {
        ... t# = Concat<axis = 0>($, r#) }>""",
    "if": """n# = Size(@) c# = Greater(n#, none) y# = If(c#) <
        then_branch = a () => (t#) { s# = Identity(@) ... t# = Concat<axis = 0>($, x) },
        else_branch = b () => (u#) { u# = Neg(@) }>""",
    "if on data": """m# = ReduceMax<keepdims = 0>(@) c# = Less(m#, large) y# = If(c#) <
        then_branch = a () => (t#) { s# = Identity(@) ... t# = Concat<axis = 0>($, x) },
        else_branch = b () => (u#) { u# = Neg(@) }>""",
    "map": """q# = SequenceConstruct(@) p# = SequenceMap(q#) <body = b (float[] s#) => (t#) {
        ... t# = Concat<axis = 0>($, x) }> y# = SequenceAt(p#, none)""",
}


def nest(kinds, innermost="y0 = Sin(s1)", depth=DEPTH, trips=1):
    body = innermost
    for level in range(1, depth + 1):
        text = LEVELS[kinds[level % len(kinds)]].replace("#", str(level))
        text = text.replace("@", "x" if level == depth else f"s{level + 1}")
        body = text.replace("$", f"y{level - 1}").replace("...", body)
    return Net(
        body,
        f"y{depth}",
        x=floats(2),
        rows=np.ones((1, 2), np.float32),
        trips=np.array(trips),
        yes=np.array(True),
        none=np.array(0),
        large=np.array(99, np.float32),
    )


@pytest.mark.parametrize(
    "kinds", [*([kind] for kind in LEVELS), ["loop", "if"], ["scan", "map", "loop", "if on data"]]
)
def test_a_state_that_grows_at_each_level(load, kinds):
    net = nest(kinds)
    request = net.request()
    x = request["x"]
    added = [[1, 1] if kinds[level % len(kinds)] == "scan" else x for level in range(1, DEPTH + 1)]
    assert_all_close(Runner(load(net)).run(request), [np.concatenate([np.sin(x), *added])])


@pytest.mark.parametrize("kind", ["loop", "scan"])
def test_a_size_from_data_at_the_bottom(load, kind):
    net = nest([kind], "keep = Less(s1, large) y0 = Compress(s1, keep)")
    request = net.request()
    (y,) = Runner(load(net)).run(request)
    assert y.shape == (2 + 2 * DEPTH,)
    assert_all_close([y[:2]], [request["x"]])


@pytest.mark.parametrize("kind", ["loop", "scan"])
def test_a_fault_at_the_bottom(load, kind):
    net = nest([kind], "y0 = Add(s1, trips)")
    with fails_with(Status.INVALID_MODEL, "must have one dtype"):
        Runner(load(net)).run(net.request())


def test_a_nest_with_too_many_iterations_is_refused(load_on):
    net = nest(["loop"], "y0 = Identity(s1)", trips=2)
    with fails_with(Status.UNSUPPORTED, "nested loops that unroll to over"):
        Runner(load_on("cpu", net)).run(net.request())


def test_an_inner_loop_stays_a_loop_once_the_outer_one_is_unrolled(load):
    """The inner one takes a slice whose length is the outer one's iteration."""
    net = Net(
        """y = Loop(three, yes, x) <body = a (int64 i, bool c, float[] s) => (c, t) {
            t = Loop(many, yes, s) <body = b (int64 j, bool d, float[] u) => (d, v) {
                end = Unsqueeze(i, start) part = Slice(x, start, end)
                total = ReduceSum(part) v = Add(u, total) }> }>""",
        x=floats(4),
        three=np.array(3),
        many=np.array(2100),
        yes=np.array(True),
        start=[0],
    )
    model, request = load(net), net.request()
    assert primitives(model.plan(request)).count("control") == 6
    assert_all_close(Runner(model).run(request), net.expected(request), slack=2100)
