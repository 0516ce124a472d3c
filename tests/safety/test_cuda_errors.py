"""Cards, drivers and libraries that fail, played by fake_cuda.c."""

import re

import numpy as np
import pytest

from cli.support import execute, infer, refusal, save_model
from engine.machine import needs_nvrtc
from engine.nets import F16, F32, Input, Net, Weight, matrix

from .fake_cuda import cuda_headers

pytestmark = needs_nvrtc

NEGATE = "negate (float[n] x) => (float[n] y) { y = Neg(x) }"
UNUSABLE = {
    "a T4": ({"sm": 75}, "Fake GPU is sm_75, but sm_80 or later is needed"),
    "CUDA 12": ({"version": 12080}, r"supports CUDA 12\.8, but 13\.0 is needed"),
    "a card newer than NVRTC": ({"sm": 990}, "sm_990, which NVRTC .* cannot compile for"),
    "no forward compatibility": ({"failure": "cuInit=804"}, "cuInit failed: .*error 804"),
    "no fabric manager": ({"failure": "cuInit=802"}, "cuInit failed: .*error 802"),
    "no access to the device's files": ({"failure": "cuInit=304"}, "error 304"),
    "no reason": ({"failure": "cuInit=999"}, "error 999"),
    "another process's card": ({"failure": "cuDevicePrimaryCtxRetain=46"}, "error 46"),
}
PROVIDERS = """
providers = ["CUDAExecutionProvider", "CPUExecutionProvider"]
session = reprise.InferenceSession("model.onnx", providers=providers)
print(session.get_providers(), session.run(None, {"x": np.float32([2])})[0])
"""


def assert_falls_back(python, cause):
    save_model(NEGATE)
    np.save("x.npy", np.float32([2]))
    command = ["run", "model.onnx", "x.npy"]
    assert re.search(f"using the device cpu .*{cause}", infer(*command).stderr)
    assert re.search(f"cuda:0 cannot be used: .*{cause}", refusal(*command, "--device", "cuda"))
    done = python(PROVIDERS)
    assert done.stdout == "['CPUExecutionProvider'] [-2.]\n"
    assert re.search(f"CUDAExecutionProvider is passed over: .*{cause}", done.stderr)


@pytest.mark.parametrize("case", UNUSABLE)
def test_a_gpu_of_no_use_is_passed_over_at_load(fake, python, case):
    settings, cause = UNUSABLE[case]
    fake(**settings)
    assert_falls_back(python, cause)


def test_so_is_one_with_no_nvrtc(fake, python):
    """An empty library hides the real one."""
    execute("cc", "-shared", "-xc", "/dev/null", "-o", fake() / "libnvrtc.so.13")
    assert_falls_back(python, "libnvrtc.so.13 has no")


def test_a_good_gpu_is_used_and_a_full_one_is_an_error(fake, python):
    save_model(NEGATE)
    assert python(PROVIDERS).stdout.startswith("['CUDAExecutionProvider', ")
    fake(failure="cuDevicePrimaryCtxRetain=2")
    assert "OutOfMemoryError" in python(PROVIDERS, status=1).stderr


def codes_that_need_a_new_process():
    header = (cuda_headers() / "cuda.h").read_text()
    entries = re.findall(r"/\*\*((?:(?!\*/).)*)\*/\s*CUDA_ERROR_\w+\s*= (\d+)", header, re.S)
    return [code for note, code in entries if "relaunched" in note]


FAILING_CALLS = """
model = reprise.Model("model.onnx", "cuda")
for call in ("cuGraphLaunch", "cuStreamSynchronize", "cuPointerGetAttribute"):
    for code in sys.argv[1:]:
        runner = reprise._core.Runner(model._loaded)
        runner.prepare({"x": np.float32([2])})
        os.environ["FAKE_FAILURE"] = f"{call}={code}"
        try:
            runner.run({"x": np.float32([2])}, None, True)
        except reprise.Error as error:
            print(type(error).__name__)
        del os.environ["FAKE_FAILURE"]
"""


def test_what_needs_a_new_process_is_a_lost_device(fake, python):
    save_model(NEGATE)
    codes = codes_that_need_a_new_process()
    assert {"226", "700", "721", "810", "911"} < set(codes)
    assert python(FAILING_CALLS, *codes).stdout.split() == ["DeviceLostError"] * 3 * len(codes)
    assert "DeviceLostError" not in python(FAILING_CALLS, "1").stdout


CONVOLUTION = Net("y = Conv(x, w)", x=Input(F16, (1, 64, 8, 8)), w=Weight(F16, (64, 64, 3, 3)))
PRODUCT = Net("y = MatMul(x, w)", x=Input(F32, (64, 64)), w=matrix(F32, 64, 64))


@pytest.mark.parametrize(
    ("library", "failure", "net", "backend"),
    [
        ("libcudnn.so.9", "cudnnCreate=4003", CONVOLUTION, "cudnn"),
        ("libcudnn.so.9", "cudnnConvolutionForward=4004", CONVOLUTION, "cudnn"),
        ("libcublasLt.so.13", "cublasLtCreate=3", PRODUCT, "cublaslt"),
    ],
)
def test_a_library_s_failed_allocation_is_out_of_memory(
    fake, python, tmp_path, library, failure, net, backend
):
    fake(library, failure=failure)
    (tmp_path / "model.onnx").write_bytes(net.file())
    program = """model = reprise.Model("model.onnx", "cuda", backends=sys.argv[1:])
model.prepare({"x": reprise.Shape(model.inputs[0].shape)})"""
    call = failure.partition("=")[0]
    assert f"OutOfMemoryError: {call} failed" in python(program, backend, status=1).stderr


def test_so_is_nvrtc_s(fake, python):
    fake("libnvrtc.so.13", failure="nvrtcCompileProgram=1")
    program = """reprise.Program('extern "C" __global__ void f() {}').compile("sm_80")"""
    assert "OutOfMemoryError: nvrtcCompileProgram failed" in python(program, status=1).stderr
