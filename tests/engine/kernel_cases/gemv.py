import numpy as np

from ..nets import BF16, F16, HALVES, Input, Net, Weight, integers, matrix, normal
from .case import Case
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


def packed(m, depth, columns, bits, block, has_zeros):
    blocks = depth // block
    zeros = {"zeros": Weight(U8, (columns, -(-blocks * bits // 8)), integers(0, 256))}
    attributes = f"K = {depth}, N = {columns}, bits = {bits}, block_size = {block}"
    return Net(
        f"y = com.microsoft.MatMulNBits<{attributes}>(x, codes, scales{', zeros' * has_zeros})",
        x=Input(F16, (m, depth)),
        codes=Weight(U8, (columns, blocks, block * bits // 8), integers(0, 256)),
        scales=Weight(F16, (columns, blocks), normal(depth**-0.5 / 2**bits)),
        **zeros if has_zeros else {},
    )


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
        net = packed(70, depth, 40, bits, block, has_zeros)
        yield Case(f"{name}-many_rows", net, (UNPACK,), slack=2)


CASES = [*sizes(), *norms(), *large_chains(), *packed_weights()]
