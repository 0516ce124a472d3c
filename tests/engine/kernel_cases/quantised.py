"""GEMMs and convolutions of 8-bit codes, and the kernels that make those.

Where a result is quantised, its scales are powers of two and its sums are small. All right
implementations then agree on each code, even at a tie."""

import ml_dtypes
import numpy as np

from ..nets import BF16, F8, F16, F32, I32, Input, Net, Weight, integers, matrix, normal, scalar
from .case import (
    FLASH_LONG,
    FLASH_MMA,
    FLASH_SPLIT,
    FLASH_WGMMA,
    MMA,
    NARROW,
    OTHER_CARDS,
    WIDE,
    Case,
)
from .gemm import TILINGS, rows

I8, U8, I4, U4 = map(np.dtype, (np.int8, np.uint8, ml_dtypes.int4, ml_dtypes.uint4))
ALL = (NARROW, WIDE, MMA)
QUANTISE, GEMV = "reprise/quantise", "reprise/gemv"
MMA_TILINGS = ("mma/128x64-k1-s2", "mma/64x96-k1", "mma/64x32-k2", "mma/32x64-k4", "mma/16x32-k8")
# Scales leave no registers for the largest tiles, and FP8's promoted sums for the next.
INT8_TILINGS = (
    *TILINGS[:10],
    "mma/128x128-k1-s2",
    "wide/256x160-pair",
    "wide/64x256-turns",
    "wide/128x160-turns-pair",
)
FLOAT8_TILINGS = (
    *TILINGS[:8],
    "wide/128x192-pair",
    "wide/256x96",
    "wide/64x192-turns",
    "wide/128x96-turns-pair",
)
WEIGHTS = "v = DequantizeLinear<axis = {}>(w, w_scale, w_zero) "
ROUND_TRIP = "c = QuantizeLinear(x, scale, zero) a = DequantizeLinear(c, scale, zero) "
LINEAR = ROUND_TRIP + WEIGHTS.format(1) + "s = MatMul(a, v) p = Add(s, bias) "
ENDS = {
    "plain": "y = Identity(p)",
    "gelu": "y = Gelu(p)",
    "codes": "y = QuantizeLinear(p, step, out_zero)",
    "copy": "r = Add(p, other) y = Relu(r) q = QuantizeLinear(y, step, out_zero)",
    "round_trip": "e = QuantizeLinear(p, step, out_zero) f = DequantizeLinear(e, step, out_zero) "
    "g = Add(f, other) y = QuantizeLinear(g, step, zero)",
}


def named(*tilings):
    return tuple(f"reprise/{tiling}" for tiling in tilings)


def any_code(dtype):
    return integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1)


def eighths(spread):
    return lambda rng, shape: np.rint(rng.standard_normal(shape) * spread * 8) / 8


def powers_of_two(low, high):
    return lambda rng, shape: 2.0 ** rng.integers(low, high, shape)


def qdq(body, codes, real, x, w, result, zero=0, w_zero=0, w_codes=None):
    """`x`, `w` and `result` are shapes. FP8's codes are whole, and few enough for 14-bit sums."""
    n = (w[1] if len(w) == 2 else w[0],)
    w_codes = w_codes or (F8 if codes == F8 else I8)
    is_float8 = codes == F8
    given = {"other": Input(real, result, eighths(2))} if "other" in body else {}
    return Net(
        body,
        "y q" if " q = " in body else "y",
        x=Input(real, x, integers(-3, 4) if is_float8 else normal(2)),
        w=Weight(w_codes, w, integers(-3, 4) if is_float8 else any_code(w_codes)),
        w_scale=Weight(real, n, powers_of_two(-7, -4) if is_float8 else powers_of_two(-11, -8)),
        w_zero=Weight(w_codes, n, w_zero if callable(w_zero) else lambda *_: w_zero),
        scale=scalar(real, 1 if is_float8 else 2**-4),
        zero=scalar(codes, zero),
        bias=Weight(real, n, eighths(1)),
        step=scalar(real, 2**-7 if is_float8 else 2**-5),
        out_zero=scalar(codes, zero),
        **given,
    )


def linear(codes, real, m, k, n, end="plain", **zeros):
    return qdq(LINEAR + ENDS[end], codes, real, (*m, k), (k, n), (*m, n), **zeros)


def integer_gemm(k, n):
    """Its sums pass 2^24, so that none may go through a float."""
    return Net(
        "y = MatMulInteger(a, b, zero)",
        oracle=lambda a, b, zero: ((a.astype(float) - zero) @ b).astype(I32),
        a=Input(U8, ("m", k), integers(200, 256)),
        b=Weight(I8, (k, n), integers(90, 128)),
        zero=scalar(U8, 3),
    )


