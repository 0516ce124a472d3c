import ctypes as c
import itertools
from collections import Counter

import numpy as np
import pytest

from cli.support import parse
from engine.binding import Model, RepriseError, Runner, Status
from engine.nets import code

from .binding import (
    CALLBACKS,
    LONGS,
    Array,
    Binding,
    Op,
    create,
    ranked,
    refused,
    result,
    rp,
    struct,
)
from .graphs import Graph

Function = c.CFUNCTYPE(c.c_int, c.c_void_p, c.c_void_p)
Definition = struct(
    struct_size=c.c_size_t,
    domain=c.c_char_p,
    name=c.c_char_p,
    shape=Function,
    cuda=Function,
    cpu=Function,
    user=c.c_void_p,
)
NUMBERS = itertools.count()


def adapted(function):
    def call(handle, _):
        try:
            return function(handle) or Status.OK
        except RepriseError as error:
            return error.status

    CALLBACKS.append(Function(call))
    return CALLBACKS[-1]


def register(domain="acme", name=None, **functions):
    name = f"Own{next(NUMBERS)}" if name is None else name
    functions = {stage: adapted(function) for stage, function in functions.items()}
    own = Definition(domain=domain.encode(), name=name.encode(), **functions)
    rp.custom_op_register(c.byref(own))
    return f"{domain}.{name}"


def argument(call, side="input", index=0):
    return Array(rp.array_retain(getattr(rp, f"custom_call_{side}")(call, index)))


def flipped_shapes(call):
    rows, columns = argument(call).shape
    rp.custom_call_add_output(call, code(np.float32), *ranked([columns, rows]))
    rp.custom_call_add_output(call, code(np.int32), *ranked([2]))


def flip(call):
    stream = rp.custom_call_stream(call)
    tag = c.cast(rp.custom_call_ints(call, b"tag", None), LONGS)[0]
    rp.array_copy(argument(call, "output"), argument(call).transpose(1, 0), stream)
    rp.array_fill(argument(call, "output", 1), tag, stream)


def file_using(name, attributes="tag = 7"):
    graph = f"""own (float[n, 3] x) => (float[3, n] y, int32[2] tags) {{
        doubled = Add(x, x)
        [middle] flipped, tags = {name}<{attributes}>(doubled)
        y = Neg(flipped)
    }}"""
    return parse(graph).SerializeToString()


def test_a_file_runs_it_at_each_shape(label):
    name = register(shape=flipped_shapes, cpu=flip, cuda=flip)
    runner = Runner(Model(file_using(name), device=label, self_check=True))
    for seed, rows in enumerate([2, 5, 2]):
        x = np.random.default_rng(seed).standard_normal((rows, 3), np.float32)
        assert [y.tolist() for y in runner.run([x])] == [(-2 * x.T).tolist(), [7, 7]]


def test_it_runs_inside_a_callers_graph(gpu, memory):
    x, graph = np.float32([[1, 2, 3]]), Graph(gpu)
    model = Model(file_using(register(shape=flipped_shapes, cuda=flip)), device="cuda")
    binding = Binding(model, [memory.put(x)])
    graph.add("model", binding)
    graph.run()
    assert binding.output.tolist() == (-2 * x.T).tolist()


def test_a_wait_for_the_whole_device_passes_over_its_capture(cuda):
    waits = []

    def flip_after_a_wait(call):
        waits.append(cuda.cuCtxSynchronize())
        flip(call)

    name = register(shape=flipped_shapes, cuda=flip_after_a_wait)
    assert [y.tolist() for y in run(name, "cuda")] == [[[-2, -2]] * 3, [7, 7]]
    assert waits == [0]


def test_so_it_does_after_a_library_has_forked(cuda):
    """The streams on which cuDNN runs the groups stay in the capture until it ends."""
    waits = []

    def shape(call):
        rp.custom_call_add_output(call, code(np.float32), *ranked(argument(call).shape))

    def copy_after_a_wait(call):
        waits.append(cuda.cuCtxSynchronize())
        rp.array_copy(argument(call, "output"), argument(call), rp.custom_call_stream(call))

    graph = f"""own (float[2, 24, 9, 8] x, float[18, 8, 3, 3] w) => (float[2, 18, 7, 6] y) {{
        h = Conv<group = 3>(x, w)
        y = {register(shape=shape, cuda=copy_after_a_wait)}(h)
    }}"""
    runner = Runner(Model(parse(graph).SerializeToString(), device="cuda", backends="cudnn"))
    (y,) = runner.run([np.ones((2, 24, 9, 8), "f"), np.ones((18, 8, 3, 3), "f")])
    assert (set(y.flat), waits) == ({72}, [0])


