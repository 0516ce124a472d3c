"""float32 on our own kernels: split on tensor cores, and plain on FMA instructions."""

import numpy as np

from ..nets import F32, Input, Net, Weight, matrix, normal
from . import attention, conv, gemm
from .case import FLASH_SPLIT, FMA, MMA, NARROW, OTHER_CARDS, WIDE, Case

SPLIT = (NARROW, WIDE, MMA)
FLASH = (f"{FLASH_SPLIT}/64", f"{FLASH_SPLIT}/128")
# Each structure of the Hopper kernels' split main loop, with promoted sums and without.
LONG_K_TILINGS = (
    "narrow/64x16-split1",
    "narrow/64x48-split3",
    "narrow/64x128-split8",
    "narrow/64x64-c2-split8",
    "narrow/64x96-c2-split3",
    "narrow/64x32-c2-split1",
    "narrow/64x128-split1",
    "wide/128x64",
    "wide/128x128-pair",
    "wide/128x192",
    "wide/64x192-turns",
    "wide/64x64-turns-pair",
    "wide/128x96-split2",
)
SHORT_K_TILINGS = ("wide/128x192", "wide/128x96-pair", "wide/64x128-turns")
WARP_TILINGS = ("128x96-k1-s2", "128x32-k1-s2", "64x64-k1", "64x16-k2", "32x64-k4", "16x32-k8")


def named(tilings, family="reprise"):
    return tuple(f"{family}/{tiling}" for tiling in tilings)


def gemms():
    for epilogue in ("plain", "gelu", "residual", "gate", "row_scale"):
        yield Case(epilogue, gemm.linear(F32, (3, 47), 200, 132, epilogue), SPLIT)
    sizes = gemm.rows(65, 2, 391)
    net = gemm.linear(F32, ("m",), 1004, 764, "residual")
    yield Case("long_k", net, named(LONG_K_TILINGS) + named(WARP_TILINGS, MMA), sizes)
    net = gemm.linear(F32, ("m",), 104, 764, "residual")
    yield Case("many_tiles", net, (*named(SHORT_K_TILINGS), MMA), gemm.rows(12001))
    wide = named(("wide/128x64", "wide/128x192-pair", "wide/64x128-turns"))
    yield Case("gated", gemm.gated(F32, ("m",), 168, 376), (*wide, NARROW, MMA), gemm.rows(3, 391))
    for k, n in [(131, 301), (234, 18)]:
        yield Case(f"ragged-{k}x{n}", gemm.linear(F32, ("m",), k, n, "residual"), (MMA,), sizes)
    net = gemm.linear(F32, ("m",), 200, 136, "gelu")
    tf32 = {"options": {"precision": "tf32"}, "computed_in": np.dtype(np.float16)}
    yield Case("tf32", net, (NARROW, WIDE), sizes, slack=2, **tf32)


def plain_gemms():
    sizes = ({"m": 65, "k": 301, "n": 77}, {"m": 2, "k": 3, "n": 2}, {"m": 300, "k": 64, "n": 130})
    net = Net("y = MatMul(a, b)", a=Input(F32, (3, "m", "k")), b=Input(F32, (3, "k", "n")))
    yield Case("batched", net, named((*WARP_TILINGS[1:], "64x8-k1"), FMA), sizes)
    a, b = Input(F32, (37, 21)), Input(F32, (37, 19))
    yield Case("transposed_a", Net("y = Gemm<transA = 1>(a, b)", a=a, b=b), (FMA,))
    for k, n in [(3, 7), (520, 2), (24, 96), (700, 12)]:
        net = gemm.linear(F32, ("m",), k, n, "residual")
        yield Case(f"thin-{k}x{n}", net, (FMA,), gemm.rows(33, 1000))


