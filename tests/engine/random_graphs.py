"""Seeded random graphs. A step stays only if ONNX Runtime runs it tamely on every request."""

import random

import numpy as np
from onnxruntime.capi import onnxruntime_pybind11_state as ort

from .nets import BOOL, F32, I64, Input, Net, Weight, code, integers, normal, scalar

REFUSALS = (ort.Fail, ort.InvalidArgument, ort.InvalidGraph, ort.RuntimeException)
MOST_ELEMENTS = 20000
LARGEST_VALUE = 30


class RandomGraph:
    def __init__(self, seed, dtype, steps=10):
        self.rng, self.dtype = random.Random(seed), dtype
        self.sizes = [
            {name: self.rng.choice([1, 2, 3, 4, 5, 8]) for name in "ab"} for _ in range(4)
        ]
        self.tensors, self.nodes, self.shapes = {}, [], {}
        for _ in range(2):
            shape = [
                self.rng.choice(["a", "b", "a", 1, 3, 4]) for _ in range(self.rng.randint(1, 3))
            ]
            shape.append(self.rng.choice([8, 8, 8, 6, "b"]))
            name = self.tensor(Input(dtype, tuple(shape)))
            self.shapes[name] = tuple(self.sizes[0].get(dim, dim) for dim in shape)
        while len(self.shapes) < steps + 2:
            self.try_step()
        made = list(self.shapes)[2:]
        unread = [name for name in made if not any(name in reads for _, reads in self.nodes)]
        self.net = self.as_net(
            unread + [name for name in self.rng.sample(made, 1) if name not in unread]
        )

    def as_net(self, outputs):
        return Net("\n".join(text for text, _ in self.nodes), " ".join(outputs), **self.tensors)

    def requests(self, net):
        return [net.request(**sizes) for sizes in self.sizes]

    def try_step(self):
        tensors, nodes = dict(self.tensors), list(self.nodes)
        x = self.pick()
        result = self.rng.choice(STEPS)(self, x, self.shapes[x])
        try:
            net = self.as_net([result]) if result else None
            results = [net.expected(request)[0] for request in self.requests(net)] if net else []
        except REFUSALS:
            results = []
        if results and all(map(is_tame, results)):
            self.shapes[result] = results[0].shape
        else:
            self.tensors, self.nodes = tensors, nodes

    def pick(self):
        """Mostly a recent value, so that chains form."""
        return self.rng.choice(list(self.shapes)[self.rng.choice([0, -1, -1, -2]) :])

    def tensor(self, value):
        name = f"t{len(self.tensors)}"
        self.tensors[name] = value
        return name

    def weight(self, *shape, spread=1.0):
        return Weight(self.dtype, shape, normal(spread))

    def number(self, value):
        return scalar(self.dtype, value)

    def node(self, operator, *operands, **attributes):
        """An operand is a value's name, or a new tensor."""
        reads = [x if isinstance(x, str) else self.tensor(x) for x in operands]
        listed = ", ".join(f"{key} = {value}" for key, value in attributes.items())
        name = f"v{len(self.nodes)}"
        self.nodes.append(
            (f"{name} = {operator}{listed and f'<{listed}>'}({', '.join(reads)})", reads)
        )
        return name

    def axis(self, shape):
        return self.rng.randrange(len(shape))


def is_tame(result):
    return (
        0 < result.size <= MOST_ELEMENTS
        and 0 < result.ndim <= 5
        and np.abs(result).max() < LARGEST_VALUE
    )


def unary(g, x, _):
    return g.node(g.rng.choice(["Relu", "Neg", "Tanh", "Sigmoid", "Abs", "Gelu", "Identity"]), x)


def binary(g, x, shape):
    fitting = [dim if g.rng.random() < 0.6 else 1 for dim in shape[g.axis(shape) :]]
    other = g.rng.choice(
        [g.pick(), g.pick(), g.weight(*fitting), g.weight(shape[-1]), g.number(0.5)]
    )
    return g.node(g.rng.choice(["Add", "Add", "Mul", "Sub", "Max"]), *g.rng.sample([x, other], 2))


def where(g, x, shape):
    return g.node("Where", Input(BOOL, shape[-1:], integers(0, 2)), x, g.pick())


def transpose(g, x, shape):
    return g.node("Transpose", x, perm=g.rng.sample(range(len(shape)), len(shape)))


def reshape(g, x, shape):
    kept = [0] * g.axis(shape)
    rest = g.rng.choice([[-1], [-1, shape[-1]], [2, -1], [-1, 2], [-1, 4], [1, -1], [-1, 1]])
    return g.node("Reshape", x, kept + rest)


def reshape_like(g, x, _):
    return g.node(g.rng.choice(["Reshape", "Expand"]), x, g.node("Shape", g.pick()))


def expand(g, x, shape):
    axis = g.axis(shape)
    repeats = [2] + [1] * (len(shape) - axis)
    return g.node("Expand", g.node("Unsqueeze", x, [axis]), repeats)


def cut(g, x, shape):
    start, end, step = g.rng.choice(
        [(1, 99, 1), (0, -1, 1), (0, 2, 1), (-1, -99, -1), (0, 99, 2), (-3, 99, 1), (-1, 0, -2)]
    )
    return g.node("Slice", x, [start], [end], [g.axis(shape)], [step])


