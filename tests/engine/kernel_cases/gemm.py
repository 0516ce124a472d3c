import numpy as np

from ..nets import (
    BF16,
    BOOL,
    F16,
    F32,
    F64,
    FLOATS,
    HALVES,
    I32,
    I64,
    Input,
    Net,
    Weight,
    code,
    integers,
    matrix,
    normal,
    scalar,
)
from .case import CUBLASLT, NARROW, OTHER_CARDS, WIDE, Case

ALL = (NARROW, WIDE, CUBLASLT)
EPILOGUES = {
    "plain": "y = Identity(p)",
    "bias": "y = Add(p, bias)",
    "relu": "q = Add(p, bias) y = Relu(q)",
    "gelu": "q = Add(p, bias) y = Gelu(q)",
    "residual": "q = Add(p, bias) y = Add(q, other)",
    "gate": "s = Sigmoid(p) q = Mul(p, s) y = Mul(q, other)",
    "row_scale": "y = Mul(p, other)",
    "float32_output": f"q = Cast<to = {code(F32)}>(p) y = Add(q, other)",
}
# Each structure of the two Hopper kernels: split-K, tile shapes, ping-pong and multicast.
TILINGS = (
    "narrow/64x16-split1",
    "narrow/64x32-split2",
    "narrow/64x48-split3",
    "narrow/64x64-split4",
    "narrow/64x96-split6",
    "narrow/64x128-split8",
    "narrow/64x128-split1",
    "wide/128x64",
    "wide/128x256-pair",
    "wide/256x96",
    "wide/256x192-pair",
    "wide/64x256-turns",
    "wide/128x192-turns",
    "wide/128x128-turns-pair",
)


def linear(dtype, rows, k, n, epilogue="bias"):
    other = {
        "row_scale": Input(dtype, (*rows, 1)),
        "float32_output": Input(F32, (*rows, n)),
    }.get(epilogue, Input(dtype, (*rows, n)))
    return Net(
        "p = MatMul(x, w) " + EPILOGUES[epilogue],
        x=Input(dtype, (*rows, k)),
        w=matrix(dtype, k, n),
        bias=Weight(dtype, (n,)),
        **({"other": other} if "other" in EPILOGUES[epilogue] else {}),
    )


def rows(*counts):
    return tuple({"m": count} for count in counts)


def epilogues():
    for dtype in FLOATS:
        for epilogue in EPILOGUES:
            net = linear(dtype, (3, 47), 200, 136, epilogue)
            kernels = ALL if dtype in HALVES else (CUBLASLT,)
            yield Case(f"{epilogue}-{dtype}", net, kernels, computed_in=dtype)


def tilings():
    for number, tiling in enumerate(TILINGS):
        net = linear(HALVES[number % 2], ("m",), 1000, 760, "residual")
        yield Case(tiling.replace("/", "-"), net, (f"reprise/{tiling}",), rows(65, 2, 391))
    # More tiles than multiprocessors, so that a persistent block takes several.
    wide = tuple(f"reprise/{tiling}" for tiling in TILINGS if tiling.startswith("wide"))
    yield Case("many_tiles", linear(F16, ("m",), 136, 760, "residual"), wide, rows(12001))
    # Only a long K is split, and the second has more blocks than fit at once.
    split = tuple(f"reprise/wide/128x{n}-split2" for n in (96, 128, 192))
    yield Case("split_k", linear(F16, ("m",), 1000, 760, "residual"), split, rows(2, 137, 3001))
    net = linear(BF16, (70,), 2048, 384, "float32_output")
    yield Case("split_k_float32", net, split, computed_in=BF16)


def rounded_sums():
    """An epilogue that starts by rounding is one that the compiler likes to start too early."""
    for k in (64, 384, 640):
        net = Net(
            f"p = MatMul(x, w) y = Cast<to = {code(F16)}>(p)",
            x=Input(F32, (300, k), integers(-3, 4)),
            w=Weight(F32, (k, 384), integers(-3, 4)),
        )
        kernels = ("reprise/narrow/64x96-split1", "reprise/wide/64x96-turns")
        yield Case(f"rounded_sums-{k}", net, kernels, options={"precision": "fp16"})


def gated(dtype, rows, k, n):
    return Net(
        "g = MatMul(x, gate) u = MatMul(x, up) s = Sigmoid(g) t = Mul(g, s) y = Mul(t, u)",
        x=Input(dtype, (*rows, k)),
        gate=matrix(dtype, k, n),
        up=matrix(dtype, k, n),
    )


def gated_gemms():
    """The small-M kernel and the library round both halves before the gate."""
    wide = ("wide/128x64", "wide/128x256-pair", "wide/256x192", "wide/64x128-turns")
    net = gated(F16, ("m",), 200, 376)
    yield Case("gated", net, tuple(f"reprise/{tiling}" for tiling in wide), rows(3, 391))
    yield Case("gated_split", gated(F16, (150,), 1024, 376), ("reprise/wide/128x128-split2",))
    yield Case("gated_afterwards", gated(BF16, (70,), 72, 40), (NARROW, CUBLASLT), slack=2)


