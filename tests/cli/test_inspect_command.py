import json
import re
from pathlib import Path

import pytest

from .support import AFFINE, infer, parse, refusal, save_model

UNSUPPORTED = """g (float[1] x) => (float[1] y) {
    [first] a = acme.Mystery(x)
    b = Relu(a)
    [second] y = acme.Riddle(b)
}"""
CHAIN = """g (float[n, 8] x) => (float[n, 8] y) {
    a = Softmax(x)
    y = Softmax<axis = 0>(a)
}"""


def plan(model, *flags):
    return json.loads(infer("inspect", save_model(model), "--plan", "--json", *flags).stdout)[
        "plan"
    ]


def test_shows_inputs_outputs_and_operators():
    printed = re.sub(" +", " ", infer("inspect", save_model(AFFINE)).stdout)
    assert "inputs:\n x float32 [batch, 3]\noutputs:\n y float32 [batch, 2]\n" in printed
    assert "operators:\n Add 1\n MatMul 1\n Relu 1\n" in printed
    assert "weights: 32 bytes" in printed


def test_json():
    report = json.loads(infer("inspect", save_model(AFFINE), "--json").stdout)
    assert report["inputs"] == [
        {
            "name": "x",
            "dtype": "float32",
            "shape": ["batch", 3],
            "kind": "tensor",
            "optional": False,
        }
    ]
    assert report["operators"] == {"MatMul": 1, "Add": 1, "Relu": 1}
    assert report["unsupported"] == []
    assert "plan" not in report


@pytest.mark.parametrize("flags", [[], ["--json"], ["--plan"]])
def test_lists_every_unsupported_node(flags):
    done = infer("inspect", save_model(UNSUPPORTED), *flags, status=2)
    assert all(word in done.stdout for word in ("first", "Mystery", "second", "Riddle"))
    assert re.search("Mystery.*Riddle", done.stderr)


@pytest.mark.parametrize("contents", [b"", b"<html></html>", b"\x08\x0a\x3a\x7f"])
def test_files_that_are_no_models(contents):
    Path("bad.onnx").write_bytes(contents)
    assert "bad.onnx" in refusal("inspect", "bad.onnx")


def test_the_printed_plan_is_the_json_one():
    flags = ["--shapes", "x:4x8", "--target", "cpu"]
    expected = plan(CHAIN, *flags)
    printed = infer("inspect", "model.onnx", "--plan", *flags).stdout
    assert f"plan for cpu: {len(expected['launches'])} launches" in printed
    assert f"arena: {expected['arena_bytes']} bytes" in printed
    for index, launch in enumerate(expected["launches"]):
        assert re.search(rf"\n +{index} +{launch['primitive']} +{launch['backend']} ", printed)


def test_no_fuse_leaves_more_launches():
    flags = ["--shapes", "x:4x3", "--target", "cpu"]
    assert len(plan(AFFINE, *flags, "--no-fuse")["launches"]) > len(
        plan(AFFINE, *flags)["launches"]
    )


def test_plans_for_a_gpu_without_one(needs_toolkit, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert plan(AFFINE, "--shapes", "x:4x3")["target"] == "sm_90"
    assert plan(AFFINE, "--shapes", "x:4x3", "--target", "sm_80")["target"] == "sm_80"


def test_an_input_file_may_decide_a_shape():
    model = "g (float[6] x, int64[2] to) => (float[a, b] y) { r = Reshape(x, to) y = Softmax(r) }"
    Path("to.json").write_text("[2, 3]")
    launches = plan(model, "--target", "cpu", "--input", "to=to.json")["launches"]
    assert "softmax" in [launch["primitive"] for launch in launches]
    assert "'to'" in refusal("inspect", "model.onnx", "--target", "cpu")


def test_compile_fills_the_cache(needs_toolkit):
    flags = ["--shapes", "x:4x8", "--cache-dir", "kernels"]
    plan(CHAIN, *flags)
    assert not any(path.is_file() for path in Path("kernels").rglob("*"))
    plan(CHAIN, *flags, "--compile")
    assert any(path.is_file() for path in Path("kernels").rglob("*"))


def test_dot_has_the_plans_edges_and_escapes_names():
    model = parse(CHAIN)
    model.graph.node[0].name = 'a"];\n\\ &lt;'
    flags = ["--shapes", "x:4x8", "--target", "cpu"]
    launches = plan(model, *flags)["launches"]
    first, _, *body, last = infer("inspect", "model.onnx", "--dot", *flags).stdout.splitlines()
    assert (first, last) == ("digraph plan {", "}")
    edges = [line for line in body if not re.fullmatch(r'  n\d+ \[label="([^"\\]|\\.)*"\];', line)]
    assert edges == [
        f"  n{a} -> n{b};" for b, launch in enumerate(launches) for a in launch["after"]
    ]
    assert len(body) - len(edges) == len(launches)
    assert "  n0 -> n1;" in edges
    assert r"a\"];\\x0a\\ &amp;lt;" in "".join(body)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--plan"], "--shapes"),
        (["--dot", "--json"], "--dot and --json"),
        (["--shapes", "x:1x3", "--target", "abacus"], "abacus"),
    ],
)
def test_bad_flags(flags, cause):
    assert cause in refusal("inspect", save_model(AFFINE), *flags)
