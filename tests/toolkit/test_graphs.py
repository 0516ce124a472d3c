"""Each kind of node, by its effect."""

import ctypes as c
import itertools
import threading

import numpy as np
import pytest

from engine.binding import Status
from engine.machine import needs_nvrtc

from .binding import Handle, Op, Pool, callback, create, device_named, refused, result, rp
from .graphs import Graph, following


@pytest.fixture
def graph(gpu):
    return Graph(gpu)


@pytest.fixture
def x(memory):
    return memory.put(np.int32([0]))


def launch(executable, stream=None):
    rp.executable_launch(executable, stream)


@needs_nvrtc
def test_a_graph_needs_a_gpu():
    with refused("a graph needs a GPU"):
        Graph(device_named("cpu"))


def test_kernels_follow_their_edges(graph, kernels, x):
    first = graph.add("kernel", kernels.append(x, 1))
    second = graph.add("kernel", kernels.append(x, 2, starts_early=True), after=[first, first])
    joint = graph.add("empty", after=[second])
    third = graph.add("kernel", kernels.append(x, 3), after=[joint])
    assert graph.nodes() == {first: "kernel", second: "kernel", joint: "empty", third: "kernel"}
    assert graph.edges() == {(first, second): 1, (second, joint): 0, (joint, third): 0}
    executable = graph.instantiate()
    launch(executable)
    launch(executable)
    assert x.tolist() == [123123]


@pytest.mark.parametrize("as_node", [False, True])
def test_clusters_and_shared_memory(graph, kernels, memory, as_node):
    facts = memory.full([2], 0, np.uint32)
    call = kernels.describe_launch(facts, grid=(4,), cluster=(2,), shared_bytes=70000)
    if as_node:
        graph.add("kernel", call)
        graph.run()
    else:
        rp.kernel_launch(call, None)
    assert facts.tolist() == [2, 70000]


@pytest.mark.parametrize(
    ("dtype", "value"), [(np.uint8, 7), (np.float16, 1.5), (np.float32, -2), (np.int64, -1)]
)
def test_memset_and_memcpy(graph, memory, pinned, dtype, value):
    host = Pool(device_named("cpu"))
    arrays = [pool.full([9], 0, dtype) for pool in (memory, pinned, memory, host, memory)]
    last = graph.add("memset", arrays[0].slice(0, 1, 7), value)
    for source, target in itertools.pairwise(arrays):
        last = graph.add("memcpy", target, source, after=[last])
    graph.run()
    assert arrays[-1].tolist() == [0, *[value] * 7, 0]


def test_a_callback_sees_earlier_nodes_and_is_released_last(graph, kernels, pinned):
    x, seen, released = pinned.put(np.int32([4])), [], threading.Event()
    look = callback(lambda: seen.append(int(x.in_place()[0])))
    first = graph.add("kernel", kernels.append(x, 2))
    graph.add("callback", look, None, callback(released.set), after=[first])
    executable = graph.instantiate()
    graph.release()
    launch(executable)
    launch(executable)
    assert (seen, released.is_set()) == ([42, 422], False)
    executable.release()
    assert released.wait(10)


def test_one_graph_records_and_another_waits(gpu, graph, kernels, x, held):
    event, second, other = create("event", gpu, 0), Graph(gpu), create("stream", gpu, 0)
    graph.add("event_record", event, after=[graph.add("kernel", kernels.append(x, 1))])
    second.add("kernel", kernels.append(x, 2), after=[second.add("event_wait", event)])
    executables = graph.instantiate(), second.instantiate()
    held.hold()
    launch(executables[0], held.stream)
    launch(executables[1], other)
    assert rp.event_poll(event) == rp.stream_poll(other) == Status.PENDING
    held.open()
    assert x.tolist() == [12]