def convolutions():
    by_kernels = {
        SPLIT: ["3x3", "strided", "uneven", "dilated", "unpadded", "one_pixel", "1d", "patches"],
        (NARROW, MMA): ["1d_groups", "1d_wide_groups"],
        (MMA,): ["stem"],
        (FMA,): [
            "thin",
            "pointwise",
            "pads_beyond_window",
            "odd_filters",
            "groups",
            "depth_multiplier",
        ],
    }
    for kernels, names in by_kernels.items():
        for name in names:
            image, filters, attributes, _ = conv.GEOMETRIES[name]
            net = conv.conv(F32, ("n", *image[1:]), filters, attributes, "y = Relu(p)")
            yield Case(f"conv_{name}", net, kernels, ({"n": 3},))
    sizes = ({"n": 2, "h": 9, "w": 14}, {"n": 3, "h": 40, "w": 35})
    net = conv.conv(F32, ("n", 66, "h", "w"), (54, 22, 3, 2), "pads = [1, 1, 1, 1], group = 3")
    yield Case("conv_2d_groups", net, (f"{MMA}/128x32", f"{MMA}/32x16-k4"), sizes)


def concatenations():
    """Each part is stored into the whole, and the next convolution reads it from there."""
    net = Net(
        "a = Conv<pads = [1, 1, 1, 1]>(x, w) b = Conv<pads = [1, 1, 1, 1]>(a, w) "
        "c = Conv<pads = [1, 1, 1, 1], group = 24>(b, by_channel) d = Conv(c, point) "
        "e = Neg(d) all = Concat<axis = 1>(a, b, c, d, e) y = Conv(all, last)",
        x=Input(F32, ("n", 24, 9, 11)),
        w=Weight(F32, (24, 24, 3, 3), normal(0.07)),
        by_channel=Weight(F32, (24, 1, 3, 3), normal(0.3)),
        point=Weight(F32, (24, 24, 1, 1), normal(0.2)),
        last=Weight(F32, (16, 120, 1, 1), normal(0.1)),
    )
    yield Case("concatenated", net, (*SPLIT, "cudnn", "cublaslt"), ({"n": 3},))


def attentions():
    for size in (8, 32, 40, 64, 80, 128):
        yield Case(f"head_{size}", attention.written_out(F32, size), FLASH)
    lengths = [(37, 37), (2, 300), (128, 129), (200, 2), (390, 700)]
    sizes = tuple({"b": 2, "m": queries, "n": keys} for queries, keys in lengths)
    mask = Input(F32, ("b", 1, 1, "n"))
    net = attention.written_out(F32, 64, mask, batch="b", queries="m", keys="n")
    yield Case("lengths", net, FLASH, sizes)
    hidden = Input(F32, (5, 1, 1, 150), lambda *at: attention.hiding(attention.awkward_keys(*at)))
    for guarded in (False, True):
        net = attention.written_out(F32, 64, hidden, guarded, batch=5)
        yield Case(f"masked_rows-{guarded}", net, FLASH)
    net = attention.written_out(F32, 32, Input(F32, (2, 3, 70, 151), normal(3)), keys=151)
    yield Case("full_bias", net, FLASH)
    sizes = tuple({"m": m, "past": past, "total": m + past} for m, past in [(150, 61), (1, 140)])
    yield Case("causal_gqa", attention.with_past(F32, 128, 6, 2, True), FLASH, sizes)


def other_cards():
    for name, card in OTHER_CARDS.items():
        options = card | {"backends": "reprise"}
        net = Net("y = MatMul(x, w)", x=Input(F32, (300, 520)), w=matrix(F32, 520, 136))
        yield Case(f"gemm-{name}", net, (MMA,), options=options)
        for size in (24, 64, 104):
            net = attention.written_out(F32, size)
            yield Case(f"head_{size}-{name}", net, (FLASH_SPLIT,), options=options)


CASES = [
    *gemms(),
    *plain_gemms(),
    *convolutions(),
    *concatenations(),
    *attentions(),
    *other_cards(),
]
