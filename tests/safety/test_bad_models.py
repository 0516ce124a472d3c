"""Bad files are refused in little time and memory, and odd ones cost no more than their size."""

import re

import numpy as np
import pytest

from engine.binding import Model, Runner

from .bad_models import (
    BAD_MODELS,
    BEYOND_LIMITS,
    WEIGHTS,
    calls,
    constant,
    model,
    nested_ifs,
    node,
    passing_on,
    with_weight,
)
from .long_models import LONG_MODELS
from .support import as_bytes, confined_infer

REFUSED = BAD_MODELS | BEYOND_LIMITS
X = np.float32([1, -2, 3, -4])


def run_once(folder, contents, **limits):
    (folder / "model.onnx").write_bytes(as_bytes(contents))
    flags = ["--duration", 0, "--device", "cpu"]
    return confined_infer("bench", folder / "model.onnx", *flags, **limits)


@pytest.mark.parametrize("name", REFUSED)
def test_it_is_refused_with_the_cause(tmp_path, name):
    make, message = REFUSED[name]
    (tmp_path / "model").mkdir()
    for folder in (tmp_path, tmp_path / "model"):
        (folder / WEIGHTS).write_bytes(bytes(16))
    done = run_once(tmp_path / "model", make(), data_bytes=128 << 20, cpu_seconds=2)
    assert done.returncode == 2, done.stderr
    assert re.search(message, done.stderr), done.stderr


AT_THE_LIMITS = {
    "subgraphs": (lambda: nested_ifs(30), -X),
    "calls": (lambda: calls(64, 1), -X),
    "rank": (lambda: with_weight([1] * 64, float_data=[1]), X + 1),
    "attribute_for_tools": (lambda: model([node("Neg", "x", __note=1)]), -X),
    "external_data_by_a_detour": (lambda: with_weight(location=f"./{WEIGHTS}"), X + X),
}


@pytest.mark.parametrize("name", AT_THE_LIMITS)
def test_what_is_just_allowed_runs(tmp_path, name):
    make, expected = AT_THE_LIMITS[name]
    (tmp_path / WEIGHTS).write_bytes(X.tobytes())
    runner, y = Runner(Model(as_bytes(make()), tmp_path, device="cpu")), np.empty(4, np.float32)
    runner.run_into([X], [y])
    assert y.tolist() == expected.tolist()


def test_a_name_that_each_node_of_a_call_would_copy(tmp_path):
    done = run_once(tmp_path, passing_on(name="n" * 10**6), data_bytes=1 << 30)
    assert (done.returncode, "names and attributes in its calls" in done.stderr) == (2, True)


@pytest.mark.parametrize("name", LONG_MODELS)
def test_a_long_model_takes_neither_the_stack_nor_all_day(tmp_path, name):
    done = run_once(tmp_path, LONG_MODELS[name](3000))
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("op_type", ["Add", "MatMul"])
@pytest.mark.parametrize("start", ["x", "w"])
def test_values_that_are_read_twice_are_not_computed_twice(tmp_path, op_type, start):
    """Two values, each made from both of the two before: as a tree, that has 2^60 leaves."""
    nodes = [node("Mul", f"{start} w", "a0"), node("Neg", "a0", "b0")]
    for n in range(60):
        nodes += [node(op_type, f"a{n} b{n}", f"a{n + 1}"), node("Sub", f"a{n} b{n}", f"b{n + 1}")]
    nodes.append(node("Add", "x a60"))
    done = run_once(tmp_path, model(nodes, [constant("w", np.eye(4, dtype=np.float32))]))
    assert done.returncode == 0, done.stderr
