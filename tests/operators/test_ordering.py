"""Scans, sorts and scatters, at sizes that take many passes."""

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
