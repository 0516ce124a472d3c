"""Each rewrite fires and is right, and its near misses stay unfused and right."""

import math
from functools import partial

import numpy as np
import pytest

from . import rules
from .checks import assert_right, primitives
from .nets import BOOL, F16, F32, I32, I64, Input, Net, Weight, integers, matrix, normal, scalar

RULES = {}
Rule = partial(rules.Rule, RULES)

X = Input(F32, ("n", 16, 16))  # square, so that the wrong axis is still a valid model
W = matrix(F32, 16, 16)
VECTOR = Weight(F32, (16,))
NUMBERS = {"half": 0.5, "one": 1, "two": 2, "epsilon": 0.01}
COMMON = {"x": X, "last": [-1], "middle": [1]} | {k: scalar(F32, v) for k, v in NUMBERS.items()}

rule = Rule(
    "inline_generators",
    "s = Shape(x) n = Gather(s, first) r = Range(first, n, step) c = Cast<to = 1>(r) "
    "column = Unsqueeze(c, axes) y = Add(x, column) z = Mul(x, column)",
    outputs="y z",
    x=X,
    first=scalar(I64, 0),
    step=scalar(I64, 1),
    axes=[1, 2],
)
rule.expect("range", "map map")
rule.expect("range_is_an_output", "map map map", outputs="y z c")

rule = Rule(
    "scale_from_a_size",
    "s = Shape(x) picked = Gather(s, order) size = Slice(picked, start, end) "
    "c = Cast<to = 1>(size) root = Sqrt(c) y = Mul(x, root)",
    order=[0, 2, 1],
    start=[1],
    end=[2],
)
rule.expect("of_a_dynamic_shape", "map", has="4:float32", x=Input(F32, ("n", 3, 16)))
rule.expect("of_a_fixed_shape", "map", has="4:float32", x=Input(F32, (2, 3, 16)))

rule = Rule(
    "whole_scatter",
    "r = Range(first, end, step) at = Unsqueeze(r, last) e = Exp(z) y = ScatterND(z, at, e)",
    z=Input(F32, (80, "n")),
    first=scalar(I64, 0),
    end=scalar(I64, 80),
    step=scalar(I64, 1),
    last=[-1],
)
rule.expect("in_order", "map")
rule.expect(
    "backwards",
    "map scatter",
    first=scalar(I64, 79),
    end=scalar(I64, -1),
    step=scalar(I64, -1),
)

# T5's mask, as PyTorch writes an assignment to a slice.
rule = Rule(
    "whole_scatter_of_a_row",
    "s = Shape(z) n = Gather(s, step) rows = Range(first, step, step) r = Range(first, n, step) "
    "wide = Expand(rows, s) row = Unsqueeze(wide, last) all = Expand(r, s) "
    "column = Unsqueeze(all, last) at = Concat<axis = -1>(row, column) "
    "e = Exp(z) y = ScatterND(z, at, e)",
    z=Input(F32, (1, "n")),
    first=scalar(I64, 0),
    step=scalar(I64, 1),
    last=[-1],
)
rule.expect("in_order", "map")

rule = Rule(
    "outer_product", "y = MatMul(a, b)", a=Input(F32, ("n", 5, 1)), b=Input(F32, ("n", 1, 7))
)
rule.expect("depth_1", "map")
rule.expect("depth_2", "gemm", a=Input(F32, ("n", 5, 2)), b=Input(F32, ("n", 2, 7)))

rule = Rule(
    "fuse_gated_gemms",
    "g = MatMul(x, gate) u = MatMul(x, up) s = Sigmoid(g) y = Mul(s, u)",
    x=Input(F16, ("n", 16)),
    z=Input(F16, ("n", 16)),
    gate=matrix(F16, 16, 24),
    up=matrix(F16, 16, 24),
)
rule.expect("gate", "gemm", has="partner")
rule.expect("other_input", "gemm gemm", ("MatMul(x, up)", "MatMul(z, up)"), lacks="partner")
rule.expect("both_are_outputs", "gemm gemm map", outputs="y s u", lacks="partner")

