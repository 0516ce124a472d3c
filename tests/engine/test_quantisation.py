"""Which quantised patterns are multiplied as codes, and what that leaves to launch."""

import numpy as np
import pytest

from . import rules
from .binding import Runner
from .checks import primitives
from .encoders import WIDTH, awkward_mask, encoder, with_mask
from .kernel_cases import quantised
from .kernel_cases.quantised import ENDS, I8, U8, any_code, powers_of_two
from .machine import needs_nvrtc
from .nets import F8, F16, F32, F64, Input, Net, Weight, matrix, scalar

RULES = {}
ON_CODES = "depth 48"


def rule_of(name, net):
    return rules.Rule(RULES, name, net.body, **net.tensors)


rule = rule_of("linear", quantised.linear(I8, F32, ("n",), 40, 24, zero=5))
rule.expect("pads_k", "map gemm", has=ON_CODES)
rule.expect(
    "quantised_result",
    "map gemm",
    (ENDS["plain"], ENDS["round_trip"]),
    has=ON_CODES,
    other=Input(F32, ("n", 24), quantised.eighths(2)),
)
rule.expect(
    "weights_quantised_in_the_file",
    "map gemm",
    ("v = De", "codes = QuantizeLinear<axis = 1>(real, w_scale, w_zero) v = De"),
    ("(w, ", "(codes, "),
    has=ON_CODES,
    real=matrix(F32, 40, 24),
)
rule.expect("one_scale", "map gemm", has=ON_CODES, w_scale=scalar(F32, 0.01), w_zero=scalar(I8, 0))
rule.expect(
    "asymmetric_weights", "map gemm gemm", has=ON_CODES, w_zero=Weight(I8, (24,), any_code(I8))
)
rule.expect(
    "scale_for_each_row",
    "map gemm",
    ("Linear(x", "Linear<axis = 0>(x"),
    ("Linear(c", "Linear<axis = 0>(c"),
    has=ON_CODES,
    x=Input(F32, (7, 40)),
    scale=Weight(F32, (7,), powers_of_two(-6, -3)),
    zero=Weight(I8, (7,), any_code(I8)),
)
ALONG_K = {"scale": Weight(F32, (40,), powers_of_two(-6, -3)), "zero": np.zeros(40, I8)}
rule.expect("scales_along_k", "map gemm", lacks=ON_CODES, **ALONG_K)
rule.expect(
    "weight_scales_along_k",
    "map gemm",
    ("axis = 1", "axis = 0"),
    lacks=ON_CODES,
    w_scale=ALONG_K["scale"],
    w_zero=ALONG_K["zero"],
)
rule.expect(
    "blocks",
    "map gemm",
    ("axis = 1", "axis = 0, block_size = 20"),
    lacks=ON_CODES,
    w_scale=Weight(F32, (2, 24), powers_of_two(-9, -6)),
    w_zero=np.zeros((2, 24), I8),
)
rule.expect("only_weights", "gemm", ("MatMul(a", "MatMul(x"), lacks=ON_CODES)
rule.expect("int16", "map gemm", lacks=ON_CODES, zero=scalar(np.int16, 5))
rule.expect("fp8_with_int8", "map gemm", lacks=ON_CODES, zero=scalar(F8, 0))
rule.expect(
    "changed_after", "map gemm", ("s = MatMul(a", "b = Abs(a) s = MatMul(b"), lacks=ON_CODES
)