def tilings():
    split = ("wide/128x96-split2", "wide/128x192-split2")
    yield Case(
        "int8",
        integer_gemm(2000, 760),
        named(*INT8_TILINGS, *split, *MMA_TILINGS),
        rows(65, 2, 391),
    )
    net = linear(F8, F32, ("m",), 2000, 760)
    yield Case("fp8", net, named(*FLOAT8_TILINGS, *split, *MMA_TILINGS), rows(65, 2, 391))
    for codes in (I8, F8):
        net = linear(codes, F16, ("m",), 400, 376, "copy")
        yield Case(
            f"many_tiles-{codes}", net, named("wide/128x64", "wide/64x128-turns-pair"), rows(9001)
        )


def epilogues():
    for codes, zero in [(I8, 0), (I8, -7), (U8, 0), (U8, 121), (F8, 0)]:
        for number, end in enumerate(ENDS):
            real = (F16, F32)[(number + zero) % 2]
            net = linear(codes, real, (3, 47), 208, 136, end, zero=zero)
            yield Case(f"{end}-{codes}-{zero}", net, ALL)
    yield Case("bfloat16", linear(I8, BF16, (70,), 64, 40, "copy"), ALL)
    for w_codes in (I8, U8):
        net = linear(U8, F32, (2, 35), 72, 40, zero=99, w_zero=any_code(w_codes), w_codes=w_codes)
        yield Case(f"asymmetric_weights-{w_codes}", net, ALL)
    net = linear(U8, F32, (35,), 64, 40, zero=99, w_codes=U8)
    net.tensors |= {"w_scale": scalar(F32, 2**-9), "w_zero": scalar(U8, 101)}
    yield Case("one_zero_point", net, ALL)


def ragged_sizes():
    for number, (m, k, n) in enumerate([(1, 16, 8), (63, 17, 24), (129, 131, 301), (7, 4104, 40)]):
        net = linear((I8, F8)[number % 2], F16, (m,), k, n, "codes")
        yield Case(f"ragged-{m}x{k}x{n}", net, ALL)
    for codes, k in [(I8, 32), (F8, 48), (U8, 64)]:
        kernels = named("narrow/64x16", "narrow/64x96", "wide/256x96-pair", "wide/128x64-turns")
        yield Case(f"short_k-{k}", linear(codes, F16, (391,), k, 184, "copy"), kernels)
    for n in (9, 10, 12):
        yield Case(f"few_columns-{n}", linear(U8, F32, (33,), 48, n, "copy", zero=5), (MMA,))


def gated_gemms():
    body = LINEAR + (
        "u = DequantizeLinear<axis = 1>(up, w_scale, w_zero) t = MatMul(a, u) "
        "g = Sigmoid(p) y = Mul(g, t)"
    )
    for codes in (I8, F8):
        net = qdq(body, codes, F16, (150, 208), (208, 376), ())
        net.tensors["up"] = net.tensors["w"]
        yield Case(f"gated-{codes}", net, (NARROW, "reprise/wide/128x128", MMA))


def float8_sums():
    """A tensor core's own sum would lose the eighths from about 2,000 on."""
    net = linear(F8, F32, (70,), 16384, 64)
    net.tensors["x"].draw = lambda *_: 1
    net.tensors["w"].draw = lambda *_: 1.125
    yield Case("long_sum", net, ALL)

    def each_code(_, shape):
        return np.diag(np.arange(shape[0], dtype=U8).view(F8).astype(F32))

    net = Net(
        "a = DequantizeLinear(x, one) v = DequantizeLinear(w, one) y = MatMul(a, v)",
        oracle=lambda x, **_: x.astype(float) @ np.eye(256),
        x=Input(F8, (256, 256), each_code),
        w=np.eye(256).astype(F8),
        one=scalar(F32, 1),
    )
    yield Case("each_code", net, ALL)
    yield Case("each_code-portable", net, (MMA,), options={"portable": True})


GEOMETRIES = {
    "3x3": ((2, 64, 13, 11), (72, 64, 3, 3), "pads = [1, 1, 1, 1]"),
    "strided": ((3, 144, 15, 14), (64, 144, 3, 3), "pads = [1, 1, 1, 1], strides = [2, 2]"),
    "uneven": ((2, 80, 17, 12), (40, 80, 2, 5), "pads = [0, 2, 0, 2], strides = [3, 1]"),
    "dilated": ((1, 32, 19, 18), (32, 32, 3, 3), "pads = [2, 0, 2, 0], dilations = [2, 3]"),
    "unpadded": ((2, 48, 12, 15), (24, 48, 3, 4), "strides = [1, 2]"),
    "stem": ((2, 3, 37, 41), (64, 3, 7, 7), "pads = [3, 3, 3, 3], strides = [2, 2]"),
    "pointwise": ((2, 40, 7, 9), (56, 40, 1, 1), "group = 1"),
    "1d": ((2, 80, 101), (48, 80, 3), "pads = [1, 1], strides = [2]"),
}


