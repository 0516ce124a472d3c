"""Fused against unfused, and both against ONNX Runtime, as shapes change under one runner."""

import os

import numpy as np
import pytest

from .binding import RepriseError, Runner, Status
from .checks import run_fenced
from .machine import needs_gpu, needs_no_gpu, needs_nvrtc
from .nets import F16, F32
from .random_graphs import RandomGraph

# REPRISE_RANDOM_GRAPHS is a count, or a range of seeds such as 500:1000.
ASKED_SEEDS = [int(end) for end in os.environ.get("REPRISE_RANDOM_GRAPHS", "").split(":") if end]
CPU_SEEDS, GPU_SEEDS = (range(*ASKED_SEEDS or [count]) for count in (200, 16))
# Of the largest value. Ten steps in a row may each round their result.
BOUNDS = {F32: 1e-4, F16: 2e-2}


def make_graph(seed):
    return RandomGraph(seed, (F32, F16)[seed % 2])


def assert_agree(graph, got, wanted):
    for ours, theirs in zip(got, wanted, strict=True):
        ours, theirs = ours.astype(F32), theirs.astype(F32)
        bound = BOUNDS[graph.dtype] * np.abs(theirs[np.isfinite(theirs)]).max(initial=1)
        np.testing.assert_allclose(ours, theirs, 0, bound, strict=True, err_msg=graph.net.body)


def outcome(runner, request):
    try:
        return run_fenced(runner, request)
    except RepriseError as error:
        assert error.status == Status.BAD_REQUEST, error
        return None


@pytest.mark.parametrize("seed", CPU_SEEDS)
def test_on_cpu(load_on, seed):
    graph = make_graph(seed)
    fused, unfused = (Runner(load_on("cpu", graph.net, fuse=fuse)) for fuse in (True, False))
    for request in graph.requests(graph.net):
        for runner in (fused, unfused):
            assert_agree(graph, run_fenced(runner, request), graph.net.expected(request))
        for target in ("sm_90", "sm_80"):
            assert fused.model.plan(request, target)["target"] == target
    # Sizes that the graph may not take: old variants must answer as a fresh lowering does.
    for a, b in [(0, 4), (2, 0), (1, 1), (2, 2), (7, 3), (6, 8)]:
        request = graph.net.request(a=a, b=b)
        got = outcome(fused, request)
        wanted = outcome(Runner(load_on("cpu", graph.net, fuse=False)), request)
        assert (got is None) == (wanted is None), (a, b, graph.net.body)
        assert_agree(graph, got or [], wanted or [])


@needs_gpu
@pytest.mark.parametrize("seed", GPU_SEEDS)
def test_on_cuda(load_on, seed):
    graph = make_graph(seed)
    fused, unfused = (
        Runner(load_on("cuda", graph.net)),
        Runner(load_on("cpu", graph.net, fuse=False)),
    )
    for request in graph.requests(graph.net):
        got = run_fenced(fused, request)
        assert_agree(graph, got, run_fenced(unfused, request))
        assert_agree(graph, got, graph.net.expected(request))


@needs_nvrtc
@needs_no_gpu
@pytest.mark.parametrize("seed", GPU_SEEDS[:16])
def test_compiles(load_on, seed):
    graph = make_graph(seed)
    model = load_on("cpu", graph.net, cache_dir="")
    model.plan(graph.requests(graph.net)[0], "sm_90", compile=True)
    assert model.counters()["compilations"] > 0
