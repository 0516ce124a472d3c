"""Running a model under watch, and judging its results."""

from contextlib import contextmanager

import numpy as np
import pytest

from .binding import DEVICE, Buffer, RepriseError, Runner
from .nets import BF16, F8, F16, F32, F64

# The largest relative error of one rounding.
ROUNDOFF = {F16: 2.0**-11, BF16: 2.0**-8, F32: 2.0**-24, F64: 2.0**-53}
# What sums and functions in float32 may lose, relative to the largest value.
FLOAT32_NOISE = 1e-5
FENCE_BYTES = 4096
FENCE = 0xFF  # a NaN in every float type


def assert_close(got, wanted, slack=0.0, computed_in=None):
    """Each element may be off by its own rounding, and by `slack` roundings of the largest one.

    With no slack, a 16-bit result has to be computed in float32 and rounded once."""
    assert got.shape == wanted.shape
    if got.dtype == F8:
        wanted = wanted.view(F8)  # ONNX Runtime gives the bytes
    if got.dtype not in ROUNDOFF:
        np.testing.assert_array_equal(got, wanted, strict=True)
        return
    roundoff = ROUNDOFF[got.dtype if computed_in is None else computed_in]
    largest = np.abs(wanted[np.isfinite(wanted)], dtype=F64).max(initial=0)
    noise = 1e-13 if got.dtype == F64 else FLOAT32_NOISE
    subnormal_step = 2.0**-24 if got.dtype == F16 else 0
    np.testing.assert_allclose(
        got.astype(F64),
        wanted.astype(F64),
        rtol=roundoff,
        atol=(slack * roundoff + noise) * largest + subnormal_step,
    )


def assert_all_close(got, wanted, slack=0.0, computed_in=None):
    for ours, theirs in zip(got, wanted, strict=True):
        assert_close(ours, theirs, slack, computed_in)


def fenced(model, like):
    whole = model.upload(np.full(like.nbytes + 2 * FENCE_BYTES, FENCE, np.uint8))
    return whole, Buffer(like.dtype, like.shape, whole.address + FENCE_BYTES, DEVICE)


def run_fenced(runner, request):
    """Runs on device buffers set in NaNs, so that stray reads, stray writes and gaps all show."""
    model = runner.model
    inputs = {name: fenced(model, array)[1] for name, array in request.items()}
    for name, array in request.items():
        model.write(inputs[name].address, array)
    wholes, outputs = zip(
        *(fenced(model, output) for output in runner.output_shapes(inputs)), strict=True
    )
    runner.run_into(inputs, outputs)
    for whole in map(model.read, wholes):
        assert (whole[:FENCE_BYTES] == FENCE).all(), "a write before an output"
        assert (whole[-FENCE_BYTES:] == FENCE).all(), "a write after an output"
    return [model.read(output) for output in outputs]


def assert_right(model, net, request, slack=0.0, computed_in=None):
    runner = Runner(model)
    runner.prepare(request)
    assert_all_close(run_fenced(runner, request), net.expected(request), slack, computed_in)


def primitives(plan):
    return [launch["primitive"] for launch in plan["launches"]]


def kernels(plan):
    return [f"{launch['backend']}/{launch['kernel']}" for launch in plan["launches"]]


@contextmanager
def fails_with(status, message=None):
    with pytest.raises(RepriseError, match=message) as caught:
        yield
    assert caught.value.status == status, caught.value
