"""Sequences, maps, optionals and overridable initializers as a model's inputs and outputs."""

import numpy as np
import pytest

from engine.binding import DEVICE, Status, lib
from engine.checks import fails_with

from .support import f32
from .values import assert_same, parse

GROW = """grow (seq(float[]) s, float[n] x) => (seq(float[]) t, int64 length, float[] all) {
    twice = Add(x, x)
    t = SequenceInsert(s, twice)
    length = SequenceLength(t)
    all = ConcatFromSequence<axis = 0>(t)
}"""
MAYBE = """maybe (optional(float[n]) x) => (bool has, optional(float[n]) same, float[] y) {
    has = OptionalHasElement(x)
    same = Identity(x)
    y = If(has) <
        then_branch = there () => (float[] a) { v = OptionalGetElement(x) a = Neg(v) },
        else_branch = gone () => (float[] b) { b = Constant<value_floats = [7.0]>() }>
}"""
SCALED = """scaled (float[n] x, float[2] w, int64[1] copies) => (float[] y)
    <float[2] w = {2, 3}, int64[1] copies = {1}> {
    tiled = Tile(w, copies)
    y = Mul(x, tiled)
}"""


def test_sequences_of_any_length_and_shapes(session):
    model = session(GROW)
    for lengths in [(2, 3), (), (1,), (3, 0, 2), (5, 4), tuple(range(20))]:
        model.check(s=[np.arange(n, dtype=np.float32) + n for n in lengths], x=f32(1, 2))


def test_new_sizes_of_the_items_need_no_lowering(session):
    model = session(GROW)
    for n in (2, 5, 9):
        model.check(s=[np.ones(n, np.float32), np.zeros(n + 1, np.float32)], x=f32(1, 2))
    assert model.model.counters()["lowerings"] == 1


@pytest.mark.parametrize(
    "change", ["SequenceInsert(s, x)", "SequenceInsert(s, x, at)", "SequenceErase(s, at)"]
)
@pytest.mark.parametrize(
    "body",
    [
        "t = {change} u = SequenceErase(s)",
        "t = {change} u = SequenceErase(t)",
        """t = {change} u = If(flag) <
            then_branch = a () => (seq(float[]) p) {{ p = {change} }},
            else_branch = b () => (seq(float[]) q) {{ q = SequenceErase(s) }}>""",
        """t = SequenceErase(s) u = SequenceMap(s) <
            body = each (float[] item) => (float[] all) {{
                p = {change} all = ConcatFromSequence<axis = 0>(p) }}>""",
    ],
)
def test_a_changed_sequence_stays_whole_for_its_other_readers(session, change, body):
    model = session(f"""g (seq(float[]) s, float[n] x, bool flag)
        => (seq(float[]) t, seq(float[]) u) {{
        found = NonZero(x)
        at = Size(found)
        {body.format(change=change)}
    }}""")
    for flag, x in [(True, f32(0, 7)), (False, f32(8, 9))]:
        model.check(s=[f32(1), f32(2, 3), f32(4)], x=x, flag=np.array(flag))


def test_a_sequence_may_stay_on_the_device(session):
    items, _, _ = session(GROW).run(DEVICE, s=[f32(5)], x=f32(1, 2))
    assert_same(items, [f32(5), f32(2, 4)])


def test_an_output_sequence_whose_length_follows_the_request(session):
    model = session("""split (float[n, 2] x) => (seq(float[]) rows, float[n, 2] y) {
        rows = SplitToSequence<keepdims = 0>(x)
        y = Neg(x)
    }""")
    for n in (3, 1, 7, 3):
        model.check(x=np.arange(2 * n, dtype=np.float32).reshape(n, 2))


def test_an_optional_is_given_empty_or_left_out(session):
    model = session(MAYBE)
    for _ in range(2):
        assert_same(model.run(x=f32(1, 2)), [np.array(True), f32(1, 2), f32(-1, -2)])
        assert_same(model.run(x=None), [np.array(False), None, f32(7)])
        assert_same(model.run(), [np.array(False), None, f32(7)])
        assert_same(model.run(x=f32()), [np.array(True), f32(), f32()])


