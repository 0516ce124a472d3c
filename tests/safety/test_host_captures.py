"""No call breaks a capture that the host program has open, even in CUDA's strictest mode."""

import ctypes as c
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

from engine.binding import Model, Runner
from engine.checks import assert_all_close
from engine.machine import cuda_driver, needs_gpu
from engine.test_concurrency import cuda, stream  # noqa: F401
from generation.binding import Generator
from generation.decoders import LLAMA
from toolkit.binding import Binding, Kind, Op, Pool, create, device_named, rp
from toolkit.graphs import Graph, Program
from toolkit.test_bindings import BACKENDS, LAYER, check

GLOBAL_MODE = 0


def serve(backend, _):
    net = BACKENDS[backend]
    model = Model(net.file(), device="cuda", backends=backend)
    yield "load"
    runner = Runner(model)
    yield "make a runner"
    for rows in (4, 4, 900):
        request = net.request(n=rows)
        check(runner.run(request)[0], net, request["x"])
        yield f"run {rows} rows"
    outputs = runner.submit(request)
    yield "submit"
    runner.poll()
    yield "poll"
    runner.wait()
    assert_all_close([model.read(outputs[0])], runner.run(request))
    yield "wait"
    runner.profile(request)
    yield "profile"
    runner.release()
    yield "release the runner"
    model.release()
    yield "release the model"


def generate(folder):
    generator = Generator(LLAMA.write(folder / "llama"), device="cuda", max_length=128)
    yield "load"
    sequence = generator.sequence(LLAMA.prompt(5))
    yield "make a sequence"
    assert len(sequence.generate(8)) == 8
    yield "generate"
    sequence.release()
    yield "release the sequence"
    generator.release()
    yield "release the generator"


def use_the_toolkit(_):
    gpu, values = device_named("cuda"), LAYER.request(n=4)["x"]
    made = {"pool": Pool(gpu), "pinned pool": Pool(gpu, Kind.PINNED)}
    made |= {"stream": create("stream", gpu, 0), "event": create("event", gpu, 0)}
    yield "make pools, a stream and an event"
    x = made["array"] = made["pool"].put(values)
    made["pinned array"] = made["pinned pool"].full([4], 1)
    yield "make arrays"
    assert np.array_equal(Op("Neg")(x).numpy(), -values)
    yield "call an operator"
    made["kernel"] = Program('extern "C" __global__ void idle() {}').kernel(gpu, "idle")
    rp.kernel_launch(made["kernel"](), made["stream"])
    yield "launch a kernel"
    binding = made["binding"] = Binding(Model(LAYER.file(), device="cuda"), [x])
    made["output"], made["graph"] = binding.output, Graph(gpu)
    made["graph"].add("model", binding)
    made["executable"] = made["graph"].instantiate()
    yield "build a graph"
    rp.executable_launch(made["executable"], made["stream"])
    check(binding.output.numpy(), LAYER, values)
    yield "launch the graph"
    for name, handle in reversed(made.items()):
        handle.release()
        time.sleep(0.02)  # some things are released on another thread
        yield f"release the {name}"


USES = {name: partial(serve, name) for name in BACKENDS}
USES |= {"generation": generate, "toolkit": use_the_toolkit}


@needs_gpu
@pytest.mark.parametrize("thread", ["the same thread", "another thread"])
@pytest.mark.parametrize("use", USES)
def test_each_step_leaves_a_capture_whole(stream, tmp_path, monkeypatch, use, thread):  # noqa: F811
    monkeypatch.setenv("REPRISE_CACHE_DIR", str(tmp_path / "cache"))
    take_step, breakers = partial(next, USES[use](tmp_path), None), []
    with ThreadPoolExecutor(1) as pool:
        step = "none yet"
        while step:
            graph = c.c_void_p()
            cuda("cuStreamBeginCapture_v2", stream, GLOBAL_MODE)
            try:
                step = (
                    take_step() if thread == "the same thread" else pool.submit(take_step).result()
                )
            finally:
                cuda_driver().cuStreamEndCapture(stream, c.byref(graph))
            if graph:
                cuda("cuGraphDestroy", graph)
            else:
                breakers.append(step)
    assert breakers == []
