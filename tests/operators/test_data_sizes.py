"""Sizes that depend on data, each of which ends a stage."""

import numpy as np
import pytest

from engine.binding import Buffer, Runner, Status
from engine.checks import assert_all_close, fails_with
from engine.nets import BOOL, F16, F32, I32, I64, Input, Weight, matrix

from .support import Net, between, check, f32, floats


def sparse(share, *shape, dtype=F32):
    return Input(dtype, shape, lambda rng, size: rng.random(size) < share)


@pytest.mark.parametrize("dtype", [F32, BOOL, I64])
@pytest.mark.parametrize("share", [0, 0.3, 1])
def test_non_zero(load, dtype, share):
    net = Net("y = NonZero(x)", x=sparse(share, 3, "n", 5, dtype=dtype))
    check(load, net, {"n": 7}, {"n": 2000}, {"n": 0})


def test_non_zero_counts_nan_but_not_negative_zero(load):
    check(load, Net("y = NonZero(x)", x=Input(F32, (4,), lambda *_: [-0.0, np.nan, 0, 1e-40])))


def test_non_zero_of_a_scalar_has_no_coordinates(load):
    check(load, Net("y = NonZero(x)", oracle=lambda x: np.zeros((0, 1), I64), x=floats()))


@pytest.mark.parametrize(("attribute", "length"), [("", 20), ("<axis=0>", 4), ("<axis=-1>", 5)])
def test_compress(load, attribute, length):
    net = Net(f"y = Compress{attribute}(x, c)", x=floats(4, 6), c=sparse(0.6, length, dtype=BOOL))
    check(load, net)


def test_compress_beyond_the_axis(load):
    net = Net("y = Compress(x, c)", x=floats(4), c=sparse(1, 5, dtype=BOOL))
    with fails_with(Status.BAD_REQUEST, "out of range"):
        Runner(load(net)).run(net.request())


def numpy_unique(axis, is_sorted):
    def oracle(x):
        y, first, inverse, counts = np.unique(x, True, True, True, axis=axis)
        order = np.arange(len(first)) if is_sorted else np.argsort(first)
        return y.take(order, axis), first[order], np.argsort(order)[inverse.ravel()], counts[order]

    return oracle


@pytest.mark.parametrize("is_sorted", [0, 1])
@pytest.mark.parametrize(
    ("axis", "shape", "high"),
    [(None, ("n", 2), 90), (0, ("n", 3), 2), (1, (3, "n", 4), 1)],
)
@pytest.mark.parametrize("dtype", [F16, I32])
def test_unique(load, dtype, axis, shape, high, is_sorted):
    attributes = f"sorted={is_sorted}" + ("" if axis is None else f", axis={axis}")
    net = Net(
        f"y, first, inverse, counts = Unique<{attributes}>(x)",
        "y first inverse counts",
        oracle=numpy_unique(axis, is_sorted),
        x=between(-high, high, *shape, dtype=dtype),
    )
    check(load, net, {"n": 1500}, {"n": 9}, {"n": 1}, {"n": 0})


@pytest.mark.parametrize("centred", [0, 1])
@pytest.mark.parametrize(("most", "least_score"), [(1000, -9), (7, 0.5), (0, 0), (5, 9)])
def test_non_max_suppression(load, centred, most, least_score):
    net = Net(
        f"y = NonMaxSuppression<center_point_box={centred}>(boxes, scores, most, overlap, least)",
        boxes=Input(F32, (2, "n", 4), lambda rng, shape: rng.random(shape)),
        scores=floats(2, 3, "n"),
        most=[most],
        overlap=f32(0.3),
        least=f32(least_score),
    )
    check(load, net, {"n": 1100}, {"n": 33}, {"n": 1})