def concat(g, x, shape):
    return g.node(
        "Concat", *g.rng.sample([x, g.pick(), x], g.rng.randint(2, 3)), axis=g.axis(shape)
    )


def gather(g, x, shape):
    indices = g.rng.choice([np.int64(-1), [0, -1, 0], Input(I64, ("a",), integers(-1, 1))])
    return g.node("Gather", x, indices, axis=g.axis(shape))


def pad(g, x, shape):
    return g.node(
        "Pad",
        x,
        [g.rng.choice([0, 0, 0, 1, 2]) for _ in shape * 2],
        mode=g.rng.choice(['"constant"', '"edge"']),
    )


def triangle(g, x, _):
    return g.node("Trilu", x, upper=g.rng.randint(0, 1))


def add_positions(g, x, shape):
    length = g.node("Gather", g.node("Shape", x), np.int64(len(shape) - 1))
    positions = g.node("Range", np.int64(0), length, np.int64(1))
    return g.node("Add", x, g.node("Cast", positions, to=code(g.dtype)))


def reduce(g, x, shape):
    axes = sorted({g.axis(shape) for _ in range(g.rng.randint(1, 2))})
    return g.node(
        g.rng.choice(["ReduceMean", "ReduceMax", "ReduceSum"]),
        x,
        axes,
        keepdims=g.rng.randint(0, 1),
    )


def softmax(g, x, shape):
    return g.node("Softmax", x, axis=g.axis(shape))


def norm(g, x, shape):
    operator = g.rng.choice(["LayerNormalization", "RMSNormalization"])
    return g.node(operator, x, g.weight(shape[-1]), epsilon=0.5)


def written_out_norm(g, x, shape):
    axes = [g.rng.choice([-1, -1, g.axis(shape)])]
    if g.rng.random() < 0.5:
        x = g.node("Sub", x, g.node("ReduceMean", x, axes))
    variance = g.node("Add", g.node("ReduceMean", g.node("Mul", x, x), axes), g.number(0.5))
    return g.node("Div", x, g.node("Sqrt", variance))


def linear(g, x, shape):
    def one():
        product = g.node("MatMul", x, g.weight(shape[-1], columns, spread=shape[-1] ** -0.5))
        return g.node("Add", product, g.weight(columns))

    columns = g.rng.choice([8, 8, 16, 5, shape[-1]])
    return one() if g.rng.random() < 0.7 else g.node("Mul", one(), one())


def product(g, x, _):
    other = g.pick()
    order = list(range(len(g.shapes[other])))
    order[-2:] = reversed(order[-2:])
    return g.node("MatMul", x, g.node("Transpose", other, perm=order))


def attention(g, x, shape):
    scores = g.node("Mul", product(g, x, shape), g.number(0.125))
    if g.rng.random() < 0.5:
        scores = g.node("Add", scores, g.node("ReduceMean", g.pick(), [-1]))
    return g.node("MatMul", g.node("Softmax", scores), g.pick())


def conv(g, x, shape):
    if len(shape) < 3:
        return None
    window = [g.rng.randint(1, 3) for _ in shape[2:]]
    groups = g.rng.choice([1, 1, shape[1]])
    filters = g.rng.choice([8, shape[1]]) if groups == 1 else groups
    weights = g.weight(filters, shape[1] // groups, *window, spread=0.3)
    pads = [g.rng.randint(0, size - 1) for size in window * 2]
    strides = [g.rng.randint(1, 2) for _ in window]
    y = g.node("Conv", x, weights, g.weight(filters), group=groups, pads=pads, strides=strides)
    return g.node("Mul", y, g.weight(filters, *[1] * len(window))) if g.rng.random() < 0.5 else y


def constant(g, _, shape):
    return g.node("Identity", g.weight(*shape[g.axis(shape) :]))


def in_float32(g, x, _):
    wide = g.node("Cast", x, to=code(F32))
    return g.node("Cast", g.node(g.rng.choice(["Softmax", "Tanh"]), wide), to=code(g.dtype))


def tile(g, x, shape):
    return g.node("Tile", x, [g.rng.choice([1, 1, 2]) for _ in shape])


def pool(g, x, shape):
    if len(shape) < 3:
        return None
    window = [g.rng.randint(1, 2) for _ in shape[2:]]
    # ONNX Runtime departs from the standard where a window is larger than the padded image.
    pads = [size - 1 for size in window] + [g.rng.randint(0, size - 1) for size in window]
    operator = g.rng.choice(["MaxPool", "AveragePool"])
    return g.node(operator, x, kernel_shape=window, strides=window, pads=pads)


def attention_operator(g, x, shape):
    """Queries, keys and values are views of one tensor, with shared heads now and then."""
    if len(shape) != 4:
        return None
    shared = g.node("Slice", x, [0], [1], [1]) if g.rng.random() < 0.5 else x
    return g.node("Attention", x, shared, g.node("Neg", shared), is_causal=g.rng.randint(0, 1))


STEPS = (
    *[constant, in_float32, tile, pool, attention_operator],
    *[unary, binary, binary, transpose, reshape, linear] * 2,
    *[where, reshape_like, expand, cut, concat, gather, pad, triangle, add_positions],
    *[reduce, softmax, norm, written_out_norm, product, attention, attention, conv, conv],
)