rule = Rule(
    "gemv",
    "r = RMSNormalization(x, scale) y = MatMul(r, w)",
    x=Input(F16, (2, 128)),
    scale=Weight(F16, (128,)),
    w=matrix(F16, 128, 128),
)
rule.expect("with_norm", "gemv", has="rms norm")
rule.expect("norm_is_an_output", "norm gemv", outputs="y r")
rule.expect("many_rows", "norm gemm", x=Input(F16, (9, 128)))

rule = Rule(
    "rms_norm",
    "squares = Pow(x, two) mean = ReduceMean(squares, last) sum = Add(mean, epsilon) "
    "root = Sqrt(sum) scaled = Div(x, root) y = Mul(scaled, w)",
    w=VECTOR,
    **COMMON,
)
INVERSE = ("scaled = Div(x, root)", "inverse = Reciprocal(root) scaled = Mul(inverse, x)")
rule.expect("divided", "norm")
rule.expect("multiplied", "norm", ("Pow(x, two)", "Mul(x, x)"), INVERSE)
rule.expect(
    "power",
    "norm",
    ("Sqrt(sum) scaled = Div", "Pow(sum, power) scaled = Mul"),
    power=scalar(F32, -0.5),
)
rule.expect("outside_use", "norm map reduce map", outputs="y root")
UNFUSED = "map reduce map"
rule.expect("fourth_power", UNFUSED, two=scalar(F32, 4))
rule.expect("wrong_axis", UNFUSED, ("squares, last", "squares, middle"))
rule.expect("sum_for_mean", UNFUSED, ("ReduceMean", "ReduceSum"))
rule.expect(
    "epsilon_outside",
    UNFUSED,
    ("Add(mean, epsilon)", "Sqrt(mean)"),
    ("Sqrt(sum)", "Add(sum, epsilon)"),
)
rule.expect("other_tensor", UNFUSED, ("Div(x,", "Div(other,"), other=X)
rule.expect("wrong_numerator", UNFUSED, INVERSE, ("Reciprocal(root)", "Div(two, root)"))
rule.expect("epsilon_for_each_row", UNFUSED, epsilon=Weight(F32, (16, 1), normal(0.1, 1)))
rule.expect(
    "statistics_across_columns",
    UNFUSED,
    ("ReduceMean", "ReduceMean<keepdims = 0>"),
    x=Input(F32, (16, 16)),
)

rule = Rule(
    "layer_norm",
    "mean = ReduceMean(x, last) centred = Sub(x, mean) squares = Pow(centred, two) "
    "variance = ReduceMean(squares, last) sum = Add(variance, epsilon) root = Sqrt(sum) "
    "scaled = Div(centred, root) gained = Mul(scaled, w) y = Add(gained, b)",
    w=VECTOR,
    b=VECTOR,
    **COMMON,
)
rule.expect("written_out", "norm")
rule.expect(
    "centred_twice", "norm", ("scaled = Div(centred", "again = Sub(x, mean) scaled = Div(again")
)
rule.expect(
    "widened",
    "norm",
    ("(x,", "(wide,"),
    ("mean = ", "wide = Cast<to = 1>(x) mean = "),
    x=Input(F16, X.shape),
)
rule.expect("centred_on_another_axis", "reduce norm", ("(x, last)", "(x, middle)"))
rule.expect("centred_on_the_maximum", "reduce norm", ("ReduceMean(x", "ReduceMax(x"))
rule.expect("another_mean", "reduce norm", ("(x, last)", "(other, last)"), other=X)
rule.expect("raw_variance", "reduce map reduce map", ("Pow(centred", "Pow(x"))

