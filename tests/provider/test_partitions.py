"""Which nodes the provider takes. The results are compared with ONNX Runtime's own."""

import random

import numpy as np
import onnx
import pytest

from .support import FOREIGN, LINEAR, NAME, X, Y, assert_right, left, model_of

MATRICES = np.float32([[[3]], [[-1]], [[0.25]]])


def test_a_supported_graph_is_one_group(session, device):
    made = session(LINEAR)
    assert made.get_providers()[0] == NAME
    assert made.report == {
        "device": "cpu" if device == "cpu" else "cuda:0",
        "groups": [2],
        "left": [],
        "draws_random_numbers": False,
    }
    np.testing.assert_array_equal(made.run(None, {"x": X})[0], Y)


def test_no_group_lies_on_both_sides_of_a_node_that_is_left(session):
    model = model_of(f"""g (float[n, 1, 1] x) => (float[n, 1, 1] y) {{
      a = Neg(x)
      [invert] b = {FOREIGN} (a)
      c = Abs(a)
      y = Max(b, c)
    }}""")
    made = session(model)
    assert made.report["groups"] == [2, 1]
    ((node, operator, reason),) = (entry.values() for entry in made.report["left"])
    assert (node, operator) == ("invert", "Inverse")
    assert "not implemented" in reason
    assert_right(made, model, x=MATRICES)


@pytest.mark.parametrize("seed", range(20))
def test_random_mixes_of_taken_and_left_nodes(session, seed):
    draw = random.Random(seed)
    values, lines = ["x", "w"], []
    for index in range(12):
        a, b = draw.choice(values[-4:]), draw.choice(values)
        forms = [f"{FOREIGN} ({a})", f"Min({a}, {b})", f"Max({a}, {b})", f"Identity({a})"]
        lines.append(f"v{index} = {draw.choice(forms)}")
        values.append(f"v{index}")
    outputs = ", ".join(
        f"float[300, 1, 1] {name}" for name in ["v11", *draw.sample(values[2:-1], 3)]
    )
    w = np.linspace(0.1, 9, 300, dtype=np.float32).reshape(-1, 1, 1)
    model = model_of(f"g (float[300, 1, 1] x) => ({outputs}) {{ {' '.join(lines)} }}", w=w)
    made = session(model)
    assert all(
        entry["operator"] == "Inverse" or "nothing reads" in entry["reason"]
        for entry in made.report["left"]
    )
    assert_right(made, model, x=w[::-1])


def test_strings_stay_outside(session):
    model = model_of("""g (string[n] s) => (string[n] t) {
      a = ai.onnx.ml.LabelEncoder <keys_strings = ["a", "é"], values_int64s = [1, 2]> (s)
      b = Mul(a, a)
      t = ai.onnx.ml.LabelEncoder <keys_int64s = [1, 4], values_strings = ["one", "字"]> (b)
    }""")
    made = session(model)
    assert (made.report["groups"], left(made)) == ([1], ["LabelEncoder"] * 2)
    assert_right(made, model, s=np.array(["é", "a", "z"], object))


def test_a_sequence_may_lie_within_a_group(session):
    model = model_of("""g (float[n, 3] x) => (float[n, 3] y, seq(float[n, 3]) both)
        <int64 one = {1}> {
      a = Neg(x)
      inner = SequenceConstruct(x, a)
      y = SequenceAt(inner, one)
      both = SequenceConstruct(y, x)
    }""")
    made = session(model)
    assert (made.report["groups"], left(made)) == ([3], ["SequenceConstruct"])
    assert_right(made, model, x=X)


def test_a_classifiers_maps_are_left(session):
    model = model_of("""g (float[n, 3] x) => (seq(map(int64, float)) y) {
      p = Softmax(x)
      y = ai.onnx.ml.ZipMap <classlabels_int64s = [7, 8, 9]> (p)
    }""")
    made = session(model)
    assert left(made) == ["ZipMap"]
    assert_right(made, model, x=X)


def test_subgraphs_read_the_outer_graphs_weights(session):
    w = np.random.default_rng(0).normal(0, 0.2, (32, 32)).astype(np.float32)
    model = model_of(
        """g (float[n, 32] x, int64 steps, bool twice) => (float[n, 32] y) {
          y = Loop(steps, , x) <body = step (int64 i, bool go, float[n, 32] h)
                                         => (bool again, float[n, 32] next) {
            again = Identity(go)
            p = MatMul(h, w)
            next = If(twice) <then_branch = a () => (float[n, 32] q) { q = MatMul(p, w) },
                              else_branch = b () => (float[n, 32] r) { r = Add(p, x) }>
          }>
        }""",
        w=w,
    )
    made = session(model)
    assert (made.report["groups"], left(made)) == ([1], [])
    for steps, twice in [(0, True), (3, True), (2, False)]:
        assert_right(made, model, x=w[:5], steps=np.array(steps), twice=np.array(twice))


def test_a_branch_with_a_foreign_node_is_left_whole(session):
    model = model_of(f"""g (float[n, 1, 1] x, bool c) => (float[n, 1, 1] y) {{
      a = Neg(x)
      y = If(c) <then_branch = t () => (float[n, 1, 1] p) {{ p = {FOREIGN} (a) }},
                 else_branch = e () => (float[n, 1, 1] q) {{ q = Abs(a) }}>
    }}""")
    made = session(model)
    assert (made.report["groups"], left(made)) == ([1], ["If"])
    for c in (True, False):
        assert_right(made, model, x=MATRICES, c=np.array(c))


def test_a_local_function_is_taken(session):
    model = model_of("""g (float[n, 3] x) => (float[n, 3] y) { y = acme.Cube(x) }
      <domain: "acme", opset_import: ["": 20]>
      Cube (a) => (c) { b = Mul(a, a) c = Mul(a, b) }""")
    made = session(model)
    assert (made.report["groups"], left(made)) == ([2], [])
    np.testing.assert_array_equal(made.run(None, {"x": X})[0], X**3)


def test_an_input_and_a_weight_may_be_outputs(session):
    text = "g (float[300] x) => (float[300] x, float[300] w, float[300] y) { y = Add(x, w) }"
    w = np.arange(300, dtype=np.float32)
    model = model_of(text, w=w)
    made = session(model)
    assert made.report["groups"] == [1]
    assert_right(made, model, x=-3 * w)


def test_external_data_is_read(session, tmp_path):
    w = np.arange(3000, dtype=np.float32).reshape(3, -1)
    model = model_of("g (float[n, 3] x) => (float[n, 1000] y) { y = MatMul(x, w) }", w=w)
    (tmp_path / "folder").mkdir()
    onnx.save(model, tmp_path / "folder/model.onnx", save_as_external_data=True)
    made = session(tmp_path / "folder/model.onnx")
    assert made.report["groups"] == [1]
    np.testing.assert_array_equal(made.run(None, {"x": X})[0], X @ w)
