import numpy as np
import pytest

from engine.nets import F32, Input

from .support import Net, check, floats


def regions(rng, shape):
    """Some are inside out, and some reach beyond the image."""
    return np.column_stack([rng.integers(0, 2, shape[0]), rng.uniform(-8, 45, (shape[0], 4))])


@pytest.mark.parametrize("bins", [[1, 1], [3, 2]])
def test_max_roi_pool(load, bins):
    net = Net(
        f"y = MaxRoiPool<pooled_shape={bins}, spatial_scale=0.5>(x, boxes)",
        opset=21,
        x=floats(2, 3, 16, 19),
        boxes=Input(F32, ("n", 5), regions),
    )
    assert check(load, net, {"n": 40}, {"n": 7}) == 1