def test_a_graph_is_built_again_if_its_capture_is_broken(cuda, gpu):
    waits, branch = [], create("stream", gpu, 0)

    def flip_after_a_wait(call):
        if len(waits) < 3:  # an ordinary stream in the capture exposes it to the wait
            rp.stream_wait_stream(branch, rp.custom_call_stream(call))
            waits.append(cuda.cuCtxSynchronize())
        flip(call)

    name = register(shape=flipped_shapes, cuda=flip_after_a_wait)
    assert [y.tolist() for y in run(name, "cuda")] == [[[-2, -2]] * 3, [7, 7]]
    assert [status != 0 for status in waits] == [True] * 3


IDLE_KERNEL = b".version 7.0\n.target sm_80\n.address_size 64\n.visible .entry idle() { ret; }"


def made_by(call):
    """The handle that a call of the driver gives back."""
    handle = c.c_void_p()
    assert call(c.byref(handle)) == 0
    return handle


@pytest.fixture
def idle(cuda):
    module = made_by(lambda made: cuda.cuModuleLoadData(made, IDLE_KERNEL))
    return made_by(lambda made: cuda.cuModuleGetFunction(made, module, b"idle"))


def test_a_kernel_in_a_context_of_its_own_stays_there(cuda, gpu, memory, idle):
    sms = c.create_string_buffer(256)
    assert cuda.cuDeviceGetDevResource(0, sms, 1) == 0
    description = made_by(lambda made: cuda.cuDevResourceGenerateDesc(made, sms, 1))
    green = made_by(lambda made: cuda.cuGreenCtxCreate(made, description, 0, 1))
    native = made_by(lambda made: cuda.cuGreenCtxStreamCreate(made, green, 1, 0))
    branch = result(rp.stream_wrap, gpu, native)

    def flip_and_fork(call):
        flip(call)
        rp.stream_wait_stream(branch, rp.custom_call_stream(call))
        assert cuda.cuLaunchKernel(idle, 1, 1, 1, 1, 1, 1, 0, native, None, None) == 0
        rp.stream_wait_stream(rp.custom_call_stream(call), branch)

    model = Model(file_using(register(shape=flipped_shapes, cuda=flip_and_fork)), device="cuda")
    graph = Graph(gpu)
    graph.add("model", Binding(model, [memory.full([1, 3], 1)]))
    nodes, count, contexts = (c.c_void_p * 32)(), c.c_size_t(32), Counter()
    assert cuda.cuGraphGetNodes(c.c_void_p(rp.graph_native(graph)), nodes, c.byref(count)) == 0
    for node in nodes[: count.value]:
        launch = (c.c_void_p * 9)()  # CUDA_KERNEL_NODE_PARAMS, which ends with the context
        if cuda.cuGraphKernelNodeGetParams_v2(c.c_void_p(node), launch) == 0:
            contexts[launch[-1]] += 1
    assert contexts.pop(made_by(lambda made: cuda.cuCtxFromGreenCtx(made, green)).value) == 1
    assert list(contexts) == [made_by(cuda.cuCtxGetCurrent).value]


