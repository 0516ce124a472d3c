import numpy as np
import pytest

from .binding import Buffer, Runner, Status
from .checks import assert_all_close, fails_with
from .nets import F16, F32, I64, Input, Net, Weight, matrix, scalar
from .samples import CENTRE, DIFFERENCE, RESHAPE


def work_after(runner, net, request):
    """Checks the request's results, and gives the lowerings and graph builds so far."""
    assert_all_close(runner.run(request), net.expected(request))
    counters = runner.model.counters()
    return counters["lowerings"], counters["graph_builds"]


def test_a_then_b_then_a(load, device):
    # By default a GPU serves B from the graph of A: see test_new_shapes.py.
    runner = Runner(load(CENTRE, deterministic=device != "cpu"))
    assert work_after(runner, CENTRE, CENTRE.request(rows=5)) == (1, 1)
    first = runner.model.counters()
    assert work_after(runner, CENTRE, CENTRE.request(rows=70001)) == (1, 2)
    assert work_after(runner, CENTRE, CENTRE.request(seed=1, rows=5)) == (1, 2)
    last = runner.model.counters()
    assert (first["replays"], last["replays"]) == (1, 3)
    assert last["arena_bytes"] > first["arena_bytes"] > 0
    assert last["weight_bytes"] == first["weight_bytes"] > 0
    assert last["compilations"] == first["compilations"]


def test_a_failed_guard_lowers_again_and_the_old_variant_stays(load):
    runner = Runner(load(DIFFERENCE))
    steps = [((4, 4), 1), ((6, 6), 1), ((6, 1), 2), ((9, 1), 2), ((1, 5), 3), ((7, 7), 3)]
    for (n, m), lowerings in steps:
        assert work_after(runner, DIFFERENCE, DIFFERENCE.request(n=n, m=m))[0] == lowerings


def test_a_slice_that_starts_to_clamp(load):
    net = Net("y = Slice(x, starts, ends)", x=Input(F32, ("n",)), starts=[2], ends=[8])
    runner = Runner(load(net))
    for length in (20, 8, 7, 3, 2, 1, 0, 30):
        work_after(runner, net, net.request(n=length))
    assert 1 < runner.model.counters()["lowerings"] < 8


def test_variants_share_their_weights(load):
    net = Net(
        "p = MatMul(x, w) y = Add(p, other)",
        x=Input(F32, ("n", 64)),
        w=matrix(F32, 64, 48),
        other=Input(F32, ("m", 48)),
    )
    runner = Runner(load(net))
    for n, m in [(3, 3), (3, 1), (1, 3)]:
        lowerings, _ = work_after(runner, net, net.request(n=n, m=m))
        assert runner.model.counters()["weight_bytes"] == 64 * 48 * 4
    assert lowerings == 3


def test_shape_arithmetic_follows_the_request_without_a_launch(load):
    net = Net(
        "s = Shape(x) a = Gather(s, first) b = Gather(s, second) n = Mul(a, b) "
        "flat = Concat<axis = 0>(n, rest) r = Reshape(x, flat) y = Relu(r)",
        x=Input(F32, ("a", "b", 4)),
        first=[0],
        second=[1],
        rest=[-1],
    )
    runner = Runner(load(net))
    for a, b in [(2, 3), (5, 2), (3, 3)]:
        assert work_after(runner, net, net.request(a=a, b=b))[0] == 1
        assert len(runner.model.plan(net.request(a=a, b=b))["launches"]) == 1


def test_empty_requests_among_others(load):
    runner = Runner(load(CENTRE))
    for rows in (0, 3, 0, 1):
        work_after(runner, CENTRE, CENTRE.request(rows=rows))
    assert [output.shape for output in runner.run(CENTRE.request(rows=0))] == [(0, 24), (0,)]


def test_an_input_of_any_rank(load):
    net = Net("y = Neg(x)", x=Input(F32, None))
    runner = Runner(load(net))
    for shape in [(6,), (2, 3), (), (3, 2), (1, 6, 1)]:
        x = np.full(shape, 2, F32)
        np.testing.assert_array_equal(runner.run([x])[0], -x, strict=True)


