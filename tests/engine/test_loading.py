import ctypes as c
import random

import numpy as np
import onnx
import pytest

from .binding import (
    DEVICE,
    Buffer,
    Model,
    RepriseError,
    Runner,
    Status,
    json_from,
    lib,
    make_options,
    pointer_from,
)
from .checks import assert_all_close, assert_right, fails_with, primitives
from .machine import HAS_GPU, needs_no_gpu
from .nets import F32, Input, Net, code
from .samples import CENTRE, LINEAR


def described(info):
    info = info.contents
    rank = max(info.rank, 0)
    return info.name, info.dtype, info.rank, info.dims[:rank], info.dim_names[:rank]


def test_from_a_path(device, kernel_cache, tmp_path):
    (tmp_path / "model.onnx").write_bytes(CENTRE.file())
    model = Model(tmp_path / "model.onnx", device=device, cache_dir=kernel_cache)
    assert lib.rp_model_device(model.handle) == {"cpu": b"cpu", "cuda": b"cuda:0"}[device]
    assert lib.rp_model_device_name(model.handle)
    assert_right(model, CENTRE, CENTRE.request(rows=3))


def test_the_bytes_may_go_once_the_model_is_loaded():
    file = LINEAR.file()
    memory, options = c.create_string_buffer(file), make_options({"device": "cpu"})
    model = Model(file, device="cpu")
    model.handle = pointer_from(lib.rp_model_load_memory, memory, len(file), None, options)
    c.memset(memory, 0xFF, len(file))
    assert_right(model, LINEAR, LINEAR.request(rows=3))
    lib.rp_model_release(model.handle)
    lib.rp_options_release(options)


