"""A cancel is heard at any point of a call, and a child of fork() keeps time and draws anew."""

from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import numpy as np
import pytest

from cli.support import BUILD, execute, parse, save_model
from engine.binding import Model, Runner, Status, lib
from engine.checks import fails_with
from engine.machine import needs_gpu
from engine.samples import CENTRE

from .support import ENDLESS, on_log


@pytest.mark.parametrize("call", ["run", "submit", "prepare", "output_shapes", "profile"])
def test_a_cancel_ends_the_lowering(load, call):
    model, request = load(CENTRE), CENTRE.request(rows=2)
    runner = Runner(model)
    with on_log(b"lowering", runner.cancel), fails_with(Status.CANCELLED, "was cancelled"):
        getattr(runner, call)(request)
    assert model.counters()["lowerings"] == 0
    np.testing.assert_allclose(runner.run(request)[1], CENTRE.expected(request)[1], rtol=1e-5)


def test_a_loop_is_not_unrolled_for_having_been_cancelled(device, kernel_cache):
    model = Model(parse(ENDLESS).SerializeToString(), device=device, cache_dir=kernel_cache)
    runner = Runner(model)
    with on_log(b"lowering", runner.cancel), fails_with(Status.CANCELLED):
        runner.run({"x": np.array(-1)})
    assert runner.run({"x": np.array(5000)}) == [0]
    assert model.counters()["lowerings"] == 1


def test_a_cancel_ends_the_wait_for_another_runner_s_lowering(load):
    model, request = load(CENTRE), CENTRE.request(rows=2)
    waiting = Runner(model)
    with ThreadPoolExecutor() as pool:
        runs = []

        def cancel_another():
            runs.append(pool.submit(waiting.run, request))
            while not wait(runs, timeout=0.01).done:
                waiting.cancel()

        with on_log(b"lowering", cancel_another):
            Runner(model).run(request)
    with fails_with(Status.CANCELLED):
        runs[0].result()


def test_a_cancel_ends_a_profile(load):
    runner = Runner(load(CENTRE))
    with on_log(b"profiling", runner.cancel), fails_with(Status.CANCELLED, "was cancelled"):
        runner.profile(CENTRE.request(rows=2))


@needs_gpu
def test_a_cancel_ends_the_compiling(load_on):
    model, request = load_on("cuda", CENTRE, cache_dir="", fuse=False), CENTRE.request(rows=2)
    runner = Runner(model)
    with on_log(b"kernels: 1 of", runner.cancel), fails_with(Status.CANCELLED, "was cancelled"):
        runner.run(request)
    np.testing.assert_allclose(runner.run(request)[1], CENTRE.expected(request)[1], rtol=1e-5)


def test_a_runner_that_is_set_cancelled_refuses_requests_until_it_is_unset(load):
    runner, request = Runner(load(CENTRE)), CENTRE.request(rows=2)
    wanted = runner.run(request)
    lib.rp_runner_set_cancelled(runner.handle, 1)
    for call in (runner.run, runner.submit, runner.prepare):
        with fails_with(Status.CANCELLED, "was cancelled"):
            call(request)
    lib.rp_runner_set_cancelled(runner.handle, 0)
    np.testing.assert_equal(runner.run(request), wanted)


CTRL_C = """
import ctypes, signal
signal.signal(signal.SIGINT, signal.default_int_handler)
model = reprise.Model("model.onnx", "cpu")
# A handler that is Python's would raise inside the callback, so a C function sends the signal.
ctypes.CDLL(sys.argv[1]).rp_set_log_callback(1, ctypes.CDLL("./interrupt.so").interrupt, None)
try:
    getattr(model, sys.argv[2])({"x": -1})
except KeyboardInterrupt:
    print(model.counters.lowerings)
"""


@pytest.mark.parametrize("call", ["run", "prepare", "profile"])
def test_ctrl_c_ends_the_lowering(python, call):
    save_model(ENDLESS)
    Path("interrupt.c").write_text("#include <signal.h>\nvoid interrupt(void) { raise(SIGINT); }")
    execute("cc", "-shared", "-fPIC", "interrupt.c", "-o", "interrupt.so")
    assert python(CTRL_C, BUILD / "libreprise.so", call).stdout == "0\n"


CHILDREN = """
import signal
def in_children(work):
    for _ in range(3):
        sys.stdout.flush()
        if os.fork() == 0:
            signal.alarm(60)
            sys.exit(work())
        assert os.wait()[1] == 0
"""


def test_a_child_of_fork_keeps_time(python):
    save_model(ENDLESS)
    program = """
model = reprise.Model("model.onnx", "cpu", timeout_ms=50)
def time_out():
    try:
        model.run({"x": -1})
    except reprise.CancelledError as error:
        print(error)
time_out()
in_children(time_out)
in_children(lambda: 0)  # which releases a runner that it has not used
time_out()
"""
    lines = python(CHILDREN + program).stdout.splitlines()
    assert lines == ["the request timed out after 50 ms"] * 5


@pytest.mark.parametrize(("seed", "different"), [(None, 5), (7, 2)])
def test_children_of_fork_draw_their_own_numbers_unless_seeded(python, seed, different):
    save_model("draw () => (float[4] y) { y = RandomNormal <shape = [4]> () }")
    program = f"""
model = reprise.Model("model.onnx", "cpu", seed={seed})
def draw():
    print(model.run({{}}, as_numpy=True)["y"])
draw()
in_children(draw)
draw()
"""
    assert len(set(python(CHILDREN + program).stdout.splitlines())) == different