HEADS = Input(F16, ("n", 2, 16, 16))
rule = Rule(
    "attention",
    "t = Transpose<perm = [0, 1, 3, 2]>(k) p = MatMul(q, t) s = Mul(p, scale) m = Add(s, mask) "
    "w = Softmax(m) o = MatMul(w, v) y = Transpose<perm = [0, 2, 1, 3]>(o)",
    q=HEADS,
    k=HEADS,
    v=HEADS,
    mask=Input(F16, ("n", 1, 1, 16)),
    scale=scalar(F16, 0.3),
)
VISIBLE = Input(BOOL, (16, 16), lambda *_: np.tri(16))
WHERE = ("Add(s, mask)", "Where(mask, s, fill)")
GUARD = ("o = MatMul(w,", "bad = IsNaN(w) safe = Where(bad, fill, w) o = MatMul(safe,")
APART = "gemm softmax gemm map"
rule.expect("scaled_scores", "attention")
ONE_HEAD = Input(F16, (1, 1, 16, 16))
rule.expect(
    "shared_keys", "attention", k=ONE_HEAD, v=ONE_HEAD, q=Input(F16, (1, 2, 16, 16)), mask=ONE_HEAD
)
rule.expect("divided_scores", "attention", ("Mul(p, scale)", "Div(p, scale)"), scale=scalar(F16, 3))
rule.expect(
    "scaled_operands",
    "attention",
    ("p = MatMul(q, t)", "a = Mul(q, scale) b = Mul(scale, t) p = MatMul(a, b)"),
)
rule.expect(
    "scaled_after_the_mask", "map attention", ("w = Softmax(m)", "u = Mul(m, scale) w = Softmax(u)")
)
rule.expect(
    "softmax_in_float32",
    "attention",
    ("w = Softmax(m)", "wide = Cast<to = 1>(m) e = Softmax(wide) w = Cast<to = 10>(e)"),
)
rule.expect("boolean_mask", "map attention", WHERE, mask=VISIBLE, fill=scalar(F16, -np.inf))
rule.expect("nan_guard", "attention", GUARD, fill=scalar(F16, 0))
rule.expect(
    "rank_3",
    "attention",
    ("0, 1, 3, 2", "0, 2, 1"),
    ("0, 2, 1, 3", "1, 0, 2"),
    **dict.fromkeys(["q", "k", "v", "mask"], Input(F16, ("n", 16, 16))),
)
rule.expect("keys_shared_by_heads", "map attention", k=Input(F16, ("n", 1, 16, 16)))


def repeated(name):
    use = {"k": "(k)", "v": " v)"}[name]
    nodes = f"{name}5 = Expand({name}, twice) {name}4 = Reshape({name}5, four_heads) t = "
    return [(use, use.replace(name, f"{name}4")), ("t = ", nodes)]


FOUR_HEADS, TWO_GROUPS = Input(F16, ("n", 4, 16, 16)), Input(F16, ("n", 2, 1, 16, 16))
GROUPED = {
    "q": FOUR_HEADS,
    "k": TWO_GROUPS,
    "v": TWO_GROUPS,
    "twice": [2, 1, 1],
    "four_heads": [0, 4, 16, 16],
}
rule.expect("grouped", "attention", *repeated("k"), *repeated("v"), **GROUPED)
rule.expect("one_group", "attention", **dict.fromkeys("kv", Input(F16, ("n", 1, 16, 16))))
rule.expect(
    "grouped_apart",
    "map map attention",
    *repeated("k"),
    *repeated("v"),
    ("(v, twice)", "(v, all_four)"),
    **GROUPED | {"v": Input(F16, ("n", 1, 1, 16, 16)), "all_four": [4, 1, 1]},
)
rule.expect("only_keys_grouped", "map attention", *repeated("k"), **GROUPED | {"v": FOUR_HEADS})
rule.expect("only_values_grouped", "map attention", *repeated("v"), **GROUPED | {"k": FOUR_HEADS})
rule.expect(
    "lowest_float32_fill",
    "map attention",
    (
        "m = Add(s, mask) w = Softmax(m)",
        "wide = Cast<to = 1>(s) m = Where(mask, fill, wide) e = Softmax(m) w = Cast<to = 10>(e)",
    ),
    mask=VISIBLE,  # the last row is then all fill
    fill=scalar(F32, np.finfo(F32).min),
)
rule.expect("finite_fill", APART, WHERE, mask=VISIBLE, fill=scalar(F16, -1))
rule.expect("guard_that_gives_one", APART + " map", GUARD, fill=scalar(F16, 1))
rule.expect("wrong_axis", APART, ("Softmax", "Softmax<axis = 2>"))
rule.expect("log_softmax", APART, ("Softmax", "LogSoftmax"))
rule.expect("multiplied_mask", APART, ("Add(s, mask)", "Mul(s, mask)"))
rule.expect("scale_for_each_head", APART, scale=np.float16([0.2, 0.3]).reshape(2, 1, 1))
rule.expect("weights_are_an_output", APART, outputs="y w")
rule.expect("scores_are_an_output", APART + " map", outputs="y s")
rule.expect("narrower_values", APART, v=Input(F16, ("n", 2, 16, 8)))
rule.expect("odd_head_size", APART, **dict.fromkeys("qkv", Input(F16, ("n", 2, 16, 12))))
rule.expect(
    "float32",
    "attention",
    scale=scalar(F32, 0.3),
    **dict.fromkeys(["q", "k", "v", "mask"], Input(F32, HEADS.shape)),
)

