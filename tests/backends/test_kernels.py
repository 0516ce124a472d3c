"""The opt-in backends' own kernels: planned anywhere, and run against NumPy on a Hopper card."""

import json
import shutil

import numpy as np
import pytest

from engine.binding import Model, Runner, Status
from engine.checks import assert_right, fails_with, kernels
from engine.kernel_cases import attention, conv
from engine.kernel_cases.case import CUDNN, Case
from engine.machine import needs_gpu
from engine.nets import F16, HALVES, Input, Net, matrix

from .support import installing, linear

GEMMS = (
    "cutlass/pingpong-64x128",
    "cutlass/cooperative-128x256",
    "triton/gemm-128x128",
    "triton/gemm-128x256",
    "triton/gemm-64x64",
    "triton/gemm-64x32",
    "triton/gemm-unaligned",
    "cute/gemm-128x128",
    "cute/gemm-64x64",
    "cute/gemm-64x32",
)
ROWS = ({"m": 1}, {"m": 77}, {"m": 515})
# A result is rounded before the part of the epilogue that becomes a map.
MAP_SLACK = 2
EPILOGUES = {
    "plain": ("y = Identity(p)", lambda x, w: x @ w, 0),
    "bias_residual": (
        "q = Add(p, bias) y = Add(q, other)",
        lambda x, w, bias, other: x @ w + bias + other,
        0,
    ),
    "relu": ("q = Add(p, bias) y = Relu(q)", lambda x, w, bias: np.maximum(x @ w + bias, 0), 0),
    "tanh": ("q = Add(p, bias) y = Tanh(q)", lambda x, w, bias: np.tanh(x @ w + bias), MAP_SLACK),
}


def gemm(epilogue, dtype, k, n):
    body, oracle, slack = EPILOGUES[epilogue]
    net = linear(body, dtype, k, n)
    net.oracle = oracle
    return net, slack


def gemm_cases():
    for dtype in HALVES:
        for epilogue, k, n in [
            ("plain", 8, 8),
            ("bias_residual", 840, 328),
            ("relu", 72, 40),
            ("tanh", 256, 256),
        ]:
            net, slack = gemm(epilogue, dtype, k, n)
            yield Case(f"{epilogue}-{dtype}", net, GEMMS, ROWS, slack)
        net, _ = gemm("bias_residual", dtype, 67, 131)
        yield Case(f"odd-{dtype}", net, ("triton/gemm-unaligned",), ROWS)
    view = Net(
        "part = Slice(x, start, end, axis) y = MatMul(part, w)",
        oracle=lambda x, w, **_: x[:, 8:80] @ w,
        x=Input(F16, ("m", 96)),
        w=matrix(F16, 72, 40),
        start=[8],
        end=[80],
        axis=[1],
    )
    yield Case("view", view, GEMMS, ROWS)


def borrowed_cases():
    """Those of our own kernels that the Triton kernels' bounds admit."""
    for case in conv.CASES:
        is_dense = case.kernels == conv.DENSE and "group" not in case.net.body
        if is_dense and case.net.inputs["x"].dtype in HALVES:
            tiles = ("triton/conv-128x128", "triton/conv-64x64")
            yield Case(f"conv-{case.name}", case.net, tiles, case.sizes, case.slack_for(CUDNN))
    for case in attention.CASES:
        too_wide = case.name.startswith(("head_136", "head_192", "head_256"))
        if not too_wide and not case.options:
            yield Case(case.name, case.net, ("triton/attention",), case.sizes, case.slack)


RUNS = [
    pytest.param(case, kernel, id=f"{case.name}-{kernel}")
    for case in (*gemm_cases(), *borrowed_cases())
    for kernel in case.kernels
]


def forced(load_on, device, net, kernel):
    return load_on(device, net, backends=kernel, **installing(kernel.partition("/")[0]))


def assert_planned(model, request, kernel):
    launches = kernels(model.plan(request, "sm_90"))
    assert any(name.startswith(kernel) for name in launches), launches


@pytest.fixture(scope="module")
def hopper():
    """While this model lives, the tests share one CUDA context."""
    net = linear()
    model = Model(net.file(), device="cuda", cache_dir="")
    if model.plan(net.request(m=1))["target"] != "sm_90":
        pytest.skip("these kernels need a Hopper card")
    return model