rule = rule_of("blocks", quantised.in_blocks(quantised.linear(I8, F32, ("n",), 128, 24), 32))
rule.expect("scale_the_sums", "map gemm", has="block=32")
rule.expect("zero_point", "map gemm", has="block=32", zero=scalar(I8, -128))
rule.expect("asymmetric", "map gemm", lacks="block=", w_zero=Weight(I8, (4, 24), any_code(I8)))
rule.expect(
    "transposed",
    "map gemm",
    ("axis = 0", "axis = 1"),
    ("MatMul(a", "Gemm<transB = 1>(a"),
    has="block=32",
    w=Weight(I8, (24, 128), any_code(I8)),
    w_scale=Weight(F32, (24, 4), powers_of_two(-11, -8)),
    w_zero=np.zeros((24, 4), I8),
)
rule.expect(
    "along_n",
    "map gemm",
    ("axis = 0, block_size = 32", "axis = 1, block_size = 8"),
    lacks="block=",
    w_scale=Weight(F32, (128, 3), powers_of_two(-11, -8)),
    w_zero=np.zeros((128, 3), I8),
)
rule.expect(
    "last_is_short",
    "map gemm",
    lacks="block=",
    x=Input(F32, ("n", 112)),
    w=Weight(I8, (112, 24), any_code(I8)),
)

rule = rule_of("weights", quantised.only_weights(quantised.I4, 3, 256, 72, 32))
rule.expect("stay_packed", "gemv", has="bits=4 has_zeros=false")
rule.expect(
    "blocks_within_a_piece",
    "gemv",
    ("= 32", "= 16"),
    lacks="bits=",
    w_scale=Weight(F16, (16, 72), powers_of_two(-7, -4)),
    w_zero=np.zeros((16, 72), quantised.I4),
)

LESS_OFFSETS = "core; input2; sub"
AGAIN = "e = QuantizeLinear(p, step, out_zero) f = DequantizeLinear(e, step, out_zero)"
FILTERS = (16, 16, 3, 3)
rule = rule_of(
    "conv", quantised.conv(U8, F32, ("n", 16, 6, 5), FILTERS, "pads = [1, 1, 1, 1]", zero=9)
)
rule.expect("padding_is_the_zero_point", "map conv map", has=LESS_OFFSETS)
rule.expect("uneven_padding", "map conv map", ("1, 1, 1, 1", "0, 0, 1, 1"), has=LESS_OFFSETS)
rule.expect(
    "groups",
    "map conv map",
    ("pads", "group = 2, pads"),
    lacks=LESS_OFFSETS,
    w=Weight(I8, (16, 8, 3, 3), any_code(I8)),
)

rule.expect(
    "residual_is_read_as_codes",
    "map conv conv map",
    ("y = Relu(p)", f"{AGAIN} r = Conv<pads = [1, 1, 1, 1]>(f, v) y = Add(r, f)"),
    has="uint8 3x6x5x16",
)

PROJECTIONS = " ".join(
    f"i{k} = MatMulInteger(c, w{k}, zero) f{k} = Cast<to = 1>(i{k}) "
    f"s{k} = Mul(scale, t{k}) p{k} = Mul(f{k}, s{k})"
    for k in range(2)
)
rule = rules.Rule(
    RULES,
    "dynamic",
    f"c, scale, zero = DynamicQuantizeLinear(x) {PROJECTIONS} y = Concat<axis = 0>(p0, p1)",
    x=Input(F32, ("n", 48)),
    w0=Weight(I8, (48, 24), any_code(I8)),
    w1=Weight(I8, (48, 24), any_code(I8)),
    t0=scalar(F32, 0.01),
    t1=scalar(F32, 0.02),
)
rule.expect("siblings_merge", "quantise gemm map", lacks="float64")
rule.expect(
    "asymmetric_siblings_merge",
    "quantise gemm gemm map",
    ("w0, zero", "w0, zero, z0"),
    ("w1, zero", "w1, zero, z1"),
    z0=scalar(I8, -7),
    z1=scalar(I8, 100),
)
BY_COLUMN = Weight(F32, (24,))
rule.expect("by_column", "quantise gemm map", lacks="float64", t0=BY_COLUMN, t1=BY_COLUMN)

