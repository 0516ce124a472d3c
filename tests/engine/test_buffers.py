import numpy as np
import pytest

from .binding import DEVICE, HOST, Buffer, Runner, Status, Tensor, as_tensors, lib
from .checks import assert_all_close, assert_right, fails_with
from .nets import BOOL, F16, F32, Input, Net, matrix
from .samples import CENTRE, DIFFERENCE, LINEAR

# Its input is read through a tensor map on Hopper, which holds the address.
HALF_LINEAR = Net("y = MatMul(x, w)", x=Input(F16, ("rows", 24)), w=matrix(F16, 24, 16))
NETS = {"own_kernels": CENTRE, "library": LINEAR, "tensor_map": HALF_LINEAR}
each_net = pytest.mark.parametrize("net", NETS.values(), ids=NETS)
each_memory = pytest.mark.parametrize("memory", [HOST, DEVICE], ids=["host", "device"])


class Placer:
    """Copies arrays to fresh buffers of one kind, `offset` bytes past an aligned address."""

    def __init__(self, model, memory, offset=0):
        self.model, self.memory, self.offset = model, memory, offset
        self.host_blocks = []

    def __call__(self, array):
        if self.memory == DEVICE:
            return self.model.upload(array, self.offset)
        block = np.empty(array.nbytes + 128, np.uint8)
        self.host_blocks.append(block)
        placed = np.ndarray(array.shape, array.dtype, block, -block.ctypes.data % 64 + self.offset)
        placed[...] = array
        return Buffer(array.dtype, array.shape, placed.ctypes.data)


def blanks(runner, request):
    return [np.full(out.shape, np.nan, out.dtype) for out in runner.output_shapes(request)]


@each_net
@each_memory
@pytest.mark.parametrize("offset", [0, 4, 16])
def test_new_buffers_for_each_request(load, net, memory, offset):
    model = load(net)
    runner, place = Runner(model), Placer(model, memory, offset)
    requests = [net.request(seed, rows=9) for seed in range(3)]
    results = [
        runner.run_into([place(request["x"])], list(map(place, blanks(runner, request))))
        for request in requests
    ]
    for request, outputs in zip(requests, results, strict=True):
        assert_all_close(list(map(model.read, outputs)), net.expected(request), slack=1)
    assert model.counters()["graph_builds"] == 1


@each_net
@each_memory
def test_the_same_buffer_with_new_contents(load, net, memory):
    model = load(net)
    runner = Runner(model)
    x = Placer(model, memory)(net.request(rows=9)["x"])
    for seed in range(3):
        request = net.request(seed, rows=9)
        array = request["x"]
        lib.rp_memory_copy(model.handle, x.address, memory, array.ctypes.data, HOST, array.nbytes)
        assert_all_close(runner.run([x]), net.expected(request), slack=1)
        np.testing.assert_array_equal(model.read(x), array)


@each_memory
def test_a_repeated_request_allocates_nothing(load, memory):
    model = load(CENTRE)
    runner, place = Runner(model), Placer(model, memory)
    borrowed = [Buffer(F32, (), None, memory)] * 2
    first = runner.run_into([place(CENTRE.request(rows=50)["x"])], borrowed)
    before = model.counters()
    for seed in range(1, 4):
        request = CENTRE.request(seed, rows=50)
        assert runner.run_into([place(request["x"])], borrowed) == first
        assert_all_close(list(map(model.read, first)), CENTRE.expected(request))
    assert model.counters() == before | {"replays": 4}


def test_a_released_runner_gives_its_memory_back(load):
    model = load(CENTRE)
    runner = Runner(model)
    runner.run(CENTRE.request(rows=50))
    assert model.counters()["arena_bytes"] > 0
    runner.release()
    assert model.counters()["arena_bytes"] == 0


