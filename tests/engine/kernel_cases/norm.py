import numpy as np

from ..nets import BF16, F16, F32, F64, FLOATS, Input, Net, Weight, normal
from .case import Case

RMS, LAYER = ("reprise/rms_norm",), ("reprise/layer_norm",)


def rms_norm(x, epsilon):
    return x / np.sqrt(np.mean(x * x, -1, keepdims=True) + epsilon)


def layer_norm(x, epsilon=1e-5):
    return rms_norm(x - x.mean(-1, keepdims=True), epsilon)


def gain(dtype, columns):
    return Weight(dtype, (columns,), normal(0.2, 1))


def rms_norms():
    for dtype in FLOATS:
        for shape in [(1, 64), (2, 128), (4, 48, 64), (2, 4, 2048)]:
            for epsilon in (1e-5, 1e-6):
                net = Net(
                    f"y = RMSNormalization<epsilon = {epsilon:.6f}>(x, w)",
                    oracle=lambda x, w, epsilon=epsilon: rms_norm(x, epsilon) * w,
                    x=Input(dtype, shape, normal(2e-3)),  # its variance is near both epsilons
                    w=gain(dtype, shape[-1]),
                )
                yield Case(f"rms-{'x'.join(map(str, shape))}-{epsilon}-{dtype}", net, RMS)
    for dtype, weight_dtype in [(F16, F32), (BF16, F32), (F32, F16)]:
        net = Net(
            "y = RMSNormalization(x, w)",
            oracle=lambda x, w: rms_norm(x, 1e-5) * w,
            x=Input(dtype, (5, 192)),
            w=gain(weight_dtype, 192),
        )
        yield Case(f"rms-{dtype}-weights_{weight_dtype}", net, RMS)
    for start in (8, 3):
        net = Net(
            "rows = Slice(x, starts, ends, axes) y = RMSNormalization(rows, w)",
            x=Input(F16, (3, 7, 200)),
            w=gain(F16, 128),
            starts=[start],
            ends=[start + 128],
            axes=[2],
        )
        yield Case(f"rms-strided_rows-{start}", net, RMS)
    net = Net("y = RMSNormalization(x, w)", x=Input(F16, (3, 512), normal(9000)), w=gain(F16, 512))
    yield Case("rms-squares_beyond_float16", net, RMS)


def affine_layer_norm(dtype, x):
    return Net(
        "y = LayerNormalization(x, w, b)",
        oracle=lambda x, w, b: layer_norm(x) * w + b,
        x=x,
        w=gain(dtype, x.shape[-1]),
        b=Weight(dtype, x.shape[-1:]),
    )


def layer_norms():
    for number, columns in enumerate([2, 7, 100, 384, 769, 4096, 10008, 70000]):
        dtype = FLOATS[number % 3]
        net = affine_layer_norm(dtype, Input(dtype, (5, columns)))
        yield Case(f"layer-{columns}-{dtype}", net, LAYER)
    yield Case("layer-float64", affine_layer_norm(F64, Input(F64, (5, 70), normal(1e3))), LAYER)
    teams = tuple(f"{LAYER[0]}/{team}" for team in (16, 32, 64, 128))
    yield Case("layer-teams", affine_layer_norm(F16, Input(F16, (37, 768))), teams)
    # The mean itself is good to a few roundings of 1000, but E[x²] - E[x]² would be off by 10%.
    net = affine_layer_norm(F32, Input(F32, (6, 768), normal(1, 1000)))
    yield Case("layer-large_mean-float32", net, LAYER, slack=2000)
    net = affine_layer_norm(F16, Input(F16, (6, 1024), normal(2, 500)))
    yield Case("layer-large_mean-float16", net, LAYER, slack=0.1)
    net = Net(
        "sum = Add(x, skip) y = LayerNormalization(sum, w)",
        "y sum",
        x=Input(BF16, ("m", 384)),
        skip=Input(BF16, ("m", 384)),
        w=gain(BF16, 384),
    )
    yield Case("layer-residual", net, LAYER, ({"m": 3}, {"m": 131}), slack=1)
    net = Net(
        "y = LayerNormalization(x, w)",
        x=Input(F16, ("m", "n")),
        w=Input(F16, ("n",), normal(0.2, 1)),
    )
    sizes = tuple({"m": m, "n": n} for m, n in [(3, 64), (9, 5), (2, 1001), (3, 9000)])
    yield Case("layer-dynamic_length", net, LAYER, sizes)
    net = Net(
        "y = LayerNormalization<axis = 1>(x, w)", x=Input(F32, (3, 5, 9)), w=Weight(F32, (5, 9))
    )
    yield Case("layer-two_axes", net, LAYER)
    for name, node in [
        ("group", "GroupNormalization<num_groups = 2>"),
        ("instance", "InstanceNormalization"),
    ]:
        net = Net(
            f"y = {node}(x, w, b)", x=Input(F16, (2, 6, 5, 7)), w=gain(F16, 6), b=Weight(F16, (6,))
        )
        yield Case(name, net, LAYER)


CASES = [*rms_norms(), *layer_norms()]
