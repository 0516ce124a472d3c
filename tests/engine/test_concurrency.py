"""Asynchronous requests, a caller's stream, and several threads on one model."""

import ctypes as c
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

from .binding import Runner, Status
from .checks import assert_all_close, fails_with
from .machine import cuda_driver, needs_gpu
from .nets import F32
from .samples import CENTRE, DIFFERENCE, LINEAR, LOOKUP

LEGACY_STREAM = 1


def poll_to_the_end(runner):
    while (status := runner.poll()) == Status.PENDING:
        pass
    return status


@pytest.mark.parametrize("finish", [Runner.wait, poll_to_the_end])
def test_submit(load, finish):
    model = load(CENTRE)
    runner = Runner(model)
    for rows in (3, 5000, 3):
        request = CENTRE.request(rows=rows)
        outputs = runner.submit(request)
        assert finish(runner) == Status.OK
        assert_all_close(list(map(model.read, outputs)), CENTRE.expected(request))


def test_an_idle_runner_has_nothing_to_report(load):
    runner = Runner(load(CENTRE))
    assert (runner.poll(), runner.wait()) == (Status.OK, Status.OK)


def test_one_request_at_a_time(load):
    model = load(CENTRE)
    runner, request = Runner(model), CENTRE.request(rows=3)
    outputs = runner.submit(request)
    for refused in (runner.submit, runner.run, runner.prepare, runner.output_shapes):
        with fails_with(Status.INVALID_ARGUMENT, "not been waited for"):
            refused(CENTRE.request(rows=4))
    runner.wait()
    assert_all_close(list(map(model.read, outputs)), CENTRE.expected(request))


@pytest.mark.parametrize("finish", [Runner.wait, poll_to_the_end])
def test_a_failure_is_reported_once_at_the_end(load, finish):
    runner, ids = Runner(load(LOOKUP)), np.int64([0, 3])
    runner.submit([ids])
    with fails_with(Status.BAD_REQUEST, "index"):
        finish(runner)
    assert finish(runner) == Status.OK


def test_cancel_ends_only_the_request_in_flight(load):
    runner, request = Runner(load(CENTRE)), CENTRE.request(rows=5000)
    runner.submit(request)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(runner.cancel).result()
    with fails_with(Status.CANCELLED):
        runner.wait()
    runner.cancel()
    assert_all_close(runner.run(request), CENTRE.expected(request))


def test_a_release_waits_for_the_request(load):
    model = load(DIFFERENCE)
    runner, request = Runner(model), DIFFERENCE.request(n=1 << 20, m=1)
    y = model.upload(np.zeros(1 << 20, F32))
    runner.submit(request, [y])
    runner.release()
    assert_all_close([model.read(y)], DIFFERENCE.expected(request))


def test_the_cpu_device_has_no_streams(load_on):
    runner, request = Runner(load_on("cpu", CENTRE)), CENTRE.request(rows=3)
    with fails_with(Status.INVALID_ARGUMENT, "no streams"):
        runner.submit(request, stream=LEGACY_STREAM)
    assert_all_close(runner.run(request), CENTRE.expected(request))


@pytest.mark.parametrize("net", [CENTRE, LINEAR], ids=["own_kernels", "library"])
def test_threads_share_one_model(load, net):
    model, threads = load(net), 4
    together = threading.Barrier(threads)

    def serve(thread):
        runner = Runner(model)
        requests = [net.request(thread, rows=(thread + turn) % 7 * 40 + 1) for turn in range(20)]
        together.wait()
        return [(request, runner.run(request)) for request in requests]

    with ThreadPoolExecutor(threads) as pool:
        for served in pool.map(serve, range(threads)):
            for request, outputs in served:
                assert_all_close(outputs, net.expected(request))
    assert model.counters()["replays"] == 80
    assert model.counters()["lowerings"] <= 2


def test_a_bad_request_spares_the_runner_beside_it(load):
    model = load(LOOKUP)
    failing, sound = Runner(model), Runner(model)
    bad, good = np.int64([9, 9]), np.int64([2, 0])
    failing.submit([bad])
    assert sound.run([good])[0].tolist() == [30, 10]
    with fails_with(Status.BAD_REQUEST):
        failing.wait()


def cuda(name, *arguments):
    """Integers are passed at the width of a pointer."""
    widened = (c.c_uint64(x) if isinstance(x, int) else x for x in arguments)
    assert getattr(cuda_driver(), name)(*widened) == 0, name


@pytest.fixture
def stream():
    context, stream = c.c_void_p(), c.c_void_p()
    cuda("cuDevicePrimaryCtxRetain", c.byref(context), 0)
    cuda("cuCtxPushCurrent_v2", context)
    cuda("cuStreamCreate", c.byref(stream), 1)
    yield stream
    cuda("cuStreamDestroy_v2", stream)
    cuda("cuCtxPopCurrent_v2", c.byref(context))
    cuda("cuDevicePrimaryCtxRelease_v2", 0)


@contextmanager
def held_up(stream):
    """Nothing that the block puts on the stream starts before the block ends."""
    released = threading.Event()
    gate = c.CFUNCTYPE(None, c.c_void_p)(lambda _: released.wait(20))
    cuda("cuLaunchHostFunc", stream, gate, None)
    try:
        yield
    finally:
        released.set()
        cuda("cuStreamSynchronize", stream)


@needs_gpu
def test_a_request_takes_its_place_in_the_callers_stream(load_on, stream):
    model = load_on("cuda", DIFFERENCE)
    runner, request = Runner(model), DIFFERENCE.request(n=999, m=999)
    source, b = map(model.upload, request.values())
    a, y, copy = (model.upload(np.zeros(999, F32)) for _ in range(3))
    runner.run_into([a, b], [y])
    with held_up(stream):
        cuda("cuMemcpyAsync", a.address, source.address, a.nbytes, stream)
        runner.submit([a, b], [y], stream)
        cuda("cuMemcpyAsync", copy.address, y.address, y.nbytes, stream)
        assert runner.poll() == Status.PENDING
    assert runner.poll() == Status.OK
    assert_all_close([model.read(copy)], DIFFERENCE.expected(request))


@needs_gpu
def test_host_buffers_on_changing_streams(load_on, stream):
    model = load_on("cuda", CENTRE)
    runner = Runner(model)
    for seed, chosen in enumerate([stream, None, LEGACY_STREAM, stream]):
        request = CENTRE.request(seed, rows=70)
        outputs = runner.submit(request, stream=chosen)
        runner.wait()
        assert_all_close(list(map(model.read, outputs)), CENTRE.expected(request))
