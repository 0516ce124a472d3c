"""Fused against unfused, and both against ONNX Runtime, as shapes change under one runner."""

import os

import numpy as np
import pytest

from .binding import Runner
from .checks import run_fenced
from .machine import needs_gpu
from .nets import F16, F32
from .random_graphs import RandomGraph

CPU_GRAPHS = int(os.environ.get("REPRISE_RANDOM_GRAPHS", "200"))
GPU_GRAPHS = 16
# Of the largest value. Ten steps in a row may each round their result.
BOUNDS = {F32: 1e-4, F16: 2e-2}


def check_graph(load_on, device, seed, fusing):
    dtype = (F32, F16)[seed % 2]
    graph = RandomGraph(seed, dtype)
    runners = [Runner(load_on(device, graph.net, fuse=fuse)) for fuse in fusing]
    for request in graph.requests(graph.net):
        results = [graph.net.expected(request), *(run_fenced(r, request) for r in runners)]
        for first, *others in zip(*results, strict=True):
            bound = BOUNDS[dtype] * max(1, np.abs(first).max())
            for one, other in zip([first, *others], [*others, first], strict=True):
                np.testing.assert_allclose(
                    one.astype(F32),
                    other.astype(F32),
                    0,
                    bound,
                    strict=True,
                    err_msg=graph.net.body,
                )


@pytest.mark.parametrize("seed", range(CPU_GRAPHS))
def test_on_cpu(load_on, seed):
    check_graph(load_on, "cpu", seed, fusing=(True, False))


@needs_gpu
@pytest.mark.parametrize("seed", range(GPU_GRAPHS))
def test_on_cuda(load_on, seed):
    check_graph(load_on, "cuda", seed, fusing=(True,))
