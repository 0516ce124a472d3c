"""Operators and attributes that only early files use."""

import numpy as np
import pytest

from engine.nets import F32, Weight, normal

from .support import Net, check, floats

STATISTICS = {name: Weight(F32, (3, 5, 6), normal(0.1, 1)) for name in "abcd"}


@pytest.mark.parametrize(
    "node",
    [
        "Affine<alpha = 2.0, beta = -1.0>(x)",
        "Crop<border = [1, 0, 2, 3]>(x)",
        "Crop<border = [2, 1, 0, 0], scale = [2, 3]>(x)",
        "DynamicSlice(x, starts, ends, axes)",
        "ImageScaler<scale = 0.5, bias = [1.0, 2.0, 3.0]>(x)",
        "ParametricSoftplus<alpha = 2.0, beta = 0.5>(x)",
        "Scale<scale = 3.0>(x)",
        "ScaledTanh<alpha = 2.0, beta = 0.5>(x)",
        "BatchNormalization<spatial = 0>(x, a, b, c, d)",
    ],
)
def test_against_onnx_runtime(load, node):
    tensors = {"x": floats("n", 3, 5, 6), "starts": [1], "ends": [-2], "axes": [3], **STATISTICS}
    check(load, Net(f"y = {node}", opset=7, **tensors), {"n": 2})


def test_upsample_at_opset_6(load):
    def oracle(x):
        return np.repeat(np.repeat(x, 2, axis=2), 3, axis=3)

    body = "y = Upsample<height_scale = 2.0, width_scale = 3.0>(x)"
    check(load, Net(body, oracle=oracle, opset=6, x=floats(1, 2, 3, 4)))
    old = Net(body.replace("<", '<mode = "bilinear", '), opset=6, x=floats(1, 2, 3, 4))
    new = 'y = Upsample<mode = "linear", scales = [1.0, 1.0, 2.0, 3.0]>(x)'
    old.expected = Net(new, opset=7, x=floats(1, 2, 3, 4)).expected
    check(load, old)