def durations():
    """As a voice does: each token is repeated for as many frames as the model predicts."""
    return Net(
        """hidden = MatMul(x, w)
        energy = ReduceL1<keepdims=0>(hidden, last)
        lengths = Ceil(energy)
        ends = CumSum(lengths, zero)
        total = ReduceSum<keepdims=0>(lengths)
        count = Cast<to=7>(total)
        limit = Cast<to=1>(count)
        frames = Range(from, limit, by)
        column = Unsqueeze(frames, last)
        before = Less(column, ends)
        path = Cast<to=1>(before)
        y = MatMul(path, hidden)""",
        x=floats("n", 8),
        w=matrix(F32, 8, 4),
        last=[-1],
        zero=np.array(0),
        by=np.array(1, F32),
        **{"from": np.array(0, F32)},
    )


def test_new_sizes_from_data_need_no_new_lowering(load):
    assert check(load, durations(), {"n": 9}, {"n": 30}, {"n": 14}) == 2


def test_a_repeated_request_builds_and_allocates_nothing(load):
    net = durations()
    model = load(net)
    runner = Runner(model)
    requests = [net.request(seed, n=12) for seed in range(4)]
    for request in requests:
        runner.prepare(request)
        runner.run(request)
    before = model.counters()
    for request in requests:
        assert_all_close(runner.run(request), net.expected(request))
    assert model.counters() == before | {"replays": before["replays"] + len(requests)}


def test_a_later_stage_does_not_repeat_a_product(load):
    net = durations()
    plan = load(net).plan(net.request(n=9), "cpu")
    assert (plan["stages"], plan["complete"]) == (2, True)
    assert [entry["stage"] for entry in plan["launches"] if entry["primitive"] == "gemm"] == [0, 1]


def test_shapes_alone_reach_only_the_first_stage(load):
    net = durations()
    model = load(net, strict_shapes=True)
    runner = Runner(model)
    shapes = {"x": Buffer(F32, (9, 8))}
    assert model.plan(shapes)["complete"] is False
    runner.prepare(shapes)
    with fails_with(Status.BAD_REQUEST, "depend on the inputs' values"):
        runner.output_shapes(shapes)
    request = net.request(n=9)
    assert_all_close(runner.run(request), net.expected(request))


def test_a_profile_covers_each_stage(load):
    net = durations()
    report = Runner(load(net)).profile(net.request(n=9))
    assert {entry["stage"] for entry in report["launches"]} == {0, 1}
    assert report["total_us"] == pytest.approx(sum(entry["us"] for entry in report["launches"]))


def test_one_size_from_data_after_another(load):
    net = Net(
        """positive = Greater(x, zero)
        kept = Compress(x, positive)
        mean = ReduceMean<keepdims=0>(kept)
        large = Greater(kept, mean)
        at = NonZero(large)
        picked = Gather(kept, at)
        scaled = Mul(x, scale)
        y = Add(picked, mean)""",
        "y scaled at x",
        x=floats("n"),
        zero=np.array(0, F32),
        scale=Weight(F32, ()),
    )
    assert check(load, net, {"n": 50}, {"n": 300}, {"n": 41}) == 3


def test_a_fill_after_a_stage_is_not_read_back(load):
    net = Net(
        """at = NonZero(x) n = Shape<start=1>(at) ones = ConstantOfShape<value=int64[1] {1}>(n)
        parts = SplitToSequence<axis=1>(at, ones) y = ConcatFromSequence<axis=0>(parts)""",
        x=sparse(0.5, 200),
    )
    check(load, net)
    assert load(net).plan(net.request())["stages"] == 2


def test_a_bad_size_fails_that_request_alone(load):
    net = Net(
        "n = ReduceSum(counts) y, i = TopK(x, n)", "y i", counts=between(1, 3, 100), x=floats(400)
    )
    runner = Runner(load(net))
    request = net.request()
    with fails_with(Status.BAD_REQUEST, "k is 500"):
        runner.run(request | {"counts": np.full(100, 5)})
    assert_all_close(runner.run(request), net.expected(request))


def test_a_range_of_floats_from_data(load):
    net = Net(
        "top = ReduceMax<keepdims=0>(x) y = Range(start, top, step)",
        x=floats("n"),
        start=np.array(-1.5, F32),
        step=np.array(0.25, F32),
    )
    assert check(load, net, {"n": 3}, {"n": 1000}) == 2