def test_allocation_and_free(gpu, graph, kernels, x):
    made, scratch = graph.allocate([1], np.int32)
    last = graph.add("memset", scratch, 4, after=[made])
    last = graph.add("kernel", kernels.append(scratch, 2), after=[last])
    last = graph.add("memcpy", x, scratch, after=[last])
    with refused("has no free node"):
        graph.instantiate()
    graph.add("free", scratch, after=[last])
    executable = graph.instantiate()
    launch(executable)
    launch(executable)
    assert x.tolist() == [42]
    with refused("one executable at a time"):
        graph.instantiate()
    with refused("already has a free node"):
        graph.add("free", scratch)
    with refused("one of its graph's allocation nodes"):
        graph.add("free", x)
    with refused("only inside its graph"):
        scratch.numpy()
    with refused("only inside its graph"):
        Graph(gpu).add("memset", scratch, 0)
    with refused("no allocation node inside a child graph"):
        Graph(gpu).add("child", graph)


def test_a_child_is_a_copy(gpu, graph, kernels, x):
    child = Graph(gpu)
    first = child.add("kernel", kernels.append(x, 1))
    last = graph.add("child", child)
    child.add("kernel", kernels.append(x, 2), after=[first])
    graph.add("child", child, after=[last])
    child.release()
    graph.run()
    assert x.tolist() == [112]


@pytest.mark.parametrize(
    ("kind", "count", "expected"),
    [("if", 1, [0, 1, 1, 1]), ("if", 2, [2, 1, 1, 1]), ("switch", 3, [1, 2, 3, 0])],
)
def test_branches(graph, kernels, memory, x, kind, count, expected):
    choice, condition = memory.empty([1], np.int32), graph.condition()
    chosen = graph.add("kernel", kernels.choose(condition, choice))
    _, *bodies = graph.branch(kind, condition, count, after=[chosen])
    for digit, body in enumerate(bodies, 1):
        body.add("kernel", kernels.append(x, digit))
    executable = graph.instantiate()
    for value, digit in enumerate(expected):
        rp.array_fill(x, 0, None)
        rp.array_fill(choice, value, None)
        launch(executable)
        assert x.tolist() == [digit]


def test_a_loop_with_a_branch_inside(graph, kernels, memory, x):
    left, again = memory.empty([1], np.int32), graph.condition(1)
    _, body = graph.branch("while", again, after=[graph.add("memset", left, 3)])
    counted, inner = body.add("kernel", kernels.count_down(again, left)), body.condition()
    chosen = body.add("kernel", kernels.choose(inner, left), after=[counted])
    _, going, ending = body.branch("if", inner, 2, after=[chosen])
    going.add("kernel", kernels.append(x, 1))
    stream = ending.capture()
    rp.kernel_launch(kernels.append(x, 2), stream)
    rp.capture_end(stream, None)
    for _ in range(2):
        graph.run()
    assert x.tolist() == [112112]


def test_what_cuda_forbids_is_refused_by_name(gpu, graph, kernels, x):
    _, body = graph.branch("if", graph.condition(1))
    event, calling = create("event", gpu, 0), Graph(gpu)
    calling.add("callback", callback(print), None, None)
    stream = body.capture()
    attempts = [
        ("callback", lambda: body.add("callback", callback(print), None, None)),
        ("callback", lambda: body.add("child", calling)),
        ("callback", lambda: rp.stream_add_callback(stream, callback(print), None, None)),
        ("event record", lambda: body.add("event_record", event)),
        ("event record", lambda: rp.event_record(event, stream)),
        ("event wait", lambda: body.add("event_wait", event)),
        ("allocation", lambda: body.allocate([1], np.int32)),
        ("free", lambda: body.add("free", x)),
    ]
    for kind, attempt in attempts:
        with refused(f"no {kind} node inside a conditional body"):
            attempt()
    with refused("only pinned host memory"):
        body.add("memcpy", x, Pool(device_named("cpu")).put(np.int32([1])))
    rp.kernel_launch(kernels.append(x, 5), stream)
    rp.capture_end(stream, None)
    with refused("no conditional node inside a child graph"):
        calling.add("child", graph)
    with refused("body cannot be instantiated"):
        body.instantiate()
    graph.run()
    assert x.tolist() == [5]