def conv(codes, real, image, filters, attributes, end="y = Relu(p)", **zeros):
    body = f"{ROUND_TRIP}{WEIGHTS.format(0)} p = Conv<{attributes}>(a, v, bias) {end}"
    return qdq(body, codes, real, image, filters, image, **zeros)


def convolutions():
    for number, (name, geometry) in enumerate(GEOMETRIES.items()):
        yield Case(f"conv-{name}", conv(I8, F32, *geometry, zero=-9), ALL)
        net = conv((U8, F8)[number % 2], F16, *geometry, ENDS["codes"])
        yield Case(f"conv-{name}-codes", net, ALL)
    same = (("n", 32, "h", 9), (32, 32, 3, 3), "pads = [1, 1, 1, 1]")
    net = conv(U8, F32, *same, ENDS["copy"], zero=77, w_zero=any_code(U8), w_codes=U8)
    yield Case("conv-asymmetric", net, ALL, ({"n": 2, "h": 7}, {"n": 3, "h": 12}))


def dynamic():
    net = Net(
        "y, scale, zero = DynamicQuantizeLinear(x)",
        "y scale zero",
        x=Input(F32, ("m", 77), normal(1, 0.4)),
    )
    yield Case("dynamic", net, (f"{QUANTISE}/long", f"{QUANTISE}/256"), rows(2, 33, 2901))
    for shape in [(1,), (5, 24), (2, 12, 9, 7), (1100, 1000)]:
        net = Net(
            "y, s, z = DynamicQuantizeLinear(x)", "y s z", x=Input(F32, shape, normal(1, -0.4))
        )
        yield Case(f"dynamic-{'x'.join(map(str, shape))}", net, (QUANTISE,))


def ranges_from_the_maker():
    """Rows of ±1 with no epsilon are their own norm, so that all agree on the extremes."""
    end = " y, t, z = DynamicQuantizeLinear(p)"
    net = Net(
        "p = RMSNormalization<epsilon = 0.0>(x, gain)" + end,
        "y t z",
        x=Input(F32, ("m", 264), lambda rng, shape: rng.choice([-1, 1], shape)),
        gain=Weight(F32, (264,), eighths(20)),
    )
    yield Case("range_of_norm", net, ("reprise/rms_norm",), rows(37, 2, 1501))
    net = qdq(LINEAR + end, I8, F32, ("m", 400), (400, 376), (), zero=5)
    kernels = named("narrow/64x32-split2", "wide/128x64", "wide/64x128-turns-pair", "mma/32x64-k4")
    net = Net(net.body, "y t z", **net.tensors)
    yield Case("range_of_gemm", net, kernels, rows(65, 2, 391))
    yield Case("range_of_many_tiles", net, kernels[1:3], rows(9001))
    net = conv(U8, F32, *GEOMETRIES["3x3"], end, zero=9)
    yield Case("range_of_conv", Net(net.body, "y t z", **net.tensors), ALL)


def attended(real, codes, size):
    """Each query sees one key, and so gives its value. With no `codes`, the range is dynamic."""

    def one_key(rng, shape):
        return np.where(np.arange(70) == rng.integers(0, 70, (shape[0], 1)), 0, -np.inf)

    end = "y = QuantizeLinear(p, step, zero)" if codes else "y, t, z = DynamicQuantizeLinear(p)"
    return Net(
        "p = Attention<q_num_heads = 3, kv_num_heads = 3>(q, k, v, mask) " + end,
        "p y" if codes else "p y t z",
        q=Input(real, (2, "m", 3 * size)),
        k=Input(real, (2, 70, 3 * size)),
        v=Input(real, (2, 70, 3 * size), eighths(2)),
        mask=Input(real, ("m", 70), one_key),
        step=scalar(real, 2**-5),
        zero=scalar(codes or U8, 0 if codes == F8 else 3),
    )


def attentions():
    for real, codes, size in [(F16, I8, 40), (F16, F8, 64), (F32, U8, 24), (F32, None, 40)]:
        kernels = (FLASH_SPLIT,) if real == F32 else (FLASH_WGMMA, FLASH_MMA, FLASH_LONG)
        net = attended(real, codes, size)
        yield Case(f"attention-{codes or 'range'}", net, kernels, rows(65, 2, 201))


