from pathlib import Path

import numpy as np
import pytest
from numpy import float32, inf, nan
from onnx import numpy_helper

from .support import AFFINE, PAIR, affine, identity, infer, refusal, save_case

ONE = float32([1])
UNSUPPORTED = "g (float[1] x) => (float[1] y) { y = acme.Mystery(x) }"


def verdict(got, expected, *flags):
    case = save_case("case", identity(got.dtype, got.shape), ([got], [expected]))
    done = infer("test", case, *flags, status=None)
    first, last = done.stdout.splitlines()
    assert (done.returncode, last) in [(0, "1 passed, 0 failed"), (1, "0 passed, 1 failed")]
    assert first.startswith("FAIL case: " if done.returncode else "PASS case: ")
    return first


def test_shapes_change_between_data_sets():
    inputs = [np.random.default_rng(n).random((n % 2 + 1, 3), float32) for n in range(12)]
    case = save_case("case", AFFINE, *(([x], [affine(x)]) for x in inputs))
    assert infer("test", case).stdout.startswith("PASS case: 12 data sets")


def test_data_sets_run_in_the_order_of_their_numbers():
    data_sets = [([ONE], [ONE + (number in (2, 10))]) for number in range(11)]
    case = save_case("case", identity("f4", [1]), *data_sets)
    assert "test_data_set_2: output 'y'" in infer("test", case, status=1).stdout


def named_case(model, inputs, outputs):
    """Each file is a name and a value: a list for a sequence, and else a tensor's one element."""
    data_set = Path(save_case("case", model, ([], [])), "test_data_set_0")
    for side, files in (("input", inputs), ("output", outputs)):
        for index, (name, value) in enumerate(files):
            make = numpy_helper.from_list if isinstance(value, list) else numpy_helper.from_array
            proto = make(value if isinstance(value, list) else float32([[value]]), name)
            (data_set / f"{side}_{index}.pb").write_bytes(proto.SerializeToString())
    return infer("test", "case", status=None).stdout


@pytest.mark.parametrize(
    "inputs",
    [
        [("b", 3), ("a", 5)],
        [("b", 3), ("", 5)],
        [("first", 5), ("second", 3)],
        [("b", 5), ("b", 3)],
    ],
    ids=["names", "one name", "other names", "one name twice"],
)
def test_files_are_matched_by_name_and_else_by_position(inputs):
    assert "PASS" in named_case(PAIR, inputs, [("difference", 2), ("sum", 8)])


SCALED = "g (float[1, 1] x, float[1, 1] w) => (y) <float[1, 1] w = {2}> { y = Mul(x, w) }"


@pytest.mark.parametrize(
    ("inputs", "verdict"),
    [
        ([("w", 3), ("x", 2)], "PASS"),
        ([("", 2), ("w", 3)], "PASS"),
        ([("x", 3)], "PASS"),
        ([("w", 3)], "1 inputs, but there are 0"),
        ([("x", 3), ("v", 3)], "1 inputs, but there are 2"),
    ],
)
def test_a_file_may_replace_an_initializer(inputs, verdict):
    assert verdict in named_case(SCALED, inputs, [("y", 6)])


def test_sequences_have_names_and_optionals_may_be_left_out():
    model = """g (optional(float[1]) o, float[1, 1] x, seq(float[1, 1]) s) => (y) {
        joined = ConcatFromSequence<axis = 0>(s)
        y = Sub(x, joined)
    }"""
    assert "PASS" in named_case(model, [("s", [float32([[3]])]), ("x", 5)], [("y", 2)])


def test_goes_on_past_every_kind_of_failure():
    model = identity("f4", [1])
    causes = {
        save_case("differs", model, ([ONE], [ONE * 2])): "got 1, expected 2",
        save_case("refused", UNSUPPORTED, ([ONE], [ONE])): "Mystery",
        save_case("no_data", model): "no test_data_set_N",
        save_case("no_output", model, ([ONE], [])): "0 output files",
        save_case("extra_input", model, ([ONE, ONE], [ONE])): "2 input files",
        save_case("wrong_input", model, ([np.int32([1])], [ONE])): "int32",
        save_case("damaged", model, ([ONE], [ONE])): "input_0.pb",
        "absent": "No such file",
    }
    Path("damaged/test_data_set_0/input_0.pb").write_bytes(b"\xff")
    good = save_case("good", model, ([ONE], [ONE]), ([ONE], [ONE]))
    *failures, success, total = infer("test", *causes, good, status=1).stdout.splitlines()
    for line, (case, cause) in zip(failures, causes.items(), strict=True):
        assert line.startswith(f"FAIL {case}: ")
        assert cause in line
    assert success.startswith("PASS good")
    assert total == "1 passed, 8 failed"


@pytest.mark.parametrize(
    ("got", "expected", "flags", "passes"),
    [
        ([1000.9], [1000], [], True),
        ([1001.1], [1000], [], False),
        ([0.9e-7], [0], [], True),
        ([1.1e-7], [0], [], False),
        ([1], [2], ["--rtol", 0.5], True),
        ([2], [1], ["--rtol", 0.5], False),
        ([1.5], [1], ["--rtol", 0, "--atol", 0.5], True),
        ([1.5], [1], ["--rtol", 0, "--atol", 0.4], False),
        ([3, 4.5], [3, 4], ["--rel-l2", 0.101], True),
        ([3, 4.5], [3, 4], ["--rel-l2", 0.099], False),
        ([3e200, 4.5e200], [3e200, 4e200], ["--rel-l2", 0.099], False),
        ([0], [0], ["--rel-l2", 0], True),
        ([1e-9], [0], ["--rel-l2", 0.5], False),
        ([nan, 3, 4.5], [nan, 3, 4], ["--rel-l2", 0.099], False),
        ([], [], ["--rel-l2", 0], True),
    ],
)
def test_tolerances(got, expected, flags, passes):
    assert verdict(np.float64(got), np.float64(expected), *flags).startswith("PASS") == passes


@pytest.mark.parametrize("flags", [["--rtol", 10], ["--rel-l2", 10]])
@pytest.mark.parametrize(
    ("got", "expected"), [(nan, nan), (inf, inf), (nan, 1), (1, nan), (inf, -inf), (1, inf)]
)
def test_special_values_match_only_themselves(got, expected, flags):
    line = verdict(np.float16([got, 1]), np.float16([expected, 1]), *flags)
    assert line.startswith("PASS") == (got is expected)


@pytest.mark.parametrize(
    ("got", "expected", "difference"),
    [
        (np.int64([2**62 + 1]), np.int64([2**62]), f"got {2**62 + 1}, expected {2**62}"),
        (np.bool([True]), np.bool([False]), "got true, expected false"),
        (ONE, np.float64([1]), "got the dtype float32, expected float64"),
        (ONE, float32([[1]]), "got the shape [1], expected [1, 1]"),
        (float32([[1, 2], [9, 4]]), float32([[1, 3], [3, 4]]), "2 of 4 values differ; at [1, 0]"),
    ],
)
def test_differences_are_named(got, expected, difference):
    assert difference in verdict(got, expected)


def test_a_pass_shows_its_worst_error():
    line = verdict(float32([3, 4.5]), float32([3, 4]), "--atol", 1)
    assert line.endswith("worst error 5.00e-01, relative L2 1.00e-01")


@pytest.mark.parametrize(
    "flags", [["--rtol", "-1"], ["--atol", "nan"], ["--rel-l2", "1%"], ["--rtol", 1, "--rel-l2", 1]]
)
def test_bad_tolerances(flags):
    assert flags[0] in refusal("test", "case", *flags)
