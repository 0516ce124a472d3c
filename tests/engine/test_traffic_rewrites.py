"""The rewrites that save copies and small launches, and their near misses."""

from functools import partial

import numpy as np
import pytest

from . import rules
from .binding import Runner
from .checks import assert_all_close, assert_right, primitives, run_fenced
from .nets import F16, F32, I32, I64, Input, Net, Weight, integers, matrix, normal, scalar

RULES = {}
Rule = partial(rules.Rule, RULES)

CUBE = Input(F32, ("n", 16, 16))  # square, so that the wrong axis is still a valid model
AXES = {"last": [-1], "middle": [1]}
IMAGE = Input(F32, ("n", 6, 6, 8))
TO_NCHW = "x = Transpose<perm = [0, 3, 1, 2]>(image) "
TO_NHWC = " y = Transpose<perm = [0, 2, 3, 1]>(z)"


def filters(outputs, inputs, size=3):
    return Weight(F32, (outputs, inputs, size, size), normal(0.2))


rule = Rule(
    "softmax",
    "peak = ReduceMax(x, last) shifted = Sub(x, peak) e = Exp(shifted) total = ReduceSum(e, last) "
    "y = Div(e, total)",
    x=CUBE,
    z=CUBE,
    **AXES,
)
rule.expect("written_out", "softmax")
rule.expect("middle_axis", "softmax map", ("last", "middle"))
rule.expect(
    "as_jax_has_it",
    "softmax",
    (
        "peak = ReduceMax(x, last)",
        "flat = ReduceMax<keepdims = 0>(x, last) most = Max(floor, flat) "
        "peak = Unsqueeze(most, last)",
    ),
    floor=scalar(F32, -np.inf),
)
rule.expect(
    "logarithm", "softmax", ("y = Div(e, total)", "l = Log(total) y = Sub(shifted, l)"), has="log"
)
rule.expect("two_axes", "reduce map reduce map", ("(x, last)", "(x, middle)"))
rule.expect("peak_of_another", "reduce map reduce map", ("(x, last)", "(z, last)"))
rule.expect("mean_for_sum", "reduce map reduce map", ("ReduceSum", "ReduceMean"))
rule.expect(
    "sums_spread_across",
    "reduce map reduce map",
    ("total = ReduceSum(e, last)", "t = ReduceSum(e, last) total = Transpose<perm = [0, 2, 1]>(t)"),
)

rule = Rule(
    "norm_of_moments",
    "sum = ReduceSum(x, last) mean = Mul(sum, share) xx = Mul(x, x) sums = ReduceSum(xx, last) "
    "second = Mul(sums, share) first = Mul(mean, mean) raw = Sub(second, first) "
    "variance = Max(zero, raw) padded = Add(variance, epsilon) root = Sqrt(padded) "
    "inverse = Reciprocal(root) factor = Mul(inverse, w) centred = Sub(x, mean) "
    "y = Mul(centred, factor)",
    x=CUBE,
    w=Weight(F32, (16,)),
    share=scalar(F32, 1 / 16),
    zero=scalar(F32, 0),
    epsilon=scalar(F32, 0.01),
    **AXES,
)
rule.expect("as_flax_has_it", "norm")
rule.expect("middle_axis", "norm map", ("last", "middle"), has="{core; input1")
UNFUSED = "reduce map reduce map"
rule.expect("wrong_share", UNFUSED, share=scalar(F32, 1 / 15))
rule.expect("higher_floor", UNFUSED, zero=scalar(F32, 1))
rule.expect("two_axes", UNFUSED, ("xx, last", "xx, middle"))

rule = Rule(
    "one_hot",
    "is_class = Equal(ids, classes) hot = Cast<to = 1>(is_class) y = MatMul(hot, w)",
    ids=Input(I32, ("n", 9, 1), integers(-2, 7)),
    classes=np.arange(5, dtype=I32),
    w=matrix(F32, 5, 8),
)
rule.expect("compared", "map", has="lookup")
rule.expect("classes_out_of_order", "map gemm", classes=np.array([0, 2, 1, 3, 4], I32))
rule.expect("an_id_for_each_class", "map gemm", ids=Input(I32, ("n", 9, 5), integers(0, 5)))
rule = Rule(
    "one_hot_operator",
    "hot = OneHot(ids, count, values) y = MatMul(hot, w)",
    ids=Input(I64, ("n", 9), integers(-5, 5)),
    count=scalar(I64, 5),
    values=np.array([0, 1], F32),
    w=matrix(F32, 5, 8),
)
rule.expect("zero_and_one", "map")
rule.expect("smoothed", "map gemm", values=np.array([0.1, 0.9], F32))

