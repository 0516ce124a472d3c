import numpy as np
import pytest

from engine.binding import Runner
from engine.checks import assert_all_close
from engine.nets import F32, Input

from .support import Net, between, check, floats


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


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("coordinates", ["half_pixel", "output_half_pixel"])
def test_roi_align_with_as_many_samples_as_each_region_needs(load, mode, coordinates):
    def corners(rng, shape):
        return np.sort(rng.uniform(-1, 21, (shape[0], 2, 2)), axis=1).reshape(shape)

    net = Net(
        f"""y = RoiAlign<mode = "{mode}", output_height = 2, output_width = 3,
            coordinate_transformation_mode = "{coordinates}">(x, boxes, images)""",
        x=floats(2, 3, 20, 20),
        boxes=Input(F32, ("n", 4), corners),
        images=between(0, 2, "n"),
        opset=16,
    )
    runner = Runner(load(net))
    for n in (6, 1, 0):
        request = net.request(n=n)
        assert_all_close(runner.run(request), net.expected(request))
