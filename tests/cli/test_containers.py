"""Sequences, maps, optionals, strings and overridden initializers through `infer`."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from operators.test_containers import GROW, MAYBE, SCALED
from operators.values import parse

from .support import infer, refusal, save_model

ITEMS = [np.float32([1, 2]), np.float32([3])]
CLASSIFY = """classify (map(string, float) m) => (string[1] label, seq(map(string, float)) odds) {
    [vectorize] row = ai.onnx.ml.DictVectorizer<string_vocabulary = ["a", "b"]>(m)
    [score] label, scores = ai.onnx.ml.LinearClassifier<coefficients = [1.0, 0.0, 0.0, 1.0],
        intercepts = [0.0, 0.0], classlabels_strings = ["left", "right"]>(row)
    [zip] odds = ai.onnx.ml.ZipMap<classlabels_strings = ["left", "right"]>(scores)
}"""


def written(path, contents):
    is_proto = hasattr(contents, "SerializeToString")
    Path(path).write_bytes(
        contents.SerializeToString() if is_proto else json.dumps(contents).encode()
    )
    return path


@pytest.mark.parametrize(
    "files", [["s.json"], ["S.JSON"], ["s.txt"], ["s.npz"], ["s.pb"], ["S.PB"], ["0.npy", "1.npy"]]
)
def test_a_sequence_from_each_format(files):
    for name in ("s.json", "S.JSON", "s.txt"):
        written(name, [item.tolist() for item in ITEMS])
    for name in ("s.pb", "S.PB"):
        written(name, numpy_helper.from_list(ITEMS))
    np.savez("s.npz", *ITEMS)
    for number, item in enumerate(ITEMS):
        np.save(f"{number}.npy", item)
    inputs = [f"s={file}" for file in files] + ["x=0.npy"]
    done = infer("run", save_model(parse(GROW)), *inputs, "--output-dir", "out")
    assert "t.2: float32 [2] = [2, 4]" in done.stdout
    assert [np.load(f"out/t.{index}.npy").tolist() for index in range(3)] == [[1, 2], [3], [2, 4]]


def test_an_optional_may_be_left_out():
    model = save_model(parse(MAYBE))
    assert "same: empty" in infer("run", model).stdout
    for file in (written("x.json", [3]), written("x.pb", numpy_helper.from_optional(ITEMS[1]))):
        assert "y: float32 [1] = [-3]" in infer("run", model, f"x={file}").stdout


def test_maps_and_strings():
    model, given = save_model(parse(CLASSIFY)), {"b": np.float32(2), "a": np.float32(0.5)}
    proto = onnx.MapProto(key_type=onnx.TensorProto.STRING, string_keys=[b"b", b"a"])
    proto.values.CopyFrom(numpy_helper.from_list(list(map(np.array, given.values()))))
    for file in (written("m.json", {"b": 2, "a": 0.5}), written("m.pb", proto)):
        infer("run", model, file, "--output-dir", "out")
        assert np.load("out/label.npy").tolist() == ["right"]
        assert np.load("out/odds.keys.npy").tolist() == ["left", "right"]
        assert np.load("out/odds.values.npy").tolist() == [[0.5, 2]]


@pytest.mark.parametrize(
    ("declared", "given", "shown"),
    [
        ("map(string, string)", {"a": "NaN", "b": "x"}, "['NaN', 'x']"),
        ("map(string, float)", {"a": "NaN", "b": 1}, "[nan, 1]"),
        ("map(string, float)", {"a": "n/a", "b": 1}, "x.json: a map mixes numbers with strings"),
        ("seq(float[n])", [["1.5"]], "takes float32, not string values such as '1.5'"),
        ("seq(string[n])", [["Infinity"]], "['Infinity']"),
        ("map(int32, float)", {2**32 + 1: 1}, "would change the value 4294967297"),
        ("map(int64, float)", {1: 1e39}, "cannot hold"),
    ],
)
def test_what_a_container_holds_is_converted_with_care(declared, given, shown):
    model = save_model(parse(f"g ({declared} x) => ({declared} y) {{ y = Identity(x) }}"))
    done = infer("run", model, written("x.json", given), status=None)
    assert shown in done.stdout + done.stderr


def test_an_initializer_is_replaced_by_name():
    model, x = save_model(parse(SCALED)), written("x.json", [1, 10])
    assert "[2, 30]" in infer("run", model, x).stdout
    assert "[1, 100]" in infer("run", model, x, f"w={x}").stdout
    assert "an initializer" in refusal("bench", model, x, f"w={x}")


def test_a_seed_repeats_a_run():
    model = save_model(parse("g () => (y) { y = RandomNormal<shape = [8]>() }"))
    seeds = [[], [], ["--seed", 1], ["--seed", 2], ["--seed", 1]]
    shown = [infer("run", model, *seed).stdout for seed in seeds]
    assert len(set(shown)) == 4
    assert shown[2] == shown[4]


def test_a_damaged_sequence_is_refused():
    model, whole = save_model(parse(GROW)), numpy_helper.from_list(ITEMS).SerializeToString()
    Path("s.pb").write_bytes(whole[:-3])
    assert "s.pb: it is not a whole ONNX sequence" in refusal("run", model, "s=s.pb")


def test_inspect_shows_kinds_and_what_the_host_runs():
    shown = infer("inspect", save_model(parse(CLASSIFY))).stdout
    assert "sequence of map from string to float32" in shown
    on_host = shown.partition("on the host")[2]
    assert "'vectorize'" in on_host
    assert "'score'" not in on_host


def test_inspect_follows_strings_to_the_operators_that_read_them():
    graph = """g (string[n] s, float[n] x) => (a, b, c, d) {
        moved = Transpose(s)
        [compare_strings] a = Equal(moved, s)
        [compare_floats] b = Equal(x, x)
        [read] number = Cast<to = 1>(moved)
        [narrow] c = Cast<to = 10>(number)
        [write] d = CastLike(x, s)
    }"""
    report = json.loads(infer("inspect", save_model(parse(graph)), "--json").stdout)
    assert {node["node"] for node in report["host_nodes"]} == {"compare_strings", "read", "write"}


def test_bench_takes_a_model_that_gives_a_sequence():
    graph = "g (float[3, 2] x) => (seq(float[]) rows) { rows = SplitToSequence(x) }"
    assert "latency" in infer("bench", save_model(parse(graph)), "--duration", "0.05").stdout
