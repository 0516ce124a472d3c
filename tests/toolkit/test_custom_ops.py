import ctypes as c
import itertools

import numpy as np
import pytest

from cli.support import parse
from engine.binding import Model, RepriseError, Runner, Status
from engine.nets import code

from .binding import CALLBACKS, LONGS, Array, Binding, Op, ranked, refused, rp, struct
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


def test_a_graph_is_built_again_if_its_capture_is_broken(cuda):
    waits = []

    def flip_after_a_wait(call):
        if len(waits) < 3:
            waits.append(cuda.cuCtxSynchronize())
        flip(call)

    name = register(shape=flipped_shapes, cuda=flip_after_a_wait)
    assert [y.tolist() for y in run(name, "cuda")] == [[[-2, -2]] * 3, [7, 7]]
    assert [status != 0 for status in waits] == [True] * 3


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
