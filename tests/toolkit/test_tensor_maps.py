import ctypes as c

import numpy as np
import pytest

from engine.binding import Status

from .binding import LONGS, Pool, device_named, longs, refused, rp, struct

Options = struct(
    struct_size=c.c_size_t, swizzle=c.c_uint32, promotion=c.c_uint32, nan=c.c_int, steps=LONGS
)
Map = c.c_uint64 * 16
VALUES = np.arange(2 * 5 * 6 * 32, dtype=np.float32).reshape(2, 5, 6, 32) + 1


def tiled(x, box, into=None, **options):
    rp.tensor_map_tiled(x, longs(box), c.byref(Options(**options)), into)


def im2col(x, lower, upper, channels, pixels, into=None):
    rp.tensor_map_im2col(x, longs(lower), longs(upper), channels, pixels, None, into)


RULES = {
    "1 to 5 axes, not 0": lambda new: tiled(new([]), []),
    "1 to 5 axes, not 6": lambda new: tiled(new([4] * 6), [4] * 6),
    "lies 4 bytes past": lambda new: tiled(new([8]).slice(0, 1, 4), [4]),
    "last axis to be contiguous": lambda new: tiled(new([4, 4]).transpose(1, 0), [4, 4]),
    "that of axis 0 is 20 bytes": lambda new: tiled(new([4, 5]), [4, 4]),
    "that of axis 0 is -16 bytes": lambda new: tiled(new([4, 4]).slice(0, 3, 4, -1), [4, 4]),
    "but axis 0 has 0": lambda new: tiled(new([0, 4]), [4, 4]),
    "1 to 256 elements on each axis": lambda new: tiled(new([4, 4]), [257, 4]),
    "3 elements of float32 are 12": lambda new: tiled(new([4]), [3]),
    "steps from 1 to 8": lambda new: tiled(new([4, 4]), [4, 4], steps=longs([9, 1])),
    "swizzles 32, 64 or 128": lambda new: tiled(new([4]), [4], swizzle=16),
    "the tile's are 64 bytes": lambda new: tiled(new([16]), [16], swizzle=32),
    "promotes 64, 128 or 256": lambda new: tiled(new([4]), [4], promotion=32),
    "NaN, not int32": lambda new: tiled(new([4], np.int32), [4], nan=1),
    "3 to 5 axes, not 2": lambda new: im2col(new([4, 4]), [], [], 4, 4),
    "1 to 1024 pixels": lambda new: im2col(new([1, 4, 4]), [0], [0], 4, 1025),
    "corners from -128 to 127": lambda new: im2col(new([1, 4, 4, 4]), [0, -129], [0, 0], 4, 4),
    "leave none on axis 1": lambda new: im2col(new([1, 4, 4]), [0], [-4], 4, 4),
}


@pytest.mark.parametrize("message", RULES)
def test_each_rule_is_told_in_words(message):
    with refused(message):
        RULES[message](Pool(device_named("cpu")).empty)


def test_the_rules_need_no_gpu_but_a_map_does():
    x = Pool(device_named("cpu")).empty([8, 8])
    tiled(x, [8, 8], swizzle=32, promotion=64, nan=1)
    with refused("not on cpu", Status.UNSUPPORTED):
        tiled(x, [8, 8], Map())


@pytest.fixture
def load(kernels, memory):
    def load(encoded, shape, is_im2col, corner):
        out = memory.empty(shape)
        call = kernels.load_tile(out, encoded, 4 * out.info.count, is_im2col, *corner[::-1])
        rp.kernel_launch(call, None)
        return out.numpy()

    return load


@pytest.mark.parametrize("fill", [0, np.nan])
def test_a_tile_of_a_view_with_its_border(memory, load, fill):
    view, encoded = memory.put(VALUES).slice(2, 1, 3, 2), Map()
    tiled(view, [1, 4, 4, 8], encoded, nan=int(np.isnan(fill)))
    padded = np.pad(VALUES[:, :, 1::2], [(0, 0), (1, 0), (0, 1), (0, 0)], constant_values=fill)
    tile = load(encoded, [1, 4, 4, 8], 0, [1, -1, 0, 4])
    np.testing.assert_array_equal(tile, padded[1:, :4, :, 4:12])


def test_steps_and_the_swizzle(memory, load):
    x, encoded = memory.put(VALUES), Map()
    tiled(x, [1, 4, 4, 32], encoded, steps=longs([1, 2, 1, 1]), swizzle=128, promotion=128)
    rows = VALUES[0, 0:4:2, :4].reshape(8, 8, 4)
    swizzled = [[rows[row, chunk ^ row] for chunk in range(8)] for row in range(8)]
    np.testing.assert_array_equal(load(encoded, [8, 8, 4], 0, [0] * 4), swizzled)


def test_im2col_walks_a_windows_positions(memory, load):
    x, encoded = memory.put(VALUES), Map()
    im2col(x, [-1, 0], [-1, -2], 8, 30, encoded)
    positions = np.pad(VALUES, [(0, 0), (1, 0), (0, 0), (0, 0)])[:, :5, :4, :8]
    tile = load(encoded, [30, 8], 1, [0, -1, 0, 0])
    np.testing.assert_array_equal(tile, positions.reshape(-1, 8)[:30])
