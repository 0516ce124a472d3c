import json
import os
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

from .support import AFFINE, LOOKUP, PAIR, affine, identity, infer, refusal, save_model

A, B = np.float32([[1, 2], [3, 4]]), np.float32([[10, 20], [30, 50]])


@pytest.fixture
def pair():
    np.save("a.npy", A)
    np.save("b.npy", B)
    np.savez("both.npz", b=B, a=A)
    return save_model(PAIR)


def passed_through(array, dtype):
    """Gives `array` to a model that takes `dtype`; returns the output and the remarks."""
    np.save("x.npy", array)
    model = save_model(identity(dtype, array.shape))
    remarks = infer("run", model, "--input", "x.npy", "--output-dir", ".").stderr
    return np.load("y.npy"), remarks


def test_prints_and_writes_outputs():
    x = np.arange(15, dtype=np.float32).reshape(5, 3)
    np.save("x.npy", x)
    done = infer("run", save_model(AFFINE), "--input", "x=x.npy", "--output-dir", "new/folder")
    assert done.stdout == "y: float32 [5, 2] = [13.5, 0, 40.5, 32, 67.5, 68, 94.5, 104, ...]\n"
    assert_array_equal(np.load("new/folder/y.npy"), affine(x), strict=True)


@pytest.mark.parametrize(
    "inputs",
    [
        ["--input", "b=b.npy", "--input", "a=a.npy"],
        ["--input", "a=a.npy", "b=b.npy"],
        ["--input", "both.npz"],
        ["--input", "a=both.npz", "--input", "b=b.npy"],
        ["--input", "both.json"],
        ["--input", "named.pb", "--input", "a=a.npy"],
    ],
)
def test_ways_to_name_inputs(pair, inputs):
    Path("both.json").write_text(f'{{"b": {B.tolist()}, "a": {A.tolist()}}}')
    onnx.save_tensor(onnx.numpy_helper.from_array(B, "b"), "named.pb")
    infer("run", pair, *inputs, "--output-dir", "out")
    assert_array_equal(np.load("out/sum.npy"), A + B)
    assert_array_equal(np.load("out/difference.npy"), A - B)


def test_names_and_paths_may_hold_equals_signs():
    np.save("lr=1.npy", A)
    model = save_model(identity("float32", A.shape, inputs=["k=v"]))
    for argument in ("k=v=lr=1.npy", "lr=1.npy"):
        assert "[1, 2, 3, 4]" in infer("run", "--input", argument, model).stdout


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        (["a=a.npy"], "the input 'b' is missing"),
        (["a=a.npy", "bee=b.npy"], "there is no input 'bee'"),
        (["a.npy"], "--input NAME=a.npy"),
        (["other.npz"], "holds 'c', which is not an input"),
        (["zero.json"], r"holds 'a\x00b', which is not an input"),
    ],
)
def test_input_mistakes_list_the_inputs(pair, inputs, cause):
    np.savez("other.npz", a=A, c=B)
    Path("zero.json").write_text(json.dumps({"a\0b": 1}))
    message = refusal("run", pair, "--input", *inputs)
    assert cause in message
    assert "'a' float32 [n, m]\n  'b' float32 [n, m]" in message


def test_an_input_given_twice(pair):
    assert "'a' is given twice" in refusal("run", pair, "--input", "both.npz", "a=a.npy")


def test_a_wrong_shape_shows_both():
    np.save("x.npy", A)
    message = refusal("run", save_model(AFFINE), "--input", "x.npy")
    assert "[2, 2]" in message
    assert "[batch, 3]" in message


def test_outputs_are_picked_in_order(pair):
    def names(*flags):
        lines = infer("run", pair, "--input", "both.npz", *flags).stdout.splitlines()
        return [line.split(":")[0] for line in lines]

    assert names("--outputs", "difference,sum") == ["difference", "sum"]
    assert names("--outputs", "difference", "--output-dir", "out") == ["difference"]
    assert os.listdir("out") == ["difference.npy"]
    assert "product" in refusal("run", pair, "--input", "both.npz", "--outputs", "product")


def test_output_names_stay_inside_the_folder_and_off_the_terminal():
    np.save("x.npy", A)
    model = save_model(identity("float32", A.shape, outputs=["../a b:é\x1b-0"]))
    printed = infer("run", model, "--input", "x.npy", "--output-dir", "out").stdout
    assert os.listdir("out") == [".._a_b___-0.npy"]
    assert printed.startswith("../a b:é\\x1b-0: ")


def test_an_output_whose_name_is_too_long_for_a_file():
    np.save("x.npy", A)
    model = save_model(identity("float32", A.shape, outputs=["y" * 300]))
    infer("run", model, "--input", "x.npy", "--output-dir", "out")
    np.testing.assert_array_equal(np.load(f"out/{'y' * 251}.npy"), A)


