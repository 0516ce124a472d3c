"""Whatever befalls the cache costs time and nothing else. engine/test_caches.py damages entries."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

from engine.binding import Model, Runner
from engine.checks import assert_right
from engine.machine import needs_nvrtc
from engine.nets import F32, Input, Net
from engine.samples import DIFFERENCE
from engine.test_caches import files_in

from .support import confined_infer

pytestmark = needs_nvrtc


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def compile_elsewhere(tmp_path, cache):
    (tmp_path / "model.onnx").write_bytes(DIFFERENCE.file())

    def compile_elsewhere(**limits):
        flags = ["--shapes", "a:5,b:5", "--compile", "--device", "cpu", "--cache-dir", cache]
        done = confined_infer("inspect", tmp_path / "model.onnx", *flags, **limits)
        assert done.returncode == 0, done.stderr

    return compile_elsewhere


def compilations(loaded, net, request):
    """Also checks the answer. Without a GPU, the kernels are compiled but not run."""
    loaded.plan(request, "sm_90", compile=True)
    assert_right(loaded, net, request)
    return loaded.counters()["compilations"]


@pytest.fixture
def misses(load, cache):
    request = DIFFERENCE.request(n=5, m=5)
    return lambda: compilations(load(DIFFERENCE, cache_dir=cache), DIFFERENCE, request) > 0


def test_a_full_disk_leaves_no_part_of_an_entry(compile_elsewhere, misses, cache):
    compile_elsewhere(file_bytes=100)
    assert files_in(cache) == []
    assert [misses(), misses()] == [True, False]


def test_racing_processes_leave_one_whole_entry(compile_elsewhere, load_on, cache):
    with ThreadPoolExecutor(4) as pool:
        for done in [pool.submit(compile_elsewhere) for _ in range(4)]:
            done.result()
    assert len(files_in(cache)) == 1
    loaded = load_on("cpu", DIFFERENCE, cache_dir=cache)
    assert compilations(loaded, DIFFERENCE, DIFFERENCE.request(n=5, m=5)) == 0


def of_another_version(path):
    path.write_bytes(path.read_bytes().replace(b"reprise-cubin 1", b"reprise-cubin 0", 1))


def of_another_kernel(path):
    """Whole, but under the wrong name."""
    other = Net("y = Add(a, b)", **DIFFERENCE.tensors)
    folder = path.parents[2] / "other"
    Model(other.file(), device="cpu", cache_dir=folder).plan(other.request(n=5, m=5), "sm_90", True)
    path.write_bytes(files_in(folder)[0].read_bytes())


def a_pipe(path):
    path.unlink()
    os.mkfifo(path)


@pytest.mark.parametrize("spoil", [of_another_version, of_another_kernel, a_pipe])
def test_an_entry_that_is_not_ours_is_replaced(misses, cache, spoil):
    assert misses()
    for path in files_in(cache):
        spoil(path)
    assert [misses(), misses()] == [True, False]


def test_an_entry_that_cannot_be_replaced(misses, cache):
    assert misses()
    for path in files_in(cache):
        path.unlink()
        path.mkdir()
    assert [misses(), misses()] == [True, True]
    assert files_in(cache) == []


@pytest.mark.parametrize("shape", [(), (300,)], ids=["in_the_source", "in_memory"])
def test_changed_weights_under_the_same_name_size_and_time(device, tmp_path, cache, shape):
    path, x = tmp_path / "model.onnx", np.ones(300, F32)
    for weight in (2, 3):
        net = Net("y = Mul(x, w)", x=Input(F32, (300,)), w=np.full(shape, weight, F32))
        (tmp_path / "w.bin").unlink(missing_ok=True)
        onnx.save(net.proto(), path, save_as_external_data=True, size_threshold=0, location="w.bin")
        for file in (path, tmp_path / "w.bin"):
            os.utime(file, (0, 0))
        assert Runner(Model(path, device=device, cache_dir=cache)).run([x])[0][0] == weight
