import gc
import os
import signal
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import MappingProxyType

import ml_dtypes
import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

import reprise
from cli.support import AFFINE, LOOKUP, PAIR, affine, execute, identity, parse, save_model
from engine.machine import needs_no_gpu

X = np.arange(12, dtype=np.float32).reshape(4, 3) - 3
DTYPES = [
    *[
        "bool",
        "int8",
        "uint8",
        "int16",
        "uint16",
        "int32",
        "uint32",
        "int64",
        "uint64",
        "float16",
        "float32",
        "float64",
    ],
    *(getattr(ml_dtypes, name) for name in ("bfloat16", "float8_e4m3fn", "float8_e5m2", "uint4")),
]


def test_a_run_gives_tensors_on_the_device(load, device):
    model = load(PAIR)
    results = model.run({"b": X, "a": X * X})
    assert list(results) == ["sum", "difference"]
    assert all(tensor.device == model.device for tensor in results.values())
    assert model.device.startswith(device)
    assert_array_equal(np.asarray(results["difference"]), X * X - X, strict=True)


def test_results_outlive_later_runs_and_their_model(load):
    model = load(AFFINE)
    kept = [model.run({"x": X + shift}, as_numpy=shift % 2 == 0)["y"] for shift in range(8)]
    model.run({"x": np.ones((5000, 3), np.float32)})
    del model
    gc.collect()
    for shift, result in enumerate(kept):
        assert isinstance(result, np.ndarray if shift % 2 == 0 else reprise.Tensor)
        assert_array_equal(result, affine(X + shift))


@pytest.mark.parametrize("dtype", DTYPES)
def test_each_dtype_passes_through(load, dtype):
    x = np.array([[0, 1, 1], [1, 0, 6]]).astype(dtype)
    model = load(identity(dtype))
    assert model.inputs[0].dtype == dtype
    for given in (x, x.T, reprise.as_tensor(x)):
        assert_array_equal(np.asarray(model.run({"x": given})["y"]), np.asarray(given), strict=True)


def read_only(array):
    array.flags.writeable = False
    return array


AWKWARD = {
    "transposed": np.asfortranarray(X),
    "reversed": X[::-1, ::-1],
    "stepped": np.repeat(X, 2, axis=0)[::2],
    "broadcast": np.broadcast_to(X[1], (4, 3)),
    "read-only": read_only(X.copy()),
    "misaligned": np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1).reshape(4, 3),
    "big-endian": X.astype(">f4"),
    "empty": X[:0],
    "list": X.astype(int).tolist(),
}


@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_inputs(load, name):
    x = AWKWARD[name]
    result = load(AFFINE).run(MappingProxyType({"x": x}))["y"]
    assert_array_equal(result, affine(np.array(x, np.float32)))


def test_values_may_decide_a_shape(load):
    model = load("fold (float[4, 3] x, int64[2] to) => (float[a, b] y) { y = Reshape(x, to) }")
    shapes = [(2, 6), (12, 1), (2, 6)]
    results = [model.run({"x": X + rows, "to": (rows, columns)})["y"] for rows, columns in shapes]
    for shape, result in zip(shapes, results, strict=True):
        assert_array_equal(result, (X + shape[0]).reshape(shape))
    with pytest.raises(reprise.BadRequestError, match="its place is"):
        model.run({"x": X, "to": (2, 6)}, out={"y": np.zeros((6, 2), np.float32)})


