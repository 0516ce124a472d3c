"""A model as one step of a stream or a graph."""

import ctypes as c

import numpy as np
import pytest

from engine.binding import Model, Status
from engine.nets import F16, F32, I64, Input, Net, Weight, matrix, normal

from .binding import Binding, Handle, Pool, create, device_named, refused, result, rp
from .graphs import Graph, following

LAYER = Net("h = MatMul(x, w)  y = Tanh(h)", x=Input(F32, ("n", 64)), w=matrix(F32, 64, 64))
CONVOLUTION = Net(
    "h = Conv(x, w)  y = Relu(h)",
    x=Input(F16, ("n", 64, 8, 8)),
    w=Weight(F16, (64, 64, 3, 3), normal(0.04)),
)
LOOKUP = Net("y = Gather(table, x)", x=Input(I64, (1,)), table=np.float32([10, 20]))
BACKENDS = {"reprise": LAYER, "cublaslt": LAYER, "cudnn": CONVOLUTION}


def check(values, net, x):
    np.testing.assert_allclose(values, net.expected({"x": x})[0], atol=5e-3)


def test_runs_read_what_the_inputs_hold_then(label, pool, stream):
    x = pool.empty([4, 64])
    model = Model(LAYER.file(), device=label)
    binding = Binding(model, [x])
    model.release()
    for seed in range(2):
        values = LAYER.request(seed, n=4)["x"]
        rp.array_copy(x, pool.put(values), stream)
        rp.binding_enqueue(binding, stream)
        check(binding.output.numpy(), LAYER, values)


def test_a_bad_index_names_its_node(label, pool):
    x = pool.put([5])
    binding = Binding(Model(LOOKUP.file(), device=label), [x])
    with refused("node 'y'", Status.BAD_REQUEST):
        binding.run()
    rp.array_fill(x, 1, None)
    assert binding.run().tolist() == [20]


def test_refusals(label, pool):
    model, x = Model(LAYER.file(), device=label), pool.empty([64, 64])
    with refused("has 1 inputs, but 2"):
        Binding(model, [x, x])
    with refused("input 0 is null"):
        Binding(model, [None])
    with refused("'x' must be dense"):
        Binding(model, [x.transpose(1, 0)])
    with refused("aligned to 16"):
        Binding(model, [pool.empty([1, 65]).slice(1, 1, 64)])
    with refused("'x'", Status.BAD_REQUEST):
        Binding(model, [pool.empty([4, 63])])
    with refused("'y' overlaps", Status.BAD_REQUEST):
        Binding(model, [x], [x])
    with refused(r"'y' is float32 \[64, 64\]", Status.BAD_REQUEST):
        Binding(model, [x], [pool.empty([64])])


def test_mixed_devices_are_both_named(gpu):
    on_cpu = Pool(device_named("cpu")).empty([1, 64])
    with refused("model is on cuda:0, but the input 'x' is on cpu"):
        Binding(Model(LAYER.file(), device="cuda"), [on_cpu])
    with refused("for cpu, but the stream is on cuda:0"):
        Graph(gpu).add("model", Binding(Model(LAYER.file(), device="cpu"), [on_cpu]))


def bound(memory, backend):
    net = BACKENDS[backend]
    values = net.request(n=4)["x"]
    model = Model(net.file(), device="cuda", backends=backend)
    assert backend in {launch["backend"] for launch in model.plan({"x": values})["launches"]}
    x = memory.full(values.shape, 0, values.dtype)
    return net, values, x, Binding(model, [x])


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("way", ["node", "capture", "node amid a capture", "body", "child"])
def test_a_model_in_a_graph(gpu, memory, pinned, backend, way):
    net, values, x, binding = bound(memory, backend)
    graph, y = Graph(gpu), pinned.empty(binding.output.shape, values.dtype)
    upload = graph.add("memcpy", x, pinned.put(values))
    if way == "node":
        last = graph.add("model", binding, after=[upload])
    elif way == "capture":
        stream = graph.capture([upload])
        rp.binding_enqueue(binding, stream)
        last = result(rp.capture_end, stream)
    elif way == "node amid a capture":
        stream = graph.capture()
        rp.capture_continue(stream, following(graph.add("model", binding, after=[upload])))
        last = result(rp.capture_end, stream)
    elif way == "body":
        last, body = graph.branch("if", graph.condition(1), after=[upload])
        body.add("model", binding)
    else:
        child = Graph(gpu)
        child.add("model", binding)
        last = graph.add("child", child, after=[upload])
        child.release()
    graph.add("memcpy", y, binding.output, after=[last])
    for handle in (binding.output, binding, x):
        handle.release()
    graph.run()
    check(y.numpy(), net, values)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_model_in_a_capture_of_the_callers(gpu, cuda, memory, backend):
    net, values, x, binding = bound(memory, backend)
    own, source = create("stream", gpu, 0), memory.put(values)
    native, graph, executable = c.c_void_p(rp.stream_native(own)), c.c_void_p(), c.c_void_p()
    assert cuda.cuStreamBeginCapture_v2(native, 0) == 0
    stream = Handle(result(rp.stream_wrap, gpu, native), rp.stream_release)
    rp.array_copy(x, source, stream)
    rp.binding_enqueue(binding, stream)
    assert cuda.cuStreamEndCapture(native, c.byref(graph)) == 0
    for handle in (stream, binding, x, source):
        handle.release()
    assert cuda.cuGraphInstantiateWithFlags(c.byref(executable), graph, c.c_uint64(0)) == 0
    assert cuda.cuGraphDestroy(graph) == cuda.cuGraphLaunch(executable, native) == 0
    rp.stream_synchronize(own)
    assert cuda.cuGraphExecDestroy(executable) == 0
    check(binding.output.numpy(), net, values)


