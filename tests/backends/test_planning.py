"""Which problems an external kernel is offered, and when it is chosen. These need no GPU."""

import re

import pytest

from engine.binding import Buffer
from engine.checks import kernels
from engine.kernel_cases.attention import written_out
from engine.kernel_cases.conv import conv
from engine.nets import BF16, F16, Input, Net, matrix

from .support import entry, hollow_cubin, linear, parameters, write_manifest


@pytest.fixture
def planned(load_on, tmp_path):
    """The launches of a net's plan, beside a manifest of one kernel."""

    def plan(net, kernel, target="sm_90", m=33, cubin=None, **options):
        manifest = write_manifest(tmp_path, kernel, cubin=cubin)
        model = load_on("cpu", net, **{"manifest": manifest, "backends": "external"} | options)
        request = {
            name: Buffer(given.dtype, tuple(m if dim == "m" else dim for dim in given.shape))
            for name, given in net.inputs.items()
        }
        return kernels(model.plan(request, target))

    return plan


def uses_mine(launches):
    return any(name.startswith("external/mine@") for name in launches)


@pytest.mark.parametrize("n", [40, 41], ids=["beside_ours", "beside_the_library_alone"])
def test_it_runs_untuned_only_if_it_is_named(planned, n):
    net = linear(n=n)
    assert uses_mine(planned(net, entry()))
    assert uses_mine(planned(net, entry(), backends="external/mine"))
    for others in ("", "cudnn", "reprise", "external/yours"):
        assert not uses_mine(planned(net, entry(), backends=others))


@pytest.mark.parametrize(
    ("requires", "admitted"),
    [
        ({"k": {"multiple_of": 8}, "m": {"at_least": 33, "at_most": 33}}, True),
        ({"k": {"multiple_of": 64}}, False),
        ({"m": {"at_least": 34}}, False),
        ({"n": {"at_most": 39}}, False),
    ],
)
def test_bounds(planned, requires, admitted):
    assert uses_mine(planned(linear(), entry(requires=requires))) == admitted


def test_dtype_and_architecture_must_match(planned):
    assert not uses_mine(planned(linear(dtype=BF16), entry()))
    assert uses_mine(planned(linear(dtype=BF16), entry(dtype="bfloat16")))
    assert not uses_mine(planned(linear(), entry(), "sm_80"))
    assert uses_mine(planned(linear(), entry(architecture=80), "sm_80"))
    assert not uses_mine(planned(linear(), entry(), portable=True))


def test_sizes_must_fit_the_grid_and_the_parameters(planned):
    tall = entry(grid=[[], [{"size": "m", "per_block": 1}]])
    assert uses_mine(planned(linear(), tall, m=65535))
    assert not uses_mine(planned(linear(), tall, m=65536))
    assert uses_mine(planned(linear(), entry(), m=2**31 - 1))
    assert not uses_mine(planned(linear(), entry(), m=2**31))


@pytest.mark.parametrize(
    ("start", "integers", "admitted"),
    [(0, "m n k", False), (8, "m n k a_pitch", True), (4, "m n k a_pitch", False)],
)
def test_a_view_needs_a_pitch_and_an_aligned_start(planned, start, integers, admitted):
    net = Net(
        "part = Slice(x, start, end, axis) y = MatMul(part, w)",
        x=Input(F16, ("m", 96)),
        w=matrix(F16, 64, 40),
        start=[start],
        end=[start + 64],
        axis=[1],
    )
    assert uses_mine(planned(net, entry(parameters=parameters("a b out", integers)))) == admitted


@pytest.mark.parametrize(
    ("pointers", "integers", "maps"),
    [("", "", 1), ("bias", "relu", 1), ("bias residual", "", 1), ("bias residual", "relu", 0)],
)
def test_what_it_cannot_fuse_becomes_a_map(planned, pointers, integers, maps):
    net = linear("q = Add(p, bias) r = Add(q, other) y = Relu(r)")
    kernel = entry(parameters=parameters(f"a b out {pointers}", f"m n k {integers}"))
    copies = 3  # of the caller's two inputs and one output
    assert planned(net, kernel).count("reprise/map") == copies + maps


def test_a_convolution_needs_all_its_geometry_to_be_heard(planned):
    def kernel(integers, **requires):
        listed = parameters("x w out", f"window_height window_width {integers}")
        return entry(primitive="conv", parameters=listed, grid=[[]], requires=requires)

    net = conv(F16, (2, 16, 9, 9), (8, 16, 3, 3), "dilations = [2, 1]")
    assert not uses_mine(planned(net, kernel("dilation_x")))
    assert uses_mine(planned(net, kernel("dilation_y")))
    assert uses_mine(planned(net, kernel("", dilation_y={"at_least": 2, "at_most": 2})))


def attention(pointers="q k v out", integers=""):
    strides = " ".join(f"{x}_{axis}_stride" for x in "qkv" for axis in ("batch", "head", "row"))
    scale = {"type": "float32", "value": "scale"}
    listed = [*parameters(pointers, f"{strides} {integers}"), scale]
    return entry(primitive="attention", parameters=listed, grid=[[]])


def test_attention_with_a_mask_needs_a_kernel_that_takes_one(planned):
    masked = written_out(F16, 64, Input(F16, (2, 1, 1, 150)))
    of_bias = "bias_bytes bias_batch_stride bias_key_stride"
    assert uses_mine(planned(written_out(F16, 64), attention()))
    assert not uses_mine(planned(masked, attention("q k v out", of_bias)))
    assert not uses_mine(planned(masked, attention("q k v out bias")))
    assert uses_mine(planned(masked, attention("q k v out bias", of_bias)))


def test_attention_that_zeroes_nans_needs_a_kernel_that_does(planned):
    guarded = written_out(F16, 64, nan_guard=True)
    assert not uses_mine(planned(guarded, attention(integers="zero_masked_rows")))
    assert uses_mine(planned(guarded, attention(integers="zero_masked_rows zero_nan_rows")))


def test_a_changed_kernel_has_a_new_name_and_so_no_tuning_result(planned):
    def name(kernel, cubin=None):
        return re.search(r"mine@\w+", " ".join(planned(linear(), kernel, cubin=cubin)))[0]

    assert name(entry()) == name(entry())
    assert name(entry()) != name(entry(threads=256))
    assert name(entry()) != name(entry(), hollow_cubin(code=bytes(32)))