def test_scalars(load):
    model = load("negate (float x) => (float y) { y = Neg(x) }")
    for x in (2, 2.0, np.float32(2), np.array(2, np.float32)):
        assert_array_equal(model.run({"x": x}, as_numpy=True)["y"], np.float32(-2), strict=True)


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ({}, "'ids' is missing"),
        ({"ids": [0], "other": [0]}, "no input 'other'"),
        ({"ids": np.int32([0])}, "is int32, but the model takes int64"),
        ({"ids": [0.5]}, "is float64, but the model takes int64"),
        ({"ids": [[0]]}, "has shape"),
        ({"ids": np.complex64([0])}, "'ids': there are no tensors of complex64"),
        ({"ids": [object()]}, "'ids': an array of objects"),
        ({"ids": reprise.Shape([2])}, "has no data"),
        ({"ids": [3]}, "out of range"),
    ],
)
def test_a_bad_request_fails_alone(load, inputs, cause):
    model = load(LOOKUP)
    with pytest.raises(reprise.BadRequestError, match=cause):
        model.run(inputs)
    assert model.run({"ids": [2, 0]})["y"].numpy().tolist() == [30, 10]


def test_outputs_go_where_the_caller_says(load):
    model = load(PAIR)
    out = {"sum": np.zeros_like(X), "difference": reprise.empty(X.shape, device=model.device)}
    results = model.run({"a": X, "b": X * X}, out=out)
    assert all(results[name] is out[name] for name in out)
    assert_array_equal(out["sum"], X + X * X)
    assert_array_equal(out["difference"], X - X * X)


@pytest.mark.parametrize(
    ("out", "cause"),
    [
        ({"z": np.zeros((4, 2), np.float32)}, "no output 'z'"),
        ({"y": np.zeros((2, 4), np.float32)}, r"float32\[4, 2\], but its place is float32\[2, 4\]"),
        ({"y": np.zeros((4, 2), np.int32)}, "its place is int32"),
        ({"y": np.zeros((2, 4), np.float32).T}, "dense"),
        ({"y": read_only(np.zeros((4, 2), np.float32))}, "writable"),
        ({"y": np.zeros((4, 2), ">f4")}, "writable"),
        ({"y": [0]}, "an array or a tensor"),
    ],
)
def test_a_wrong_place_is_refused_untouched(load, out, cause):
    with pytest.raises(ValueError, match=cause):
        load(AFFINE).run({"x": X}, out=out)
    assert not np.any(*out.values())


def test_what_a_model_says_of_itself(load):
    proto = parse(PAIR)
    onnx.helper.set_model_props(proto, {"licence": "none"})
    model = load(proto, outputs=["difference"])
    assert model.inputs[1] == reprise.ValueInfo("b", np.dtype("float32"), ("n", "m"))
    assert [value.name for value in model.outputs] == ["difference"]
    assert model.metadata == {"licence": "none"}
    assert model.file_property("graph_name") == "pair"
    shapes = dict.fromkeys("ab", reprise.Shape((2, 3)))
    assert len(model.plan(shapes)["launches"]) == 1
    assert model.batching_obstacle(shapes, 8) is None
    assert model.profile({"a": X, "b": X})["launches"][0]["primitive"] == "map"
    assert reprise.inspect(save_model(proto))["operators"] == {"Add": 1, "Sub": 1}
    assert model.verify({"a": X, "b": X * X})["agrees"]
    assert reprise.devices()["devices"][0]["label"] == "cpu"


def test_threads_share_a_model_and_what_was_prepared(load):
    model = load(AFFINE, strict_shapes=True)
    model.prepare({"x": reprise.Shape((4000, 3))})
    requests = [np.tile(X + shift, (1000, 1)) for shift in range(64)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda x: model.run({"x": x})["y"], requests))
    for x, y in zip(requests, results, strict=True):
        assert_array_equal(y, affine(x))
    assert model.counters.replays == 64
    with pytest.raises(reprise.NotPreparedError):
        model.run({"x": X})


def test_preparing_again_keeps_nothing_more(load):
    model, given = load(AFFINE), []
    for _ in range(5):
        given.append(weakref.ref(x := X.copy()))
        model.prepare({"x": x})
    del x
    assert [kept() for kept in given[1:]] == [None] * 4


def test_preparing_keeps_few_requests_of_one_shape(load):
    model, given = load("found (float[n] x) => (int64[1, m] y) { y = NonZero(x) }"), []
    for count in range(200):
        given.append(weakref.ref(x := np.float32(np.arange(200) < count)))
        model.prepare({"x": x})
    assert sum(kept() is not None for kept in given) <= 65


