"""The memory limit, eviction, and allocations that fail."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from cli.support import infer, refusal
from engine.binding import Buffer, RepriseError, Runner, Status, lib
from engine.checks import assert_all_close, fails_with
from engine.machine import needs_gpu
from engine.nets import F32, I64, Input, Net, Weight, integers
from engine.samples import CENTRE

MB = 1 << 20
ROWS_IN_A_MB = MB // (24 * 4)
POOL_BYTES = 8  # the counter
# Each value of `size` makes a variant, with a table of its own.
TABLES = Net(
    "whole = Slice(w, zero, size) table = Sin(whole) y = Add(x, table)",
    x=Input(F32, (1,)),
    size=Input(I64, (1,)),
    w=Weight(F32, (MB // 4,)),
    zero=[0],
)


def used_bytes(model):
    return lib.rp_model_counter(model.handle, POOL_BYTES)


def assert_serves(runner, net, request):
    assert_all_close(runner.run(request), net.expected(request))


def misaligned(x):
    """So that the CPU device too has to copy it."""
    return np.frombuffer(bytes(4) + x.tobytes(), F32, offset=4)


def table_request(size):
    return {"x": np.ones(1, F32), "size": np.int64([size])}


def test_a_request_beyond_the_limit_fails_alone_and_keeps_nothing(load):
    model = load(CENTRE, memory_limit="16MiB")
    runner = Runner(model)
    for megabytes in (9, 15, 40):
        with fails_with(Status.OUT_OF_MEMORY, f"limit of {16 * MB}"):
            runner.run(CENTRE.request(rows=megabytes * ROWS_IN_A_MB * 2))
        assert used_bytes(model) < MB
        assert_serves(runner, CENTRE, CENTRE.request(rows=3 * ROWS_IN_A_MB))


def test_earlier_requests_make_room_for_a_later_one(load):
    """Either output fits, but the runner's memory for the two does not."""
    net = Net("y = Neg(a) z = Neg(b)", "y z", a=Input(F32, ("n",)), b=Input(F32, ("m",)))
    model = load(net, memory_limit="30MiB")
    runner, many = Runner(model), 10 * MB // 4
    for n, m in [(many, 2), (2, many), (many + 9, 2), (2 * many // 3, 2 * many // 3)]:
        request = net.request(n=n, m=m)
        assert_all_close(runner.run([*map(misaligned, request.values())]), net.expected(request))
        assert used_bytes(model) <= 30 * MB


def test_making_room_spares_prepared_shapes(load):
    model = load(CENTRE, memory_limit="8MiB")
    runner, request = Runner(model), CENTRE.request(rows=1000)
    runner.prepare(request)
    with fails_with(Status.OUT_OF_MEMORY):
        runner.run(CENTRE.request(rows=9 * ROWS_IN_A_MB))
    builds = model.counters()["graph_builds"]
    assert_serves(runner, CENTRE, request)
    assert model.counters()["graph_builds"] == builds


def test_making_room_spares_an_output_that_is_passed_back(load):
    net = Net("y = Concat<axis = 0>(x, x)", x=Input(F32, ("n",)))
    runner, x = Runner(load(net, memory_limit="40MiB")), net.request(n=6 * MB // 4)["x"]
    lent = runner.run_into([misaligned(x)])
    np.testing.assert_array_equal(runner.run(lent)[0], np.tile(x, 4))


def test_variants_and_their_constants_make_room_under_a_limit(load):
    model = load(TABLES, memory_limit="8MiB")
    runner = Runner(model)
    for turn in range(24):
        assert_serves(runner, TABLES, table_request(MB // 4 - turn % 12))
        assert model.counters()["weight_bytes"] <= used_bytes(model) <= 8 * MB


def test_variants_are_evicted_without_a_limit(load_on):
    model = load_on("cpu", TABLES)

    def visit(size):
        Runner(model).run(table_request(size))
        return model.counters()

    held = [visit(1000 + turn)["weight_bytes"] for turn in range(200)]
    assert max(held) <= 65 * 1200 * 4
    assert visit(1199)["lowerings"] == 200
    assert visit(1000)["lowerings"] == 201


@needs_gpu
def test_kernels_are_evicted_but_not_from_under_a_graph(load_on):
    """Each length needs a kernel of its own, and no disk remembers any."""
    net = Net(
        "part = Slice(x, zero, size) y = Softmax(part)",
        x=Input(F32, (999,)),
        size=Input(I64, (1,)),
        zero=[0],
    )
    model = load_on("cuda", net, cache_dir="")

    def visit(size, runner=None):
        request = {"x": np.linspace(0, 1, 999, dtype=F32), "size": np.int64([size])}
        assert_serves(runner or Runner(model), net, request)

    def compilations_for(size, runner=None):
        before = model.counters()["compilations"]
        visit(size, runner)
        return model.counters()["compilations"] - before

    lasting = Runner(model)
    assert compilations_for(100, lasting) > 0 and compilations_for(101) > 0
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(visit, range(200, 500)))
    assert compilations_for(100, lasting) == compilations_for(499) == 0
    assert compilations_for(101) > 0


def test_weights_beyond_the_limit(load):
    net = Net("y = Add(x, w)", x=Input(F32, (1,)), w=Weight(F32, (MB,)))
    model = load(net, memory_limit="3MiB")
    with fails_with(Status.OUT_OF_MEMORY, "limit"):
        Runner(model).prepare([Buffer(F32, (1,))])
    assert used_bytes(model) == 0


def test_each_device_allocation_fails_in_turn(load):
    """The caller takes all the room but a part, which grows until the request fits."""
    model, request = load(CENTRE, memory_limit="24MiB"), CENTRE.request(rows=2 * ROWS_IN_A_MB)
    assert_serves(Runner(model), CENTRE, request)
    weights, causes = used_bytes(model), set()
    for room in range(0, 12 * MB, MB // 16):
        ballast = model.allocate(24 * MB - weights - room)
        runner = Runner(model)
        try:
            assert_serves(runner, CENTRE, request)
            break
        except RepriseError as error:
            assert error.status == Status.OUT_OF_MEMORY
            causes.add(str(error).partition(" more bytes")[0])
        lib.rp_memory_free(model.handle, ballast)
        assert_serves(runner, CENTRE, request)
        runner.release()
        assert used_bytes(model) == weights
    else:
        pytest.fail("the request never fitted")
    assert len(causes) >= 2  # the arena and an output, at least


@pytest.mark.parametrize(
    ("limit", "bytes_meant"),
    [("1000", 1000), ("2K", 2048), ("3kB", 3000), ("1.5MiB", 3 * MB // 2), ("0.002 GB", 2000000)],
)
def test_spellings_of_the_limit(load_on, limit, bytes_meant):
    model = load_on("cpu", CENTRE, memory_limit=limit)
    model.allocate(bytes_meant)
    with fails_with(Status.OUT_OF_MEMORY):
        model.allocate(1)


@pytest.mark.parametrize("limit", ["", "-1", "MB", "1X", "nan", "1e30", "0.5"])
def test_a_bad_limit(load_on, limit):
    with fails_with(Status.INVALID_ARGUMENT, "memory_limit"):
        load_on("cpu", CENTRE, memory_limit=limit)


def test_the_flag(tmp_path, device, kernel_cache):
    (tmp_path / "model.onnx").write_bytes(CENTRE.file())
    bench = ["bench", tmp_path / "model.onnx", "--device", device, "--cache-dir", kernel_cache]
    bench += ["--duration", 0, "--memory-limit", "8M", "--shapes"]
    infer(*bench, "x:100x24")
    assert "limit" in refusal(*bench, "x:100000x24")


@pytest.mark.parametrize(("megabytes", "is_folded"), [(8, True), (32, False)])
def test_a_constant_far_larger_than_its_sources_is_not_kept(load, megabytes, is_folded):
    net = Net(
        "wide = Expand(w, shape) table = Softmax(wide) y = Gather(table, row)",
        row=Input(I64, (1,), integers(0, 9)),
        w=Weight(F32, (256,)),
        shape=[megabytes * MB // 1024, 256],
    )
    model, request = load(net), net.request()
    assert_all_close(Runner(model).run(request), net.expected(request))
    assert (model.counters()["weight_bytes"] >= megabytes * MB) == is_folded
