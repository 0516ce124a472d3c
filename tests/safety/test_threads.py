"""Eight threads on one model, beside a thread that makes CUDA calls of its own."""

import ctypes as c
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from engine.binding import Runner
from engine.checks import assert_all_close, assert_right
from engine.kernel_cases.case import LIBRARIES
from engine.machine import needs_gpu
from engine.nets import F32, Input, Net, Weight, matrix
from engine.test_concurrency import cuda
from engine.test_kernels import GPU_RUNS, forcing

from .test_host_captures import USES

THREADS, TURNS = 8, 30
# A library's product, kernels of our own, and a variant on each side of the slice's end.
NET = Net(
    "p = MatMul(x, w) n = LayerNormalization(p, scale) s = Softmax(n) y = Slice(s, first, end)",
    x=Input(F32, ("rows", 24)),
    w=matrix(F32, 24, 40),
    scale=Weight(F32, (40,)),
    first=[0],
    end=[100],
)


def allocate_and_fill():
    """On the legacy stream, which waits for every blocking one."""
    memory = c.c_uint64()
    cuda("cuMemAlloc_v2", c.byref(memory), 1 << 20)
    cuda("cuMemsetD8_v2", memory, 1, 1 << 20)
    cuda("cuStreamSynchronize", None)
    cuda("cuMemFree_v2", memory)


def wait_for_the_device():
    """CUDA fails this, or crashes, if it meets a capture in the primary context."""
    cuda("cuCtxSynchronize")


@contextmanager
def in_the_background(work):
    is_over = threading.Event()

    def repeat():
        context = c.c_void_p()
        cuda("cuDevicePrimaryCtxRetain", c.byref(context), 0)
        cuda("cuCtxSetCurrent", context)
        while not is_over.wait(0.0001):
            work()
        cuda("cuDevicePrimaryCtxRelease_v2", 0)

    with ThreadPoolExecutor(1) as pool:
        repeating = pool.submit(repeat)
        try:
            yield
        finally:
            is_over.set()
        repeating.result()


def serve_from_threads(model):
    together = threading.Barrier(THREADS)

    def serve(thread):
        runner, dice = Runner(model), random.Random(thread)
        sizes = [dice.choice([1, 64, 128, dice.randrange(2, 300)]) for _ in range(TURNS)]
        requests = [NET.request(thread, rows=rows) for rows in sizes]
        together.wait()
        return [(request, runner.run(request)) for request in requests]

    with ThreadPoolExecutor(THREADS) as pool:
        for served in pool.map(serve, range(THREADS)):
            for request, outputs in served:
                assert_all_close(outputs, NET.expected(request))
    assert model.counters()["replays"] == THREADS * TURNS


def test_new_and_known_shapes(load):
    serve_from_threads(load(NET))


@needs_gpu
@pytest.mark.parametrize("backends", ["reprise", "cublaslt"])
def test_beside_unrelated_calls(load_on, backends):
    with in_the_background(allocate_and_fill):
        serve_from_threads(load_on("cuda", NET, backends=backends))


@needs_gpu
def test_beside_a_thread_that_waits_for_the_whole_device(load_on):
    with in_the_background(wait_for_the_device):
        serve_from_threads(load_on("cuda", NET, backends="cublaslt"))


@needs_gpu
@pytest.mark.parametrize("use", USES)
def test_each_use_beside_such_a_thread(tmp_path, monkeypatch, kernel_cache, use):
    monkeypatch.setenv("REPRISE_CACHE_DIR", str(kernel_cache))
    with in_the_background(wait_for_the_device):
        assert list(USES[use](tmp_path))


@needs_gpu
@pytest.mark.parametrize(
    ("case", "kernel"), [run for run in GPU_RUNS if run.values[1] in LIBRARIES]
)
def test_each_library_call_beside_such_a_thread(load_on, case, kernel):
    model, request = (
        load_on("cuda", case.net, **forcing(case, kernel)),
        case.net.request(**case.sizes[0]),
    )
    with in_the_background(wait_for_the_device):
        for _ in range(10):  # each has a runner, and so a capture, of its own
            assert_right(model, case.net, request, case.slack_for(kernel), case.computed_in)
