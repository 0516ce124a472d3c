"""Assignments through a mask or a slice, as PyTorch's exporter writes them."""

import numpy as np
import pytest

from engine.binding import Runner, Status
from engine.checks import fails_with, primitives
from engine.nets import BOOL, F32, I64, Input, Weight, integers, matrix, scalar

from .support import Net, check, floats

# out[mask] = f(x[mask]), with a NonZero for each use of the mask.
MASKED = """
    found = NonZero(mask) at = Transpose(found) rows = GatherND(x, at)
    {}
    again = NonZero(mask) to = Transpose(again) y = ScatterND(out, to, f)"""
COUNT = "shape = Shape(rows) count = Gather(shape, zero) "
CONSTANTS = {
    "zero": scalar(I64, 0),
    "one": scalar(I64, 1),
    "few": scalar(I64, 5),
    "first": [0],
    "second": [1],
    "backwards": [-1],
    "far": [-(2**62)],
    "w": matrix(F32, 4, 4),
    "scale": Weight(F32, (4,)),
}


def masked(work, share=0.5, outputs="y", **tensors):
    mask = Input(BOOL, (2, "n"), lambda rng, size: rng.random(size) < share)
    given = {"mask": mask, "x": floats(2, "n", 4), "out": floats(2, "n", 4)}
    return Net(MASKED.format(work), outputs, **CONSTANTS | given | tensors)


def stages(load, net):
    return load(net).plan(net.request(n=9), "cpu")["stages"]


ROW_BY_ROW = {
    "arithmetic": "f = Exp(rows)",
    "along_rows": "s = Softmax(rows) c = CumSum(s, one) m = ReduceMax(c, second) f = Div(c, m)",
    "norm": "f = LayerNormalization(rows, scale)",
    "reversed_rows": "f = Slice(rows, backwards, far, second, backwards)",
    "turned": "t = Transpose(rows) s = Softmax<axis = 0>(t) f = Transpose(s)",
    "filled": "shape = Shape(rows) f = Expand(scale, shape)",
    "reading_coordinates": "c = Cast<to = 1>(at) s = ReduceSum(c, second) f = Add(rows, s)",
    "column_assigned": COUNT + "r = Range(zero, count, one) column = Unsqueeze(r, second) "
    "size = Shape(column) ones = Expand(one, size) grid = Concat<axis = 1>(column, ones) "
    "sums = ReduceSum<keepdims = 0>(rows, second) f = ScatterND(rows, grid, sums)",
}
ACROSS_ROWS = {
    "softmax": "f = Softmax<axis = 0>(rows)",
    "running_sum": "f = CumSum(rows, zero)",
    "mean": "m = ReduceMean(rows, first) f = Sub(rows, m)",
    "reversed": "f = Slice(rows, backwards, far, first, backwards)",
    "count": COUNT + "c = Cast<to = 1>(count) f = Div(rows, c)",
    "row_number": COUNT + "r = Range(zero, count, one) c = Cast<to = 1>(r) "
    "column = Unsqueeze(c, second) f = Add(rows, column)",
    "choice_by_count": COUNT + "many = Greater(count, few) n = Neg(rows) f = Where(many, rows, n)",
    "dealt_out": "t = Transpose(rows) shape = Shape(rows) f = Reshape(t, shape)",
    "too_costly": "f = MatMul(rows, w)",
}


@pytest.mark.parametrize("work", ROW_BY_ROW.values(), ids=ROW_BY_ROW)
def test_work_row_by_row_ends_no_stage(load, work):
    net = masked(work)
    assert stages(load, net) == 1
    assert check(load, net, {"n": 9}, {"n": 300}) == 1


@pytest.mark.parametrize("work", ACROSS_ROWS.values(), ids=ACROSS_ROWS)
def test_other_work_waits_once_for_the_count(load, work):
    net = masked(work)
    assert stages(load, net) == 2
    check(load, net, {"n": 9}, {"n": 3})


@pytest.mark.parametrize("share", [0, 1])
def test_no_rows_and_all_rows(load, share):
    check(load, masked("f = Exp(rows)", share), {"n": 9}, {"n": 0})


def test_picked_rows_that_are_wanted_elsewhere(load):
    net = masked("f = Exp(rows)", outputs="y rows")
    assert stages(load, net) == 2
    check(load, net, {"n": 9})


def test_rows_that_go_back_through_another_mask(load):
    net = masked("f = Exp(rows) other = Slice(mask, backwards, far, second, backwards)")
    net.body = net.body.replace("again = NonZero(mask)", "again = NonZero(other)")
    assert stages(load, net) == 3
    check(load, net, {"n": 9})


@pytest.mark.parametrize(
    ("work", "fault"),
    [
        ("f = GatherElements<axis = 1>(rows, numbers)", "out of range"),
        ("q = Div(numbers, numbers) f = Cast<to = 1>(q)", "divided by zero"),
    ],
)
def test_only_picked_rows_can_fail_a_request(load, work, fault):
    net = masked(f"numbers = GatherND(k, at) {work}", k=Input(I64, (2, "n", 4), integers(1, 4)))
    request = net.request(n=9)
    bad = 7 if fault == "out of range" else 0
    request["k"][~request["mask"]], request["x"][~request["mask"]] = bad, np.nan
    assert stages(load, net) == 1
    runner = Runner(load(net))
    np.testing.assert_array_equal(runner.run(request)[0], net.expected(request)[0])
    request["mask"][:] = True
    with fails_with(Status.BAD_REQUEST, fault):
        runner.run(request)


def grid(*axes):
    return np.stack(np.meshgrid(*axes, indexing="ij"), -1).astype(I64)


@pytest.mark.parametrize(
    ("indices", "is_slice"),
    [
        (grid([2]), True),
        (grid([0, 1, 2, 3], [-1]), True),
        (grid([1, 2], [1, 3]), True),
        (grid([-3, -2], [0, 2, 4], [1]), True),
        (grid([1, 2], [0, 1, 2]).transpose(1, 0, 2), True),
        (grid([-1, 0], [1]), False),  # it wraps round
        (grid([0, 1, 3], [1]), False),
        (grid([2, 1], [1]), False),
        (np.array([[0, 0], [1, 1], [2, 2]]), False),
    ],
)
def test_a_stored_grid_is_a_slice(load, indices, is_slice):
    shape = (*indices.shape[:-1], *(4, 6, "n")[indices.shape[-1] :])
    net = Net("y = ScatterND(x, at, u)", x=floats(4, 6, "n"), at=indices, u=floats(*shape))
    assert ("scatter" not in primitives(load(net).plan(net.request(n=3), "cpu"))) == is_slice
    check(load, net, {"n": 3}, {"n": 2})


def test_a_slice_beyond_the_data_fails(load):
    net = Net("y = ScatterND(x, at, u)", x=floats("n"), at=grid([1, 2, 3]), u=floats(3))
    runner = Runner(load(net))
    runner.run(net.request(n=4))
    with fails_with(Status.BAD_REQUEST, "out of range"):
        runner.run(net.request(n=3))