def test_bytes_is_a_capacity_only_for_the_callers_own_outputs(load):
    runner, request = Runner(load(CENTRE)), CENTRE.request(rows=2)
    roomy = np.full(100, 7, F32)
    outputs, count = as_tensors([roomy, Buffer(F32, (1000,))])
    lib.rp_runner_run(runner.handle, *as_tensors(request), outputs, count)
    assert [(out.name, out.bytes) for out in outputs] == [(b"y", 400), (b"peak", 8)]
    assert_all_close([roomy[:48].reshape(2, 24)], CENTRE.expected(request)[:1])
    assert (roomy[48:] == 7).all()


def test_an_output_that_is_too_small_is_left_alone(load):
    runner, small = Runner(load(DIFFERENCE)), np.full(3, 7, F32)
    with fails_with(Status.BAD_REQUEST, "needs 16 bytes, but its buffer has 12"):
        runner.run_into(DIFFERENCE.request(n=4, m=4), [small])
    assert (small == 7).all()


def test_an_output_may_not_overlap_another_buffer(load):
    model = load(CENTRE)
    runner, x = Runner(model), model.upload(CENTRE.request(rows=4)["x"])
    y, peak = map(model.upload, blanks(runner, [x]))
    with fails_with(Status.BAD_REQUEST, "'y' overlaps 'x'"):
        runner.run_into([x], [x, peak])
    with fails_with(Status.BAD_REQUEST, "'peak' overlaps 'y'"):
        runner.run_into([x], [y, y])


@each_memory
def test_a_borrowed_output_outlives_the_request_that_outgrows_it(load, memory):
    net = Net("y = Concat<axis = 0>(x, x)", x=Input(F32, ("n",)))
    model, x = load(net), net.request(n=1 << 16)["x"]
    runner, y = Runner(model), x
    for _ in range(3):
        (y,) = runner.run_into([y], [Buffer(F32, (), None, memory)])
    np.testing.assert_array_equal(model.read(y), np.tile(x, 8))


def test_a_callers_boolean_may_be_any_byte(load):
    flags = Input(BOOL, (8,))
    net = Net("y = And(a, b) n = Not(a) z = Cast<to = 1>(a)", "y n z", a=flags, b=flags)
    a, b = (np.uint8(bytes_ * 2).view(BOOL) for bytes_ in ([0, 1, 2, 255], [4, 2, 1, 0]))
    results = [result.astype(F32)[:4].tolist() for result in Runner(load(net)).run([a, b])]
    assert results == [[0, 1, 1, 0], [1, 0, 0, 0], [0, 1, 1, 1]]


def test_one_buffer_for_two_inputs(load):
    model = load(DIFFERENCE)
    runner, ones = Runner(model), model.upload(np.ones(5, F32))
    assert runner.run([ones, ones])[0].tolist() == [0] * 5
    assert runner.run([ones, model.upload(np.zeros(5, F32))])[0].tolist() == [1] * 5


def test_outputs_that_are_inputs_constants_or_each_other(load):
    net = Net(
        "a = Identity(x) b = Identity(w) c = Neg(x) d = Identity(c) e = Shape(x) f = Abs(c)",
        "a b c d e f",
        x=Input(F32, ("n",)),
        w=np.float32([1, 2, 3]),
    )
    model = load(net)
    for length in (4, 9):
        assert_right(model, net, net.request(n=length))


def test_an_output_that_reshapes_a_view_which_must_be_copied(load):
    net = Net(
        "t = Transpose(x) y = Reshape(t, shape) z = Flatten<axis = 0>(y)",
        "y z",
        x=Input(F32, (2, 3)),
        shape=[2, 3],
    )
    assert_right(load(net), net, net.request())


def test_inputs_go_by_name_or_by_position(load):
    runner, request = Runner(load(DIFFERENCE)), DIFFERENCE.request(n=4, m=4)
    a, b = request.values()
    for inputs in ([a, b], {"b": b, "a": a}, {None: a, "b": b}):
        assert_all_close(runner.run(inputs), [a - b])


def test_the_output_count_must_be_the_models(load):
    runner = Runner(load(CENTRE))
    with fails_with(Status.INVALID_ARGUMENT, "2 outputs, but 1"):
        lib.rp_runner_run(runner.handle, *as_tensors(CENTRE.request(rows=2)), (Tensor * 1)(), 1)
