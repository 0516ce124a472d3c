import ctypes as c
import itertools
import threading

import ml_dtypes
import numpy as np
import pytest

from engine.binding import Status
from engine.nets import BF16, code

from .binding import Kind, Pool, array, callback, create, device_named, longs, ranked, refused, rp

NUMBERS = [np.bool_, np.uint8, np.int16, np.int64, np.float16, BF16, np.float32, np.float64]
equal = np.testing.assert_array_equal


@pytest.mark.parametrize("dtype", [*NUMBERS, ml_dtypes.float8_e4m3fn])
def test_filled_arrays(pool, stream, dtype):
    described = (pool, code(dtype), *ranked([3, 5]), stream)
    made = array(rp.array_zeros, *described), array(rp.array_ones, *described)
    for x, value in zip([*made, pool.full([3, 5], 6, dtype, stream)], [0, 1, 6], strict=True):
        assert x.numpy().tobytes() == np.full([3, 5], value).astype(dtype).tobytes()


@pytest.mark.parametrize(
    ("dtype", "bounds"),
    [
        (np.int64, (2**40, 2**40 + 7, 2)),
        (np.float32, (1, -1, -0.25)),
        (np.float64, (0, 1, 0.3)),
        (np.int32, (5, 2, 1)),
    ],
)
def test_arange(pool, stream, dtype, bounds):
    made = array(rp.array_arange, pool, code(dtype), *bounds, stream)
    equal(made.numpy(), np.arange(*bounds).astype(dtype), strict=True)


@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3), (1,) * 9, (70, 33)])
def test_host_data_is_copied_during_the_call(pool, stream, shape):
    values = np.random.default_rng(0).standard_normal(shape, np.float32)
    source = np.array(values)
    described = (code(np.float32), *ranked(shape), source.ctypes.data)
    x = array(rp.array_from_host, pool, *described, stream)
    source.fill(0)
    equal(x.numpy(), values, strict=True)


def random_view(rng, x, values):
    for _ in range(3):
        axes = rng.permutation(3).tolist()
        x, values = x.transpose(*axes), values.transpose(axes)
        start, step = int(rng.integers(values.shape[-1])), int(rng.choice([-2, -1, 1, 1, 2]))
        values = values[..., start::step]
        x = x.slice(-1, start, values.shape[-1], step)
    return x, values


@pytest.mark.parametrize("seed", range(6))
def test_views_read_and_write_as_numpy_does(pool, stream, seed):
    rng = np.random.default_rng(seed)
    values = np.arange(9 * 10 * 11, dtype=np.int32).reshape(9, 10, 11)
    whole = pool.put(values, stream)
    view, expected = random_view(rng, whole, values)
    equal(view.numpy(), expected)
    row = rng.integers(-99, 0, expected.shape[-1]).astype(np.float64)
    rp.array_copy(view, pool.put(row, stream), stream)
    expected[...] = row
    view, expected = random_view(rng, whole, values)
    rp.array_fill(view, 7, stream)
    expected[...] = 7
    equal(whole.numpy(), values)


def test_a_copy_may_overlap(pool, stream):
    x = pool.put(np.arange(5000, dtype=np.int32), stream)
    rp.array_copy(x.slice(0, 1, 4999), x.slice(0, 0, 4999), stream)
    rp.array_copy(x, x.slice(0, 4999, 5000, -1), stream)
    assert x.tolist() == [*range(4998, -1, -1), 0]


@pytest.mark.parametrize(("source", "target"), list(itertools.pairwise([*NUMBERS, np.bool_])))
def test_conversions(pool, source, target):
    values = np.array([0, 1, 2.75, 100]).astype(source)
    made = array(rp.array_to, pool.put(values), pool, code(target), None)
    assert made.numpy().tobytes() == values.astype(target).tobytes()