@pytest.mark.parametrize("on_device", [False, True])
def test_a_shape_input_is_guarded_by_value(load, on_device):
    model = load(RESHAPE)
    runner, request = Runner(model), RESHAPE.request()
    shape = model.upload(request["shape"]) if on_device else request["shape"]
    for values, lowerings in [([4, 6], 1), ([2, 12], 2), ([4, 6], 2), ([-1, 3], 3)]:
        request["shape"][:] = values
        if on_device:
            model.write(shape.address, request["shape"])
        assert_all_close(runner.run(request | {"shape": shape}), RESHAPE.expected(request))
        assert model.counters()["lowerings"] == lowerings


def test_a_float_that_decides_a_shape(load):
    net = Net(
        "y = Range(start, limit, step)",
        start=scalar(F32, 0),
        limit=Input(F32, ()),
        step=scalar(F32, 0.5),
    )
    runner = Runner(load(net))
    for limit in (2, 3.2, 2):
        (y,) = runner.run([scalar(F32, limit)])
        assert y.tolist() == np.arange(0, limit, 0.5).tolist()


@pytest.mark.parametrize("after_a_request", [False, True])
def test_a_shape_input_needs_its_data_even_to_prepare(load, after_a_request):
    runner = Runner(load(RESHAPE))
    if after_a_request:
        runner.run(RESHAPE.request())
    with fails_with(Status.BAD_REQUEST, "'shape' decide a shape"):
        runner.prepare([Buffer(F32, (24,)), Buffer(I64, (2,))])


def test_output_shapes_are_known_before_any_run(load):
    runner = Runner(load(CENTRE))
    outputs = runner.output_shapes([Buffer(F32, (7, 24))])
    assert [(output.dtype, output.shape) for output in outputs] == [(F32, (7, 24)), (F32, (7,))]
    assert runner.model.counters()["replays"] == 0


def test_a_prepared_shape_leaves_no_work_for_its_request(load):
    runner = Runner(load(CENTRE))
    runner.prepare([Buffer(F32, (7, 24))])
    compilations = runner.model.counters()["compilations"]
    assert work_after(runner, CENTRE, CENTRE.request(rows=7)) == (1, 1)
    assert runner.model.counters()["compilations"] == compilations


def test_strict_mode_refuses_what_was_not_prepared(load):
    runner = Runner(load(CENTRE, strict_shapes=True))
    runner.prepare([Buffer(F32, (7, 24))])
    for refused in (runner.run, runner.output_shapes):
        with fails_with(Status.NOT_PREPARED, "x:8x24"):
            refused(CENTRE.request(rows=8))
    with fails_with(Status.NOT_PREPARED):
        Runner(runner.model).run(CENTRE.request(rows=7))
    assert work_after(runner, CENTRE, CENTRE.request(rows=7)) == (1, 1)


def test_strict_mode_covers_shape_inputs(load):
    runner, request = Runner(load(RESHAPE, strict_shapes=True)), RESHAPE.request()
    runner.prepare(request)
    with fails_with(Status.NOT_PREPARED):
        runner.run(request | {"shape": np.int64([2, 12])})
    assert work_after(runner, RESHAPE, request) == (1, 1)


def test_endless_shapes_push_out_old_graphs_but_not_prepared_ones(load, device):
    # By default a GPU would share a few graphs among them all.
    runner = Runner(load(DIFFERENCE, deterministic=device != "cpu"))
    runner.prepare(DIFFERENCE.request(n=2, m=2))
    for length in range(3, 603):
        runner.run([np.ones(length, F32)] * 2)
    assert work_after(runner, DIFFERENCE, DIFFERENCE.request(n=2, m=2)) == (1, 601)
    assert work_after(runner, DIFFERENCE, DIFFERENCE.request(n=3, m=3)) == (1, 602)


def test_a_new_size_is_right_before_and_after_its_best_kernel_arrives(load):
    net = Net(
        "p = MatMul(x, w) y = Add(p, bias)",
        x=Input(F16, ("rows", 128)),
        w=matrix(F16, 128, 256),
        bias=Weight(F16, (256,)),
    )
    runner = Runner(load(net))
    large = net.request(rows=9001)
    work_after(runner, net, net.request(rows=9))
    work_after(runner, net, large)
    runner.prepare(large)
    assert work_after(runner, net, large)[0] == 1
