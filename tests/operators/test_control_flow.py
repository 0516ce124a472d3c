"""Subgraphs, model-local functions and sequences."""

import numpy as np
import pytest
from onnx.parser import parse_function

from engine.binding import Runner, Status
from engine.checks import fails_with
from engine.nets import BOOL, Input

from .support import Net, check, floats

HEADER = '<domain: "local", opset_import: ["": 23, "local": 1]>'


def calling(body, *functions, **tensors):
    net = Net(body, **tensors)
    net.functions = [parse_function(HEADER + text) for text in functions]
    return net


def test_a_branch_on_a_size_reads_outer_values(load):
    net = Net(
        """n = Size(x)
        small = Less(n, five)
        doubled = Add(x, x)
        y = If(small) <
            then_branch = a () => (float[n] kept) { kept = Identity(doubled) },
            else_branch = b () => (float[m] nested) {
                tiny = Equal(n, five)
                nested = If(tiny) <
                    then_branch = c () => (float[m] z) { z = Neg(x) },
                    else_branch = d () => (float[m] z) { z = Concat<axis=0>(x, doubled) }>
            }>""",
        x=floats("n"),
        five=np.array(5),
    )
    assert check(load, net, {"n": 3}, {"n": 5}, {"n": 8}, {"n": 4}, {"n": 9}) == 3


CHOICE = """y = If(flag) <
    then_branch = a () => (float[3] z) { z = Neg(x) },
    else_branch = b () => (float[3] z) { z = %s(x) }>"""


def test_a_branch_on_a_flag_follows_each_request(load):
    runner = Runner(load(Net(CHOICE % "Abs", flag=Input(BOOL, (1,)), x=floats(3))))
    for flag in (True, False, True):
        (y,) = runner.run({"flag": np.array([flag]), "x": np.ones(3, np.float32)})
        assert y[0] == (-1 if flag else 1)


def test_what_a_subgraph_lacks_is_found_at_load(load):
    with fails_with(Status.UNSUPPORTED, r"else_branch.*\(Teleport, opset 23\)"):
        load(Net(CHOICE % "Teleport", flag=Input(BOOL, ()), x=floats(3)))


def test_an_undefined_value_in_a_subgraph(load):
    with fails_with(Status.INVALID_MODEL, "undefined value 'x'"):
        load(Net(CHOICE % "Abs", flag=Input(BOOL, ())))


def test_scan_along_other_axes_and_backwards(load):
    net = Net(
        """total, y = Scan(first, x) <
            num_scan_inputs=1, scan_input_axes=[1], scan_input_directions=[1],
            scan_output_axes=[-1], scan_output_directions=[1],
            body = step (float[2] sum, float[2] row) => (float[2] next, float[2] out) {
                next = Add(sum, row)
                out = Mul(next, first)
            }>""",
        "total y",
        first=floats(2),
        x=floats(2, "n"),
    )
    check(load, net, {"n": 3}, {"n": 20})


def test_functions_with_attributes_and_optional_inputs(load):
    net = calling(
        "a = local.Outer<slope=0.5>(x, x) b = local.Outer(a) y = local.Inner(b)",
        "Inner <alpha: float = 0.3> (x) => (y) { y = LeakyRelu<alpha: float = @alpha>(x) }",
        """Outer <slope> (x, limit) => (y) {
            a = local.Inner<alpha: float = @slope>(x)
            y = Clip(a, , limit)
        }""",
        oracle=lambda x: x * (0.3 * 0.3 if x < 0 else 1),
        x=Input(np.dtype(np.float32), (), lambda *_: -2),
    )
    check(load, net)


def test_a_function_whose_subgraph_reads_its_values(load):
    net = calling(
        "y = local.Choose(no, input)",
        "Choose (flag, given) => (y) { x = Sin(given)" + CHOICE % "Exp" + "}",
        no=np.array(False),
        input=floats(3),
    )
    check(load, net)


def test_a_function_that_returns_its_input(load):
    net = calling("y = local.Same(x)", "Same (a) => (a) {}", oracle=lambda x: x, x=floats(3))
    check(load, net)


def test_a_function_that_calls_itself(load):
    net = calling("y = local.Again(x)", "Again (a) => (b) { b = local.Again(a) }", x=floats(3))
    with fails_with(Status.INVALID_MODEL, "calls itself"):
        load(net)


@pytest.mark.parametrize("split", ["(x, two)", "<keepdims=0>(x)"])
def test_sequences(load, split):
    net = Net(
        f"""parts = SplitToSequence{split}
        last = SequenceAt(parts, end)
        rest = SequenceErase(parts)
        turned = SequenceInsert(rest, last, zero)
        y = ConcatFromSequence<axis=0>(turned)""",
        x=floats("n", 3),
        two=np.array(2),
        end=np.array(-1),
        zero=np.array(0),
    )
    check(load, net, {"n": 5}, {"n": 6}, {"n": 23})
