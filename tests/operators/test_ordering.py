"""Scans, sorts and scatters, at sizes that take several launches."""

import numpy as np
import pytest

from engine.nets import F16, F32, I64, Input

from .support import Net, between, check, floats


@pytest.mark.parametrize("flags", ["", "<exclusive=1>", "<reverse=1>", "<exclusive=1, reverse=1>"])
@pytest.mark.parametrize("axis", [0, 1])
def test_running_sums(load, flags, axis):
    shape = ("n", 3) if axis == 0 else (3, "n")
    net = Net(f"y = CumSum{flags}(x, axis)", x=between(-99, 99, *shape), axis=np.array(axis))
    assert check(load, net, {"n": 5}, {"n": 17}, {"n": 4096}, {"n": 40001}, {"n": 1}) == 1


def test_running_sums_of_halves_are_rounded_once(load):
    check(load, Net("y = CumSum(x, axis)", x=Input(F16, (3000,)), axis=np.array(0)))


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize(("n", "k"), [(8400, 300), (100, 1), (37, 37), (64, 5), (1, 1)])
def test_top_k_keeps_ties_in_order(load, n, k, largest):
    x = between(-50, 50, 2, n, 2, dtype=F32)
    check(load, Net(f"y, i = TopK<axis=1, largest={largest}>(x, k)", "y i", x=x, k=[k]))


def test_top_k_serves_any_axis(load):
    net = Net("y, i = TopK(x, k)", "y i", x=floats("b", "n"), k=[4])
    assert check(load, net, {"b": 2, "n": 100}, {"b": 3, "n": 20000}, {"b": 2, "n": 9}) == 1


@pytest.mark.parametrize("dtype", ["f2", "f8", "i1", "u1", "i4", "u4", "i8", "u8"])
def test_top_k_of_each_dtype(load, dtype):
    def draw(rng, shape):
        if dtype[0] == "f":
            return rng.standard_normal(shape)
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)

    net = Net(
        "y, i = TopK<largest=0>(x, k)",
        "i",
        oracle=lambda x, k: np.argsort(x, kind="stable")[:, :2500],
        x=Input(np.dtype(dtype), (3, 70001), draw),
        k=[2500],
    )
    check(load, net)


@pytest.mark.parametrize(("reduction", "fold"), [("add", np.logical_or), ("mul", np.logical_and)])
def test_scatter_of_booleans(load, reduction, fold):
    def oracle(x, i, u):
        y = x.copy()
        fold.at(y, i, u)
        return y

    x, u = between(0, 2, 90, dtype=bool), between(0, 2, 200, dtype=bool)
    body = f'y = ScatterElements<reduction="{reduction}">(x, i, u)'
    check(load, Net(body, oracle=oracle, x=x, i=between(0, 90, 200), u=u))


def test_top_k_ranks_nan_highest(load):
    x = Input(F32, (5,), lambda *_: [1, np.nan, np.inf, -2, np.nan])
    net = Net("y, i = TopK(x, k)", "i", oracle=lambda **_: np.array([1, 4, 2]), x=x, k=[3])
    check(load, net)


@pytest.mark.parametrize("reduction", ["none", "add", "max", "min"])
@pytest.mark.parametrize("count", [1, 7, 1000])
def test_scatter_elements_with_repeated_targets(load, reduction, count):
    net = Net(
        f'y = ScatterElements<axis=1, reduction="{reduction}">(x, i, u)',
        x=floats(3, 20, 4),
        i=between(-20, 20, 2, count, 3),
        u=floats(2, count, 3),
    )
    check(load, net)


@pytest.mark.parametrize("reduction", ["none", "add"])
def test_scatter_nd(load, reduction):
    def oracle(x, i, u):
        y = x.copy()
        for target, update in zip(i.reshape(-1, 2), u.reshape(-1, 3), strict=True):
            y[tuple(target)] = update + (y[tuple(target)] if reduction == "add" else 0)
        return y

    net = Net(
        f'y = ScatterND<reduction="{reduction}">(x, i, u)',
        oracle=oracle,
        x=between(0, 9, 6, 7, 3),
        i=between(-6, 6, 2, "n", 2),
        u=between(0, 9, 2, "n", 3),
    )
    check(load, net, {"n": 50}, {"n": 3}, {"n": 0})


def test_scatter_at_positions_that_follow_from_sizes(load):
    net = Net(
        """n = Size(u)
        range = Range(zero, n, one)
        i = Unsqueeze(range, last)
        y = ScatterND(x, i, u)""",
        x=floats(300),
        u=floats("n"),
        zero=np.array(0, I64),
        one=np.array(1, I64),
        last=[1],
    )
    assert check(load, net, {"n": 200}, {"n": 130}) == 1
