import numpy as np

from ..nets import BF16, F16, HALVES, Input, Net, Weight, integers, matrix, normal
from .case import CUBLASLT, WIDE, Case
from .gemm import gated, linear

GEMV, UNPACK = "reprise/gemv", "reprise/unpack"
U8 = np.dtype(np.uint8)


def sizes():
    """Rings that wrap, teams of each size, several rounds, and ragged ends in each direction."""
    shapes = [(1, 768, 1000), (2, 4104, 40), (3, 136, 301), (8, 8192, 48), (5, 64, 40008)]
    for number, (m, k, n) in enumerate(shapes):
        yield Case(f"{m}x{k}x{n}", linear(HALVES[number % 2], (m,), k, n, "residual"), (GEMV,))
    blockings = ("8-split1", "8-split2", "8-split8", "16-split4")
    net = linear(F16, (2, 2), 1096, 9000, "gelu")
    yield Case("blockings", net, tuple(f"{GEMV}/{blocking}" for blocking in blockings))
    yield Case("paired", gated(BF16, (3,), 520, 200), (GEMV,))


def norms():
    for norm, dtype, m, depth in [("RMS", F16, 1, 576), ("Layer", BF16, 7, 4104)]:
        net = Net(
            f"n = {norm}Normalization(x, scale) y = MatMul(n, w)",
            x=Input(dtype, (m, depth), normal(2, 1)),
            scale=Weight(dtype, (depth,), normal(0.1, 1)),
            w=matrix(dtype, depth, 72),
        )
        yield Case(f"{norm.lower()}_norm", net, (GEMV,), slack=1)


def large_chains():
    """Large weights pace their fetches, and each kernel starts at another moment of the last."""
    for m in (1, 8):
        net = Net(
            "p = MatMul(x, out) h = Add(p, x) n = RMSNormalization(h, scale) "
            "q = MatMul(n, up) r = Relu(q) s = MatMul(r, down) y = Add(s, h)",
            x=Input(F16, (m, 1536)),
            scale=Weight(F16, (1536,), normal(0.1, 1)),
            out=matrix(F16, 1536, 1536),
            up=matrix(F16, 1536, 6152),
            down=matrix(F16, 6152, 1536),
        )
        yield Case(f"large_chain-{m}", net, (GEMV,), slack=3)


def packed(m, depth, columns, bits, block, has_zeros, is_gated=False):
    blocks = depth // block
    zeros = {"zeros": Weight(U8, (columns, -(-blocks * bits // 8)), integers(0, 256))}
    attributes = f"K = {depth}, N = {columns}, bits = {bits}, block_size = {block}"
    product = f"com.microsoft.MatMulNBits<{attributes}>(x, codes, scales{', zeros' * has_zeros})"
    codes = Weight(U8, (columns, blocks, block * bits // 8), integers(0, 256))
    gated = f"a = {product} b = {product.replace('codes', 'more')} r = Relu(a) y = Mul(r, b)"
    return Net(
        gated if is_gated else f"y = {product}",
        x=Input(F16, (m, depth)),
        codes=codes,
        scales=Weight(F16, (columns, blocks), normal(depth**-0.5 / 2**bits)),
        **zeros if has_zeros else {},
        **{"more": codes} if is_gated else {},
    )


def weights_from_a_launch():
    """Their sources are too small to make a constant of them, so they must not be read early."""
    net = Net(
        "w = Add(by_k, by_n) y = MatMul(x, w)",
        x=Input(F16, (2, 3000)),
        by_k=Weight(F16, (3000, 1), integers(-4, 5)),
        by_n=Weight(F16, (3000,), integers(-4, 5)),
    )
    yield Case("weights_from_a_launch", net, (GEMV,))


def packed_weights():
    for m, depth, bits, block, has_zeros in [
        (1, 4096, 4, 32, False),
        (8, 1184, 4, 32, True),
        (19, 640, 4, 128, True),
        (1, 2064, 8, 16, True),
        (3, 576, 8, 64, False),
    ]:
        name = f"int{bits}-block{block}{'-zeros' * has_zeros}"
        yield Case(name, packed(m, depth, 301, bits, block, has_zeros), (GEMV,))
        net = packed("m", depth, 248, bits, block, has_zeros)
        yield Case(f"{name}-many_rows", net, (WIDE, CUBLASLT), ({"m": 70}, {"m": 1}), slack=2)
    yield Case("int4-ragged", packed(70, 576, 41, 4, 32, False), (UNPACK,), slack=2)
    tilings = ("64x64-turns", "64x128-turns", "128x64", "128x128-split2", "256x128")
    for bits in (4, 8):
        net = packed("m", 1024, 1048, bits, 32, bits == 4, is_gated=True)
        kernels = (*(f"{WIDE}/{tiling}" for tiling in tilings), CUBLASLT)
        yield Case(f"int{bits}-gated", net, kernels, ({"m": 33}, {"m": 2100}), slack=4)


CASES = [*sizes(), *norms(), *large_chains(), *weights_from_a_launch(), *packed_weights()]
