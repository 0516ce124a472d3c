"""Models of one or a few operators, which ONNX Runtime judges."""

import numpy as np
from onnx import helper

from engine import nets
from engine.binding import Runner
from engine.checks import assert_all_close, run_fenced
from engine.nets import F32, Input, integers

U8, I8 = np.dtype(np.uint8), np.dtype(np.int8)


class Net(nets.Net):
    """May also use com.microsoft operators, and the model-local `functions`."""

    functions = ()

    def proto(self, in_float32=False):
        model = super().proto(in_float32)
        model.opset_import.extend(
            helper.make_opsetid(name, 1) for name in ("com.microsoft", "local")
        )
        model.functions.extend(self.functions)
        return model


def floats(*shape):
    return Input(F32, shape)


def between(low, high, *shape, dtype=np.int64):
    return Input(np.dtype(dtype), shape, integers(low, high))


def f32(*values):
    return np.array(values, F32)


def check(load, net, *requests, slack=0.0):
    """Runs each request, given by its dynamic sizes, and returns the number of lowerings."""
    model = load(net)
    runner = Runner(model)
    for sizes in requests or [{}]:
        request = net.request(**sizes)
        assert_all_close(run_fenced(runner, request), net.expected(request), slack)
    return model.counters()["lowerings"]