@pytest.mark.parametrize("way", ["node", "capture", "body"])
def test_a_loop_that_calls_a_library(gpu, memory, way):
    weights = Weight(F32, (1, 64, 64), normal(0.1))
    net = Net("y = RNN<hidden_size=64>(x, w, w)", x=Input(F32, ("n", 2, 64)), w=weights)
    values, graph = net.request(n=20)["x"], Graph(gpu)
    binding = Binding(Model(net.file(), device="cuda"), [memory.put(values)])
    if way == "capture":
        stream = graph.capture()
        rp.binding_enqueue(binding, stream)
        result(rp.capture_end, stream)
    else:
        (graph if way == "node" else graph.branch("if", graph.condition(1))[1]).add(
            "model", binding
        )
    graph.run()
    check(binding.output.numpy(), net, values)


@pytest.mark.parametrize("way", ["node", "capture"])
def test_a_library_that_forks_runs_in_a_body(gpu, memory, way):
    """cuDNN runs the groups on streams of its own, and a body's nodes must be of one context."""
    net = Net(
        "h = Conv<group = 3>(x, w)  y = Conv<group = 3>(h, w)",
        x=Input(F32, (2, 24, 9, 8)),
        w=Weight(F32, (24, 8, 3, 3), normal(0.1)),
    )
    values, graph = net.request()["x"], Graph(gpu)
    binding = Binding(Model(net.file(), device="cuda", backends="cudnn"), [memory.put(values)])
    _, body = graph.branch("if", graph.condition(1))
    if way == "node":
        body.add("model", binding)
    else:
        stream = body.capture()
        rp.binding_enqueue(binding, stream)
        result(rp.capture_end, stream)
    graph.run()
    check(binding.output.numpy(), net, values)


def test_a_model_with_stages_is_refused(label, pool):
    model = Model(Net("y = NonZero(x)", x=Input(F32, (100,))).file(), device=label)
    with refused("needs a runner", Status.UNSUPPORTED):
        Binding(model, [pool.empty([100])])


def test_a_model_in_a_loop(gpu, kernels, memory):
    values = LAYER.request(n=4)["x"]
    x, graph = memory.put(values), Graph(gpu)
    binding, again = Binding(Model(LAYER.file(), device="cuda"), [x]), graph.condition(1)
    _, body = graph.branch("while", again)
    ran = body.add("model", binding)
    body.add("memcpy", x, binding.output, after=[ran])
    body.add("kernel", kernels.count_down(again, memory.put(np.int32([3]))))
    graph.run()
    for _ in range(2):
        (values,) = LAYER.expected({"x": values})
    check(x.numpy(), LAYER, values)


def test_a_model_with_a_loop_of_its_own(gpu, memory):
    body = """turn (int64 i, bool going, float[2] v) => (bool still, float[2] w) {
        still = Identity(going)  w = Add(v, v)
    }"""
    net = Net(f'y = Loop<body = {body}>(n, "", x)', n=Input(I64, ()), x=Input(F32, (2,)))
    turns, graph = memory.put(np.int64(0)), Graph(gpu)
    binding = Binding(Model(net.file(), device="cuda"), [turns, memory.put(np.float32([1, 3]))])
    graph.add("model", binding)
    executable = graph.instantiate()
    for count in (4, 0, 1):
        rp.array_fill(turns, count, None)
        rp.executable_launch(executable, None)
        assert binding.output.tolist() == [2**count, 3 * 2**count]
    with refused("one executable at a time"):
        graph.instantiate()


def test_a_bad_index_inside_a_graph(gpu, memory):
    binding, graph = Binding(Model(LOOKUP.file(), device="cuda"), [memory.put([5])]), Graph(gpu)
    graph.add("model", binding)
    graph.run()
    with refused("node 'y'", Status.BAD_REQUEST):
        rp.binding_check(binding)
    assert rp.binding_check(binding) == Status.OK