rule = Rule(
    "sink_views",
    "p = MatMul(x, w) r = Reshape(p, heads) t = Transpose<perm = [0, 2, 1, 3]>(r) "
    "a = Mul(t, gain) y = Softmax(a)",
    x=X,
    w=W,
    heads=[0, 16, 2, 8],
    gain=Weight(F32, (2, 1, 8)),
)
rule.expect("into_the_product", "gemm softmax")
rule.expect("by_position", "gemm map softmax", ("Mul(t, gain)", "Trilu(t)"))
rule.expect("outside_use", "gemm map softmax", outputs="y p")
rule.expect(
    "slice",
    "gemm map softmax",
    ("a = Mul(t,", "u = Slice(t, start, end, axis) a = Mul(u,"),
    start=[3],
    end=[9],
    axis=[2],
)

rule = Rule(
    "epilogue", "p = MatMul(x, w) q = Add(p, b) r = Tanh(q) y = Add(r, x)", w=W, b=VECTOR, **COMMON
)
rule.expect("bias_activation_residual", "gemm")
rule.expect("read_twice", "gemm", ("Add(r, x)", "Mul(r, q)"))
rule.expect("outside_use", "gemm map", outputs="y q")
rule.expect(
    "broadcast_result", "gemm map", ("Add(r, x)", "Add(r, wider)"), wider=Input(F32, (2, 1, 1, 16))
)
rule.expect(
    "transposed_against_itself",
    "gemm map",
    ("y = Add(r, x)", "t = Transpose<perm = [0, 2, 1]>(r) y = Add(r, t)"),
)
rule.expect(
    "division_that_can_fail",
    "gemm map",
    ("r = Tanh(q) y = Add(r, x)", "r = Greater(q, half) i = Cast<to = 6>(r) y = Div(i, d)"),
    d=Input(I32, (16,), integers(1, 3)),
)

rule = Rule(
    "narrow_map",
    "wide = Expand(x, shape) e = Exp(wide) y = Softmax(e)",
    x=Input(F32, ("n", 1, 16)),
    shape=[1, 9, 16],
)
rule.expect("once_for_all_rows", "map softmax", has="x1x16")
rule.expect("by_position", "map softmax", ("Exp(", "Trilu("), lacks="x1x16")

rule = Rule(
    "fuse_maps",
    "a = Exp(x) b = Add(a, one) t = Transpose<perm = [0, 2, 1]>(b) y = Mul(t, x)",
    **COMMON,
)
rule.expect("chain", "map")
rule.expect("into_a_concat", "map", ("Mul(t, x)", "Concat<axis = 1>(t, x)"))
rule.expect("outside_use", "map map", outputs="y a")
rule.expect("broadcast", "map", ("Exp(x)", "Exp(row)"), row=Input(F32, ("n", 16, 1)))
rule.expect(
    "cast_keeps_its_rounding",
    "map",
    ("Exp(x)", "Cast<to = 1>(whole)"),
    ("a = ", "whole = Cast<to = 6>(x) a = "),
)

rule = Rule(
    "gelu",
    "d = Div(x, root) e = Erf(d) s = Add(e, one) m = Mul(x, s) y = Mul(m, half)",
    root=scalar(F32, math.sqrt(2)),
    **COMMON,
)
FUSED, WRITTEN_OUT = {"has": "gelu", "lacks": "erf"}, {"has": "erf", "lacks": "gelu"}
rule.expect("halved_last", "map", **FUSED)
rule.expect(
    "halved_first", "map", ("Mul(x, s)", "Mul(half, x)"), ("Mul(m, half)", "Mul(s, m)"), **FUSED
)
rule.expect("multiplied", "map", ("Div", "Mul"), root=scalar(F32, math.sqrt(0.5)), **FUSED)
rule.expect(
    "in_an_epilogue", "gemm", ("(x,", "(p,"), ("d = ", "p = MatMul(x, w) d = "), w=W, **FUSED
)
rule.expect("wrong_root", "map", root=scalar(F32, 1.414), **WRITTEN_OUT)
rule.expect("wrong_half", "map", half=scalar(F32, 0.501), **WRITTEN_OUT)
rule.expect("wrong_one", "map", one=scalar(F32, 1.001), **WRITTEN_OUT)
rule.expect("other_tensor", "map", ("Mul(x, s)", "Mul(other, s)"), other=X, **WRITTEN_OUT)

