import math

from ..nets import BF16, F16, F32, FLOATS, HALVES, Input, Net, Weight, normal
from .case import CUBLASLT, CUDNN, DEPTHWISE, NARROW, OTHER_CARDS, WIDE, Case

DENSE = (NARROW, WIDE, CUDNN)
POINTWISE = (NARROW, WIDE, CUBLASLT)
BY_CHANNEL = (f"{DEPTHWISE}/1", f"{DEPTHWISE}/4", f"{DEPTHWISE}/7", CUDNN)

# The image, the filters, the attributes, and the kernels that take it in a 16-bit float.
GEOMETRIES = {
    "3x3": ((2, 64, 13, 11), (72, 64, 3, 3), "pads = [1, 1, 1, 1]", DENSE),
    "strided": ((3, 128, 15, 14), (64, 128, 3, 3), "pads = [1, 1, 1, 1], strides = [2, 2]", DENSE),
    "uneven": ((2, 72, 17, 12), (40, 72, 2, 5), "pads = [0, 2, 0, 2], strides = [3, 1]", DENSE),
    "dilated": ((1, 24, 19, 18), (32, 24, 3, 3), "pads = [2, 1, 2, 1], dilations = [2, 3]", DENSE),
    "unpadded": ((2, 40, 12, 15), (24, 40, 3, 4), "strides = [1, 2]", DENSE),
    "asymmetric_pads": ((2, 16, 10, 9), (16, 16, 3, 3), "pads = [0, 2, 1, 0]", DENSE),
    "pads_beyond_window": ((1, 8, 5, 6), (8, 8, 2, 2), "pads = [3, 3, 3, 3]", DENSE),
    "one_pixel": ((5, 32, 3, 3), (16, 32, 3, 3), "group = 1", DENSE),
    "stem": ((2, 3, 37, 41), (64, 3, 7, 7), "pads = [3, 3, 3, 3], strides = [2, 2]", DENSE),
    "thin": ((1, 5, 9, 14), (8, 5, 3, 3), "pads = [1, 1, 1, 1]", DENSE),
    "patches": ((2, 3, 32, 48), (48, 3, 16, 16), "strides = [16, 16]", POINTWISE),
    "pointwise": ((2, 40, 7, 9), (56, 40, 1, 1), "group = 1", POINTWISE),
    "pointwise_strided": ((2, 64, 9, 10), (48, 64, 1, 1), "strides = [2, 2]", DENSE),
    "odd_filters": ((2, 16, 8, 7), (5, 16, 3, 3), "pads = [1, 1, 1, 1]", (CUDNN,)),
    "groups": ((2, 24, 9, 8), (18, 8, 3, 3), "pads = [1, 1, 1, 1], group = 3", (CUDNN,)),
    "depth_multiplier": ((1, 6, 9, 8), (12, 1, 3, 3), "group = 6", (CUDNN,)),
    "depthwise": ((2, 24, 13, 15), (24, 1, 3, 3), "pads = [1, 1, 1, 1], group = 24", BY_CHANNEL),
    "depthwise_strided": (
        (2, 7, 19, 23),
        (7, 1, 5, 3),
        "pads = [2, 1, 2, 1], strides = [2, 2], dilations = [1, 2], group = 7",
        BY_CHANNEL,
    ),
    "1d": ((2, 80, 101), (48, 80, 3), "pads = [1, 1], strides = [2]", DENSE),
    "1d_groups": ((3, 144, 75), (144, 48, 16), "pads = [8, 8], group = 3", (NARROW, CUDNN)),
    "1d_wide_groups": (
        (2, 144, 301),
        (256, 72, 3),
        "pads = [1, 1], strides = [2], dilations = [2], group = 2",
        DENSE,
    ),
    "1d_causal_depthwise": ((2, 16, 33), (16, 1, 4), "pads = [3, 0], group = 16", BY_CHANNEL[1:]),
    "3d": ((2, 8, 5, 7, 6), (12, 8, 2, 3, 3), "pads = [0, 1, 1, 0, 1, 1]", (CUDNN,)),
}
EPILOGUES = {
    "relu": "y = Relu(p)",
    "residual": "q = Add(p, x) y = Relu(q)",
    "batch_norm": "q = BatchNormalization(p, scale, shift, mean, variance) y = HardSwish(q)",
}


def conv(dtype, image, filters, attributes, epilogue="y = Identity(p)"):
    channels = (filters[0],)
    return Net(
        f"p = Conv<{attributes}>(x, w, bias) {epilogue}",
        x=Input(dtype, image),
        w=Weight(dtype, filters, normal(math.prod(filters[1:]) ** -0.5)),
        bias=Weight(dtype, channels),
        scale=Weight(dtype, channels, normal(0.1, 1)),
        shift=Weight(dtype, channels),
        mean=Weight(dtype, channels),
        variance=Weight(dtype, channels, normal(0.1, 1)),
    )


def in_float32(kernels):
    return tuple(kernel for kernel in kernels if kernel not in (NARROW, WIDE))


def geometries():
    for number, (name, (image, filters, attributes, kernels)) in enumerate(GEOMETRIES.items()):
        dtype = HALVES[number % 2]
        yield Case(f"{name}-{dtype}", conv(dtype, image, filters, attributes), kernels)
        yield Case(f"{name}-{F32}", conv(F32, image, filters, attributes), in_float32(kernels))


def epilogues():
    for name, epilogue in EPILOGUES.items():
        slack = 1 if name == "batch_norm" else 0  # its result is rounded, as in the file
        for dtype in FLOATS:
            net = conv(dtype, (2, 32, 9, 11), (32, 32, 3, 3), "pads = [1, 1, 1, 1]", epilogue)
            yield Case(f"{name}-{dtype}", net, DENSE if dtype in HALVES else (CUDNN,), slack=slack)
        net = conv(F16, (2, 12, 9, 11), (12, 1, 3, 3), "pads = [1, 1, 1, 1], group = 12", epilogue)
        yield Case(f"depthwise_{name}", net, (DEPTHWISE,), slack=slack)


def dynamic_images():
    sizes = ({"n": 2, "h": 9, "w": 14}, {"n": 3, "h": 40, "w": 35}, {"n": 2, "h": 4, "w": 5})
    image, window = ("n", 64, "h", "w"), "pads = [1, 1, 1, 1], strides = [2, 2]"
    tilings = (f"{NARROW}/64x64-split3", f"{WIDE}/128x128-turns-pair", f"{WIDE}/256x64", CUDNN)
    yield Case("dynamic", conv(F16, image, (128, 64, 3, 3), window), tilings, sizes)
    net = conv(F16, ("n", 120, "h", "w"), (128, 120, 3, 3), window)
    yield Case("split_depth", net, (f"{WIDE}/128x128-split2",), sizes)
    net = conv(BF16, image, (64, 1, 3, 3), window + ", group = 64")
    yield Case("dynamic_depthwise", net, BY_CHANNEL[1:2], sizes)


def other_cards():
    net = conv(F16, *GEOMETRIES["stem"][:3], EPILOGUES["relu"])
    for name, card in OTHER_CARDS.items():
        yield Case(name, net, (CUDNN,), options=card | {"backends": "reprise"})


CASES = [*geometries(), *epilogues(), *dynamic_images(), *other_cards()]