def test_outputs_that_would_share_a_file(pair):
    model = save_model(identity("float32", A.shape, ["a", "b"], ["y/0", "y:0"]))
    assert "y_0.npy" in refusal("run", model, "--input", "both.npz", "--output-dir", "out")


def test_an_output_folder_that_is_a_file(pair):
    assert "a.npy/sum.npy" in refusal("run", pair, "--input", "both.npz", "--output-dir", "a.npy")


def test_a_failed_run_leaves_earlier_outputs_whole():
    command = ["run", save_model(LOOKUP), "--input", "ids.json", "--output-dir", "out"]
    Path("ids.json").write_text("[2, 0]")
    infer(*command)
    Path("ids.json").write_text("[2, 7]")
    assert "index" in refusal(*command)
    assert os.listdir("out") == ["y.npy"]
    assert_array_equal(np.load("out/y.npy"), [30, 10])


def test_int32_is_widened_in_silence():
    output, remarks = passed_through(np.int32([-(2**31), 2**31 - 1]), "int64")
    assert_array_equal(output, np.int64([-(2**31), 2**31 - 1]), strict=True)
    assert "note" not in remarks


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_float64_is_rounded_with_a_note(dtype):
    values = np.float64([0.1, -np.inf, np.nan, 1 / 3])
    output, remarks = passed_through(values, dtype)
    assert_array_equal(output, values.astype(dtype), strict=True)
    assert f"note: converted the input 'x' from float64 to {dtype}" in remarks
    assert "warning" not in remarks


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (1e39, "float32"),
        (-65520, "float16"),
        (3.4e38, "bfloat16"),
        (500, "float8_e4m3fn"),
        (np.inf, "float8_e4m3fn"),
        (100, "float4_e2m1fn"),
        (np.nan, "float4_e2m1fn"),
    ],
)
def test_a_float_may_not_overflow(value, dtype):
    np.save("x.npy", np.float64([1, value]))
    message = refusal("run", save_model(identity(dtype, [2])), "--input", "x.npy")
    assert f"'x' takes {dtype}, which cannot hold" in message
    assert message.endswith("at [1]\n")


@pytest.mark.parametrize("flags", [["run"], ["verify"], ["bench", "--duration", 0]])
def test_a_scalar_may_have_the_shape_1(flags):
    model = save_model(identity("float32", []))
    np.save("x.npy", np.float32([3]))
    infer(*flags, model, "x.npy")
    np.save("x.npy", np.float32([3, 4]))
    assert "has shape [2]" in refusal(*flags, model, "x.npy")


@pytest.mark.parametrize("words", [["Infinity"], ["NaN", "-Infinity"], ["NaN", "a"], "NaN"])
def test_json_s_strings_stay_strings(words):
    Path("x.json").write_text(json.dumps(words))
    infer("run", save_model(identity(object)), "x.json", "--output-dir", ".")
    assert np.load("y.npy").tolist() == words


@pytest.mark.parametrize("text", ['["NaN", "-Infinity"]', '["NaN", -Infinity]'])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_quoted_words_are_floats_for_an_input_of_floats(text, dtype):
    Path("x.json").write_text(text)
    assert "[nan, -inf]" in infer("run", save_model(identity(dtype)), "x.json").stdout


@pytest.mark.parametrize("text", ["[NaN]", '["a", NaN]'])
def test_a_bare_nan_is_no_string(text):
    Path("x.json").write_text(text)
    assert "not " in refusal("run", save_model(identity(object)), "x.json")


@pytest.mark.parametrize(
    ("array", "dtype"),
    [(np.float64([0, 7]), "int64"), (np.int64([0, 1]), "bool"), (np.int64([2**24]), "float32")],
)
def test_conversions_that_change_nothing(array, dtype):
    assert_array_equal(passed_through(array, dtype)[0], array.astype(dtype), strict=True)


@pytest.mark.parametrize(
    ("array", "dtype"),
    [
        (np.int64([0, 2**31]), "int32"),
        (np.int64([0, -1]), "uint64"),
        (np.uint64([0, 2**63]), "int64"),
        (np.int64([0, 2]), "bool"),
        (np.int64([0, 8]), "int4"),
        (np.int64([0, 2**24 + 1]), "float32"),
        (np.int64([0, 2**53 + 1]), "float64"),
        (np.float64([0, 1.5]), "int64"),
        (np.float64([0, np.nan]), "int64"),
        (np.float64([0, 2**53]), "int64"),
    ],
)
def test_conversions_that_would_change_an_integer(array, dtype):
    np.save("x.npy", array)
    message = refusal("run", save_model(identity(dtype, [2])), "--input", "x.npy")
    assert f"'x' takes {dtype}" in message
    assert message.endswith("at [1]\n")


def test_bfloat16_is_written_as_float32():
    values = np.float32([1.001, -3.14159, 1e30])
    output, remarks = passed_through(values, ml_dtypes.bfloat16)
    assert_array_equal(output, values.astype(ml_dtypes.bfloat16).astype(np.float32), strict=True)
    assert "note: wrote 'y' as float32" in remarks