PROJECTIONS = " ".join(
    f"v{k} = DequantizeLinear(w{k}, t{k}) p{k} = MatMul(a, v{k}) "
    f"q{k} = QuantizeLinear(p{k}, step{k}, zero{k})"
    for k in range(2)
)
rule = rules.Rule(
    RULES,
    "static",
    f"{quantised.ROUND_TRIP} {PROJECTIONS} y = Concat<axis = 0>(q0, q1)",
    x=Input(F32, ("n", 48)),
    scale=scalar(F32, 2**-5),
    zero=scalar(I8, 0),
    **{f"w{k}": Weight(I8, (48, 24), any_code(I8)) for k in range(2)},
    **{f"t{k}": scalar(F32, 2.0 ** -(8 + k)) for k in range(2)},
    **{f"step{k}": scalar(F32, 2.0 ** -(4 + k)) for k in range(2)},
    **{f"zero{k}": scalar(I8, 3 + k) for k in range(2)},
)
rule.expect("siblings_merge", "map gemm map")

rule = rules.Rule(
    RULES,
    "requantised",
    "a = DequantizeLinear(x, scale, zero) t = Transpose<perm = [0, 1, 3, 2]>(a) "
    "y = QuantizeLinear(t, step, out_zero)",
    x=Input(I8, ("n", 8, 9, 7), any_code(I8)),
    scale=scalar(F32, 0.3),
    zero=scalar(I8, -5),
    step=scalar(F32, 0.3),
    out_zero=scalar(I8, -5),
)
POOL = ("Transpose<perm = [0, 1, 3, 2]>", "MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>")
FLOATS = ("DequantizeLinear(x, scale, zero)", "Neg(x)")
rule.expect("same_steps", "map", lacks="rint")
rule.expect("other_scale", "map", has="rint", step=scalar(F32, 0.47))
rule.expect("other_zero", "map", has="rint", out_zero=scalar(I8, 4))
rule.expect("other_dtype", "map", has="rint", zero=scalar(I8, 5), out_zero=scalar(U8, 5))
rule.expect("pool_of_codes", "map", POOL, lacks="float32")
rule.expect("pool_of_floats", "map", POOL, FLOATS, has="-128:int8", x=Input(F32, ("n", 8, 9, 7)))
rule.expect("pool_under_a_negative_scale", "map", POOL, lacks="-128:int8", step=scalar(F32, -0.3))

test_plan, test_result = rules.tests_of(RULES)


@pytest.mark.parametrize("target", ["sm_80", "sm_90"])
@pytest.mark.parametrize("codes", [I8, F8], ids=str)
def test_a_result_and_its_codes_take_one_launch(load_on, codes, target):
    net = quantised.linear(codes, F16, (70,), 64, 40, "copy")
    assert primitives(load_on("cpu", net).plan(net.request(), target)) == ["map", "gemm"]


@pytest.mark.parametrize("codes", [I8, None], ids=["static", "dynamic"])
def test_an_attention_gives_its_codes_or_its_range(load_on, codes):
    net = quantised.attended(F32, codes, 40)
    launches = load_on("cpu", net).plan(net.request(m=9))["launches"]
    (formula,) = [step["formula"] for step in launches if step["primitive"] == "attention"]
    assert (" copy " if codes else " range") in formula


def test_a_weight_takes_one_byte_on_a_gpu(load, device):
    net = quantised.linear(I8, F16, (70,), 512, 256)
    model = load(net)
    Runner(model).run(net.request())
    scales_and_biases = 256 * (4 + 2)
    each = 1 if device == "cuda" else 2
    assert model.counters()["weight_bytes"] == each * 512 * 256 + scales_and_biases


@pytest.mark.parametrize(("codes", "bits"), [(quantised.I4, 4), (I8, 8)], ids=str)
def test_weights_alone_stay_packed(load, codes, bits):
    net = quantised.only_weights(codes, 1, 512, 256, 32)
    model = load(net)
    Runner(model).run(net.request())
    packed = 512 * 256 * bits // 8
    scales, biases = packed // 16 * 2, 256 * 2
    assert model.counters()["weight_bytes"] == packed + scales + biases


def test_a_large_matrix_has_its_scales_spread_at_load(load_on):
    k, n = 9216, 16384
    net = Net(
        "v = DequantizeLinear(w, scale) y = MatMul(x, v)",
        x=Input(F16, (1, k)),
        w=np.ones((k, n), I8),
        scale=Weight(F16, (n,)),
    )
    assert primitives(load_on("cpu", net).plan(net.request(), "sm_90")) == ["gemv"]


