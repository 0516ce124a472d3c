"""Files that are written over while their model is loaded give the old answer or an error."""

import os
import signal
from pathlib import Path

import numpy as np
import onnx
import pytest

from cli.support import parse
from engine.binding import Model, Runner, Status
from engine.checks import fails_with

from .support import on_log

SMALL, MAPPED = 1 << 10, 1 << 19  # elements
CHANGED = "weights has changed since it was opened"
# Each value of `size` makes a variant, with a constant of its own.
PEAK = """peak (int64[1] size) => (float y) <int64[1] zero = {0}> {
    part = Slice(w, zero, size)
    y = ReduceMax <keepdims = 0> (part)
}"""
# Each iteration reads the weights, until they are 0.
SPIN = """spin (int64[1] at) => (int64[1] y) <bool yes = {1}> {
    y = Loop("", yes, at) <body = step (int64 i, bool c, int64[1] s) => (bool go, int64[1] t) {
        t = Identity(s)
        weight = Gather(w, s)
        go = Cast <to = 9> (weight)
    }>
}"""


def export(graph, count, location="weights"):
    model = parse(graph)
    weight = model.graph.initializer.add(name="w", dims=[count], data_type=onnx.TensorProto.FLOAT)
    weight.data_location = onnx.TensorProto.EXTERNAL
    weight.external_data.add(key="location", value=location)
    np.ones(count, np.float32).tofile(location)
    Path("model.onnx").write_bytes(model.SerializeToString())
    return Path("model.onnx")


def twos(path="weights"):
    return np.full(os.path.getsize(path) // 4, 2, np.float32).tobytes()


def rewrite():
    Path("weights").write_bytes(twos())


def patch(path="weights"):
    with open(path, "r+b") as file:
        file.write(np.float32(2).tobytes())


def patch_and_restore_the_date():
    status = os.stat("weights")
    patch()
    os.utime("weights", ns=(status.st_atime_ns, status.st_mtime_ns))


def copy_with_its_date_and_mode():
    patch_and_restore_the_date()
    os.chmod("weights", 0o660)


def patch_under_another_name():
    os.rename("weights", "other")
    patch("other")


def patch_through_memory():
    np.memmap("weights", np.float32, "r+")[0] = 2


def truncate():
    os.truncate("weights", 0)


def replace():
    Path("draft").write_bytes(twos())
    os.replace("draft", "weights")


WRITES = [
    rewrite,
    patch,
    patch_and_restore_the_date,
    copy_with_its_date_and_mode,
    patch_under_another_name,
    patch_through_memory,
    truncate,
]
HARMLESS = {
    "replace": replace,
    "delete": lambda: os.remove("weights"),
    "rename": lambda: os.rename("weights", "other"),
    "link": lambda: os.link("weights", "other"),
    "link and unlink": lambda: (os.link("weights", "other"), os.remove("other")),
    "chown to its owner": lambda: os.chown("weights", os.getuid(), os.getgid()),
    "chmod": lambda: os.chmod("weights", 0o400),
    "write over the model's file": lambda: Path("model.onnx").write_bytes(b""),
}


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def start(device, kernel_cache):
    """Gives a function from a size to the largest of so many weights."""

    def start(count):
        runner = Runner(Model(export(PEAK, count), device=device, cache_dir=kernel_cache))
        return lambda size: runner.run({"size": np.int64([size])})[0]

    return start


@pytest.mark.parametrize("write", WRITES)
def test_a_small_file_is_not_needed_again(start, write):
    largest = start(SMALL)
    write()
    assert largest(SMALL) == 1


@pytest.mark.parametrize("write", WRITES)
def test_a_write_to_a_mapped_file_fails_what_would_read_it(start, device, write):
    largest = start(MAPPED)
    assert largest(MAPPED) == 1
    write()
    with fails_with(Status.IO_ERROR, CHANGED):
        largest(MAPPED - 1)
    if device == "cpu":
        with fails_with(Status.IO_ERROR, CHANGED):
            largest(MAPPED)
    else:
        assert largest(MAPPED) == 1


@pytest.mark.parametrize("write", [patch, truncate])
def test_a_write_during_the_lowering(start, write):
    largest = start(MAPPED)
    with on_log(b"lowering", write), fails_with(Status.IO_ERROR, CHANGED):
        largest(1)


@pytest.mark.parametrize("action", HARMLESS)
def test_what_leaves_the_bytes_alone_changes_nothing(start, action):
    largest = start(MAPPED)
    assert largest(MAPPED) == 1
    HARMLESS[action]()
    assert largest(MAPPED) == largest(MAPPED - 1) == 1


MID_REQUEST = """
import faulthandler, threading
model = reprise.Model("model.onnx", "cpu")
model.prepare({"at": [0]})
faulthandler.enable()  # which takes SIGBUS over
def write():
    with open("weights", sys.argv[1]) as file:
        file.write(bytes(4 if "+" in sys.argv[1] else 0))
threading.Timer(0.1, write).start()
model.run({"at": [0]})
"""


@pytest.mark.parametrize("mode", ["r+b", "wb"], ids=["patch", "truncate"])
def test_a_write_in_the_middle_of_a_request(python, mode):
    export(SPIN, MAPPED)
    assert CHANGED in python(MID_REQUEST, mode, status=1).stderr


OWN_BUS_ERROR = """
import faulthandler, mmap, resource
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
model = reprise.Model("model.onnx", "cpu")
faulthandler.enable()
model.run({"size": [1]})
with open("own", "w+b") as file:
    file.truncate(1)
    view = mmap.mmap(file.fileno(), 1)
    file.truncate(0)
    view[0]
"""


def test_the_host_s_own_bus_errors_still_reach_its_handler(python):
    export(PEAK, MAPPED)
    assert "Fatal Python error: Bus error" in python(OWN_BUS_ERROR, status=-signal.SIGBUS).stderr


def test_more_files_than_descriptors(python):
    program = """import resource
resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))
models = [reprise.Model("model.onnx", "cpu") for _ in range(40)]
print(sum(model.run({"size": [9]}, as_numpy=True)["y"] for model in models))"""
    export(PEAK, MAPPED)
    assert python(program).stdout == "40.0\n"


def test_a_gpu_goes_on_with_the_weights_that_it_has(fake, python):
    program = """model = reprise.Model("model.onnx", "cuda")
model.run({"x": np.ones((1, 1), np.float32)}, as_numpy=True)
model.prepare({"x": reprise.Shape((2, 1))})
os.truncate("weights", 0)
for rows in (1, 2, 3):
    model.run({"x": np.ones((rows, 1), np.float32)}, as_numpy=True)"""
    export("add (float[n, 1] x) => (float[n, m] y) { y = Add(x, w) }", MAPPED)
    python(program)
