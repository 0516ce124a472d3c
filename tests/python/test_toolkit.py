import numpy as np
import pytest
from numpy.testing import assert_array_equal

import reprise
from cli.support import AFFINE, LOOKUP, affine, parse
from engine.machine import needs_gpu, needs_nvrtc

X = np.arange(24, dtype=np.float32).reshape(2, 4, 3)
SOURCE = """#include "step.h"
extern "C" __global__ void add(float* x, float amount) { x[threadIdx.x] += amount * STEP; }
extern "C" __global__ void below(cudaGraphConditionalHandle go, const float* x, float limit) {
  cudaGraphSetConditional(go, x[0] < limit);
}"""


@pytest.fixture
def program():
    return reprise.Program(SOURCE, headers={"step.h": "#define STEP ONE"}, flags=["-DONE=1"])


def test_making_tensors(device):
    for made, expected in [
        (reprise.zeros((2, 3), device=device), np.zeros((2, 3), np.float32)),
        (reprise.ones(3, np.int8, device=device), np.ones(3, np.int8)),
        (reprise.full([], 2.5, "float16", device=device), np.array(2.5, np.float16)),
        (reprise.arange(4, dtype=int, device=device), np.arange(4)),
        (reprise.arange(1, 0, -0.25, device=device), np.float32([1, 0.75, 0.5, 0.25])),
    ]:
        assert_array_equal(made.numpy(), expected, strict=True)


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[1],
        lambda x: x[-1, ::-2, 1:],
        lambda x: x[:, 3:1],
        lambda x: x[0, 1, 2],
        lambda x: x.transpose(),
        lambda x: x.transpose((1, 0, 2))[2],
        lambda x: x.reshape((-1, 6)),
    ],
)
def test_views_are_numpy_s(device, view):
    assert_array_equal(view(reprise.as_tensor(X).to(device)).numpy(), view(X), strict=True)


def test_writes_reach_the_storage(device):
    stream = reprise.Stream(device)
    tensor, expected = reprise.as_tensor(X).to(device, "int32", stream=stream), X.astype(np.int32)
    tensor[0, ::2].fill(-1, stream=stream)
    tensor[1].copy_from(reprise.as_tensor([7, 8, 9]), stream=stream)
    expected[0, ::2], expected[1] = -1, [7, 8, 9]
    assert_array_equal(np.asarray(tensor), expected, strict=True)


def test_bad_uses_of_a_tensor():
    tensor = reprise.as_tensor(X)
    for kind, use in [
        (IndexError, lambda: tensor[2]),
        (IndexError, lambda: tensor[0, 0, 0, 0]),
        (TypeError, lambda: tensor[0.5]),
        (ValueError, lambda: tensor.reshape(5)),
        (ValueError, lambda: tensor.transpose([0])),
        (ValueError, lambda: reprise.empty(-1)),
        (ValueError, lambda: reprise.empty(1, complex)),
        (ValueError, lambda: reprise.empty(1, device="tpu")),
    ]:
        with pytest.raises(kind):
            use()


def test_a_pool_counts_and_limits(device):
    pool = reprise.Pool(device, limit=1 << 20)
    tensor = reprise.empty(1 << 17, device=pool)
    assert (pool.used_bytes, pool.allocations, pool.limit) == (1 << 19, 1, 1 << 20)
    with pytest.raises(MemoryError):
        reprise.empty(1 << 18, device=pool)
    del tensor
    assert (pool.used_bytes, pool.peak_used_bytes) == (0, 1 << 19)


def test_a_model_and_its_results_lie_in_its_pool(load, device):
    pool = reprise.Pool(device)
    model = load(AFFINE, pool=pool)
    model.run({"x": X[0]})
    before = pool.used_bytes
    result = model.run({"x": X[0]})["y"]
    assert pool.used_bytes >= before + 4 * result.size > 4 * result.size


