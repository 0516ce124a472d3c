"""A kernel gets the same arguments in a graph that was made for other sizes as in its own."""

import json
import os
import sys
from itertools import chain

from cli.support import BUILD, ROOT, execute
from engine.machine import needs_no_gpu, needs_nvrtc

pytestmark = [needs_nvrtc, needs_no_gpu]

LIBRARY = 0  # in place of a kernel's hash
SHARED, EARLY = 5, 6  # places in a launch
SPREAD = 113 * 1024 + 128  # just over half of Hopper's shared memory


def read_runs(trace):
    """Each run's launches, with 0 for an address in an arena, whose layout may differ."""
    runs, arenas = [], []
    for event in map(json.loads, trace.splitlines()):
        if isinstance(event, list):
            launch = [0 if any(x in arena for arena in arenas[-4:]) else x for x in event]
            runs[-1]["launches"].append(launch)
        elif "arena" in event:
            start, size = event["arena"]
            arenas.append(range(start, start + size))
        else:
            runs.append(event | {"launches": []})
    return runs


def traced(fake, monkeypatch, *arguments):
    folder = fake(sm=90, trace=1)
    for name in ("libnvrtc.so.13", "libcublasLt.so.13", "libcudnn.so.9"):
        (folder / name).symlink_to("libcuda.so.1")  # one library, so that it sees each capture
    monkeypatch.setenv("PYTHONPATH", f"{BUILD / 'python'}:{ROOT / 'tests'}", prepend=os.pathsep)
    return read_runs(execute(sys.executable, *arguments, seconds=600).stdout)


def test_borrowed_graphs_launch_what_their_own_would(fake, monkeypatch):
    runs = traced(fake, monkeypatch, "-m", "cards.resizing")
    compared = []
    for borrowed, own in zip(runs[::2], runs[1::2], strict=True):
        # The best kernel for the new sizes may be another.
        for ours, wanted in zip(borrowed["launches"], own["launches"], strict=False):
            if ours[0] == wanted[0]:
                if ours[0] != LIBRARY:  # how early it starts depends on its neighbours
                    ours[EARLY] = wanted[EARLY]
                assert ours == wanted, own["model"]
                compared.append(own["model"])
    assert len(compared) > 0.6 * len(list(chain(*(run["launches"] for run in runs[1::2]))))


FEED_FORWARD = """
from engine.binding import Model, Runner
from engine.nets import F16, Input, Net, Weight, matrix
net = Net(
    "n = LayerNormalization(x, g) p = MatMul(n, up) r = Relu(p) y = MatMul(r, down)",
    x=Input(F16, ("m", 768)), g=Weight(F16, (768,)),
    up=matrix(F16, 768, 2304), down=matrix(F16, 2304, 768),
)
runner = Runner(Model(net.file(), device="cuda", cache_dir="", backends="reprise/narrow/64x48"))
runner.prepare(net.request(m=128))
for m in (128, 130):
    print("{}", flush=True)
    runner.run(net.request(m=m))
"""


def test_a_gemm_after_a_norm_starts_early_with_an_sm_for_each_block(fake, monkeypatch):
    few, many = (run["launches"] for run in traced(fake, monkeypatch, "-c", FEED_FORWARD))
    assert [(one[SHARED] == SPREAD, one[EARLY]) for one in few] == [(0, 1), (1, 0), (0, 0)]
    assert many[1][SHARED] < SPREAD