@pytest.mark.parametrize("way", ["its own stream", "a branch"])
def test_native_calls_of_each_kind_run_in_a_loop(cuda, gpu, idle, way):
    """All the nodes of a body must be of one context."""
    branch, statuses = create("stream", gpu, 0), []

    def shape(call):
        rp.custom_call_add_output(call, code(np.int32), *ranked([4]))

    def shift_in_a_seven(call):
        own = rp.custom_call_stream(call)
        stream = branch if way == "a branch" else own
        if way == "a branch":
            rp.stream_wait_stream(branch, own)
        native = c.c_void_p(rp.stream_native(stream))
        given, made = argument(call), argument(call, "output")
        x, y = given.info.data, made.info.data
        wide = c.c_uint64
        statuses.append(cuda.cuMemsetD32Async(wide(y), 7, wide(1), native))
        statuses.append(cuda.cuLaunchKernel(idle, 1, 1, 1, 1, 1, 1, 0, native, None, None))
        statuses.append(cuda.cuMemcpyAsync(wide(y + 4), wide(x), wide(12), native))
        if way == "a branch":
            rp.stream_wait_stream(own, branch)

    name = register(shape=shape, cuda=shift_in_a_seven)
    graph = f"""own (int64 trips, bool yes, int32[4] x) => (int32[4] y) {{
        y = Loop(trips, yes, x) <body = b (int64 i, bool c, int32[4] s) => (bool go, int32[4] t) {{
            go = Identity(c)
            t = {name}(s)
        }}>
    }}"""
    runner = Runner(Model(parse(graph).SerializeToString(), device="cuda"))
    (y,) = runner.run([np.array(2), np.array(True), np.int32([1, 2, 3, 4])])
    assert y.tolist() == [7, 7, 1, 2]
    assert set(statuses) == {0}


def test_it_can_be_called_alone(pool):
    name = register(shape=flipped_shapes, cpu=flip, cuda=flip)
    assert Op(name, tag=1)(pool.put(np.float32([[1, 2]]))).tolist() == [[1], [2]]


def run(name, label="cpu", **attributes):
    return Runner(Model(file_using(name, **attributes), device=label)).run([np.ones((2, 3), "f")])


def test_attributes_arrive():
    seen = {}

    def shape(call):
        def numbers(function, key, kind):
            count = c.c_size_t()
            found = function(call, key, c.byref(count))
            return found and c.cast(found, c.POINTER(kind))[: count.value]

        seen["ints"] = numbers(rp.custom_call_ints, b"sizes", c.c_int64)
        seen["float"] = numbers(rp.custom_call_floats, b"gain", c.c_double)
        seen["mistyped"] = numbers(rp.custom_call_floats, b"sizes", c.c_double)
        seen["strings"] = [rp.custom_call_string(call, key) for key in (b"mode", b"absent")]
        flipped_shapes(call)

    run(register(shape=shape, cpu=flip), attributes='tag=1, sizes=[4, 5], gain=0.5, mode="up"')
    assert seen == {"ints": [4, 5], "float": [0.5], "mistyped": None, "strings": [b"up", None]}


@pytest.mark.parametrize("stage", ["shape", "work"])
def test_its_failure_reaches_the_caller(label, stage):
    def refuse(call):
        return rp.custom_call_fail(call, b"no odd columns")

    shape, work = (refuse, flip) if stage == "shape" else (flipped_shapes, refuse)
    with refused("acme.Own.* failed: no odd columns", Status.BAD_REQUEST):
        run(register(shape=shape, cpu=work, cuda=work), label)


def test_a_missing_version_is_named(label):
    other = {"cpu": "cuda", "cuda": "cpu"}[label]
    with refused(f"has no {label.upper()} version", Status.UNSUPPORTED):
        run(register(shape=flipped_shapes, **{other: flip}), label)


def test_its_arrays_are_only_lent():
    kept = []
    run(register(shape=flipped_shapes, cpu=lambda call: kept.append(argument(call))))
    with refused("only lent"):
        kept[0].numpy()
    with refused("read-only"):
        run(register(shape=flipped_shapes, cpu=lambda call: rp.array_fill(argument(call), 0, None)))
    with refused("no memory now", Status.BAD_REQUEST):
        run(register(shape=lambda call: argument(call).tolist(), cpu=flip))


def test_wrong_registrations():
    both = {"shape": flipped_shapes, "cpu": flip}
    with refused("a domain of its own"):
        register("", **both)
    with refused("not empty"):
        register(name="", **both)
    with refused("needs a shape function"):
        register(cpu=flip)
    with refused("a CUDA or CPU version"):
        register(shape=flipped_shapes)
    register(name="Twice", **both)
    with refused("acme.Twice is already registered"):
        register(name="Twice", **both)
    with refused("acme.Unknown", Status.UNSUPPORTED):
        run("acme.Unknown")