IMAGE = Input(F32, ("n", 8, 8, 8))
rule = Rule(
    "conv_scale",
    "c = Conv<pads = [1, 1, 1, 1]>(x, w, b) scaled = Mul(c, gain) shifted = Add(scaled, gain) "
    "r = Relu(shifted) y = ReduceMax(r, axes)",
    x=IMAGE,
    w=Weight(F32, (8, 8, 3, 3), normal(0.1)),
    b=Weight(F32, (8,)),
    gain=Weight(F32, (8, 1, 1)),
    axes=[1],
)
CONV = "map conv reduce"
rule.expect("by_channel", CONV, lacks="mul")
rule.expect(
    "batch_norm",
    CONV,
    ("Mul(c, gain)", "BatchNormalization(c, b, b, b, v)"),
    v=Weight(F32, (8,), normal(0.1, 1)),
    lacks="mul",
)
rule.expect("by_column", CONV, gain=Weight(F32, (8,)), has="mul")
rule.expect("not_constant", CONV, gain=Input(F32, (8, 1, 1)), has="mul")
rule.expect(
    "after_the_activation", CONV, ("scaled = Mul(c,", "a = Relu(c) scaled = Mul(a,"), has="mul"
)
rule.expect("also_read_unscaled", CONV, ("Relu(shifted)", "Max(shifted, c)"), has="mul")
rule.expect(
    "float16",
    CONV,
    x=Input(F16, IMAGE.shape),
    w=Weight(F16, (8, 8, 3, 3), normal(0.1)),
    b=Weight(F16, (8,)),
    gain=Weight(F16, (8, 1, 1)),
    has="mul",
)

rule = Rule(
    "siblings",
    "p = MatMul(x, u) a = Add(p, c) q = MatMul(x, v) b = Add(q, d) s = Softmax(a) t = Softmax(b)",
    outputs="s t",
    x=X,
    u=W,
    v=matrix(F32, 16, 24),
    c=VECTOR,
    d=Weight(F32, (24,)),
)
TWO = "gemm gemm softmax softmax"
rule.expect("merged", "gemm softmax softmax")
rule.expect("one_has_no_bias", "gemm softmax softmax", ("Add(q, d)", "Identity(q)"))
rule.expect("other_input", TWO, ("MatMul(x, v)", "MatMul(other, v)"), other=X)
rule.expect("other_epilogue", TWO, ("Add(q, d)", "Mul(q, d)"))
rule.expect("other_scalars", TWO, c=scalar(F32, 1), d=scalar(F32, 1.0000001))
rule.expect("bias_by_row", TWO, c=Weight(F32, (16, 1)), d=Weight(F32, (16, 1)))
rule.expect("weights_are_an_input", TWO, v=Input(F32, (16, 24)))
rule.expect("one_is_an_output", TWO, outputs="s t a")

rule = Rule(
    "reshape_conv",
    "t = Transpose<perm = [0, 3, 1, 2]>(x) c = Conv<strides = [1, 1]>(t, w) "
    "y = Transpose<perm = [0, 2, 3, 1]>(c)",
    x=Input(F16, ("n", 9, 10, 8)),
    w=Weight(F16, (8, 8, 1, 1)),
)
THIN = {"x": Input(F16, ("n", 9, 10, 3)), "w": Weight(F16, (8, 3, 3, 3))}
rule.expect("pointwise", "gemm")
rule.expect("strided", "conv", ("[1, 1]", "[1, 2]"))
rule.expect("padded", "conv", ("strides = [1, 1]", "pads = [1, 0, 1, 0]"))
rule.expect("grouped", "conv", ("strides = [1, 1]", "group = 2"), w=Weight(F16, (8, 4, 1, 1)))
rule.expect("thin", "map conv", ("[1, 1]", "[2, 2]"), has="filters 8x2x2x16", **THIN)
rule.expect("thin_and_dilated", "conv", ("strides = [1, 1]", "dilations = [2, 2]"), **THIN)

