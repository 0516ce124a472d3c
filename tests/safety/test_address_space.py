"""An arena reserves addresses for what it needs, and not for a whole card."""

from pathlib import Path

from engine.binding import Runner
from engine.checks import assert_all_close
from engine.machine import needs_gpu
from engine.nets import F32, Input, Net
from toolkit.binding import Binding, Pool, device_named

MB = 1 << 20
MANY = 2500  # a process's addresses hold 1,650 cards of 80 GB
# Unfused, its temporary is as large as its input.
SUMS = Net("t = Abs(x) y = ReduceSum<keepdims = 0>(t, axes)", x=Input(F32, ("rows", 256)), axes=[1])
ROWS_IN_A_MB = MB // (256 * 4)


@needs_gpu
def test_thousands_of_runners_and_bindings(load_on):
    model = load_on("cuda", SUMS, fuse=False)
    request = SUMS.request(rows=3)
    wanted = SUMS.expected(request)
    runners = [Runner(model) for _ in range(4 * MANY)]
    for runner in runners[:MANY]:
        assert_all_close(runner.run(request), wanted)
    x = Pool(device_named("cuda")).put(request["x"])
    for binding in [Binding(model, [x]) for _ in range(MANY)]:
        assert_all_close([binding.run()], wanted)


@needs_gpu
def test_older_graphs_work_after_the_arena_has_outgrown_its_addresses(load_on):
    model = load_on("cuda", SUMS, fuse=False)
    runner = Runner(model)
    requests = [SUMS.request(rows=megabytes * ROWS_IN_A_MB) for megabytes in (1, 9, 300)]
    wanted = list(map(SUMS.expected, requests))
    for request, results in zip(requests, wanted, strict=True):
        runner.prepare(request)
        assert_all_close(runner.run(request), results)
    before = model.counters()
    assert before["arena_bytes"] > 600 * MB  # with the input's buffer
    for index in (0, 2, 1, 0):
        assert_all_close(runner.run(requests[index]), wanted[index])
    assert model.counters()["graph_builds"] == before["graph_builds"]


WITH_A_FAKE_DRIVER = """
import ctypes
def count(name):
    return ctypes.c_long.in_dll(ctypes.CDLL("libcuda.so.1"), f"fake_{name}").value
def prepare(runner, megabytes):
    runner.prepare({"x": reprise.Shape((1024 * megabytes, 256))})
model = reprise.Model("model.onnx", "cuda", fuse=False)
"""


def test_thousands_of_arenas_fit(fake, python):
    Path("model.onnx").write_bytes(SUMS.file())
    program = f"""
runners = [reprise._core.Runner(model._loaded) for _ in range({MANY})]
assert count("reserved_bytes") == 0
for runner in runners:
    prepare(runner, 1)
assert count("pieces") == len(runners)
"""
    python(WITH_A_FAKE_DRIVER + program)


def test_growth_keeps_the_older_addresses_and_takes_no_memory_twice(fake, python):
    Path("model.onnx").write_bytes(SUMS.file())
    program = """
runner = reprise._core.Runner(model._loaded)
for megabytes in (2, 10, 300, 310, 5000):
    prepare(runner, megabytes)
    assert model.counters.arena_bytes >> 20 == megabytes
assert (count("unmappings"), count("mapped_bytes") >> 20) == (0, 10 + 310 + 5000)
for call in ("cuMemCreate", "cuMemAddressReserve", "cuMemMap", "cuMemSetAccess"):
    os.environ["FAKE_FAILURE"] = f"{call}=2"
    try:
        prepare(runner, 30000)
        sys.exit(f"{call} did not fail")
    except reprise.OutOfMemoryError:
        assert (model.counters.arena_bytes >> 20, count("pieces")) == (5000, 5)
del os.environ["FAKE_FAILURE"]
prepare(runner, 30000)
del runner
assert [count(name) for name in ("reserved_bytes", "mapped_bytes", "pieces")] == [0, 0, 0]
"""
    python(WITH_A_FAKE_DRIVER + program)
