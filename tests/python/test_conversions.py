"""Numbers and names reach the library whole, or not at all."""

import sys

import ml_dtypes
import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

import reprise
from cli.support import AFFINE, execute, identity, parse, save_model
from engine.machine import needs_gpu

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (2, 4, 8, 16, 32, 64)]
# A value that rounds to the greatest, and one that does not.
FLOATS = {
    "float32": (3.4028235e38, 1e39),
    "float16": (65519, 65520),
    "bfloat16": (3.39e38, 3.4e38),
    "float8_e4m3fn": (460, 500),
    "float8_e5m2": (60000, 62000),
    "float8_e4m3fnuz": (245, 250),
    "float4_e2m1fn": (6, 100),
}


def spellings(value):
    yield from (value, [value], (0, value), range(value, value + 1))
    if -(2**63) <= value < 2**64:
        array = np.array([value])
        yield from ([array[0]], [array], [[0], array], memoryview(array))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_never_wrap_round(load, dtype):
    model, limits = load(identity(dtype)), ml_dtypes.iinfo(dtype)
    for value in (int(limits.min), int(limits.max)):
        for given in spellings(value):
            assert model.run({"x": given}, as_numpy=True)["y"].ravel().tolist()[-1] == value
        assert reprise.full(1, value, dtype).numpy().tolist() == [value]
    for value in (int(limits.min) - 1, int(limits.max) + 1, 2**70):
        for given in spellings(value):
            with pytest.raises(reprise.BadRequestError, match=f"'x': {dtype} cannot hold.*{value}"):
                model.run({"x": given})
        with pytest.raises(reprise.InvalidArgumentError, match=dtype):
            reprise.full(1, value, dtype)
        with pytest.raises(reprise.InvalidArgumentError, match=dtype):
            reprise.zeros(1, dtype).fill(value)


@pytest.mark.parametrize("dtype", FLOATS)
def test_floats_round_but_never_overflow(load, dtype):
    model, (near, beyond) = load(identity(dtype)), FLOATS[dtype]
    greatest = float(ml_dtypes.finfo(dtype).max)
    assert model.run({"x": [-near]}, as_numpy=True)["y"].tolist() == [-greatest]
    assert reprise.full(1, near, dtype).numpy().tolist() == [greatest]
    for given in (beyond, [1, -beyond], [np.float64([beyond])], [int(beyond)], [10**400]):
        with pytest.raises(reprise.BadRequestError, match=f"{dtype} cannot hold"):
            model.run({"x": given})
    with pytest.raises(reprise.InvalidArgumentError, match=f"{dtype} cannot hold"):
        reprise.full(1, beyond, dtype)


@pytest.mark.parametrize("value", [np.inf, -np.inf, np.nan])
@pytest.mark.parametrize("dtype", FLOATS)
def test_special_floats_go_only_where_they_exist(load, dtype, value):
    exists = "fn" not in dtype or (np.isnan(value) and "float8" in dtype)
    model = load(identity(dtype))
    for make in (lambda: model.run({"x": [value]})["y"], lambda: reprise.full(1, value, dtype)):
        if exists:
            assert_array_equal(make().numpy().astype(float), [value])
        else:
            with pytest.raises(ValueError, match="cannot hold"):
                make()


def test_a_large_integer_is_a_float_too(load):
    assert load(identity("float32")).run({"x": [2**70, 0.5]})["y"].numpy().tolist() == [2**70, 0.5]


@pytest.mark.parametrize(
    ("dtype", "given"), [("bool", [2]), ("bool", [True, 2]), ("uint8", np.int64(300))]
)
def test_what_is_not_converted(load, dtype, given):
    with pytest.raises(reprise.BadRequestError, match=f"is int64, but the model takes {dtype}"):
        load(identity(dtype)).run({"x": given})


@pytest.mark.parametrize(
    ("declared", "given"),
    [
        ("seq(int8[n])", [[1], [np.int64(128)]]),
        ("map(int64, float)", {np.uint64(2**63): 1.0}),
        ("map(int64, float)", {1: 1e39}),
        ("seq(map(int64, float))", [{1: 1.0}, {1: 1e39}]),
    ],
)
def test_containers_are_checked_too(load, declared, given):
    with pytest.raises(reprise.BadRequestError, match="cannot hold"):
        load(f"g ({declared} x) => (y) {{ y = Identity(x) }}").run({"x": given})


@pytest.mark.parametrize(
    "make",
    [
        lambda: reprise.full(1, 0.5, "int32"),
        lambda: reprise.full(1, np.nan, "int32"),
        lambda: reprise.full(1, 2**53 + 1, "int64"),
        lambda: reprise.full(1, np.uint64(2**63 + 1), "uint64"),
        lambda: reprise.arange(257, dtype="uint8"),
        lambda: reprise.arange(2, -2, -1, dtype="uint8"),
        lambda: reprise.arange(0, 2.5, 0.5, dtype="int32"),
        lambda: reprise.arange(2**60, 2**60 + 3, dtype="int64"),
        lambda: reprise.arange(0, 1e5, 1e4, dtype="float16"),
    ],
)
def test_a_fill_keeps_its_values(make):
    with pytest.raises(reprise.InvalidArgumentError):
        make()