rule = Rule(
    "padding",
    TO_NCHW + "wide = Pad(x, pads, filler) z = Conv(wide, w)" + TO_NHWC,
    image=IMAGE,
    w=filters(8, 8),
    pads=[0, 0, 1, 2, 0, 0, 1, 2],
    filler=scalar(F32, 0),
)
rule.expect("even", "conv", has="pads=[1, 2]")
rule.expect(
    "added_to_its_own",
    "conv",
    ("Conv(", "Conv<pads = [1, 0, 1, 0], strides = [2, 1]>("),
    has="pads=[2, 2]",
)
rule.expect("uneven", "map conv", pads=[0, 0, 0, 1, 0, 0, 1, 1])
rule.expect("with_ones", "map conv", filler=scalar(F32, 1))
rule.expect("reflected", "map conv", ("Pad(", 'Pad<mode = "reflect">('))
rule.expect("of_channels", "map conv", pads=[0, 1, 0, 0, 0, 1, 0, 0], w=filters(8, 10))

rule = Rule(
    "sibling_convolutions",
    TO_NCHW + "a = Conv(x, u, bias) b = Conv(x, v) c = Conv(x, w, bias) "
    "negated = Neg(b) z = Concat<axis = 1>(c, negated, a)" + TO_NHWC,
    image=IMAGE,
    u=filters(4, 8),
    v=filters(3, 8),
    w=filters(4, 8),
    bias=Weight(F32, (4,)),
)
rule.expect("with_other_epilogues", "conv", has="select")
rule.expect(
    "with_another_geometry",
    "conv conv map",
    ("Conv(x, v)", "Conv<pads = [1, 1, 1, 1], dilations = [2, 2]>(x, v)"),
)
rule.expect("one_is_an_output", "conv conv map map", outputs="y a")

# A block of YOLO's. Its only map is the concatenation, with the activations in the epilogues.
rule = Rule(
    "channels_last",
    TO_NCHW + "a = Conv<pads = [1, 1, 1, 1]>(x, u) gate = Sigmoid(a) b = Mul(a, gate) "
    "joined = Concat<axis = 1>(x, b) c = Conv(joined, v) "
    "p = MaxPool<kernel_shape = [3, 3]>(joined) d = Conv(p, w) z = Add(c, d)" + TO_NHWC,
    image=IMAGE,
    u=filters(4, 8),
    v=filters(8, 12),
    w=filters(8, 12, 1),
)
rule.expect("concatenation_with_two_readers", "conv map conv map gemm", has="core; input2")

rule = Rule(
    "channels_last_after_a_split",
    TO_NCHW + "a = Conv(x, u) left, right = Split<axis = 1, num_outputs = 2>(a) "
    "g = Mul(left, right) b = Conv<pads = [1, 1, 1, 1]>(g, v) z = Add(b, g)" + TO_NHWC,
    image=IMAGE,
    u=filters(16, 8),
    v=filters(8, 8),
)
rule.expect("gate", "conv map conv")

rule = Rule(
    "turn_for_readers",
    "t = Transpose(angles) a = Sin(t) b = Exp(a) c = Sin(b) d = Exp(c) table = Sin(d) "
    "y = Mul(x, table)",
    angles=Input(F32, (16, 5)),
    x=Input(F32, ("n", 5, 16)),
)
rule.expect("read_for_each_sample", "map map", has="map [5, 16]")
rule.expect(
    "also_reduced",
    "map map reduce",
    ("y =", "s = ReduceSum(table) y ="),
    outputs="y s",
    has="map [16, 5]",
)

rule = Rule(
    "recompute",
    "s = Add(g, one) a = Mul(x, s) b = Softmax(a) y = Div(b, s)",
    x=CUBE,
    g=Input(F32, (16,), normal(0.1)),
    one=scalar(F32, 1),
)
rule.expect("in_two_maps", "map softmax map")
rule.expect("also_an_output", "map map softmax map", outputs="y s")
rule.expect("in_an_epilogue", "gemm softmax map", ("a = Mul(x,", "m = MatMul(x, x) a = Mul(m,"))
rule.expect(
    "too_costly",
    "map map softmax map",
    ("s = Add(g, one)", "g1 = Exp(g) g2 = Sin(g1) g3 = Exp(g2) g4 = Sin(g3) s = Exp(g4)"),
)

rule = Rule(
    "norm_epilogue",
    "a = LayerNormalization(x, w) b = Relu(a) y = Add(b, z)",
    x=CUBE,
    z=CUBE,
    w=Weight(F32, (16,)),
)
rule.expect("residual", "norm")
rule.expect(
    "its_own_prologue",
    "norm map",
    ("a = LayerNormalization(x,", "sum = Add(x, z) a = LayerNormalization(sum,"),
    ("Add(b, z)", "Add(b, sum)"),
)

rule = Rule(
    "reduction_order",
    "t = Transpose<perm = [0, 2, 1]>(x) y = ReduceMax(t, axes)",
    x=CUBE,
    axes=[1, 2],
)
rule.expect("transposed", "reduce")

rule = Rule(
    "long_reduction",
    TO_NCHW + "y = GlobalAveragePool(x)",
    image=Input(F32, ("n", 70, 66, 4)),
)
rule.expect("pool", "reduce reduce")
rule.expect("short", "reduce", image=IMAGE)
rule.expect("float16", "reduce", image=Input(F16, ("n", 70, 66, 4)))

