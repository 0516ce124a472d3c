"""The calls that need no model, and what every call does with null arguments."""

import ctypes as c
import re

import pytest

from .binding import (
    ROOT,
    SIGNATURES,
    LogCallback,
    Model,
    Runner,
    Status,
    Tensor,
    as_tensors,
    lib,
    make_options,
)
from .checks import assert_right, fails_with
from .nets import BF16, BOOL, F64, code
from .samples import CENTRE, LINEAR

DEBUG, PROGRESS, INFO, WARNING = range(4)


def test_the_binding_covers_the_header():
    header = (ROOT / "include/reprise/reprise.h").read_text()
    assert set(re.findall(r"^RP_API .*?\b(rp_\w+)\(", header, re.MULTILINE)) == set(SIGNATURES)
    for status in Status:
        assert f"RP_{status.name} = {status.value}" in header


def test_the_version_is_the_projects():
    assert f"VERSION {lib.rp_version().decode()} " in (ROOT / "CMakeLists.txt").read_text()


def test_each_status_has_a_name_of_its_own():
    assert len({lib.rp_status_name(status) for status in [*Status, 99]}) == len(Status) + 1
    assert lib.rp_status_name(Status.OUT_OF_MEMORY) == b"out of memory"
    assert lib.rp_status_name(-1) == lib.rp_status_name(99)


def test_dtypes():
    for dtype in (BF16, BOOL, F64):
        assert lib.rp_dtype_name(code(dtype)).decode() == dtype.name
        assert lib.rp_dtype_size(code(dtype)) == dtype.itemsize
    for unknown in (0, 14, 99, -1):
        assert (lib.rp_dtype_name(unknown), lib.rp_dtype_size(unknown)) == (b"undefined", 0)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("colour", "red", "no option 'colour'"),
        ("device", "tpu", "not 'tpu'"),
        ("device", "cuda:", "no valid number"),
        ("device", "cuda:-1", "no valid number"),
        ("device", "cuda:0x", "no valid number"),
        ("precision", "fp4", "fp32, tf32, fp16, bf16"),
        ("fuse", "yes", "false, true"),
        ("backends", "cudnn,tensorrt", "not 'tensorrt'"),
    ],
)
def test_a_bad_option_is_refused(key, value, message):
    with fails_with(Status.INVALID_ARGUMENT, message):
        make_options({key: value})


def test_the_thread_count_changes_no_result(load_on):
    default = lib.rp_thread_count()
    try:
        for count in (1, 3, 7):
            lib.rp_set_thread_count(count)
            assert lib.rp_thread_count() == count
            for net in (CENTRE, LINEAR):
                assert_right(load_on("cpu", net), net, net.request(rows=5003))
        with fails_with(Status.INVALID_ARGUMENT, "not -1"):
            lib.rp_set_thread_count(-1)
        assert lib.rp_thread_count() == 7
    finally:
        lib.rp_set_thread_count(0)
    assert lib.rp_thread_count() == default >= 1


@pytest.mark.parametrize(("least", "count"), [(DEBUG, 1), (INFO, 1), (WARNING, 0)])
def test_the_log_callback_hears_which_device_auto_picks(least, count, capfd):
    heard = []
    callback = LogCallback(lambda *record: heard.append(record))
    lib.rp_set_log_callback(least, callback, 1234)
    try:
        model = Model(CENTRE.file(), cache_dir="")
    finally:
        lib.rp_set_log_callback(INFO, None, None)
    wanted = b"using the device " + lib.rp_model_device(model.handle)
    assert [(level, user) for level, text, user in heard if wanted in text] == [
        (INFO, 1234)
    ] * count
    assert capfd.readouterr().err == ""


def test_without_a_callback_the_log_goes_to_stderr(capfd):
    Model(CENTRE.file(), cache_dir="")
    assert "using the device" in capfd.readouterr().err


@pytest.mark.parametrize("name", SIGNATURES)
def test_all_arguments_null(name):
    result, parameters = SIGNATURES[name].split(" ")
    arguments = [None if letter in "pt" else 0 for letter in parameters]
    if name == "rp_set_log_callback":
        arguments[0] = INFO
    if result == "S" and "p" in parameters:
        with fails_with(Status.INVALID_ARGUMENT):
            getattr(lib, name)(*arguments)
    else:
        answer = getattr(lib, name)(*arguments)
        assert "p" not in parameters or not answer


def test_one_argument_null(load_on):
    model = load_on("cpu", LINEAR)
    runner, request = Runner(model), LINEAR.request(rows=2)
    inputs, outputs = as_tensors(request), ((Tensor * 1)(), 1)
    result, options = c.byref(c.c_void_p()), make_options({"device": "cpu"})
    for function, *arguments in [
        (lib.rp_options_set, options, None, b"cpu"),
        (lib.rp_options_set, options, b"device", None),
        (lib.rp_model_load, None, options, result),
        (lib.rp_model_load_memory, None, 10, None, options, result),
        (lib.rp_model_load_memory, LINEAR.file(), len(LINEAR.file()), None, options, None),
        (lib.rp_options_set_constant, options, None),
        (lib.rp_inspect, None, result),
        (lib.rp_inspect_memory, None, 10, None, result),
        (lib.rp_memory_allocate, model.handle, 8, None),
        (lib.rp_memory_copy, model.handle, None, 0, result, 0, 8),
        (lib.rp_memory_copy, model.handle, result, 0, None, 0, 8),
        (lib.rp_model_plan, model.handle, None, 1, None, 0, result),
        (lib.rp_model_plan, model.handle, *inputs, None, 0, None),
        (lib.rp_runner_create, model.handle, None),
        (lib.rp_runner_create, None, result),
        (lib.rp_runner_prepare, runner.handle, None, 1),
        (lib.rp_runner_run, None, *inputs, *outputs),
        (lib.rp_runner_run, runner.handle, None, 1, *outputs),
        (lib.rp_runner_run, runner.handle, *inputs, None, 1),
        (lib.rp_runner_output_shapes, runner.handle, *inputs, None, 1),
        (lib.rp_runner_profile, runner.handle, *inputs, None),
    ]:
        with fails_with(Status.INVALID_ARGUMENT, "null|NULL"):
            function(*arguments)
    lib.rp_options_release(options)