def test_a_range_comes_from_the_maker_and_starts_afresh(load):
    """The GEMM's sums and scales are exact."""
    net = Net(
        """i = MatMulInteger(x, w) f = Cast<to = 1>(i) p = Mul(f, gain)
        y, scale, zero = DynamicQuantizeLinear(p)""",
        "y scale zero",
        x=Input(I8, ("m", 48), any_code(I8)),
        w=Weight(I8, (48, 24), any_code(I8)),
        gain=Input(F32, (24,), powers_of_two(-3, 3)),
    )
    model = load(net)
    launches = model.plan(net.request(m=9), "sm_90")["launches"]
    assert "range" not in [launch["kernel"] for launch in launches]
    runner = Runner(model)
    for rows, gain in [(300, 64), (300, 1), (9, -(2**-9))]:
        request = net.request(m=rows)
        request["gain"] *= gain
        for got, wanted in zip(runner.run(request), net.expected(request), strict=True):
            np.testing.assert_array_equal(got, wanted)
    request["gain"] *= 0
    assert runner.run(request)[1] == 1  # as in ONNX Runtime
    request["gain"][5] = np.nan
    assert np.isnan(runner.run(request)[1])


def test_a_range_starts_afresh_in_each_iteration(load):
    net = Net(
        """y = Scan<num_scan_inputs = 1, body = body (float[48] gain) => (float scale) {
            h = Mul(signs, gain) p = RMSNormalization<epsilon = 0.0>(h, gain)
            codes, scale, zero = DynamicQuantizeLinear(p) }>(x)""",
        x=Input(F32, ("n", 48), lambda _, shape: 2.0 ** -np.arange(shape[0])[:, None]),
        signs=Input(F32, (5, 48), lambda rng, shape: rng.choice([-1, 1], shape)),
    )
    request = net.request(n=11)
    model = load(net)
    assert " range" in str(model.plan(request))
    np.testing.assert_allclose(Runner(model).run(request)[0], net.expected(request)[0], rtol=1e-6)


@needs_nvrtc
def test_layers_with_other_scales_share_a_kernel(load_on, tmp_path):
    for step, zero in [(0.03, 5), (0.07, -11)]:
        net = quantised.linear(I8, F32, (70,), 64, 40, "codes", zero=zero)
        net.tensors |= {"scale": scalar(F32, step / 3), "step": scalar(F32, step)}
        load_on("cpu", net, cache_dir=tmp_path).plan(net.request(), "sm_90", compile=True)
    assert len(list(tmp_path.glob("kernels/*.cubin"))) == 2


@pytest.mark.parametrize(
    "quotient",
    [
        "q = Div(i, whole) f = Cast<to = 1>(q) y = Round(f)",
        "q = Div(i, whole) f = Cast<to = 1>(q) r = Round(f) y = Cast<to = 3>(r)",
        "f = Cast<to = 1>(i) q = Div(f, real) y = Round(q)",
    ],
)
def test_a_quotient_that_is_no_quantiser_is_exact(load, quotient):
    def small(rng, shape):
        return rng.integers(-5, 6, shape)

    net = Net(
        f"i = MatMulInteger(x, w) {quotient}",
        x=Input(I8, (70, 64), small),
        w=Weight(I8, (64, 40), small),
        whole=scalar(np.int32, 14),
        real=scalar(F32, 14),
    )
    request = net.request()
    np.testing.assert_array_equal(Runner(load(net)).run(request)[0], net.expected(request)[0])


@pytest.mark.parametrize("options", [{"precision": "ieee"}, {"keep_float32": ["s"]}], ids=str)
def test_fp8_is_summed_in_float32_on_request(load_on, options):
    net = quantised.linear(F8, F32, (70,), 40, 24)
    assert ON_CODES in str(load_on("cpu", net).plan(net.request()))
    assert ON_CODES not in str(load_on("cpu", net, **options).plan(net.request()))