def test_wrong_nodes(gpu, graph, kernels, memory, x):
    other = Graph(gpu)
    with refused("not one of this graph's"):
        graph.add("empty", after=[other.add("empty")])
    with refused("a condition of its own graph"):
        graph.branch("if", other.condition())
    with refused("conditions has no node"):
        other.instantiate()
    with refused(r"cannot turn int32 \[1\] into float32 \[1\]"):
        graph.add("memcpy", memory.empty([1]), x)
    with refused("cannot write 1 as int64"):
        graph.add("memset", memory.empty([1], np.int64), 1)
    with refused("graph is on cuda:0, but the node's work is on cpu"):
        graph.add("memset", Pool(device_named("cpu")).empty([1]), 1)
    with refused("append: it takes 2 arguments, not 1"):
        graph.add("kernel", kernels.append(x))
    with refused("argument 1 must have 4 bytes, not 8"):
        graph.add("kernel", kernels.append(x, x))
    with refused("1 to 1024 threads"):
        graph.add("kernel", kernels.append(x, 1, block=(33, 33)))
    assert graph.nodes() == {}


def test_the_drawing_shows_children_and_bodies(gpu, graph, kernels, x):
    child, condition = Graph(gpu), graph.condition()
    child.add("kernel", kernels.append(x, 1))
    _, body = graph.branch("while", condition, after=[graph.add("child", child)])
    body.add("kernel", kernels.count_down(condition, x))
    drawing = graph.dot()
    assert drawing.startswith("digraph")
    assert all(word in drawing for word in ("append", "count_down", "->"))


def test_changes_after_instantiation(gpu, graph, kernels, memory, x):
    def child_with(digit):
        child = Graph(gpu)
        child.add("kernel", kernels.append(x, digit))
        return child

    outs, calls = [memory.put(np.int32([0])) for _ in range(2)], []
    events = [create("event", gpu, 1) for _ in range(2)]
    memset = graph.add("memset", x, 1)
    kernel = graph.add("kernel", kernels.append(x, 2), after=[memset])
    child = graph.add("child", child_with(3), after=[kernel])
    memcpy = graph.add("memcpy", outs[0], x, after=[child])
    host = graph.add("callback", callback(lambda: calls.append("old")), None, None)
    record = graph.add("event_record", events[0])
    changed, unchanged = graph.instantiate(), graph.instantiate()
    graph.release()
    rp.executable_set_memset(changed, memset, x, 7)
    rp.executable_set_kernel(changed, kernel, kernels.append(x, 8))
    rp.executable_set_child(changed, child, child_with(9))
    rp.executable_set_memcpy(changed, memcpy, outs[1], x)
    rp.executable_set_callback(changed, host, callback(lambda: calls.append("new")), None, None)
    rp.executable_set_event(changed, record, events[1])
    launch(changed)
    assert result(rp.event_elapsed, events[1], events[1], of=c.c_double) == 0
    launch(unchanged)
    assert ([out.tolist() for out in outs], calls) == ([[123], [789]], ["new", "old"])
    rp.executable_enable(changed, kernel, 0)
    launch(changed)
    assert outs[1].tolist() == [79]
    with refused("kind is memset"):
        rp.executable_set_kernel(changed, memset, kernels.append(x, 8))
    with refused("disable no callback node"):
        rp.executable_enable(changed, host, 0)
    with refused("not part of this executable"):
        rp.executable_enable(changed, None, 0)
    with refused("cannot make this change to a child graph node"):
        rp.executable_set_child(changed, child, Graph(gpu))


def test_a_new_executable_follows_one_that_is_still_in_flight(graph, kernels, x, held):
    graph.branch("if", graph.condition(1))[1].add("kernel", kernels.append(x, 1))
    first = graph.instantiate()
    held.hold()
    launch(first, held.stream)
    first.release()
    threading.Timer(0.05, held.open).start()
    graph.run()
    assert x.tolist() == [11]


def test_a_change_inside_a_body(graph, kernels, x):
    _, body = graph.branch("if", graph.condition(1))
    node = body.add("kernel", kernels.append(x, 1))
    executable = graph.instantiate()
    rp.executable_set_kernel(executable, node, kernels.append(x, 2))
    launch(executable)
    assert x.tolist() == [2]