@pytest.mark.parametrize("on_stream", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("route", list(itertools.product(range(4), repeat=2)), ids=str)
def test_transfers_between_all_kinds_of_memory(gpu, route, dtype, on_stream):
    pools = [Pool(gpu, kind) if kind < 3 else Pool(device_named("cpu")) for kind in route]
    stream = create("stream", gpu, 0) if on_stream else None
    values = np.arange(24, dtype=np.float32).reshape(4, 6)
    source = pools[0].put(values, stream)
    equal(array(rp.array_to, source, pools[1], code(dtype), stream).numpy(), values)
    target = pools[1].full([6, 8], -1, dtype, stream)
    rp.array_copy(target.slice(1, 1, 4, 2), source.transpose(1, 0), stream)
    equal(target.numpy()[:, 1::2], values.T)
    equal(target.numpy()[:, ::2], -1)


def test_reshape_broadcast_and_any_view(pool):
    x = pool.put(np.arange(6, dtype=np.int16))
    assert array(rp.array_reshape, x, *ranked([-1, 2])).tolist() == [[0, 1], [2, 3], [4, 5]]
    windows = array(rp.array_view, x, *ranked([2, 3]), longs([1, 1]), 2)
    assert windows.tolist() == [[2, 3, 4], [3, 4, 5]]
    repeated = array(rp.array_broadcast, x, *ranked([2, 6]))
    x.release()
    assert repeated.tolist() == [[*range(6)]] * 2
    with refused("read-only"):
        rp.array_fill(repeated, 0, None)


def test_wrapped_memory_is_used_in_place_and_released_last():
    values, released = np.zeros([2, 3], np.float32), []
    described = (values.ctypes.data, code(np.float32), *ranked([3, 2]), longs([1, 3]))
    release = callback(lambda: released.append(1))
    x = array(rp.array_wrap, device_named("cpu"), *described, None, release)
    row = x.slice(0, 1, 1)
    x.release()
    rp.array_fill(row, 5, None)
    assert (values.tolist(), released) == ([[0, 5, 0]] * 2, [])
    row.release()
    with refused("'device' is null"):
        array(rp.array_wrap, None, *described, None, release)
    assert released == [1, 1]


def test_wrapped_memory_is_released_only_after_its_work(gpu, kernels, memory, held):
    owner, released = memory.put(np.int32([4])), threading.Event()
    described = (owner.info.data, code(np.int32), *ranked([1]), None)
    x = array(rp.array_wrap, gpu, *described, None, callback(released.set))
    held.hold()
    rp.kernel_launch(kernels.append(x, 2), held.stream)
    x.release()
    assert not released.wait(0.05)
    held.open()
    assert released.wait(10)
    assert owner.tolist() == [42]


def test_host_memory_cannot_pass_for_a_gpus(gpu):
    values = np.zeros(4, np.float32)
    with refused("cuda:0 cannot reach"):
        array(rp.array_wrap, gpu, values.ctypes.data, 1, *ranked([4]), None, None, None)


def test_the_host_can_wait_for_an_arrays_work(gpu, kernels, held):
    x = Pool(gpu, Kind.PINNED).put(np.int32([1]))
    held.hold()
    rp.kernel_launch(kernels.append(x, 2), held.stream)
    threading.Timer(0.05, held.open).start()
    rp.array_use_on(x, None)
    assert x.in_place().tolist() == [12]


WRONG = {
    "negative dimension": lambda pool, x: pool.empty([2, -3]),
    "too many elements": lambda pool, x: pool.empty([2**40, 2**40]),
    "99 is not an rp_dtype": lambda pool, x: array(rp.array_empty, pool, 99, 0, None, None),
    "'shape' is null": lambda pool, x: array(rp.array_empty, pool, 1, 2, None, None),
    "cannot be counted": lambda pool, x: array(rp.array_arange, pool, 1, 0, 1, 0, None),
    "needs data": lambda pool, x: array(rp.array_from_host, pool, 1, *ranked([2]), None, None),
    "axis 2 is out of range": lambda pool, x: x.slice(2, 0, 1),
    "no slice of an axis of 3": lambda pool, x: x.slice(1, 1, 2, 2**62),
    "not an order": lambda pool, x: x.transpose(0, 0),
    "cannot become": lambda pool, x: array(rp.array_reshape, x, *ranked([4, -1])),
    "must be dense": lambda pool, x: array(rp.array_reshape, x.transpose(1, 0), *ranked([6])),
    "cannot be broadcast": lambda pool, x: rp.array_copy(x, pool.empty([2]), None),
    "leaves its storage": lambda pool, x: array(rp.array_view, x, *ranked([6]), longs([1]), 1),
    "are too large": lambda pool, x: array(rp.array_view, x, *ranked([3]), longs([2**62]), 0),
    "has 24 bytes": lambda pool, x: rp.array_read(x, c.create_string_buffer(8), 8),
}


@pytest.mark.parametrize("message", WRONG)
def test_refusals(pool, message):
    with refused(message):
        WRONG[message](pool, pool.empty([2, 3]))


def test_no_strings(pool):
    with refused("cannot hold strings", Status.UNSUPPORTED):
        array(rp.array_empty, pool, 8, 0, None, None)
