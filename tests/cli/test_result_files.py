"""`infer run --output-dir` loses no file, and leaves none that passes for a result."""

import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

from operators.values import parse

from .support import INFER, identity, infer, refusal, save_model

SPLIT = "g (float[n] x) => (seq(float[1]) y) { y = SplitToSequence(x) }"
NEGATE = "g (float[n] x) => (float[n] y) { y = Neg(x) }"


def command(model, values=(1, 2), folder="out"):
    np.save("x.npy", np.float32(values))
    model = save_model(parse(model) if isinstance(model, str) else model)
    return "run", model, "x.npy", "--device", "cpu", "--output-dir", folder


def contents(folder="out"):
    return {path.name: path.is_file() and path.read_bytes() for path in Path(folder).iterdir()}


def assert_refused_untouched(arguments, cause, folder="out"):
    Path(folder).mkdir(exist_ok=True)
    before = contents(folder)
    assert cause in refusal(*arguments)
    assert contents(folder) == before


@pytest.mark.parametrize("other", ["y.0", "y.1"])
def test_an_item_and_a_tensor_that_would_share_a_file(other):
    model = parse("g (float[n] x) => (seq(float[1]) y, z) { y = SplitToSequence(x) z = Neg(x) }")
    model.graph.output[1].name = model.graph.node[1].output[0] = other
    assert_refused_untouched(command(model), f"both be written to {other}.npy")


def test_an_earlier_run_s_items_go_and_other_files_stay():
    others = ["y.npy", "y.02.npy", "y.old.npy", "y.2.npy.bak", "yy.2.npy", "y.2.3.npy", "z.2.npy"]
    infer(*command(SPLIT, range(12)))
    for name in others:
        Path("out", name).write_text("mine")
    infer(*command(SPLIT, [5, 6]))
    assert sorted(contents()) == sorted(["y.0.npy", "y.1.npy", *others])
    assert np.load("out/y.1.npy") == 6


@pytest.mark.parametrize("name", ["y.2.npy", "y.2024.npy"])
def test_a_file_that_only_looks_like_an_item_is_not_removed(name):
    Path("out").mkdir()
    np.save(f"out/{name}", 7)
    assert_refused_untouched(command(SPLIT), f"{name} would pass for an item")


@pytest.mark.parametrize(("kind", "files"), [("float[n]", 1), ("seq(float[n])", 2)])
def test_an_empty_optional_leaves_no_file(kind, files):
    model = save_model(
        parse(f"g (optional({kind}) x) => (optional({kind}) y) {{ y = Identity(x) }}")
    )
    Path("x.json").write_text("[[1], [2]]" if files > 1 else "[1]")
    infer("run", model, "x=x.json", "--output-dir", "out")
    assert len(contents()) == files
    infer("run", model, "--output-dir", "out")
    assert contents() == {}


def test_items_of_a_long_name_keep_their_numbers():
    model = parse(SPLIT)
    model.graph.output[0].name = model.graph.node[0].output[0] = "y" * 300
    infer(*command(model, range(11)))
    infer(*command(model))
    assert sorted(contents()) == [f"{'y' * 249}.{index}.npy" for index in range(2)]


@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize("source", ["x.npy", "model.onnx"])
def test_a_link_to_what_is_read(link, source):
    arguments = command(NEGATE)
    Path("out").mkdir()
    link(Path(source).absolute(), "out/y.npy")
    assert_refused_untouched(arguments, f"which this command reads as {source}")


@pytest.mark.parametrize("given", ["y.npy", "x=./y.npy", "x=here/y.npy", "alias.npy"])
def test_an_input_is_not_replaced(given):
    np.save("y.npy", np.float32([1]))
    os.symlink(".", "here")
    os.symlink("y.npy", "alias.npy")
    arguments = "run", save_model(parse(NEGATE)), given, "--output-dir", "here"
    assert_refused_untouched(arguments, "which this command reads", ".")


def test_an_input_is_not_removed_as_stale():
    infer(*command(SPLIT, range(4)))
    arguments = "run", "model.onnx", "out/y.3.npy", "--output-dir", "out"
    assert_refused_untouched(arguments, "which this command reads")


@pytest.mark.parametrize("owner", ["model", "input"])
def test_external_data_is_not_replaced(owner):
    Path("y.npy").write_bytes(np.float32(3).tobytes())
    tensor = onnx.TensorProto(name="x", data_type=1, dims=[1], data_location="EXTERNAL")
    tensor.external_data.add(key="location", value="y.npy")
    Path("x.pb").write_bytes(tensor.SerializeToString())
    model = parse(NEGATE)
    model.graph.initializer.extend([tensor] if owner == "model" else [])
    Path("model.onnx").write_bytes(model.SerializeToString())
    arguments = "run", "model.onnx", *(["x.pb"] if owner == "input" else []), "--output-dir", "."
    assert_refused_untouched(arguments, "which this command reads", ".")


@pytest.mark.parametrize("make", [os.mkdir, os.mkfifo])
def test_either_all_files_change_or_none(make):
    infer(*command(SPLIT))
    make("out/y.2.npy")
    assert_refused_untouched(command(SPLIT, [7, 8, 9]), "y.2.npy: it is not a regular file")


def test_a_closed_pipe_costs_no_file():
    reader, writer = os.pipe()
    os.close(reader)
    subprocess.run([INFER, *command(SPLIT)], stdout=writer)
    os.close(writer)
    assert sorted(contents()) == ["y.0.npy", "y.1.npy"]


def test_an_output_that_is_listed_twice():
    model = identity("f4", [2])
    model.graph.output.append(model.graph.output[0])
    infer(*command(model))
    assert list(contents()) == ["y.npy"]
