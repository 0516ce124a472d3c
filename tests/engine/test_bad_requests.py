"""A request fails alone: the next one on the same runner is right."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

from .binding import Buffer, Runner, Status, Tensor, as_tensors, lib
from .checks import assert_all_close, fails_with
from .nets import F32, F64, I32, I64, Input, Net, integers, scalar
from .samples import CENTRE, DIFFERENCE, LOOKUP, RESHAPE

FOUR = np.ones(4, F32)
MALFORMED = {
    "missing": ({"a": FOUR}, "'b' is missing"),
    "unknown": ({"a": FOUR, "c": FOUR}, "no input 'c'; the model's inputs are a, b"),
    "too_many": ([FOUR] * 3, "no input number 2"),
    "twice": ({None: FOUR, "a": FOUR}, "'a' is given twice"),
    "dtype": ([FOUR, FOUR.astype(F64)], "float64, but the model takes float32"),
    "rank": ([FOUR, FOUR.reshape(2, 2)], r"\[2, 2\], but the model takes \[m\]"),
    "negative_size": ([FOUR, Buffer(F32, (-4,))], "negative"),
    "absurd_size": ([FOUR, Buffer(F32, (1 << 60,))], "too many elements"),
    "no_data": ([FOUR, Buffer(F32, (4,))], "'b' has no data"),
    "no_broadcast": ([FOUR, FOUR[:3]], "a:4,b:3.*node 'y'"),
}


def assert_recovers(runner, net, request):
    assert_all_close(runner.run(request), net.expected(request))


@pytest.mark.parametrize("name", MALFORMED)
def test_malformed_inputs(load, name):
    runner, (inputs, message) = Runner(load(DIFFERENCE)), MALFORMED[name]
    for _ in range(2):
        with fails_with(Status.BAD_REQUEST, message):
            runner.run(inputs)
        assert_recovers(runner, DIFFERENCE, DIFFERENCE.request(n=4, m=4))


@pytest.mark.parametrize(("field", "value"), [("dtype", 99), ("memory", 2), ("shape", None)])
def test_a_malformed_tensor(load, field, value):
    runner = Runner(load(DIFFERENCE))
    inputs, count = as_tensors([FOUR, FOUR])
    setattr(inputs[1], field, value)
    with fails_with(Status.INVALID_ARGUMENT):
        lib.rp_runner_run(runner.handle, inputs, count, (Tensor * 1)(), 1)


@pytest.mark.parametrize("index", [3, -4, 1 << 32, 1 << 62, -(1 << 63)])
def test_an_index_out_of_range(load, index):
    runner, request = Runner(load(LOOKUP)), LOOKUP.request(n=1000)
    bad = request["ids"].copy()
    bad[777] = index
    for _ in range(2):
        with fails_with(Status.BAD_REQUEST, "index.*node 'y'"):
            runner.run([bad])
        assert_recovers(runner, LOOKUP, request)


@pytest.mark.parametrize(
    "body",
    [
        "y = Gather(x, ids)",
        "y = GatherElements(x, ids)",
        "y = GatherND(x, ids)",
        "found = NonZero(x) y = Gather<axis = 1>(found, ids)",
    ],
)
def test_an_index_into_an_empty_table(load, body):
    net = Net(body, x=Input(F32, ("n",)), ids=Input(I64, (1,), integers(0, 1)))
    runner = Runner(load(net))
    with fails_with(Status.BAD_REQUEST, "index.*node 'y'"):
        runner.run(net.request(n=0))
    assert_recovers(runner, net, net.request(n=3))


@pytest.mark.parametrize(
    "table", ["table = Identity(one)", "table = ConstantOfShape(n)", "table = Expand(one, n)"]
)
def test_an_index_into_a_table_of_one_value(load, table):
    net = Net(
        f"n = Shape(ids) {table} y = Gather(table, ids)",
        ids=Input(I64, ("n",), integers(-1, 1)),
        one=np.float32([7]),
    )
    runner = Runner(load(net))
    with fails_with(Status.BAD_REQUEST, "index.*node .*'y'"):
        runner.run([np.int64([0, 3, 0])])
    assert_recovers(runner, net, net.request(n=3))


@pytest.mark.parametrize(
    "table",
    [
        "table = ConstantOfShape(n)",
        "table = Expand(one, n)",
        "half = Relu(x) table = Add(half, half)",
    ],
)
@pytest.mark.parametrize(
    "ids",
    [
        "ids = Identity(listed)",
        "ids = Neg(listed)",
        "ids = Range(zero, count, step)",
        "r = Range(zero, count, step) ids = Sub(zero, r)",
        "r = Range(zero, count, step) ids = Mul(r, r)",
        "r = Range(zero, count, step) ids = Add(r, count)",
    ],
)
def test_an_index_that_follows_from_shapes_and_constants(load, table, ids):
    net = Net(
        f"n = Shape(x) m = Shape(z) count = Squeeze(m) {table} {ids} y = Gather(table, ids)",
        x=Input(F32, ("n",)),
        z=Input(F32, ("m",)),
        one=np.float32([7]),
        listed=[0, -2, 3],
        zero=scalar(I64, 0),
        step=scalar(I64, 1),
    )
    runner = Runner(load(net))
    # Long tables come first, so that a proof is made and must then be withdrawn.
    for n, m in itertools.product((12, 9, 6, 5, 4, 3, 2, 0), (2, 3, 4)):
        request = net.request(n=n, m=m)
        try:
            wanted = net.expected(request)
        except InvalidArgument:
            with fails_with(Status.BAD_REQUEST, "index"):
                runner.run(request)
        else:
            assert_all_close(runner.run(request), wanted)


@pytest.mark.parametrize("operator", ["Div", "Mod"])
@pytest.mark.parametrize("dtype", [I32, I64], ids=str)
def test_integer_division(load, operator, dtype):
    net = Net(f"y = {operator}(a, b)", a=Input(dtype, (3,)), b=Input(dtype, (3,), integers(1, 5)))
    runner, request = Runner(load(net)), net.request()
    with fails_with(Status.BAD_REQUEST, "zero.*node 'y'"):
        runner.run(request | {"b": np.array([1, 0, 1], dtype)})
    assert_recovers(runner, net, request)
    least = np.full(3, np.iinfo(dtype).min, dtype)  # its quotient by -1 traps on x86
    (wrapped,) = runner.run([least, np.full(3, -1, dtype)])
    assert wrapped.tolist() == (least.tolist() if operator == "Div" else [0] * 3)


@pytest.mark.parametrize("shape", [[5, 5], [-1, -1], [-2, -12], [1 << 62, 1 << 62]])
def test_shape_inputs_that_do_not_fit(load, shape):
    runner, request = Runner(load(RESHAPE)), RESHAPE.request()
    with fails_with(Status.BAD_REQUEST, "node 'r'"):
        runner.run(request | {"shape": np.int64(shape)})
    assert_recovers(runner, RESHAPE, request)


def test_out_of_memory(load):
    model = load(CENTRE)
    runner = Runner(model)
    assert_recovers(runner, CENTRE, CENTRE.request(rows=3))
    with fails_with(Status.OUT_OF_MEMORY):
        runner.prepare([Buffer(F32, (1 << 46, 24))])
    for size in (1 << 55, (1 << 64) - 1):
        with fails_with(Status.OUT_OF_MEMORY):
            model.allocate(size)
    for rows in (3, 4):
        assert_recovers(runner, CENTRE, CENTRE.request(rows=rows))


@pytest.mark.parametrize(
    ("size", "status"), [(1 << 26, Status.OUT_OF_MEMORY), (1 << 40, Status.BAD_REQUEST)]
)
@pytest.mark.parametrize(
    "ending",
    ["y = Identity(huge)", "shares = Softmax(huge) y = ReduceMax(shares)"],
    ids=["output", "intermediate"],
)
def test_a_tensor_that_no_machine_could_hold(load_on, ending, size, status):
    net = Net(
        f"s = Shape(x) square = Concat<axis = 0>(s, s) huge = Expand(one, square) {ending}",
        x=Input(F32, ("n",)),
        one=scalar(F32, 1),
    )
    runner = Runner(load_on("cpu", net))
    assert_recovers(runner, net, net.request(n=3))
    with fails_with(status):
        runner.run([Buffer(F32, (size,), FOUR.ctypes.data)])  # only its shape is read
    assert_recovers(runner, net, net.request(n=4))


def test_each_thread_has_its_own_last_error():
    with fails_with(Status.INVALID_ARGUMENT, "not -1"):
        lib.rp_set_thread_count(-1)
    with ThreadPoolExecutor(1) as pool, fails_with(Status.INVALID_ARGUMENT, "not -2"):
        pool.submit(lib.rp_set_thread_count, -2).result()
    assert b"not -1" in lib.rp_last_error()
