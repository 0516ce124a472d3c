"""Resizing, sampling, transposed convolutions and pools, beyond the standard's small cases."""

import numpy as np
import pytest

from engine.binding import Runner
from engine.nets import F16, F32, Input, Weight, normal

from .support import Net, between, check, f32, floats

TRANSFORMS = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners"]
SIZES = [{"h": 7, "w": 10}, {"h": 12, "w": 5}]


@pytest.mark.parametrize("transform", [*TRANSFORMS, "asymmetric"])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resize_to_sizes(load, mode, transform):
    net = Net(
        f'y = Resize<mode="{mode}", coordinate_transformation_mode="{transform}">(x, , , sizes)',
        x=floats(2, 3, "h", "w"),
        sizes=[2, 3, 17, 4],
    )
    assert check(load, net, *SIZES) == 1


@pytest.mark.parametrize("dtype", [F32, F16])
@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_resize_by_round_scales_serves_any_size(load, mode, dtype):
    net = Net(
        f'y = Resize<mode="{mode}">(x, , scales)',
        x=Input(dtype, (1, 4, "h", "w")),
        scales=f32(1, 1, 2, 1.5),
    )
    assert check(load, net, *SIZES) == 1


def test_resize_by_inexact_scales(load):
    net = Net(
        'y = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(x, , s)',
        x=floats(1, 2, 9, 10),
        s=f32(1, 1, 1 / 3, 0.7),
    )
    check(load, net)


@pytest.mark.parametrize("scale", [0.2, 0.3, 0.6, 0.7, 1.1, 1.7])
@pytest.mark.parametrize("rounding", ["floor", "ceil"])
def test_a_symmetric_resize_keeps_the_middle_element(load, rounding, scale):
    """By the standard's formula, the middle maps onto the middle exactly, whatever the scale."""
    net = Net(
        'y = Resize<coordinate_transformation_mode="half_pixel_symmetric",'
        f' nearest_mode="{rounding}">(x, , s)',
        x=floats("n"),
        s=f32(scale),
    )
    runner = Runner(load(net))
    odd_sizes = [n for n in range(5, 30, 2) if int(n * scale) % 2 == 1]
    assert odd_sizes
    for size in odd_sizes:
        (y,) = runner.run({"x": np.arange(size, dtype=F32)})
        assert y[len(y) // 2] == size // 2


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_antialiasing_with_a_wide_filter(load, mode):
    net = Net(
        f'y = Resize<mode="{mode}", antialias=1, exclude_outside=1>(x, , , sizes)',
        x=floats(1, 2, 100, 31),
        sizes=[1, 2, 5, 9],
    )
    check(load, net)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize(
    ("opset", "node"),
    [
        (7, "Upsample<mode={}, scales=[1.0, 1.0, 2.0, 3.0]>(x)"),
        (9, "Upsample<mode={}>(x, up)"),
        (10, "Resize<mode={}>(x, down)"),
    ],
)
def test_early_versions_of_resize(load, opset, node, mode):
    tensors = {"x": floats(1, 2, 8, 10), "up": f32(1, 1, 1.5, 2), "down": f32(1, 1, 0.75, 0.6)}
    check(load, Net("y = " + node.format(f'"{mode}"'), opset=opset, **tensors))


@pytest.mark.parametrize(
    ("attributes", "window"),
    [
        ("strides=[2, 2], pads=[1, 1, 1, 1]", (4, 4)),
        ("strides=[2, 3], pads=[1, 0, 2, 1], output_padding=[1, 2], group=2", (3, 5)),
        ("strides=[2, 1], dilations=[3, 2], group=4", (3, 2)),
        ("strides=[4, 4]", (2, 1)),
        ('strides=[2, 2], auto_pad="SAME_LOWER"', (3, 3)),
        ("strides=[8], pads=[4, 4]", (16,)),
        ("strides=[2, 2, 2]", (2, 3, 2)),
    ],
)
def test_transposed_convolution(load, attributes, window):
    groups = int(attributes.partition("group=")[2] or 1)
    net = Net(
        f"y = ConvTranspose<{attributes}>(x, k, b)",
        x=floats(2, 4, *("w", "h", 3)[: len(window)]),
        k=Weight(F32, (4, 3, *window), normal(0.3)),
        b=Weight(F32, (3 * groups,)),
    )
    assert check(load, net, *SIZES) == 1


@pytest.mark.parametrize(
    "attributes",
    [
        "kernel_shape=[13, 13], pads=[6, 6, 6, 6]",
        "kernel_shape=[30, 2], strides=[3, 2], pads=[2, 0, 1, 1], ceil_mode=1",
        "kernel_shape=[3, 3], dilations=[2, 3], pads=[2, 1, 0, 2], strides=[2, 2]",
    ],
)
@pytest.mark.parametrize(
    ("node", "outputs"),
    [
        ("y, i = MaxPool<{}>", "y i"),
        ("y, i = MaxPool<storage_order=1, {}>", "y i"),
        ("y = AveragePool<{}>", "y"),
        ("y = AveragePool<count_include_pad=1, {}>", "y"),
        ("y = LpPool<p=3, {}>", "y"),
    ],
)
def test_pools(load, node, outputs, attributes):
    x = between(-9, 9, 2, 3, 34, 15, dtype=F32)  # with ties
    check(load, Net(node.format(attributes) + "(x)", outputs, x=x))


def test_global_lp_pool(load):
    check(load, Net("y = GlobalLpPool<p=3>(x)", opset=18, x=floats(2, 3, 5, 4)))


@pytest.mark.parametrize("corners", [0, 1])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_grid_sample(load, mode, padding, corners):
    net = Net(
        f'y = GridSample<mode="{mode}", padding_mode="{padding}", align_corners={corners}>(x, g)',
        x=floats(2, 3, "h", "w"),
        g=floats(2, 6, "w", 2),
    )
    assert check(load, net, *SIZES) == 1


def test_roi_align_with_many_samples(load):
    net = Net(
        "y = RoiAlign<output_height=3, sampling_ratio=6, spatial_scale=0.5>(x, r, i)",
        x=floats(2, 3, 9, 8),
        r=np.array([[1, 2, 9, 12], [-5, -5, 30, 9]], F32),
        i=[1, 0],
        opset=16,
    )
    check(load, net)


def test_columns_to_image(load):
    net = Net(
        "y = Col2Im<strides=[2, 3], dilations=[2, 1], pads=[1, 0, 1, 2]>(x, image, block)",
        x=floats(2, 24, 12),
        image=[9, 8],
        block=[3, 4],
    )
    check(load, net)


def test_local_response_normalisation_over_many_channels(load):
    check(load, Net("y = LRN<size=27, alpha=0.5>(x)", x=floats(2, 40, 3, 3)))


def test_group_normalisation_in_opset_18(load):
    def oracle(x, scale, bias):
        rows = x.reshape(2, 3, -1)
        normalised = (rows - rows.mean(2, keepdims=True)) / np.sqrt(rows.var(2, keepdims=True) + 1)
        return (normalised * scale[:, None] + bias[:, None]).reshape(x.shape)

    body = "y = GroupNormalization<num_groups=3, epsilon=1.0>(x, scale, bias)"
    tensors = {"x": floats(2, 6, 5), "scale": floats(3), "bias": floats(3)}
    check(load, Net(body, oracle=oracle, opset=18, **tensors))
