"""A kernel gets the same arguments in a graph that was made for other sizes as in its own."""

import json
import os
import sys
from itertools import chain

from cli.support import BUILD, ROOT, execute
from engine.machine import needs_no_gpu, needs_nvrtc

pytestmark = [needs_nvrtc, needs_no_gpu]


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


def test_borrowed_graphs_launch_what_their_own_would(fake, monkeypatch):
    folder = fake(sm=90, trace=1)
    for name in ("libnvrtc.so.13", "libcublasLt.so.13", "libcudnn.so.9"):
        (folder / name).symlink_to("libcuda.so.1")  # one library, so that it sees each capture
    monkeypatch.setenv("PYTHONPATH", f"{BUILD / 'python'}:{ROOT / 'tests'}", prepend=os.pathsep)
    runs = read_runs(execute(sys.executable, "-m", "cards.resizing", seconds=600).stdout)
    compared = []
    for borrowed, own in zip(runs[::2], runs[1::2], strict=True):
        # The best kernel for the new sizes may be another.
        for ours, wanted in zip(borrowed["launches"], own["launches"], strict=False):
            if ours[0] == wanted[0]:
                assert ours == wanted, own["model"]
                compared.append(own["model"])
    assert len(compared) > 0.6 * len(list(chain(*(run["launches"] for run in runs[1::2]))))