def test_maps_come_in_and_go_out(session):
    model = session("""zip (map(string, float) m) => (seq(map(int64, float)) z) {
        row = ai.onnx.ml.DictVectorizer<string_vocabulary = ["a", "b", "c"]>(m)
        z = ai.onnx.ml.ZipMap<classlabels_int64s = [7, 3, 5]>(row)
    }""")
    assert model.check(m={"c": 1.5, "other": 9.0, "a": -2.0}) == [[{7: -2, 3: 0, 5: 1.5}]]
    model.check(m={"b": 4.0})


@pytest.mark.parametrize(
    ("attributes", "wanted"),
    [
        ('cast_to = "TO_FLOAT"', f32(2, 9, 1)),
        ('cast_to = "TO_INT64", map_form = "SPARSE", max_map = 5', np.int64([2, 0, 9, 0, 1])),
    ],
)
def test_cast_map(session, attributes, wanted):
    model = session(f"g (map(int64, float) m) => (y) {{ y = ai.onnx.ml.CastMap<{attributes}>(m) }}")
    given = {4: np.float32(1), 0: np.float32(2), 2: np.float32(9)}
    assert_same(model.run(m=given), [wanted[None]])


def test_an_initializer_may_be_overridden_for_one_request(session):
    model = session(SCALED)
    handle = model.model.handle
    assert lib.rp_model_input_count(handle) == 1
    assert lib.rp_model_overridable_count(handle) == 2
    assert lib.rp_model_overridable(handle, 1)[0].name == b"copies"
    x = f32(1, 10)
    for more in [{}, {"w": f32(5, 6)}, {}, {"w": f32(7, 8)}]:
        model.check(x=x, **more)
    assert model.model.counters()["lowerings"] == 2
    model.check(x=f32(1, 2, 3, 4), copies=np.int64([2]))


def test_old_files_list_every_initializer_as_an_input_and_mean_nothing_by_it(session):
    with fails_with(Status.BAD_REQUEST, "there is no input 'w'"):
        session(parse(SCALED, '"": 8', ir_version=3)).run(x=f32(1, 2), w=f32(3, 4))


@pytest.mark.parametrize(
    ("graph", "inputs", "message"),
    [
        (GROW, {"s": f32(1), "x": f32(1)}, "'s' is a tensor, but the model takes a sequence"),
        (GROW, {"s": [], "x": [f32(1)]}, "'x' is a sequence, but the model takes a tensor"),
        (GROW, {"s": None, "x": f32(1)}, "'s' is empty, but the model takes a sequence"),
        (GROW, {"s": [f32(1), np.int64([1])], "x": f32(1)}, "'s' is int64"),
        (GROW, {"x": f32(1)}, "'s' is missing"),
        (SCALED, {"x": f32(1, 2), "w": f32(1, 2, 3)}, r"'w' has shape \[3\]"),
        ("g (optional(float[2]) x) => (y) { y = OptionalGetElement(x) }", {}, "is empty"),
        ("g (map(int64, float) m) => (y) { y = Identity(m) }", {"m": {"a": 1.0}}, "keys"),
    ],
)
def test_a_value_of_the_wrong_kind(session, graph, inputs, message):
    with fails_with(Status.BAD_REQUEST, message):
        session(graph).run(**inputs)


def test_one_message_names_everything_unsupported(session):
    graph = """g (seq(seq(float[])) nested, float[2] x, bool c) => (a, b, d) {
        [first] a = com.microsoft.Unknown(x)
        [second] b = ai.onnx.ml.Unheard(x)
        [outer] d = If(c) <then_branch = t () => (p) { [inner] p = com.microsoft.Strange(x) },
                           else_branch = e () => (q) { q = Neg(x) }>
    }"""
    wanted = (
        r"(?s)'nested' \(input\).*'first' \(com.microsoft.Unknown, opset 1\)"
        r".*'second' \(ai.onnx.ml.Unheard, opset 3\).*'inner' \(com.microsoft.Strange"
    )
    with fails_with(Status.UNSUPPORTED, wanted):
        session(graph)