# The parts have other readers, so they cannot simply move into the concatenation.
rule = Rule(
    "concatenation_in_place",
    "a = Exp(x) b = Sin(z) joined = Concat<axis = 0>(a, b) y = Softmax(joined) "
    "p = Softmax(a) q = Softmax(b)",
    outputs="y p q",
    x=CUBE,
    z=Input(F32, (4, 16, 16)),
)
SOFTMAXES = " softmax softmax softmax"
rule.expect("both_parts", "map map" + SOFTMAXES, lacks="lookup")
rule.expect("into_an_output", "map map" + SOFTMAXES, outputs="y p q joined", lacks="lookup")
rule.expect("one_is_an_input", "map map map" + SOFTMAXES, ("(a, b)", "(a, x, b)"), lacks="select")
rule.expect("one_part_twice", "map map map" + SOFTMAXES, ("(a, b)", "(a, b, a)"), lacks="select")
rule.expect("one_is_an_output", "map map map" + SOFTMAXES, outputs="y p q b", lacks="select")
rule.expect("two_are_inputs", "map map map" + SOFTMAXES, ("(a, b)", "(x, a, b, z)"), has="select")
rule.expect(
    "nested",
    "map map map softmax" + SOFTMAXES,
    (
        "y = Softmax(joined)",
        "r = Softmax(joined) all = Concat<axis = 0>(z, joined) y = Softmax(all)",
    ),
    outputs="y p q r",
    lacks="select",
)
rule.expect(
    "of_halves",
    "map map" + SOFTMAXES,
    ("joined =", "b1, b2 = Split<axis = 0, num_outputs = 2>(b) joined ="),
    ("(a, b)", "(a, b1, b2)"),
    lacks="lookup",
)
rule.expect(
    "of_halves_swapped",
    "map map map" + SOFTMAXES,
    ("joined =", "b1, b2 = Split<axis = 0, num_outputs = 2>(b) joined ="),
    ("(a, b)", "(a, b2, b1)"),
    has="select",
)
rule.expect(
    "not_aligned",
    "map map map" + SOFTMAXES,
    x=Input(F32, ("n", 3)),
    z=Input(F32, (2, 3)),
    has="lookup",
)

rule = Rule(
    "channels_in_place",
    TO_NCHW + "a = Conv(x, u) left, right = Split<axis = 1, num_outputs = 2>(a) "
    "b = Conv<pads = [1, 1, 1, 1]>(right, v) c = Add(b, right) "
    "joined = Concat<axis = 1>(left, right, c) z = Conv(joined, w)" + TO_NHWC,
    image=IMAGE,
    u=filters(16, 8),
    v=filters(8, 8),
    w=filters(8, 24, 1),
)
rule.expect("whole_vectors", "conv conv gemm")
rule.expect(
    "not_aligned", "conv map conv map gemm", u=filters(6, 8), v=filters(3, 3), w=filters(8, 9, 1)
)

rule = Rule("dynamic_range", "y, scale, zero = DynamicQuantizeLinear(x)", x=CUBE)
rule.expect("both_ends_at_once", "quantise")

test_plan, test_result = rules.tests_of(RULES)


def test_a_feature_pyramid_of_any_size_needs_no_copy(load):
    net = Net(
        TO_NCHW + "fine = Conv<pads = [1, 1, 1, 1]>(x, w) "
        "coarse = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(fine, w) "
        'up = Resize<coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">'
        "(coarse, , scales) sum = Add(fine, up) mean = GlobalAveragePool(sum) z = Mul(mean, mean)"
        + TO_NHWC,
        image=Input(F32, (1, "h", "w", 8)),
        w=filters(8, 8),
        scales=np.array([1, 1, 2, 2], F32),
    )
    model = load(net)
    plan = model.plan(net.request(h=80, w=60), "cpu")
    assert primitives(plan) == ["conv", "conv", "map", "reduce", "reduce", "map"]
    runner = Runner(model)
    for request in (net.request(h=80, w=60), net.request(h=4, w=6)):
        assert_all_close(run_fenced(runner, request), net.expected(request))
    assert model.counters()["lowerings"] == 1


@pytest.mark.parametrize("body", ["m = MatMul(x, w)", "m = Conv(x, w)"])
def test_a_small_library_call_takes_a_small_workspace(load, body):
    net = Net(f"{body} y = Sin(m)", x=Input(F32, (2, 5, 5, 5)), w=Weight(F32, (2, 5, 5, 5)))
    model = load(net)
    assert model.plan(net.request(), "sm_80")["arena_bytes"] < 1 << 20
    assert_right(model, net, net.request())


def test_readers_of_a_recomputed_map_get_the_same_bits(load):
    """Were the product fused into the difference, that would be its rounding error."""
    net = Net(
        "p = Mul(a, b) both = Concat<axis = 0>(p, p) least = ReduceMin(both, first) "
        "d = Sub(p, least) y = Sqrt(d)",
        a=Input(F32, (1, 999)),
        b=Input(F32, (1, 999)),
        first=[0],
    )
    assert_right(load(net), net, net.request())