def test_sources():
    Path("folder/onnx").mkdir(parents=True)
    odd = os.fsdecode(b"folder/caf\xe9 1.onnx")
    for path in ("folder/onnx/model.onnx", odd):
        Path(path).write_bytes(parse(AFFINE).SerializeToString())
    for model in (
        reprise.Model("folder"),
        reprise.Model(Path(odd)),
        reprise.Model("folder", file=Path(odd).name),
    ):
        assert_array_equal(model.run({"x": X})["y"], affine(X))


def test_a_hub_id_stands_for_a_path(hub_files):
    model = reprise.Model("Xenova/all-MiniLM-L6-v2", "cpu")
    assert model.inputs == reprise.Model(hub_files["minilm"], "cpu").inputs


@pytest.mark.parametrize(
    ("source", "options", "kind", "cause"),
    [
        ("models/missing.onnx", {}, OSError, "missing.onnx"),
        (".", {"file": "other.onnx"}, reprise.FileError, "has no other.onnx"),
        ("model.onnx\0", {}, ValueError, "NUL"),
        (b"\xff\xff", {}, reprise.InvalidModelError, "ONNX"),
        ("model.onnx", {"colour": 1}, reprise.InvalidArgumentError, "colour"),
        ("model.onnx", {"device": "cuda:99"}, reprise.NoDeviceError, "cuda:99"),
    ],
)
def test_errors_at_load_carry_the_library_s_message(source, options, kind, cause):
    save_model(AFFINE)
    with pytest.raises(kind, match=cause):
        reprise.Model(source, **options)


@needs_no_gpu
def test_with_no_gpu_it_says_so(capfd):
    assert reprise.Model(save_model(AFFINE)).device == "cpu"
    assert "no GPU" in capfd.readouterr().err


PROGRAM = """
import os, signal, threading, numpy, reprise
reprise.set_thread_count(2)
model = reprise.Model("model.onnx", "cpu")
def run():
    assert model.run({"x": numpy.ones((100_000, 3), "float32")})["y"].numpy()[-1, 0] == 9.5
run()
if os.fork() == 0:
    signal.alarm(60)
    run()
    os._exit(0)
assert os.wait()[1] == 0
threading.Thread(target=lambda: list(iter(run, "never")), daemon=True).start()
run()
"""


def test_a_program_may_fork_and_may_end_with_a_thread_at_work():
    save_model(AFFINE)
    execute(sys.executable, "-c", PROGRAM)


def long_model(steps):
    body = "".join(f"x{step + 1} = MatMul(x{step}, x0)\n" for step in range(steps))
    graph = f"long (float[n, n] x0) => (float[n, n] x{steps}) {{ {body} }}"
    return reprise.Model(parse(graph).SerializeToString(), "cpu")


def interrupt_soon():
    """Its thread gets to run only because a request lets go of the GIL."""
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()


def test_ctrl_c_stops_a_long_run():
    model = long_model(500)
    model.prepare({"x0": reprise.Shape((1024, 1024))})
    out = {"x500": np.zeros((1024, 1024), np.float32)}
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        interrupt_soon()
        with pytest.raises(KeyboardInterrupt):
            model.run({"x0": np.eye(1024, dtype=np.float32)}, out=out)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert not out["x500"].any()
    assert_array_equal(model.run({"x0": np.eye(2, dtype=np.float32)})["x500"], np.eye(2))


def test_a_handler_that_raises_nothing_lets_the_run_finish():
    model, x, heard = long_model(8), np.eye(256, dtype=np.float32), []
    previous = signal.signal(signal.SIGINT, lambda *_: heard.append(True))
    try:
        interrupt_soon()
        while not heard:
            assert np.array_equal(model.run({"x0": x})["x8"], x)
    finally:
        signal.signal(signal.SIGINT, previous)