def ragged_sizes():
    for number, (m, k, n) in enumerate(
        [(1, 8, 8), (1, 768, 1000), (63, 56, 24), (129, 72, 264), (7, 4104, 40), (70, 131, 301)]
    ):
        net = linear(HALVES[number % 2], ("m",), k, n, "residual")
        yield Case(f"ragged-{m}x{k}x{n}", net, ALL, rows(m))
    for dtype in FLOATS:
        for m, k, n in [(1, 1, 1), (5, 3, 7), (33, 64, 2), (40, 1, 9), (1, 2, 1)]:
            # All positive: a lone result whose terms cancel is no scale for their roundings.
            net = Net(
                "p = MatMul(x, w) " + EPILOGUES["residual"],
                x=Input(dtype, (m, k), normal(0.2, 1)),
                w=Weight(dtype, (k, n), normal(0.2 / k, 1 / k)),
                bias=Weight(dtype, (n,), normal(0.2, 1)),
                other=Input(dtype, (m, n), normal(0.2, 1)),
            )
            yield Case(f"tiny-{m}x{k}x{n}-{dtype}", net, (CUBLASLT if k > 1 else "reprise/map",))
    yield Case("float64", linear(F64, (19,), 33, 21, "residual"), (CUBLASLT,))


def operand_layouts():
    x, b = Input(F16, (77, 88)), Input(F16, (72, 88))
    yield Case("input_as_b", Net("y = Gemm<transB = 1>(x, b)", x=x, b=b), ALL)
    body = "c = Relu(b) y = Gemm<transB = 1>(x, c)"
    yield Case("computed_b", Net(body, x=x, b=b), ALL)
    body = "a = Slice(x, starts, ends, axes) y = MatMul(a, w)"
    for start, kernels in [(8, ALL), (3, (CUBLASLT,))]:
        net = Net(body, x=x, w=matrix(F16, 40, 48), starts=[start], ends=[start + 40], axes=[1])
        yield Case(f"sliced_a-{start}", net, kernels)
    yield Case(
        "chain",
        Net(
            "a = MatMul(x, u) b = Relu(a) c = MatMul(b, v) d = MatMul(c, u) y = MatMul(d, v)",
            x=Input(F16, (150, 128)),
            u=matrix(F16, 128, 256),
            v=matrix(F16, 256, 128),
        ),
        ALL,
        slack=2,
    )
    for dtype in FLOATS:
        net = Net(
            "y = Gemm<transA = 1, alpha = 0.5, beta = 2.0>(a, b, c)",
            a=Input(dtype, (37, 21)),
            b=Input(dtype, (37, 19)),
            c=Input(dtype, (21, 1)),
        )
        yield Case(f"transposed_a-{dtype}", net, (CUBLASLT,))


def batches():
    shapes = {
        "batched": (("n", 3, 17, 24), ("n", 3, 24, 9)),
        "broadcast": (("n", 1, 17, 24), (3, 24, 9)),
        "shared_a": ((17, 24), ("n", 24, 9)),
        "vector_a": ((24,), ("n", 24, 9)),
        "vector_b": (("n", 17, 24), (24,)),
    }
    for name, (a, b) in shapes.items():
        for dtype in (BF16, F32):
            net = Net("y = MatMul(a, b)", a=Input(dtype, a), b=Input(dtype, b))
            yield Case(f"{name}-{dtype}", net, (CUBLASLT,), ({"n": 2}, {"n": 5}))
    for dtype, limit in [(I32, 1000), (I64, 1 << 28)]:
        draw = integers(-limit, limit)
        net = Net(
            "p = MatMul(a, b) y = Add(p, one)",
            a=Input(dtype, (2, 13, 21), draw),
            b=Input(dtype, (2, 21, 11), draw),
            one=scalar(dtype, 1),
        )
        yield Case(f"integer-{dtype}", net, ("reprise/plain",))


def float32_sums():
    """A sum of many small positive terms stalls in a 16-bit accumulator."""
    net = Net(
        "y = MatMul(x, w)",
        oracle=lambda x, w: np.matmul(x, w),
        x=Input(F16, (9, 4096), integers(1, 4)),
        w=Weight(F16, (4096, 64), integers(1, 4)),
    )
    yield Case("long_sum", net, ALL)


def other_results():
    """Small integers keep the sums exact."""
    operands = {
        "x": Input(F16, (70, 72), integers(-3, 4)),
        "w": Weight(F16, (72, 40), integers(-3, 4)),
    }
    for dtype in (BOOL, I64):
        net = Net(f"p = MatMul(x, w) y = Cast<to = {code(dtype)}>(p)", **operands)
        yield Case(f"{dtype}_output", net, ALL)


def nan_rows():
    """A NaN passes through ReLU, and stays in its row. The slice leaves out the last column."""

    def with_nans(rng, shape):
        x = rng.standard_normal(shape)
        x[5, 3] = x[:, -1] = np.nan
        return x

    net = Net(
        "a = Slice(x, starts, ends, axes) p = MatMul(a, w) y = Relu(p)",
        oracle=lambda x, w, **_: np.maximum(x[:, :40] @ w, 0),
        x=Input(F16, (70, 48), with_nans),
        w=matrix(F16, 40, 48),
        starts=[0],
        ends=[40],
        axes=[1],
    )
    yield Case("nan_rows", net, ALL)


def other_cards():
    net = linear(F16, (3, 47), 200, 136, "gelu")
    for name, card in OTHER_CARDS.items():
        yield Case(name, net, (CUBLASLT,), options=card | {"backends": "reprise"})


CASES = [
    *epilogues(),
    *tilings(),
    *rounded_sums(),
    *gated_gemms(),
    *ragged_sizes(),
    *operand_layouts(),
    *batches(),
    *float32_sums(),
    *other_results(),
    *nan_rows(),
    *other_cards(),
]
