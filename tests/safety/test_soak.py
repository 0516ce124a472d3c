"""Many requests over a thousand shapes, which is more than a runner keeps graphs for.

REPRISE_SOAK_REQUESTS=1000000 pytest -s tests/safety/test_soak.py
"""

import ctypes as c
import os
import resource
from pathlib import Path

import numpy as np

from engine.binding import Runner, Tensor, as_tensors, lib
from engine.checks import assert_all_close
from engine.nets import F32, Input, Net, Weight

from .support import needs_plain_build

REQUESTS = int(os.environ.get("REPRISE_SOAK_REQUESTS", "20000"))
SHAPES, WARM_UP, ROUNDS = 1000, 20000, 5
POOL_BYTES = 8  # the counter
NET = Net(
    "scaled = Mul(x, w) mean = ReduceMean(scaled, axes) y = Sub(scaled, mean)",
    x=Input(F32, ("a", "b", 4)),
    w=Weight(F32, (4,)),
    axes=[1],
)


class HeapState(c.Structure):
    """glibc's mallinfo2."""

    _fields_ = (("words", c.c_size_t * 10),)


def heap_bytes():
    ask = c.CDLL(None).mallinfo2
    ask.restype = HeapState
    words = ask().words
    return words[4] + words[7]  # in mappings of their own, and in the heap


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


@needs_plain_build
def test_memory_is_flat_after_warm_up(load, device):
    model = load(NET, self_check=False)
    runner = Runner(model)
    requests = [NET.request(a=1 + n % 40, b=1 + n // 40) for n in range(SHAPES)]
    views = [as_tensors(request) for request in requests]
    y = np.empty(SHAPES * 4, F32)
    outputs = (Tensor * 1)(Tensor(data=y.ctypes.data, bytes=y.nbytes))
    # Some shapes are common and most are rare, as in real traffic.
    shares = np.arange(1, SHAPES + 1) ** -1.25
    rng = np.random.default_rng(0)
    picks = rng.choice(SHAPES, REQUESTS // ROUNDS, p=shares / shares.sum())

    def serve(shapes):
        for shape in shapes:
            lib.rp_runner_run(runner.handle, *views[shape], outputs, 1)
        [expected] = NET.expected(requests[shapes[-1]])
        assert_all_close([y[: expected.size].reshape(expected.shape)], [expected])
        return heap_bytes(), resident_bytes(), lib.rp_model_counter(model.handle, POOL_BYTES)

    serve(range(SHAPES))
    # On a GPU a shape earns its own graph in eight runs, and those are built one at a time.
    for turn in range(0 if device == "cpu" else 50):
        builds = model.counters()["graph_builds"]
        serve(picks[:WARM_UP])
        if turn >= 8 and model.counters()["graph_builds"] == builds:
            break
    warm = serve(picks[:WARM_UP])
    for turn in range(ROUNDS):
        rng.shuffle(picks)
        heap, resident, device = np.subtract(serve(picks), warm)
        print(f"{(turn + 1) * len(picks)} requests: {heap=:+} {resident=:+} {device=:+} bytes")
        # The graphs that are kept differ a little in size.
        assert (heap < 200_000, resident < 4_000_000, device) == (True, True, 0)
    print(model.counters())
    # On a GPU the rare shapes share graphs.
    assert model.counters()["graph_builds"] > (1.2 * SHAPES if device == "cpu" else 0.1 * SHAPES)
