"""Softmax and reductions."""

import numpy as np

from ..nets import BF16, F16, F32, FLOATS, I32, I64, Input, Net, Weight, integers, normal
from .case import Case

SOFTMAX, REDUCE = ("reprise/softmax",), ("reprise/reduce",)
COLUMNS = ("reprise/reduce/columns",)


def with_hidden_start(rng, shape):
    scores = rng.standard_normal(shape)
    scores[1, :-2] = scores[2] = -np.inf
    return scores


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def softmaxes():
    for number, columns in enumerate([2, 37, 128, 1000, 4099, 50264]):
        for turn, name in enumerate(["Softmax", "LogSoftmax"]):
            dtype = FLOATS[(number + turn) % 3]
            net = Net(f"y = {name}(x)", x=Input(dtype, (5, columns), normal(3, 200)))
            yield Case(f"{name}-{columns}-{dtype}", net, SOFTMAX)
    net = Net("y = Softmax<axis = 1>(x)", x=Input(F16, (3, 11, 7)))
    yield Case("Softmax-middle_axis", net, SOFTMAX)
    net = Net("y = Softmax(x)", oracle=softmax, x=Input(F32, (4, 3000), with_hidden_start))
    yield Case("Softmax-hidden_scores", net, SOFTMAX)
    sizes = tuple({"m": m, "n": n} for m, n in [(3, 64), (130, 5), (2, 9001)])
    yield Case("Softmax-dynamic", Net("y = Softmax(x)", x=Input(BF16, ("m", "n"))), SOFTMAX, sizes)


def reductions():
    layouts = {"last": [2], "middle": [1], "outer": [0, 2], "all": [0, 1, 2]}
    for number, kind in enumerate(["Sum", "Mean", "Max", "Min"]):
        for turn, (layout, axes) in enumerate(layouts.items()):
            dtype = FLOATS[(number + turn) % 3]
            x = Input(dtype, (5, 37, 24), normal(1, 1))
            net = Net(f"y = Reduce{kind}<keepdims = {turn % 2}>(x, axes)", x=x, axes=axes)
            yield Case(f"{kind}-{layout}-{dtype}", net, REDUCE)
    for kind in ["Prod", "L1", "L2", "SumSquare", "LogSumExp"]:
        net = Net(f"y = Reduce{kind}(x, axes)", x=Input(F16, (7, 19), normal(0.3, 1)), axes=[1])
        yield Case(kind, net, REDUCE, slack=1)
    net = Net(
        "y = ReduceMean<keepdims = 0>(x)",
        oracle=lambda x: np.asarray(x.mean()),
        x=Input(F16, (300001,), normal(1, 3)),
    )
    yield Case("Mean-sum_beyond_float16", net, REDUCE)
    for dtype, limit in [(I32, 1000), (I64, 1 << 55)]:
        net = Net(
            "y = ReduceSum<keepdims = 0>(x, axes) z = ReduceMin<keepdims = 0>(x, axes)",
            "y z",
            lambda x, axes: (x.sum(1, x.dtype), x.min(1)),
            x=Input(dtype, (9, 201), integers(-limit, limit)),
            axes=[1],
        )
        yield Case(f"integers-{dtype}", net, REDUCE)
    for kind in ["ArgMax", "ArgMin"]:
        for last in (0, 1):
            body = f"y = {kind}<axis = 1, select_last_index = {last}>(x)"
            net = Net(body, x=Input(F16, (6, "n"), integers(0, 9)))
            yield Case(f"{kind}-ties-{last}", net, REDUCE, ({"n": 21}, {"n": 9001}))
    net = Net("y = GlobalAveragePool(x)", x=Input(F16, ("n", 40, 7, 7), normal(1, 1)))
    yield Case("GlobalAveragePool", net, REDUCE, ({"n": 3},))


def instance_norm(x, scale, bias):
    return (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5) * scale + bias


def with_first_far_off(rng, shape):
    values = rng.standard_normal(shape)
    values[:, 0] = 1000
    return values


def down_columns():
    for number, (length, columns) in enumerate([(2, 8), (49, 72), (784, 5), (3001, 130)]):
        body = "y = ReduceMean(x, axes) z = ArgMin<axis = 1, select_last_index = 1>(x)"
        x = Input(FLOATS[number % 3], (3, length, columns), integers(0, 9))
        yield Case(f"columns-{length}x{columns}", Net(body, "y z", x=x, axes=[1]), COLUMNS)
    draws = {"plain": (F16, normal(1, 3)), "large_mean": (F32, normal(1, 30))}
    for name, (dtype, draw) in (draws | {"outlier": (F32, with_first_far_off)}).items():
        net = Net(
            "t = Transpose<perm = [0, 2, 1]>(x) i = InstanceNormalization(t, scale, bias) "
            "y = Transpose<perm = [0, 2, 1]>(i)",
            oracle=instance_norm,
            x=Input(dtype, (2, "n", 24), draw),
            scale=Weight(dtype, (24,)),
            bias=Weight(dtype, (24,)),
        )
        yield Case(f"moments-{name}", net, COLUMNS, ({"n": 7}, {"n": 9001}))


CASES = [*softmaxes(), *reductions(), *down_columns()]
