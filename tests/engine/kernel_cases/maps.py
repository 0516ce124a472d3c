"""Elementwise arithmetic, copies, gathers and windows."""

import numpy as np

from ..nets import (
    BF16,
    BOOL,
    F16,
    F32,
    FLOATS,
    I32,
    I64,
    Input,
    Net,
    Weight,
    code,
    integers,
    normal,
    scalar,
)
from .case import Case

MAP = ("reprise/map",)
EVERYWHERE = "Abs Neg Exp Erf Tanh Sigmoid Sin Cos Atan Floor Ceil Round Sign Softplus Gelu Elu"
POSITIVE = "Sqrt Log Reciprocal"


def functions():
    for dtype in FLOATS:
        for group, draw in [(EVERYWHERE, normal(2)), (POSITIVE, normal(1, 6))]:
            names = group.split()
            for some in (names[start : start + 8] for start in range(0, len(names), 8)):
                # One output each would be one kernel each.
                body = " ".join(f"y{name} = {name}(x)" for name in some)
                body += f" y = Concat<axis = 0>({', '.join('y' + name for name in some)})"
                net = Net(body, x=Input(dtype, (1, 1001), draw))
                yield Case(f"{some[0]}_to_{some[-1]}-{dtype}", net, MAP)


def broadcasts():
    body = "p = Mul(x, row) q = Add(p, column) y = Max(q, plane)"
    for dtype, width in [(F16, 64), (BF16, 6), (F32, 7), (F16, "w")]:
        net = Net(
            body,
            x=Input(dtype, ("n", 5, width)),
            row=Input(dtype, (width,)),
            column=Input(dtype, (5, 1)),
            plane=Input(dtype, ("n", 1, width)),
        )
        yield Case(f"broadcast-{width}-{dtype}", net, MAP, ({"n": 3, "w": 8}, {"n": 70, "w": 13}))


def integer_arithmetic():
    for dtype in (np.dtype(np.int8), I32, I64):
        net = Net(
            "quotient = Div(a, b) rest = Mod(a, b) signed_rest = Mod<fmod = 1>(a, b) "
            "y = Concat<axis = 0>(quotient, rest, signed_rest)",
            a=Input(dtype, (203,), integers(-100, 100)),
            b=Input(dtype, (203,), lambda rng, shape: rng.choice([-7, -2, -1, 1, 3, 11], shape)),
        )
        yield Case(f"division-{dtype}", net, MAP)
    net = Net(
        f"small = Less(x, limit) both = And(small, flag) whole = Cast<to = {code(I32)}>(x) "
        "y = Where(both, whole, other)",
        "y both",
        x=Input(F16, (9, 16), normal(50)),
        flag=Input(BOOL, (9, 16), integers(0, 2)),
        limit=scalar(F16, 10),
        other=scalar(I32, -1),
    )
    yield Case("logic", net, MAP)


def copies():
    x = Input(F16, (3, "n", 10, 8))
    bodies = {
        "transpose": "y = Transpose<perm = [3, 1, 0, 2]>(x)",
        "reversed_slice": "y = Slice(x, starts, ends, axes, steps)",
        "concat": "t = Neg(x) y = Concat<axis = 1>(x, t, x)",
        "concat_last": "t = Neg(x) y = Concat<axis = 3>(x, t)",
        "tile": "y = Tile(x, repeats)",
        "pad": "y = Pad(x, pads)",
        "reflect": 'y = Pad<mode = "reflect">(x, pads)',
        "triangle": "y = Trilu<upper = 0>(x)",
    }
    for name, body in bodies.items():
        slicing = {"starts": [-1, 7], "ends": [0, 0], "axes": [1, 3], "steps": [-2, -1]}
        net = Net(body, x=x, repeats=[2, 1, 1, 3], pads=[0, 1, 2, 3, 0, 2, 0, 1], **slicing)
        yield Case(name, net, MAP, ({"n": 5}, {"n": 18}))


def gathers():
    ids = Input(I64, (3, "n"), integers(-50, 50))
    for dtype, width in [(F16, 384), (F32, 5)]:
        net = Net("y = Gather(table, ids)", table=Weight(dtype, (50, width)), ids=ids)
        yield Case(f"embedding-{dtype}", net, MAP, ({"n": 7}, {"n": 40}))
    x = Input(BF16, (4, 9, 6))
    gathered = {
        "gather_last": ("Gather<axis = 2>", Input(I32, (11,), integers(-6, 6))),
        "gather_elements": ("GatherElements<axis = 1>", Input(I64, (4, 3, 6), integers(-9, 9))),
        "gather_nd": ("GatherND", Input(I64, (5, 2), integers(-4, 4))),
    }
    for name, (node, indices) in gathered.items():
        yield Case(name, Net(f"y = {node}(x, ids)", x=x, ids=indices), MAP)


def windows():
    window = "kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]"
    for name in ("MaxPool", "AveragePool"):
        net = Net(f"y = {name}<{window}>(x)", x=Input(F16, (2, 8, 13, 10), normal(1, -2)))
        yield Case(name, net, ("reprise",))


CASES = [*functions(), *broadcasts(), *integer_arithmetic(), *copies(), *gathers(), *windows()]