def test_a_range_may_reach_the_end_of_its_dtype():
    assert_array_equal(reprise.arange(256, dtype="uint8"), np.arange(256))


@needs_gpu
def test_a_graph_s_fill_keeps_its_value():
    graph, tensor = reprise.Graph(), reprise.zeros(4, "uint8", device="cuda")
    with pytest.raises(reprise.InvalidArgumentError, match="uint8 cannot hold"):
        graph.add_fill(tensor, 256)
    node = graph.add_fill(tensor, 255)
    with pytest.raises(reprise.InvalidArgumentError, match="uint8 cannot hold"):
        graph.instantiate().set_fill(node, tensor, -1)


@pytest.mark.parametrize("size", [2**64 + 1, np.uint64(2**63), -1, 1.5, np.float32(1.5)])
def test_sizes_never_wrap_round(load, size):
    with pytest.raises(reprise.BadRequestError, match="shape"):
        load(AFFINE).prepare({"x": reprise.Shape((size, 3))})
    with pytest.raises((TypeError, reprise.Error)):
        reprise.empty((size, 3))


@pytest.mark.parametrize("shape", [(1,), (1, 1)])
def test_a_scalar_may_have_axes_of_one(load, shape):
    model = load("""g (int64 at, float by) => (y) <float[3] t = {10, 20, 30}, float by = {1}> {
        picked = Gather(t, at)
        y = Mul(picked, by)
    }""")
    given = {"at": np.full(shape, 2), "by": np.full(shape, 0.5, np.float32)}
    assert_array_equal(model.run(given, as_numpy=True)["y"], np.float32(15), strict=True)
    assert model.run({"at": 1, "by": 2})["y"].numpy() == 40
    assert model.counters.lowerings == 1
    for many in ([], [0, 1]):
        with pytest.raises(reprise.BadRequestError, match="has shape"):
            model.run({"at": many})


def test_a_scalar_is_no_vector(load):
    with pytest.raises(reprise.BadRequestError, match="has shape"):
        load(identity("float32", [1])).run({"x": 1})


@pytest.mark.parametrize(
    "model",
    [
        identity("f4", [1], ["a", "b"], ["y\0a", "y\0b"]),
        identity("f4", [1], ["x", "x\0b"], ["a", "b"]),
        identity("f4", ["n\0a", "n\0b"]),
    ],
    ids=["outputs", "inputs", "dimensions"],
)
def test_a_file_s_names_may_not_hold_a_zero_byte(load, model):
    with pytest.raises(reprise.UnsupportedError, match=r"\\x00.' holds a zero byte"):
        load(model)


def test_inner_names_and_descriptions_may_hold_one(load):
    proto = parse("g (float x) => (float y) { a = Neg(x) b = Exp(x) y = Sub(a, b) }")
    first, second, last = proto.graph.node
    last.input[:] = first.output[0], second.output[0] = "t\0a", "t\0b"
    proto.doc_string = "one\0two"
    onnx.helper.set_model_props(proto, {"alphabet": "\0ab"})
    model = load(proto)
    assert model.run({"x": 0})["y"].numpy() == -1
    assert (model.metadata, model.file_property("doc_string")) == ({"alphabet": "\0ab"}, "one\0two")
    onnx.helper.set_model_props(proto, {"key": "1", "key\0": "2"})
    with pytest.raises(reprise.UnsupportedError, match="zero byte"):
        load(proto)


@pytest.mark.parametrize(
    "call",
    [
        lambda model: model.run({"x\0": ["a"]}),
        lambda model: model.run({"x": ["a\0b"]}),
        lambda model: model.run({"x": np.array([b"a\0b"])}),
        lambda model: model.run({"x": ["a"]}, out={"y\0": np.zeros(1)}),
        lambda model: model.plan({"x": ["a"]}, "cpu\0"),
        lambda model: model.file_property("domain\0"),
        lambda _: reprise.Model("model.onnx", "cpu\0"),
        lambda _: reprise.Model("model.onnx", outputs=["y\0"]),
        lambda _: reprise.Model("model.onnx", **{"fuse\0": True}),
        lambda _: reprise.Model(b"", data_dir=".\0"),
        lambda _: reprise.inspect("model.onnx\0"),
        lambda _: reprise.zeros(1, device="cpu\0"),
    ],
)
def test_no_argument_is_cut_at_a_zero_byte(call):
    model = reprise.Model(save_model(identity(object, [1])), "cpu")
    with pytest.raises(ValueError, match=r"NUL|no output"):
        call(model)


def test_ml_dtypes_is_imported_only_for_its_types():
    save_model(AFFINE)
    program = """import sys, reprise
reprise.Model("model.onnx", "cpu").run({"x": [[1, 2, 3]]}, as_numpy=True)
reprise.full(2, 1, "int8").numpy()
assert "ml_dtypes" not in sys.modules
assert reprise.ones(1, "bfloat16").numpy().dtype == sys.modules["ml_dtypes"].bfloat16"""
    execute(sys.executable, "-c", program)
