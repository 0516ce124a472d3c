import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument

from engine.machine import needs_gpu

from .support import LINEAR, X, Y, assert_right, model_of

COUNTING = """g (int64 steps, float x) => (float y) {
  y = Loop(steps, , x) <body = b (int64 i, bool go, float h) => (bool again, float next) {
    again = Identity(go)
    next = Cos(h)
  }>
}"""


def test_shapes_change(session):
    made = session(LINEAR)
    for rows in (2, 0, 7, 1, 300, 2):
        (y,) = made.run(None, {"x": np.resize(X, (rows, 3))})
        np.testing.assert_array_equal(y, np.resize(Y, (rows, 2)), strict=True)


def test_values_decide_an_outputs_size(session):
    model = model_of("g (float[n] x) => (int64[1, m] y, float[n] z) { y = NonZero(x) z = Neg(x) }")
    made = session(model)
    for x in ([0, 1, 2], [0, 0, 0], [5] * 40, []):
        assert_right(made, model, x=np.float32(x))


def test_an_input_is_a_shape(session):
    model = model_of("g (float[n, 3] x, int64[2] s) => (float[a, b] y) { y = Reshape(x, s) }")
    made = session(model)
    for shape in ([1, 6], [-1, 2], [6, 1]):
        assert_right(made, model, x=X, s=np.int64(shape))


def test_a_request_may_replace_an_initializer(session):
    text = "g (float[n, 3] x, float[3] w) => (float[n, 3] y) { y = Mul(x, w) }"
    made = session(model_of(text, w=np.float32([1, 2, 3])))
    np.testing.assert_array_equal(made.run(None, {"x": X, "w": X[1]})[0], X * X[1])
    np.testing.assert_array_equal(made.run(None, {"x": X})[0], X * [1, 2, 3])


def test_a_bad_request_names_its_cause_and_does_no_harm(session):
    made = session("g (float[n, 3] x, int64[1] i) => (float[1, 3] y) { [pick] y = Gather(x, i) }")
    with pytest.raises(InvalidArgument, match=r"Reprise: .*out of range.*pick"):
        made.run(None, {"x": X, "i": np.int64([2])})
    np.testing.assert_array_equal(made.run(None, {"x": X, "i": np.int64([1])})[0], X[1:])


def test_threads_share_a_session(session):
    made = session(LINEAR)

    def ask(rows):
        (y,) = made.run(None, {"x": np.resize(X, (rows % 9, 3)) * rows})
        np.testing.assert_array_equal(y, np.resize(Y, (rows % 9, 2)) * rows)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(ask, range(300)))


def test_terminate_stops_a_request_in_mid_run(session):
    made, options = session(COUNTING), onnxruntime.RunOptions()
    x = np.array(0, np.float32)
    assert made.run(None, {"steps": np.array(1), "x": x}, options) == [1]

    def terminate():
        time.sleep(0.1)
        options.terminate = True

    threading.Thread(target=terminate).start()
    with pytest.raises(Fail, match=r"cancelled|terminate"):
        made.run(None, {"steps": np.array(2**62), "x": x}, options)
    options.terminate = False
    assert made.run(None, {"steps": np.array(1), "x": x}, options) == [1]


def test_bound_host_arrays_are_read_and_written(session):
    made = session(LINEAR)
    x, y = X.copy(), np.zeros_like(Y)
    binding = made.io_binding()
    binding.bind_output("y", "cpu", 0, y.dtype, y.shape, y.ctypes.data)
    for factor in (1, 2):
        x[:] = X * factor
        binding.bind_cpu_input("x", x)
        made.run_with_iobinding(binding)
        np.testing.assert_array_equal(y, Y * factor)


@needs_gpu
@pytest.mark.parametrize("device", ["cuda"])
def test_bound_cuda_tensors_follow_the_callers_stream(session):
    torch = pytest.importorskip("torch")
    stream = torch.cuda.Stream()
    made = session(LINEAR, user_compute_stream=stream.cuda_stream)
    source, x, y = torch.tensor(X).cuda(), torch.zeros(2, 3).cuda(), torch.zeros(2, 2).cuda()
    binding = made.io_binding()
    binding.bind_input("x", "cuda", 0, np.float32, x.shape, x.data_ptr())
    binding.bind_output("y", "cuda", 0, np.float32, y.shape, y.data_ptr())
    for factor in (1, 2, 3):
        with torch.cuda.stream(stream):
            torch.cuda._sleep(20_000_000)  # so a run that does not wait reads the old x
            torch.mul(source, factor, out=x)
        made.run_with_iobinding(binding)
        np.testing.assert_array_equal(y.cpu(), Y * factor)
