import ctypes as c
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from engine.binding import Model, Runner, Status
from engine.machine import cuda_driver
from engine.nets import F32, Input, Net, code, matrix

from .binding import (
    Handle,
    Kind,
    Pool,
    PoolOptions,
    array,
    create,
    device_named,
    ranked,
    refused,
    result,
    rp,
)

MIB = 1 << 20
IS_MANAGED, PREFERRED_LOCATION_TYPE, ON_DEVICE, ON_NUMA_NODE = 8, 5, 1, 3  # from cuda.h
NET = Net("h = MatMul(x, w)  y = MatMul(h, w)", x=Input(F32, (8, 64)), w=matrix(F32, 64, 64))


def test_statistics_and_the_limit(device, stream):
    pool = Pool(device, limit=3 * MIB)
    first, second = (pool.empty([size * MIB], np.uint8, stream) for size in (2, 1))
    with refused(f"limit of {3 * MIB}", Status.OUT_OF_MEMORY):
        pool.empty([1], np.uint8, stream)
    first.release()
    third = pool.empty([MIB], np.uint8, stream)
    figures = {name: pool[name] for name in ("used", "peak", "allocations", "limit")}
    assert figures == {"used": 2 * MIB, "peak": 3 * MIB, "allocations": 3, "limit": 3 * MIB}
    assert pool["reserved"] >= 2 * MIB
    assert second.info.data != third.info.data


def test_more_than_the_machine_has(pool):
    with refused("", Status.OUT_OF_MEMORY):
        pool.empty([2**50], np.uint8)
    assert pool["used"] == 0
    assert pool.full([2], 3).tolist() == [3, 3]


def test_arrays_outlive_their_pool_and_stream(pool, stream):
    x = pool.full([1000], 2, stream=stream)
    pool.release()
    if stream:
        stream.release()
    assert x.tolist() == [2] * 1000


def test_the_default_pool_ignores_release(device):
    rp.pool_release(rp.device_pool(device))
    made = array(rp.array_ones, rp.device_pool(device), code(F32), *ranked([2]), None)
    assert made.tolist() == [1, 1]


def test_threads_share_a_pool(device, pool):
    def churn(value):
        stream = create("stream", device, 0)
        return all(
            pool.full([99], value, stream=stream).tolist() == [value] * 99 for _ in range(50)
        )

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(churn, range(4)))
    assert pool["allocations"] == 200


@pytest.mark.parametrize("kind", [Kind.DEVICE, Kind.PINNED])
def test_memory_is_kept_until_a_trim(gpu, kind):
    pool = Pool(gpu, kind)
    pool.empty([4 * MIB], np.uint8).release()
    assert (pool["used"], pool["reserved"] >= 4 * MIB) == (0, True)
    rp.pool_trim(pool, 0)
    assert pool["reserved"] == 0


def test_a_stream_reuses_memory_that_its_work_still_holds(gpu, kernels, memory, held):
    seen, other = memory.full([1], 0, np.int32), create("stream", gpu, 0)
    first = memory.put(np.int32([4]), held.stream)
    address = first.info.data
    held.hold()
    rp.kernel_launch(kernels.append(first, 2), held.stream)
    rp.array_copy(seen, first, held.stream)
    first.release()
    second = memory.full([1], 9, np.int32, held.stream)
    third = memory.full([1], 8, np.int32, other)
    assert second.info.data == address != third.info.data
    held.open()
    assert (seen.tolist(), second.tolist(), third.tolist()) == ([42], [9], [8])


@pytest.mark.parametrize("node", [None, 0])
@pytest.mark.parametrize("kind", [Kind.PINNED, Kind.MANAGED])
def test_the_host_and_a_kernel_share_memory(gpu, kernels, kind, node):
    x = Pool(gpu, kind, limit=4 * MIB, node=node).empty([3], np.int32)
    assert (x.info.kind, x.info.device == gpu) == (kind, kind == Kind.MANAGED)
    x.in_place()[:] = [1, 2, 3]
    rp.kernel_launch(kernels.append(x, 5, block=(3,)), None)
    assert x.in_place().tolist() == [15, 25, 35]
    is_managed = c.c_uint()
    asked = c.byref(is_managed), IS_MANAGED, c.c_void_p(x.info.data)
    assert cuda_driver().cuPointerGetAttribute(*asked) == 0
    assert is_managed.value == (kind == Kind.MANAGED)


@pytest.mark.parametrize(("node", "location"), [(None, ON_DEVICE), (0, ON_NUMA_NODE)])
def test_where_managed_memory_prefers_to_lie(gpu, cuda, node, location):
    x, found = Pool(gpu, Kind.MANAGED, 4 * MIB, node).empty([2 * MIB], np.uint8), c.c_int(-1)
    memory = c.c_void_p(x.info.data), c.c_size_t(2 * MIB)
    asked = c.byref(found), c.c_size_t(4), PREFERRED_LOCATION_TYPE
    assert cuda.cuMemRangeGetAttribute(*asked, *memory) == 0
    assert found.value == location


def test_a_managed_pool_always_has_a_limit(gpu):
    total = result(rp.device_property, gpu, 2, of=c.c_int64)
    assert 0 < Pool(gpu, Kind.MANAGED)["limit"] < total


def test_wrong_options_for_a_gpu(gpu, pinned):
    with refused("no NUMA node 9999"):
        Pool(gpu, Kind.PINNED, node=9999)
    with refused("own memory has no NUMA node"):
        Pool(gpu, node=0)
    with refused("must hold device memory"):
        rp.options_set_pool(create("options"), pinned)


def test_wrong_options():
    cpu = device_named("cpu")
    with refused("need a GPU"):
        Pool(cpu, Kind.PINNED)
    with refused("7 is not an rp_memory_kind"):
        Pool(cpu, 7)
    with refused("struct_size of 'options' is 4"):
        result(rp.pool_create, cpu, c.byref(PoolOptions(struct_size=4)))


def load_into(pool):
    options, file = create("options"), NET.file()
    rp.options_set_pool(options, pool)
    model = Model.__new__(Model)
    model.handle = result(rp.model_load_memory, file, len(file), None, options)
    model.output_count, model.owner = 1, Handle(model.handle, rp.model_release)
    return model


def test_a_model_takes_its_memory_from_a_pool(pool):
    model, request = load_into(pool), NET.request()
    runner = Runner(model)
    np.testing.assert_allclose(runner.run(request), NET.expected(request), atol=1e-4)
    counters = model.counters()
    assert pool["used"] >= counters["weight_bytes"] + counters["arena_bytes"] > 64 * 64 * 4
    runner.release()
    model.owner.release()
    assert pool["used"] == 0


def test_a_model_keeps_to_its_pools_limit(device):
    with refused("limit of 1000", Status.OUT_OF_MEMORY):
        Runner(load_into(Pool(device, limit=1000))).run(NET.request())