def relative_error(got, wanted):
    return np.linalg.norm(got.astype(F64) - wanted) / np.linalg.norm(wanted.astype(F64))


def two_layers(dtype):
    return Net(
        "g = MatMul(x, gate) u = MatMul(x, up) s = Sigmoid(g) t = Mul(g, s) h = Mul(t, u) "
        "p = MatMul(h, down) y = MatMul(p, small)",
        x=Input(dtype, ("m", 512)),
        gate=matrix(dtype, 512, 528),
        up=matrix(dtype, 512, 528),
        down=matrix(dtype, 528, 512),
        small=matrix(dtype, 512, 64),
    )


@pytest.mark.parametrize("dtype", [F16, F32], ids=str)
def test_the_precision_fp8_takes_the_large_gemms(load, dtype):
    net = two_layers(dtype)
    request = net.request(m=33)
    model = load(net, precision="fp8")
    launches = [name for name in primitives(model.plan(request, "cpu")) if name != "map"]
    assert launches == ["quantise", "gemm", "quantise", "gemm", "gemm"]
    (got,), (wanted,) = Runner(model).run(request), net.expected(request)
    # Each operand has three bits of fraction, and so an error of about 2.7%.
    assert 0.03 < relative_error(got, wanted) < 0.08


def test_the_precision_fp8_spares_the_named_nodes(load_on):
    net = two_layers(F16)
    model = load_on("cpu", net, precision="fp8", keep_float32=["p"])
    assert primitives(model.plan(net.request(m=33))).count("quantise") == 1


def test_the_precision_fp8_keeps_rows_apart(load):
    net = two_layers(F16)
    request = net.request(m=5)
    runner = Runner(load(net, precision="fp8"))
    (before,) = runner.run(request)
    request["x"][1], request["x"][2, 7], request["x"][3] = 0, np.nan, 30 * request["x"][3]
    (after,) = runner.run(request)
    np.testing.assert_array_equal(after[[0, 4]], before[[0, 4]])
    assert (after[1] == 0).all() and np.isnan(after[2]).all() and np.isfinite(after[3]).all()


@pytest.mark.parametrize("form", ["int8", "blocks", "fp8"])
def test_padded_tokens_are_left_out(load, form):
    codes = "c = QuantizeLinear(x2, size, nought) a = DequantizeLinear(c, size, nought)"
    rows = "a = Identity(x2)" if form == "fp8" else codes
    blocks = "<axis = 0, block_size = 32>" if form == "blocks" else ""
    dtype = F32 if blocks else F16
    base = encoder(head="rows", dtype=dtype)
    end = f"""{rows} v = DequantizeLinear{blocks}(w, w_scale)
        g = MatMul(a, v) h = MatMul(g, down) y = Add(h, x2)"""
    net = Net(
        base.body.replace("y = Identity(x2)", end),
        **base.tensors,
        w=Weight(I8, (WIDTH, 4096), any_code(I8)),
        down=matrix(dtype, 4096, WIDTH),
        w_scale=Weight(dtype, (2, 4096) if blocks else (), powers_of_two(-10, -8)),
        size=scalar(dtype, 2**-5),
        nought=scalar(I8, 0),
    )
    request = with_mask(net, awkward_mask(150))
    options = {"precision": "fp8"} if form == "fp8" else {}
    model = load(net, skip_padding=True, **options)
    launches = model.plan(request)["launches"]
    assert all(" 1x" in step["detail"] for step in launches if "depth 4096" in step["detail"])
    assert ("quantise" in [step["primitive"] for step in launches]) == (form == "fp8")
    assert ("block=32" in str(launches)) == (form == "blocks")
    (got,), (dense,) = Runner(model).run(request), Runner(load(net, **options)).run(request)
    # Another kernel for the attention moves a few values across a tie. A row with another's scale
    # would be a fifth out.
    is_real = request["mask"] != 0
    assert relative_error(got[is_real], dense[is_real]) < 3e-2