def in_blocks(net, block):
    """Gives a linear net's weights a scale and a zero point for each block of K."""
    k, n = net.tensors["w"].shape
    body = net.body.replace("<axis = 1>(w,", f"<axis = 0, block_size = {block}>(w,")
    factors = {
        name: Weight(net.tensors[name].dtype, (k // block, n), net.tensors[name].draw)
        for name in ("w_scale", "w_zero")
    }
    return Net(body, "y q" if " q = " in body else "y", **net.tensors | factors)


def block_scales():
    net = in_blocks(linear(I8, F32, ("m",), 1184, 376), 32)
    yield Case("blocks-32", net, named(*MMA_TILINGS), rows(65, 2, 391))
    for codes, real, block, zeros in [
        (U8, F32, 64, {"zero": 121, "w_codes": U8, "w_zero": 128}),
        (I8, F16, 128, {"zero": -7}),
        (F8, F16, 256, {}),
        (F8, F32, 32, {}),
    ]:
        net = in_blocks(linear(codes, real, (3, 47), 3 * block, 136, "gelu", **zeros), block)
        yield Case(f"blocks-{block}-{codes}", net, (MMA,))
    yield Case("blocks-portable", net, (MMA,), options={"portable": True})


def only_weights(codes, m, k, n, block, w_zero=None):
    """The zero point is in the middle of the codes, unless it is given."""
    info = ml_dtypes.iinfo(codes)
    middle = (info.min + info.max + 1) // 2
    net = Net(
        WEIGHTS.format(1) + "s = MatMul(x, v) y = Add(s, bias)",
        x=Input(F16, (m, k)),
        w=Weight(codes, (k, n), integers(info.min, info.max + 1)),
        w_scale=Weight(F16, (n,), powers_of_two(-info.bits - 3, -info.bits)),
        w_zero=Weight(codes, (n,), w_zero or (lambda *_: middle)),
        bias=Weight(F16, (n,)),
    )
    return in_blocks(net, block) if block else net


def packed_weights():
    for codes, block, w_zero in [
        (I4, 32, None),
        (U4, 96, integers(0, 16)),
        (I8, 0, any_code(I8)),
        (U8, 16, None),
    ]:
        for m, kernel in [(3, GEMV), (141, WIDE)]:
            net = only_weights(codes, m, 288, 136, block, w_zero)
            yield Case(f"only_weights-{codes}-{m}", net, (kernel,))


def in_float8(x, by_reciprocal):
    """Each row, scaled so that its greatest magnitude is 448."""
    x = x.astype(F32)
    scale = np.abs(x).max(-1, keepdims=True) / np.float32(448)
    steps = x * (1 / scale) if by_reciprocal else x / scale
    return steps.astype(F8).astype(float) * scale


def precision_fp8():
    """The tensor cores' FP8 sums have three bits more than float16, and here all terms count."""
    options = {"precision": "fp8"}

    def oracle(x, w, bias):
        rows = in_float8(x, True) if x.shape[0] > 8 else x
        return rows @ in_float8(w.T, False).T + bias

    def net(dtype, m, k, n):
        return Net(
            "p = MatMul(x, w) y = Add(p, bias)",
            oracle=oracle,
            x=Input(
                dtype, (m, k), lambda rng, shape: rng.standard_normal(shape) * rng.random((m, 1))
            ),
            w=matrix(dtype, k, n),
            bias=Weight(dtype, (n,)),
        )

    for dtype, k, n in [(F16, 528, 504), (BF16, 4112, 72)]:
        yield Case(f"precision-{dtype}", net(dtype, 70, k, n), ALL, slack=1, options=options)
        for m in (1, 7):
            yield Case(f"gemv-{dtype}-{m}", net(dtype, m, k, n), (GEMV,), options=options)
    yield Case(
        "gemv-portable", net(F16, 3, 528, 504), (GEMV,), options=options | {"portable": True}
    )


def other_cards():
    for name, card in (OTHER_CARDS | {"for_sm_80": {"plan_for": "sm_80"}}).items():
        for codes in (I8, F8):
            yield Case(
                f"{name}-{codes}",
                linear(codes, F16, (141,), 400, 136, "copy"),
                (MMA,),
                options=card,
            )


def norms():
    """Rows of ±1 with no epsilon are their own norm."""
    for codes, zero in [(I8, -3), (F8, 0)]:
        net = Net(
            "t = Add(x, other) y = RMSNormalization<epsilon = 0.0>(t, gain) "
            "q = QuantizeLinear(y, step, zero)",
            "y q t",
            x=Input(F16, (37, 256), lambda rng, shape: rng.choice([-2, 0], shape)),
            other=Input(F16, (37, 256), lambda *_: 1),
            gain=Weight(F16, (256,), eighths(20)),
            step=scalar(F16, 0.25),
            zero=scalar(codes, zero),
        )
        yield Case(f"norm_copy-{codes}", net, ("reprise/rms_norm",))


CASES = [
    *tilings(),
    *epilogues(),
    *ragged_sizes(),
    *gated_gemms(),
    *float8_sums(),
    *convolutions(),
    *dynamic(),
    *ranges_from_the_maker(),
    *attentions(),
    *block_scales(),
    *packed_weights(),
    *precision_fp8(),
    *other_cards(),
    *norms(),
]
