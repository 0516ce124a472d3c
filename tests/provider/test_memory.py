"""Where tensors lie. The fake driver's memory is the host's, and its launches show addresses."""

import json

import numpy as np
import onnx

from cli.support import save_model

from .support import LINEAR, model_of

OPEN = """
import onnxruntime, reprise.ort
onnxruntime.register_execution_provider_library("reprise", reprise.ort.get_library_path())
ours = [d for d in onnxruntime.get_ep_devices() if d.ep_name in reprise.ort.get_ep_names()]

def open_session():
    options = onnxruntime.SessionOptions()
    options.add_provider_for_devices(ours[:1], {})
    return onnxruntime.InferenceSession("model.onnx", options, enable_fallback=False)
"""


def test_weights_are_held_once(python):
    w = np.ones((1 << 14, 2048), np.float32)
    text = "g (int64[n] x) => (float[n, 2048] y) { y = Gather(w, x) }"
    onnx.save(model_of(text, w=w), "model.onnx")
    program = """
def resident():
    return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
ours = ours[-1:]
before = resident()
session = open_session()
assert session.run(None, {"x": np.int64([5])})[0].sum() == 2048
print(resident() - before)
"""
    assert 0.9 < int(python(OPEN + program).stdout) / w.nbytes < 1.3


def test_the_drivers_gpu_comes_first_and_holds_tensors(python, fake):
    program = """
assert [d.ep_metadata["device"] for d in ours] == ["cuda:0", "cpu"]
x = np.arange(6, dtype=np.float32)
value = onnxruntime.OrtValue.ortvalue_from_numpy(x, "cuda", 0)
assert value.device_name() == "cuda" and value.data_ptr() != x.ctypes.data
print(value.numpy().tolist())
"""
    assert json.loads(python(OPEN + program).stdout) == [0, 1, 2, 3, 4, 5]


def test_bound_cuda_tensors_are_not_copied(python, fake):
    folder = fake(sm=90, trace=1)
    (folder / "libnvrtc.so.13").symlink_to("libcuda.so.1")
    save_model(LINEAR)
    program = """
session = open_session()
x, y = np.zeros((8, 3), np.float32), np.zeros((8, 2), np.float32)
binding = session.io_binding()
binding.bind_input("x", "cuda", 0, x.dtype, x.shape, x.ctypes.data)
binding.bind_output("y", "cuda", 0, y.dtype, y.shape, y.ctypes.data)
session.run_with_iobinding(binding)
print(x.ctypes.data, y.ctypes.data, file=sys.stderr)
"""
    done = python(OPEN + program)
    launch = json.loads(done.stdout.splitlines()[-1])
    assert set(map(int, done.stderr.split())) <= set(launch)
