"""Forms that the standard allows and its own cases leave out."""

import numpy as np

from engine.binding import Runner
from engine.nets import F32, Weight, normal

from .support import Net, between, check, f32, floats


def test_an_integer_exponent_keeps_its_parity(load):
    net = Net("y = Pow(base, exponent)", base=floats(2), exponent=between(0, 1, 2))
    (y,) = Runner(load(net)).run([f32(-1, -1), np.int64([2**24 + 1, 2**24 + 2])])
    assert y.tolist() == [-1, 1]


def test_batch_normalisation_of_one_axis(load):
    statistics = {name: Weight(F32, (1,), normal(0.1, 1)) for name in "abcd"}
    check(load, Net("y = BatchNormalization(x, a, b, c, d)", x=floats(5), **statistics))