def test_external_data_needs_its_folder(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(LINEAR.proto(), path, save_as_external_data=True, size_threshold=0, location="w.bin")
    model = Model(path.read_bytes(), tmp_path, device="cpu")
    assert_right(model, LINEAR, LINEAR.request(rows=3))
    with pytest.raises(RepriseError, match=r"external|w\.bin"):
        Model(path.read_bytes(), device="cpu")


def test_inputs_outputs_and_metadata():
    proto = CENTRE.proto()
    proto.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", code(F32), [None, 24]))
    onnx.helper.set_model_props(proto, {"author": "Ada", "labels": "é, ü"})
    model = Model(proto.SerializeToString(), device="cpu")
    handle = model.handle
    assert (lib.rp_model_input_count(handle), lib.rp_model_output_count(handle)) == (1, 2)
    assert described(lib.rp_model_input(handle, 0)) == (b"x", 1, 2, [-1, 24], [b"rows", b""])
    assert described(lib.rp_model_output(handle, 0)) == (b"y", 1, 2, [-1, 24], [b"", b""])
    assert described(lib.rp_model_output(handle, 1)) == (b"peak", 0, -1, [], [])
    assert not lib.rp_model_input(handle, 1)
    assert not lib.rp_model_output(handle, 2)
    assert lib.rp_model_metadata_count(handle) == 2
    assert [lib.rp_model_metadata_key(handle, i) for i in range(3)] == [b"author", b"labels", None]
    assert lib.rp_model_metadata(handle, b"labels").decode() == "é, ü"
    assert lib.rp_model_metadata(handle, b"licence") is None


def test_picking_outputs_drops_the_work_of_the_others(load):
    request = CENTRE.request(rows=3)
    y, peak = CENTRE.expected(request)
    assert_all_close(Runner(load(CENTRE, output=["peak", "y"])).run(request), [peak, y])
    model = load(CENTRE, output="y")
    assert_all_close(Runner(model).run(request), [y])
    assert primitives(model.plan(request)).count("reduce") == 1


@pytest.mark.parametrize("option", ["output", "keep_float32"])
def test_an_option_that_names_nothing_in_the_file(load_on, option):
    with fails_with(Status.INVALID_ARGUMENT, "'nowhere'"):
        load_on("cpu", CENTRE, **{option: "nowhere"})


def test_a_runner_keeps_its_model_alive(load):
    model = load(CENTRE)
    runner, request = Runner(model), CENTRE.request(rows=3)
    model.release()
    outputs = [np.empty((3, 24), F32), np.empty(3, F32)]
    runner.run_into(request, outputs)
    assert_all_close(outputs, CENTRE.expected(request))


def test_auto_is_the_gpu_where_there_is_one(load_on):
    model = load_on("auto", CENTRE)
    assert lib.rp_model_device(model.handle) == (b"cuda:0" if HAS_GPU else b"cpu")


@pytest.mark.parametrize("name", [pytest.param("cuda", marks=needs_no_gpu), "cuda:99"])
def test_a_missing_gpu_is_an_error(load_on, name):
    with fails_with(Status.NO_DEVICE, "cuda"):
        load_on(name, CENTRE)


def test_a_missing_file(tmp_path):
    with fails_with(Status.IO_ERROR, "absent.onnx"):
        Model(tmp_path / "absent.onnx", device="cpu")
    with fails_with(Status.IO_ERROR):
        Model(tmp_path, device="cpu")


BAD_FILES = {
    "empty": b"",
    "text": b"version https://git-lfs.github.com/spec/v1\n",
    "cut_short": LINEAR.file()[:200],
    "unknown_value": Net("y = Relu(nowhere)").file(),
    "cycle": Net("z = Add(x, y) y = Relu(z)", x=Input(F32, (2,))).file(),
    "output_never_made": Net("z = Relu(x)", x=Input(F32, (2,))).file(),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file(name):
    with fails_with(Status.INVALID_MODEL):
        Model(BAD_FILES[name], device="cpu")


def test_an_unsupported_operator(load_on):
    with fails_with(Status.UNSUPPORTED, "Teleport"):
        load_on("cpu", Net("y = Teleport(x)", x=Input(F32, (2,))))


def test_fixed_sizes_that_disagree_are_the_models_fault(load_on):
    net = Net("y = Add(a, b)", a=Input(F32, (2,)), b=Input(F32, (3,)))
    with fails_with(Status.INVALID_MODEL, "node 'y'"):
        Runner(load_on("cpu", net)).run(net.request())


def test_a_damaged_file_runs_or_is_refused_with_a_reason():
    file, request, rng = CENTRE.file(), CENTRE.request(rows=3), random.Random(0)
    statuses = set()
    for _ in range(1500):
        damaged = bytearray(file)
        damaged[rng.randrange(len(file))] = rng.choice([0, 1, 2, 7, 127, rng.randrange(256)])
        try:
            Runner(Model(bytes(damaged), device="cpu", self_check=True)).run(request)
            statuses.add(Status.OK)
        except RepriseError as error:
            assert error.status != Status.INTERNAL_ERROR, error
            statuses.add(error.status)
    assert statuses >= {Status.OK, Status.INVALID_MODEL, Status.UNSUPPORTED}


PRODUCT = Net("y = MatMul(x, w)", x=Input(F32, ("rows", 3)), w=Input(F32, (3, "columns")))


def test_an_input_becomes_a_constant(load):
    x, w = np.float32([[1, 2, 3]]), np.float32([[1, 2], [3, 4], [5, 6]])
    model = load(PRODUCT, constants={"w": w})
    w[:] = 0  # the model has its own copy
    assert lib.rp_model_input_count(model.handle) == 1
    (y,) = Runner(model).run({"x": x})
    np.testing.assert_array_equal(y, [[22, 28]])


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("v", np.ones((3, 2), F32), "no input 'v'"),
        ("w", np.ones((2, 2), F32), "not declared to take float32"),
        ("w", np.ones((3, 2), np.int32), "not declared to take int32"),
        ("w", Buffer(F32, (3, 2)), "numbers in host memory"),
        ("w", Buffer(F32, (3, 2), 4096, DEVICE), "numbers in host memory"),
        (None, np.ones((3, 2), F32), "needs a name"),
    ],
)
def test_a_constant_must_fit_its_input(load_on, name, value, message):
    with fails_with(Status.INVALID_ARGUMENT, message):
        load_on("cpu", PRODUCT, constants={name: value})


@pytest.mark.parametrize(("operator", "draws"), [("Neg", False), ("RandomNormalLike", True)])
def test_bytes_are_inspected_like_a_file(operator, draws, tmp_path):
    file = Net(f"y = {operator}(x)", x=Input(F32, (3,))).file()
    (tmp_path / "model.onnx").write_bytes(file)
    report = json_from(lib.rp_inspect_memory, file, len(file), None)
    assert report == json_from(lib.rp_inspect, bytes(tmp_path / "model.onnx"))
    assert (report["operators"], report["draws_random_numbers"]) == ({operator: 1}, draws)