def test_streams_events_and_callbacks(device):
    first, second, heard = reprise.Stream(device), reprise.Stream(device), []
    start, end = (reprise.Event(device, timed=True) for _ in range(2))
    start.record(first)
    first.add_callback(lambda: heard.append("first"))
    end.record(first)
    second.wait_event(end)
    second.add_callback(lambda: heard.append("second"))
    second.synchronize()
    assert heard == ["first", "second"]
    assert end.is_done() and second.is_done() and end.seconds_since(start) >= 0


def test_a_binding_runs_on_what_its_tensors_hold(load, device):
    ids = reprise.zeros(2, "int64", device=device)
    binding = load(LOOKUP).bind({"ids": ids})
    ids.fill(2)
    binding.run()
    assert binding.outputs[0].numpy().tolist() == [30, 30]
    ids.fill(3)
    with pytest.raises(reprise.BadRequestError, match="out of range"):
        binding.run(stream := reprise.Stream(device))
        stream.synchronize()
        binding.check()


@needs_nvrtc
def test_a_program_compiles_with_no_gpu(program):
    assert program.compile("sm_90").startswith(b"\x7fELF")
    with pytest.raises(reprise.InvalidArgumentError, match=r"mine\.cu\(1\)"):
        reprise.Program("nonsense;", name="mine.cu").compile("sm_90")


def adding(program, x, amount):
    return program.kernel("add").bind([x, np.float32(amount)], grid=1, block=x.size)


@needs_gpu
def test_a_kernel_s_arguments_are_checked(program):
    x = reprise.zeros(4, device="cuda")
    adding(program, x, 2).run()
    assert x.numpy().tolist() == [2] * 4
    with pytest.raises(TypeError, match="no size"):
        program.kernel("add").bind([x, 2.0], grid=1, block=4)
    with pytest.raises(reprise.InvalidArgumentError):
        program.kernel("add").bind([x, np.float64(2)], grid=1, block=4).run()


@needs_gpu
def test_a_graph_round_a_model_is_run_and_updated(program):
    x, y, heard = reprise.empty((4, 3), device="cuda"), reprise.empty((4, 2), device="cuda"), []
    binding = reprise.Model(parse(AFFINE).SerializeToString(), "cuda").bind({"x": x})
    graph = reprise.Graph()
    fill = graph.add_fill(x, 1)
    kernel = graph.add_kernel(adding(program, x, 2), after=[fill])
    model = graph.add_model(binding, after=[kernel])
    copy = graph.capture(lambda s: y.copy_from(binding.outputs[0], stream=s), after=[model])
    graph.add_callback(lambda: heard.append(True), after=[copy])
    assert "digraph" in graph.dot()
    executable = graph.instantiate()
    for update, value in [
        (lambda: None, 3),
        (lambda: executable.set_fill(fill, x, 5), 7),
        (lambda: executable.set_kernel(kernel, adding(program, x, 4)), 9),
        (lambda: executable.set_enabled(kernel, False), 5),
    ]:
        update()
        executable.run()
        assert_array_equal(y, affine(np.full((4, 3), value, np.float32)))
    assert len(heard) == 4


@needs_gpu
def test_conditional_nodes_and_a_graph_s_own_memory(program):
    x = reprise.zeros(4, device="cuda")
    graph = reprise.Graph()
    allocation, scratch = graph.add_allocation([4])
    copy = graph.add_copy(x, scratch, after=[graph.add_fill(scratch, 1, after=[allocation])])
    graph.add_free(scratch, after=[copy])
    go = graph.condition(1)
    loop, body = graph.add_while(go, after=[copy])
    test = program.kernel("below").bind([go, x, np.float32(10)], grid=1, block=1)
    body.add_kernel(test, after=[body.add_kernel(adding(program, x, 2))])
    choice, then, otherwise = graph.add_if(graph.condition(0), after=[loop])
    then.add_kernel(adding(program, x, 100))
    otherwise.add_kernel(adding(program, x, 200))
    _, cases = graph.add_switch(graph.condition(2), 3, after=[choice])
    for number, case in enumerate(cases):
        case.add_kernel(adding(program, x, 1000 * number))
    graph.instantiate().run()
    assert x.numpy().tolist() == [2211] * 4
