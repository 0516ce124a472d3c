"""Beside other libraries in one process. What needs PyTorch or CuPy is skipped without them."""

import importlib.util
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import reprise
from cli.support import AFFINE, affine, execute, parse, save_model
from engine.machine import needs_gpu

X = np.arange(12, dtype=np.float32).reshape(4, 3)
USES = {
    "reprise": "import reprise; y = reprise.Model('model.onnx').run({'x': [[1, 2, 3]]})['y']\n"
    "assert y.numpy().tolist() == [[22.5, 8]]",
    "onnx": "import onnx; onnx.checker.check_model(onnx.load('model.onnx'))",
    "onnxruntime": "import onnxruntime as ort\n"
    "assert ort.InferenceSession('model.onnx').run(None, {'x': [[1, 2, 3]]})[0][0, 1] == 8",
    "torch": "import torch; x = torch.ones(1, 1, 2, 2, device='cuda' if torch.cuda.is_available() "
    "else 'cpu'); assert torch.conv2d(x, x @ x).item() == 8",
}


@pytest.mark.parametrize("step", [1, -1], ids=["after", "before"])
@pytest.mark.parametrize("other", ["onnx", "onnxruntime", "torch"])
def test_either_may_be_imported_first(other, step):
    if importlib.util.find_spec(other) is None:
        pytest.skip(f"there is no {other}")
    save_model(AFFINE)
    execute(sys.executable, "-c", "\n".join([USES[other], USES["reprise"]][::step] * 2))


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def test_torch_goes_in_and_comes_out_with_no_copy(torch, load, device):
    model = load(AFFINE)
    x = torch.tensor(X, device=device)
    assert reprise.from_dlpack(x).address == x.data_ptr()
    model.prepare({"x": x})
    before = model.counters.allocations
    result = model.run({"x": x})["y"]
    assert model.counters.allocations == before  # a copy would have needed a staging buffer
    y = torch.from_dlpack(result)
    assert (y.data_ptr(), y.device) == (result.address, x.device)
    del result
    out = torch.zeros(4, 2, device=device)
    assert model.run({"x": x + 1}, out={"y": out})["y"] is out
    assert_array_equal(y.cpu(), affine(X))
    assert_array_equal(out.cpu(), affine(X + 1))


def test_awkward_torch_tensors(torch, load, device):
    model = load(AFFINE)
    x = torch.tensor(X, device=device)
    for given in (x.T.contiguous().T, x[1:], x[1].expand(4, 3), x.cpu(), torch.nn.Parameter(x)):
        assert_array_equal(model.run({"x": given})["y"], affine(given.detach().cpu().numpy()))
    for dtype in (torch.bfloat16, torch.float8_e4m3fn, torch.bool):
        tensor = reprise.from_dlpack(x.to(dtype))
        assert_array_equal(tensor.to(dtype="float32"), x.to(dtype).float().cpu())
        assert torch.from_dlpack(tensor).dtype == dtype


LONG_CYCLES = 200_000_000


@needs_gpu
@pytest.mark.parametrize("on_side_stream", [False, True])
def test_a_run_follows_torch_s_stream(torch, on_side_stream):
    model = reprise.Model(parse(AFFINE).SerializeToString(), "cuda")
    x, late = torch.zeros(4, 3, device="cuda"), torch.tensor(X, device="cuda")
    model.run({"x": x})
    with torch.cuda.stream(torch.cuda.Stream() if on_side_stream else None):
        torch.cuda._sleep(LONG_CYCLES)
        x.copy_(late)
        assert_array_equal(model.run({"x": x})["y"], affine(X))


@needs_gpu
def test_a_dropped_result_is_not_overwritten_under_torch(torch):
    model = reprise.Model(parse(AFFINE).SerializeToString(), "cuda")
    y = torch.from_dlpack(model.run({"x": X})["y"])
    copy = y.clone()
    torch.cuda._sleep(LONG_CYCLES)
    copy.copy_(y)
    del y
    model.run({"x": X + 1})
    assert_array_equal(copy.cpu(), affine(X))


@needs_gpu
def test_a_consumer_s_stream_follows_ours(torch):
    ours, theirs = torch.cuda.Stream(), torch.cuda.Stream()
    tensor = reprise.zeros(1000, device="cuda")
    tensor.fill(1)
    copy = torch.zeros(1000, device="cuda").clone()
    with torch.cuda.stream(ours):
        torch.cuda._sleep(LONG_CYCLES)
    tensor.fill(7, stream=reprise.Stream.wrap(ours.cuda_stream))
    with torch.cuda.stream(theirs):
        copy.copy_(torch.from_dlpack(tensor))
        assert copy.sum().item() == 7000


@needs_gpu
def test_cupy_goes_in_and_comes_out_with_no_copy():
    cupy = pytest.importorskip("cupy")
    model = reprise.Model(parse(AFFINE).SerializeToString(), "cuda")
    with cupy.cuda.Stream(non_blocking=True):
        x = cupy.asarray(X) + 1
        assert reprise.from_dlpack(x).address == x.data.ptr
        result = model.run({"x": x})["y"]
        y = cupy.from_dlpack(result)
        assert y.data.ptr == result.address
        assert_array_equal(y.get(), affine(X + 1))
        assert_array_equal(model.run({"x": x[::-1]})["y"], affine(X + 1)[::-1])


@needs_gpu
def test_the_per_thread_stream_follows_ours(torch):
    ours, per_thread = torch.cuda.Stream(), torch.cuda.ExternalStream(2)
    tensor = reprise.zeros(1000, device="cuda")
    copy = torch.zeros(1000, device="cuda").clone()
    with torch.cuda.stream(ours):
        torch.cuda._sleep(LONG_CYCLES)
    tensor.fill(7, stream=reprise.Stream.wrap(ours.cuda_stream))
    with torch.cuda.stream(per_thread):
        copy.copy_(torch.from_dlpack(tensor.__dlpack__(stream=2)))
        assert copy.sum().item() == 7000
        torch.cuda._sleep(LONG_CYCLES)
        copy.add_(copy)
        assert reprise.from_dlpack(copy).numpy().sum() == 14000