def test_a_capture_forks_joins_and_calls_back(graph, kernels, memory, pinned, x):
    y, total, seen = memory.put(np.int32([0])), pinned.put(np.int32([0])), []
    stream = graph.capture([graph.add("memset", x, 1)])
    branch = Handle(result(rp.capture_fork, stream), rp.stream_release)
    rp.kernel_launch(kernels.append(x, 2), stream)
    rp.array_fill(y, 300, branch)
    ends = [result(rp.capture_last_node, side) for side in (stream, branch)]
    rp.stream_wait_stream(stream, branch)
    rp.array_copy(total, Op("Add")(x, y, stream=stream), stream)
    rp.stream_add_callback(stream, callback(lambda: seen.append(total.in_place()[0])), None, None)
    rp.capture_end(stream, None)
    assert (x.tolist(), seen) == ([0], [])
    before, after = ({end for start, end in graph.edges() if start == node} for node in ends)
    assert before == after != set()
    graph.run()
    assert seen == [312]


def test_any_node_goes_in_the_middle_of_a_capture(gpu, graph, kernels, x):
    stream, event = graph.capture(), create("event", gpu, 0)
    assert result(rp.capture_last_node, stream) is None
    rp.kernel_launch(kernels.append(x, 1), stream)
    node, body = graph.branch(
        "if", graph.condition(1), after=[result(rp.capture_last_node, stream)]
    )
    body.add("kernel", kernels.append(x, 2))
    graph.add("empty")
    rp.capture_continue(stream, following(node))
    rp.event_record(event, stream)
    unjoined = Handle(result(rp.capture_fork, stream), rp.stream_release)
    rp.kernel_launch(kernels.append(x, 3), unjoined)
    graph.add("kernel", kernels.append(x, 4), after=[result(rp.capture_end, stream)])
    graph.run()
    assert x.tolist() == [1234]
    assert "event_record" in graph.nodes().values()


def test_misuse_leaves_a_capture_whole(gpu, graph, kernels, x):
    stream, live = graph.capture(), create("stream", gpu, 0)
    attempts = {
        "cannot be waited for": lambda: rp.stream_synchronize(stream),
        "cannot be polled": lambda: rp.stream_poll(stream),
        "edge of a capture": lambda: rp.stream_wait_stream(stream, live),
        "already being captured": graph.capture,
        "while it is being captured": graph.instantiate,
        "as a child instead": lambda: launch(Graph(gpu).instantiate(), stream),
        "not part of a capture": lambda: rp.capture_end(live, None),
    }
    for message, attempt in attempts.items():
        with refused(message):
            attempt()
    rp.kernel_launch(kernels.append(x, 6), stream)
    stream.release()
    graph.run()
    assert x.tolist() == [6]


@pytest.mark.parametrize("in_body", [False, True])
def test_a_native_call_that_breaks_a_capture(gpu, cuda, graph, kernels, x, in_body):
    target = graph.branch("if", graph.condition(1))[1] if in_body else graph
    stream = target.capture()
    rp.kernel_launch(kernels.append(x, 1), stream)
    assert cuda.cuStreamSynchronize(c.c_void_p(rp.stream_native(stream))) != 0
    with refused("capture"):
        rp.capture_end(stream, None)
    for attempt in (graph.instantiate, graph.dot, lambda: target.add("empty")):
        with refused("has broken this graph"):
            attempt()
    for handle in (stream, target, graph):
        handle.release()
    rp.kernel_launch(kernels.append(x, 2), None)
    assert x.tolist() == [2]


@pytest.mark.parametrize("seed", range(8))
def test_handles_go_in_any_order_while_the_work_waits(gpu, graph, kernels, pinned, held, seed):
    pool, out, released = Pool(gpu), pinned.put(np.int32([0])), threading.Event()
    x, event = pool.put(np.int32([4])), create("event", gpu, 0)
    last, body = graph.branch("if", graph.condition(1))
    body.add("kernel", kernels.append(x, 2))
    last = graph.add("event_record", event, after=[graph.add("memcpy", out, x, after=[last])])
    graph.add("callback", callback(list), None, callback(released.set), after=[last])
    executable = graph.instantiate()
    held.hold()
    launch(executable, held.stream)
    handles = [pool, x, event, body, graph, executable, held.stream, pinned]
    for handle in np.random.default_rng(seed).permutation(np.array(handles, object)):
        handle.release()
    assert not released.is_set()
    held.open()
    assert out.tolist() == [42]
    assert released.wait(10)
