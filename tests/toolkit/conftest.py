import ctypes as c
import os
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from engine.machine import DEVICES, HAS_GPU, cuda_driver

from .binding import Kind, Pool, create, device_named, result, rp
from .graphs import Program

SOURCE = Path(__file__).with_name("kernels.cu").read_text()


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.getbasetemp()
    shared = folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder
    monkeypatch.setenv("REPRISE_CACHE_DIR", str(shared / "kernel-cache"))


@pytest.fixture(params=DEVICES)
def label(request):
    return request.param


@pytest.fixture
def device(label):
    return device_named(label)


@pytest.fixture
def pool(device):
    return Pool(device)


@pytest.fixture(params=["blocking", "on a stream"])
def stream(request, device):
    return None if request.param == "blocking" else create("stream", device, 0)


@pytest.fixture(scope="session")
def gpu():
    if not HAS_GPU:
        pytest.skip("there is no GPU")
    return device_named("cuda")


@pytest.fixture
def cuda(gpu):
    """The driver, for calls of the test's own on the first GPU."""
    driver = cuda_driver()
    context = result(lambda made: driver.cuDevicePrimaryCtxRetain(made, 0))
    assert driver.cuCtxPushCurrent_v2(c.c_void_p(context)) == 0
    yield driver
    assert driver.cuCtxPopCurrent_v2(None) == 0


@pytest.fixture
def memory(gpu):
    return Pool(gpu)


@pytest.fixture
def pinned(gpu):
    return Pool(gpu, Kind.PINNED)


@pytest.fixture(scope="session")
def kernels(gpu):
    program = Program(SOURCE, cache_dir="")
    names = ["append", "choose", "count_down", "hold", "describe_launch", "load_tile"]
    return SimpleNamespace(**{name: program.kernel(gpu, name) for name in names})


@pytest.fixture
def held(gpu, kernels, pinned):
    """A stream whose work waits until `open` is called. Call nothing meanwhile that loads a kernel
    or frees a model, because the driver then waits for the whole device."""
    gate = pinned.full([1], 0, np.int32)
    stream = create("stream", gpu, 0)

    def hold():
        rp.kernel_launch(kernels.hold(gate), stream)

    yield SimpleNamespace(stream=stream, hold=hold, open=lambda: gate.in_place().fill(1))
    gate.in_place().fill(1)
