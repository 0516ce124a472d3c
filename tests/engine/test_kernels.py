"""One list of cases, run on each device and on each family of GPU kernels that takes them."""

import math

import numpy as np
import pytest

from .binding import Runner
from .checks import ROUNDOFF, assert_all_close, assert_right, kernels, run_fenced
from .kernel_cases import (
    attention,
    conv,
    float32,
    gemm,
    gemv,
    maps,
    norm,
    quantised,
    recurrent,
    rows,
)
from .kernel_cases.case import HOPPER_ONLY
from .machine import needs_gpu, needs_no_gpu, needs_nvrtc
from .nets import F64, HALVES, Input, Net

CASES = {
    f"{family.__name__.rpartition('.')[2]}-{case.name}": case
    for family in (gemm, gemv, conv, attention, float32, recurrent, norm, rows, maps, quantised)
    for case in family.CASES
}
GPU_RUNS = [
    pytest.param(case, kernel, id=f"{name}-{kernel.removeprefix('reprise/')}")
    for name, case in CASES.items()
    for kernel in case.kernels
]


def forcing(case, kernel):
    return {"backends": kernel} | case.options


def assert_uses(plan, kernel):
    if kernel.startswith(HOPPER_ONLY) and plan["target"] != "sm_90":
        pytest.skip(f"{kernel} needs a Hopper card")
    assert any(name.startswith(kernel) for name in kernels(plan)), kernels(plan)


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_on_cpu(load_on, case):
    model = load_on("cpu", case.net, **case.options)
    for sizes in case.sizes:
        assert_right(model, case.net, case.net.request(**sizes), case.slack, case.computed_in)


@needs_gpu
@pytest.mark.parametrize(("case", "kernel"), GPU_RUNS)
def test_on_cuda(load_on, case, kernel):
    model = load_on("cuda", case.net, **forcing(case, kernel))
    for sizes in case.sizes:
        request = case.net.request(**sizes)
        assert_uses(model.plan(request), kernel)
        assert_right(model, case.net, request, case.slack_for(kernel), case.computed_in)


@needs_gpu
@pytest.mark.parametrize(("case", "kernel"), [run for run in GPU_RUNS if run.values[0].sizes[1:]])
def test_a_graph_serves_other_sizes_than_its_own(load_on, case, kernel):
    model = load_on("cuda", case.net, **forcing(case, kernel))
    requests = [case.net.request(**sizes) for sizes in case.sizes]
    wanted = list(zip(requests, map(case.net.expected, requests), strict=True))
    for order in (wanted, wanted[::-1]):
        runner = Runner(model)
        runner.prepare(order[0][0])
        for request, results in order[1:]:
            got = run_fenced(runner, request)
            assert_all_close(got, results, case.slack_for(kernel), case.computed_in)


@needs_no_gpu
@pytest.mark.parametrize(("case", "kernel"), GPU_RUNS)
def test_is_planned_for_hopper(load_on, case, kernel):
    model = load_on("cpu", case.net, **forcing(case, kernel))
    for sizes in case.sizes:
        assert_uses(model.plan(case.net.request(**sizes), "sm_90"), kernel)


def sample_to_compile():
    """Compiling all would take minutes: the first use of each kernel, and every tenth run."""
    seen = set()
    for number, run in enumerate(GPU_RUNS):
        case, kernel = run.values
        use = (run.id.partition("-")[0], kernel)
        if use not in seen or number % 10 == 0:
            for target in ["sm_90"] if kernel.startswith(HOPPER_ONLY) else ["sm_90", "sm_80"]:
                yield pytest.param(case, kernel, target, id=f"{run.id}-{target}")
        seen.add(use)


@needs_nvrtc
@needs_no_gpu
@pytest.mark.parametrize(("case", "kernel", "target"), list(sample_to_compile()))
def test_compiles(load_on, case, kernel, target):
    model = load_on("cpu", case.net, **forcing(case, kernel))
    assert_uses(model.plan(case.net.request(**case.sizes[0]), target, compile=True), kernel)


@pytest.mark.parametrize("dtype", HALVES, ids=str)
@pytest.mark.parametrize("kernel", gemm.ALL)
def test_a_gelu_epilogue_is_the_erf_form(load, kernel, dtype):
    """The product is exact here, and the tanh form is off by 10% at -3."""
    ramp = Input(dtype, (67, 64), lambda _, shape: np.linspace(-5, 5, 67 * 64).reshape(shape))
    net = Net("p = MatMul(x, w) y = Gelu(p)", x=ramp, w=np.eye(64, dtype=dtype))
    request = net.request()
    x = request["x"].astype(F64)
    wanted = x * np.vectorize(math.erfc)(-x / math.sqrt(2)) / 2
    (got,) = Runner(load(net, backends=kernel)).run(request)
    np.testing.assert_allclose(got.astype(F64), wanted, rtol=1.05 * ROUNDOFF[dtype], atol=1e-6)
