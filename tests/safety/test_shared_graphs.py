"""The host's side of new shapes on a GPU, with a fake driver."""

from pathlib import Path

from engine.nets import F32, Input, Net

START = """
import ctypes, time
def count(name):
    return ctypes.c_long.in_dll(ctypes.CDLL("libcuda.so.1"), f"fake_{name}").value
model = reprise.Model("model.onnx", "cuda")
def run(n):
    model.run({"x": np.zeros(n, "f")}, as_numpy=True)
"""
NEGATIVE = Net("y = Neg(x)", x=Input(F32, ("n",)))


def test_new_shapes_patch_one_graph(fake, python):
    Path("model.onnx").write_bytes(NEGATIVE.file())
    program = """
for n in range(100_000, 130_000, 250):
    run(n)
    assert count("patched_blocks") == -(-n // 256), n
assert model.counters.graph_builds <= 4 and model.counters.compilations <= 1, model.counters
"""
    python(START + program)


def test_a_frequent_shape_gets_its_own_graph(fake, python):
    Path("model.onnx").write_bytes(NEGATIVE.file())
    program = """
run(100_000)
for _ in range(100):
    run(100_001)
    time.sleep(0.002)
assert model.counters.graph_builds == 3, model.counters
"""
    python(START + program)


def test_a_failed_patch_fails_one_request(fake, python):
    Path("model.onnx").write_bytes(NEGATIVE.file())
    program = """
import pytest
run(100_000)
os.environ["FAKE_FAILURE"] = "cuGraphExecKernelNodeSetParams=1"
with pytest.raises(reprise.Error, match="SetParams"):
    run(101_000)
del os.environ["FAKE_FAILURE"]
ctypes.c_long.in_dll(ctypes.CDLL("libcuda.so.1"), "fake_patched_blocks").value = 0
run(101_000)
assert count("patched_blocks") == 395
"""
    python(START + program)


def test_pinned_memory_is_bounded(fake, python):
    Path("model.onnx").write_bytes(NEGATIVE.file())
    program = """
run(1000)
assert count("pinned_bytes") < 4096
for n in (100_000, 3_000_000, 20_000_000):
    run(n)
assert 4096 < count("pinned_bytes") < 9 << 20
"""
    python(START + program)


def test_runners_end_while_graphs_are_being_built(fake, python):
    Path("model.onnx").write_bytes(NEGATIVE.file())
    fake(call_us=200)
    program = """
for turn in range(5):
    runner = reprise._core.Runner(model._loaded)
    for n in (1000, 5000, 90_000):
        runner.run({"x": np.zeros(n, "f")}, None, True)
"""
    python(START + program)
