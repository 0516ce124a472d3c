"""Models for the tests of the C API. They need few kernels, and quick ones to compile."""

import numpy as np

from .nets import F32, I64, Input, Net, Weight, integers

# Several launches, a weight, temporaries in the arena, and two outputs.
CENTRE = Net(
    "scaled = Mul(x, w) mean = ReduceMean(scaled, axes) y = Sub(scaled, mean) "
    "peak = ReduceMax<keepdims = 0>(y, axes)",
    "y peak",
    x=Input(F32, ("rows", 24)),
    w=Weight(F32, (24,)),
    axes=[1],
)
DIFFERENCE = Net("y = Sub(a, b)", a=Input(F32, ("n",)), b=Input(F32, ("m",)))
# Its product goes through a library on a GPU, which must never see the caller's pointers.
LINEAR = Net("y = MatMul(x, w)", x=Input(F32, ("rows", 24)), w=Weight(F32, (24, 10)))
LOOKUP = Net(
    "y = Gather(table, ids)",
    table=np.float32([10, 20, 30]),
    ids=Input(I64, ("n",), integers(-3, 3)),
)
RESHAPE = Net(
    "r = Reshape(x, shape) y = ReduceSum<keepdims = 0>(r, axes)",
    x=Input(F32, (24,)),
    shape=Input(I64, (2,), lambda *_: [4, 6]),
    axes=[1],
)