rule = Rule(
    "pad_gemm",
    "p = MatMul(x, w) q = Add(p, b) y = Softmax(q)",
    x=Input(F16, ("n", 128)),
    w=matrix(F16, 128, 131),
    b=Weight(F16, (131,)),
)
rule.expect("columns", "gemm softmax", has="x136 depth 128")
rule.expect(
    "depth",
    "map gemm softmax",
    x=Input(F16, ("n", 127)),
    w=matrix(F16, 127, 131),
    has="x136 depth 128",
)
rule.expect("residual", "map gemm softmax", b=Input(F16, ("n", 131)), has="x136 depth 128")
rule.expect(
    "small", "gemm softmax", x=Input(F16, ("n", 8)), w=matrix(F16, 8, 131), has="x131 depth 8"
)
rule.expect(
    "weights_are_an_input",
    "gemm softmax",
    w=Input(F16, (128, 131), normal(0.1)),
    has="x131 depth 128",
)

rule = Rule("prologue", "sum = Add(x, skip) y = LayerNormalization(sum, w)", x=X, skip=X, w=VECTOR)
rule.expect("residual", "norm")
rule.expect("sum_is_an_output", "norm", outputs="y sum")
rule.expect(
    "sum_is_read_later",
    "norm map",
    ("y = LayerNormalization(sum, w)", "n = LayerNormalization(sum, w) y = Add(n, sum)"),
)
rule.expect("sum_is_read_earlier", "norm softmax", ("y = ", "s = Softmax(sum) y = "), outputs="s y")
rule.expect("two_norms", "norm norm", ("y = ", "z = RMSNormalization(sum, w) y = "), outputs="y z")
rule.expect(
    "embedding",
    "norm",
    ("Add(x, skip)", "Gather(table, ids)"),
    table=Weight(F32, (9, 16)),
    ids=Input(I64, ("n",), integers(0, 9)),
)
rule.expect(
    "transposed",
    "map norm",
    ("y = LayerNormalization(sum", "t = Transpose<perm = [0, 2, 1]>(sum) y = LayerNormalization(t"),
)

rule = Rule(
    "merged_heads",
    "t = Transpose<perm = [0, 2, 1, 3]>(x) q = Reshape(t, merged) "
    "k = Transpose<perm = [0, 2, 1]>(q) "
    "p = MatMul(q, k) s = Reshape(p, apart) m = Add(s, mask) u = Reshape(m, merged) w = Softmax(u) "
    "o = MatMul(w, q) h = Reshape(o, apart) y = Transpose<perm = [0, 2, 1, 3]>(h)",
    x=Input(F16, ("n", 16, 2, 16), normal(0.3)),
    mask=Input(F16, ("n", 1, 1, 16)),
    merged=[-1, 16, 16],
    apart=[-1, 2, 16, 16],
)
rule.expect("parted_for_the_mask", "attention")
rule.expect("no_mask", "attention", ("Softmax(u)", "Softmax(p)"))
rule.expect(
    "parted_for_the_softmax",
    "attention",
    ("u = Reshape(m, merged) w = Softmax(u)", "u = Softmax(m) w = Reshape(u, merged)"),
)
rule.expect(
    "a_bias_in_each_shape",
    "map attention",
    ("s = Reshape(p,", "b = Add(p, slopes) s = Reshape(b,"),
    slopes=Weight(F16, (16,)),
)
rule.expect(
    "other_rows",
    "map map gemm softmax map gemm map",
    ("w = Softmax(u)", "l = Reshape(u, halves) e = Softmax(l) w = Reshape(e, merged)"),
    ("Add(s, mask)", "Identity(s)"),
    halves=[-1, 32, 8],
)

