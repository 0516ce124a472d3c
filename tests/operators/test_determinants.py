import numpy as np
import pytest

from engine.nets import F32, Input

from .support import Net, check, floats


@pytest.mark.parametrize("order", [0, 1, 2, 7])
def test_batches_of_matrices(load, order):
    net = Net("y = Det(x)", oracle=lambda x: np.linalg.det(x), x=floats(2, "n", order, order))
    assert check(load, net, {"n": 3}, {"n": 50}) == 1


@pytest.mark.parametrize(
    ("matrix", "wanted"),
    [
        ([[0, 1, 0], [0, 0, 1], [1, 0, 0]], 1),
        ([[0, 2, 0], [3, 0, 0], [0, 0, 1]], -6),
        ([[0, 1, 2], [0, 3, 4], [0, 5, 6]], 0),
        (np.diag([2.0**100, 2.0**100, 2.0**-120]), 2.0**80),
    ],
)
def test_zero_pivots_and_extreme_scales(load, matrix, wanted):
    x = Input(F32, (3, 3), lambda *_: matrix)
    check(load, Net("y = Det(x)", oracle=lambda x: np.array(wanted), x=x))
