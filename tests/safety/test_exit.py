"""A process may exit while its other threads are at work."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from cli.support import BUILD, ROOT, execute, save_model
from engine.machine import needs_nvrtc
from generation.decoders import LLAMA

from .support import ENDLESS, needs_plain_build

pytestmark = needs_plain_build

SOFTMAX = "softmax (float[n] x) => (float[n] y) { t = Softmax(x) y = Sin(t) }"
EXITERS = ["main", "other"]


def build(compiler, source, program):
    flags = [f"-I{ROOT}/include", f"-L{BUILD}", f"-Wl,-rpath,{BUILD}", "-lreprise", "-pthread"]
    execute(compiler, source, "-o", program, *flags)
    return program


@pytest.fixture(autouse=True)
def poison_freed_memory(monkeypatch):
    monkeypatch.setenv("MALLOC_PERTURB_", "165")


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    source = Path(__file__).with_name("exit_at_work.c")
    return build("cc", source, tmp_path_factory.mktemp("exit") / "exit_at_work")


@pytest.fixture
def exit_during(program, tmp_path, monkeypatch, kernel_cache):
    model = save_model(SOFTMAX, tmp_path / "model.onnx")
    monkeypatch.setenv("REPRISE_CACHE_DIR", str(kernel_cache))

    def exit_during(work, device, exiter, delays):
        with ThreadPoolExecutor() as pool:
            commands = ([program, work, device, model, delay, exiter] for delay in delays)
            list(pool.map(lambda command: execute(*command, seconds=120), commands))

    return exit_during


@pytest.mark.parametrize("exiter", EXITERS)
@pytest.mark.parametrize("work", ["load", "run"])
def test_from_c(exit_during, device, work, exiter):
    exit_during(work, device, exiter, [0, 3, 50] if device == "cpu" else [0, 100, 400, 1500, 4000])


@needs_nvrtc
@pytest.mark.parametrize("exiter", EXITERS)
def test_while_kernels_compile(exit_during, exiter):
    exit_during("compile", "cpu", exiter, [20, 80, 200, 600])


@pytest.mark.parametrize("exiter", EXITERS)
def test_no_call_reaches_a_driver_that_has_shut_down(exit_during, fake, exiter):
    fake(call_us=200)
    exit_during("run", "cuda", exiter, [10, 300, 1000])


DAEMON = """
import ctypes, threading, time
libc = ctypes.CDLL(None)
libc["__cxa_atexit"](libc.usleep, ctypes.c_void_p(100_000), None)
device, begun = sys.argv[1], threading.Event()
def pause():
    while True:
        time.sleep(0.001)
def work():
    {prepare}
    begun.set()
    while True:
        {repeat}
thread = threading.Thread(target=work, daemon=True)
thread.start()
while thread.is_alive() and not begun.wait(0.01):
    pass
time.sleep(0.1)
assert thread.is_alive()
"""
WORK = {
    "an endless request": (
        "model = reprise.Model('model.onnx', device); model.run({'x': 1})",
        "model.run({'x': -1})",
    ),
    "Python code that a request calls": (
        "model = reprise.Model('model.onnx', device)",
        "model.run({'x': type('Slow', (), {'__array__': lambda *_, **__: pause()})()})",
    ),
    "loads": ("pass", "reprise.Model('model.onnx', device).run({'x': 1})"),
    "generations": (
        "generator = reprise.Generator('llama', device, max_length=64)",
        "generator.sequence([1, 2]).generate(ignore_eos=True)",
    ),
    "streams of tokens": (
        "generator = reprise.Generator('llama', device, max_length=64)",
        "list(generator.sequence([1, 2]).stream(ignore_eos=True))",
    ),
    "callbacks": (
        "stream = reprise.Stream(device)",
        "stream.add_callback(int); stream.synchronize()",
    ),
    "slow callbacks": (
        "stream = reprise.Stream(device)",
        "stream.add_callback(pause); stream.synchronize()",
    ),
}


@pytest.mark.parametrize("work", WORK)
def test_from_python(python, device, work):
    save_model(ENDLESS)
    LLAMA.write(Path("llama"))
    prepare, repeat = WORK[work]
    python(DAEMON.format(prepare=prepare, repeat=repeat), device)


def test_the_host_s_buffered_output_is_still_flushed(tmp_path):
    """It is, when the last of <iostream>'s statics is destroyed."""
    (tmp_path / "host.cpp").write_text("""#include <reprise/reprise.h>
        #include <iostream>
        int main() { std::ios::sync_with_stdio(false); std::cout << rp_status_name(RP_OK); }""")
    assert execute(build("c++", tmp_path / "host.cpp", tmp_path / "host")).stdout == "ok"