rule = Rule(
    "strided_norm",
    "t = Transpose<perm = [0, 2, 1]>(x) i = InstanceNormalization(t, w, b) r = Relu(i) "
    "y = Transpose<perm = [0, 2, 1]>(r)",
    x=Input(F32, ("n", 300, 16), normal(1, 5)),
    w=VECTOR,
    b=VECTOR,
)
rule.expect("channels_last", "reduce map", has="moments")
rule.expect("half", "reduce map", x=Input(F16, ("n", 300, 16), normal(1, 5)))
rule.expect("short_rows", "norm map", x=X)
rule.expect("channels_first", "norm map", ("(t, w", "(x, w"), x=Input(F32, ("n", 16, 300)))

# The concatenation's choice folds away, and leaves a position that has been rewritten already.
rule = Rule(
    "table_of_positions",
    "s = Shape(x) n = Gather(s, zero) r = Range(zero, n, one) column = Unsqueeze(r, second) "
    "twice = Add(column, column) places = Concat<axis = 1>(column, twice) "
    "y = ScatterND(wide, places, x)",
    x=Input(F32, ("n",)),
    wide=Input(F32, (9, 9)),
    zero=scalar(I64, 0),
    one=scalar(I64, 1),
    second=[1],
)
rule.expect("scatter", "map scatter")

rule = Rule(
    "narrow_scan",
    "s = Shape(x) wide = Expand(w, s) sums = CumSum(wide, axis) y = Add(x, sums)",
    x=X,
    w=W,
    axis=scalar(I64, 1),
)
rule.expect("repeated_rows", "map")
rule.expect("along_the_repeats", "scan map", axis=scalar(I64, 0))

rule = Rule(
    "narrow_lookups",
    "s = Shape(x) wide = Expand(w, s) picked = Gather<axis = 2>(wide, at) e = Exp(picked) "
    "y = Add(x, e)",
    x=X,
    w=VECTOR,
    at=np.arange(16) * 5 % 16,
)
rule.expect("repeated_rows", "map", lacks="exp")
rule.expect("one_value", "map", lacks="lookup", w=scalar(F32, 2))
rule.expect("no_repeats", "map", has="exp", w=X)

rule = Rule("fuse_copies", "a = Exp(x) y = Transpose<perm = [2, 0, 1]>(a)", x=X)
rule.expect("transposed_output", "map")
rule.expect("outside_use", "map map", outputs="y a")

rule = Rule(
    "constants",
    "a = Exp(w) t = Transpose(a) p = MatMul(t, w) s = Softmax(p) y = Add(x, s)",
    x=X,
    w=W,
)
rule.expect("folded", "map", lacks="exp")
rule.expect("not_constant", "map gemm softmax map", w=Input(F32, (16, 16), normal(0.25)))

rule = Rule("equal_ops", "a = Softmax(x) b = Softmax(x) y = Add(a, b)", x=X)
rule.expect("shared", "softmax map")
rule.expect("other_attribute", "softmax softmax map", ("b = Softmax", "b = LogSoftmax"))

rule.expect(
    "other_rounding",
    "norm norm",
    (
        rule.body,
        "a = RMSNormalization(x, w) s = Mul(x, x) m = ReduceMean(s, last) "
        "e = Add(m, epsilon) r = Sqrt(e) y = Div(x, r)",
    ),
    ("Normalization", "Normalization<epsilon = 0.5>"),
    outputs="a y",
    x=Input(F16, X.shape),
    w=Weight(F16, (16,)),
    last=[-1],
    epsilon=scalar(F16, 0.5),
)

test_plan, test_result = rules.tests_of(RULES)


@pytest.mark.parametrize(("last", "is_kept"), [(0, False), (-3, True)])
def test_a_constant_mask_of_zeros_is_not_read(load, last, is_kept):
    rule = RULES["attention-scaled_scores"].net
    mask = np.zeros((256, 256), F16)
    mask[-1, -1] = last
    net = Net(
        rule.body,
        **rule.tensors | dict.fromkeys("qkv", Input(F16, (1, 2, 256, 8))) | {"mask": mask},
    )
    model = load(net)
    assert model.plan(net.request())["weight_bytes"] == is_kept * mask.nbytes
    assert_right(model, net, net.request(), slack=4)


def test_fusion_can_be_turned_off(load):
    net = RULES["layer_norm-written_out"].net
    model, request = load(net, fuse=False), net.request(n=3)
    assert len(primitives(model.plan(request))) == len(net.proto().graph.node)
    assert_right(model, net, request)