@pytest.mark.parametrize(("case", "kernel"), RUNS)
def test_is_planned(load_on, case, kernel):
    model = forced(load_on, "cpu", case.net, kernel)
    for sizes in case.sizes:
        assert_planned(model, case.net.request(**sizes), kernel)


@needs_gpu
@pytest.mark.parametrize(("case", "kernel"), RUNS)
def test_results(load_on, hopper, case, kernel):
    model = forced(load_on, "cuda", case.net, kernel)
    for sizes in case.sizes:
        request = case.net.request(**sizes)
        assert_planned(model, request, kernel)
        assert_right(model, case.net, request, case.slack)


@needs_gpu
def test_tritons_attention_zeroes_a_nan_only_if_the_model_does(load_on, hopper):
    x = Input(F16, (2, 3, 70, 64))
    plain = Net("y = Attention(q, k, v, visible)", q=x, k=x, v=x, visible=np.tri(70, dtype=bool))
    for net, wanted in [(plain, np.nan), (attention.written_out(F16, 64, nan_guard=True), 0)]:
        request = net.request()
        request["q"][0, 0, 5, 0] = np.nan
        model = forced(load_on, "cuda", net, "triton/attention")
        assert_planned(model, request, "triton/attention")
        (y,) = Runner(model).run(request)
        np.testing.assert_array_equal(y[0, 0, 5], wanted)
        assert np.isfinite(y[1]).all()


def trials(report):
    (problem,) = report["problems"]
    return problem["candidates"]


@needs_gpu
@pytest.mark.parametrize("dtype", HALVES, ids=str)
@pytest.mark.parametrize("backend", ["cutlass", "triton", "cute"])
def test_the_tuner_accepts_each_backend(load_on, hopper, tmp_path, backend, dtype):
    net, _ = gemm("bias_residual", dtype, 384, 384)
    model = load_on("cuda", net, cache_dir=tmp_path, **installing(backend))
    request = net.request(m=200)
    candidates = trials(Runner(model).tune(request, 1))
    assert {"reprise", "cublaslt", backend} <= {trial["backend"] for trial in candidates}
    assert [trial for trial in candidates if trial["rejected"]] == []
    assert [trial["backend"] for trial in candidates if trial["guess_rank"] == 0] == ["reprise"]
    assert_right(model, net, request, MAP_SLACK)


@pytest.fixture
def tampered(tmp_path):
    """A manifest of Triton's first GEMM, after `change` has been applied to its entry."""

    def write(change):
        original = installing("triton")["manifest"]
        manifest = json.loads(original.read_text())
        first = manifest["kernels"][0]
        shutil.copy(original.parent / first["cubin"], tmp_path)
        change(first)
        (tmp_path / "manifest.json").write_text(json.dumps(manifest | {"kernels": [first]}))
        return tmp_path / "manifest.json"

    return write


def always_clamp(entry):
    next(p for p in entry["parameters"] if p["value"] == "relu")["value"] = "m"


def write_one_tile(entry):
    """The rest of its buffer would still hold the reference's result."""
    entry["grid"] = [[]]


@needs_gpu
@pytest.mark.parametrize("epilogue", ["plain", "tanh"])
@pytest.mark.parametrize("fault", [always_clamp, write_one_tile])
def test_the_tuner_rejects_a_wrong_kernel(load_on, hopper, tampered, tmp_path, fault, epilogue):
    net, _ = gemm(epilogue, F16, 64, 328)
    options = {"manifest": tampered(fault), "backends": "triton,cublaslt"}
    model = load_on("cuda", net, cache_dir=tmp_path, **options)
    request = net.request(m=50)
    rejected = [t["backend"] for t in trials(Runner(model).tune(request)) if t["rejected"]]
    assert rejected == ["triton"]
    assert_right(model, net, request, MAP_SLACK)


MISFITS = {
    "but the manifest's have": lambda entry: entry["parameters"].pop(),
    "for 1000000 shared bytes": lambda entry: entry.update(shared_bytes=10**6),
    "cuLaunchKernelEx": lambda entry: entry.update(threads=1024),
}


@needs_gpu
@pytest.mark.parametrize(("message", "change"), MISFITS.items(), ids=MISFITS)
def test_an_entry_that_misdescribes_its_cubin(load_on, hopper, tampered, message, change):
    net = linear()
    model = load_on("cuda", net, manifest=tampered(change), backends="triton")
    with fails_with(Status.INVALID_ARGUMENT, rf"triton/gemm.*\.cubin: .*{message}"):
        Runner(model).run(net.request(m=5))
