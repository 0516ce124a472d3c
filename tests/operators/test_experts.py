"""Mixtures of experts. ONNX Runtime judges the forms that it runs on a CPU, and NumPy the rest."""

import ml_dtypes
import numpy as np
import pytest

from engine.binding import Runner, Status
from engine.checks import fails_with, kernels
from engine.machine import needs_nvrtc
from engine.nets import BF16, F16, F32, Input, Weight, normal

from .support import U8, Net, check, floats

EXPERTS, HIDDEN, INNER = 5, 64, 128
REQUESTS = ({"n": 1}, {"n": 23})
SWIGLU = 'activation_type = "swiglu", swiglu_fusion = 1'
NORMALISED = "k = 2, normalize_routing_weights = 1"
RNG = np.random.default_rng


def sizes(fused):
    """N and K of each GEMM."""
    return {1: (INNER * (1 + fused), HIDDEN), 2: (HIDDEN, INNER), 3: (INNER, HIDDEN)}


def tensors(fused, dtype=F32):
    found = {"x": Input(dtype, ("n", HIDDEN)), "logits": Input(dtype, ("n", EXPERTS))}
    for number, (n, k) in sizes(fused).items():
        found[f"w{number}"] = Weight(dtype, (EXPERTS, n, k), normal(k**-0.5))
        found[f"b{number}"] = Weight(dtype, (EXPERTS, n))
    return found


def swish(x, alpha=1.0):
    return x / (1 + np.exp(-alpha * x))


def gelu(x):
    return x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2


def top_two(logits):
    chosen = np.argsort(-logits, kind="stable")[:2]
    return chosen, np.exp(logits[chosen]) / np.exp(logits[chosen]).sum()


def mixture(activation, route=top_two):
    """One token and one expert at a time. `activation` takes the results of FC1 and FC3."""

    def oracle(x, logits, **known):
        def fc(number, expert, row):
            if f"w{number}" not in known:
                return None
            bias = known[f"b{number}"][expert] if f"b{number}" in known else 0
            return known[f"w{number}"][expert] @ row + bias

        y = np.zeros_like(x)
        for token, row in enumerate(x):
            for e, share in zip(*route(logits[token]), strict=True):
                y[token] += share * fc(2, e, activation(fc(1, e, row), fc(3, e, row)))
        return y

    return oracle


def interleaved(first, _):
    return swish(first[::2]) * first[1::2]


@pytest.mark.parametrize(
    "attributes",
    [
        "k = 1",
        'k = 2, activation_type = "gelu"',
        f'{NORMALISED}, activation_type = "silu"',
        'k = 5, activation_type = "identity"',
        f"k = 3, {SWIGLU}",
        f"{NORMALISED}, {SWIGLU}, activation_alpha = 1.7, activation_beta = 1.0",
        f"k = 2, {SWIGLU}, swiglu_limit = 0.7",
    ],
)
def test_float_weights(load, attributes):
    body = f"y = com.microsoft.MoE<{attributes}>(x, logits, w1, b1, w2, b2)"
    check(load, Net(body, **tensors("swiglu" in attributes)), *REQUESTS)


def test_a_batch_and_weights_with_their_axes_named_the_old_way(load):
    given = {
        "x": floats(2, 3, HIDDEN),
        "logits": floats(6, EXPERTS),
        "w1": Weight(F32, (EXPERTS, HIDDEN, INNER)),
        "w2": Weight(F32, (EXPERTS, INNER, HIDDEN)),
    }
    check(load, Net('y = com.microsoft.MoE<k = 2>(x, logits, w1, "", w2)', **given))


@pytest.mark.parametrize("dtype", [F32, F16, BF16], ids=str)
@pytest.mark.parametrize(("hidden", "inner"), [(264, 72), (30, 147)])
def test_each_tiling_at_awkward_sizes(load, dtype, hidden, inner):
    given = {
        "x": Input(dtype, ("n", hidden)),
        "logits": Input(dtype, ("n", EXPERTS)),
        "w1": Weight(dtype, (EXPERTS, inner, hidden), normal(hidden**-0.5)),
        "w2": Weight(dtype, (EXPERTS, hidden, inner), normal(inner**-0.5)),
    }
    body = f'y = com.microsoft.MoE<{NORMALISED}>(x, logits, w1, "", w2)'
    net = Net(body, oracle=mixture(lambda a, _: np.maximum(a, 0)), **given)
    for tokens in (2, 19, 171):
        check(load, net, {"n": tokens}, slack=2)


def test_more_routes_than_a_block_searches_at_once(load):
    given = {"x": floats(8200, 8), "logits": floats(8200, 2), "w": Weight(F32, (2, 8, 8))}
    check(load, Net('y = com.microsoft.MoE<k = 2>(x, logits, w, "", w)', **given))


def test_any_routing_and_length_runs_on_one_variant(load):
    given = tensors(False)
    given["logits"] = Input(F32, ("n", EXPERTS), normal(0.1, np.array([0, 9, 0, 0, 0.1])))
    net = Net("y = com.microsoft.MoE<k = 2>(x, logits, w1, b1, w2)", **given)
    assert check(load, net, {"n": 7}, {"n": 40}, {"n": 11}) == 1
    assert Runner(load(net)).run(net.request(n=0))[0].shape == (0, HIDDEN)


@pytest.mark.parametrize(
    ("attributes", "activation"),
    [
        ('"swiglu", swiglu_fusion = 2', lambda a, _: swish(a[:INNER]) * a[INNER:]),
        ('"swiglu"', interleaved),
        ('"geglu", swiglu_fusion = 1', lambda a, _: gelu(a[::2]) * a[1::2]),
        (
            '"swiglu", swiglu_fusion = 1, swiglu_limit = 0.5, swiglu_limit_after_activation = 1',
            lambda a, _: np.minimum(swish(a[::2]), 0.5) * np.clip(a[1::2], -0.5, 0.5),
        ),
    ],
)
def test_fused_gates(load, attributes, activation):
    body = f"""y = com.microsoft.MoE<{NORMALISED}, activation_type = {attributes}>(
        x, logits, w1, b1, w2, b2)"""
    check(load, Net(body, oracle=mixture(activation), **tensors(True)), {"n": 6})


@pytest.mark.parametrize(
    ("name", "activation"),
    [
        ("silu", lambda a, c: swish(a) * c),
        ("swiglu", lambda a, c: swish(a) * c),
        ("relu2", lambda a, c: np.maximum(a, 0) ** 2 * c),
    ],
)
def test_a_third_projection(load, name, activation):
    body = f"""y = com.microsoft.MoE<{NORMALISED}, activation_type = "{name}">(
        x, logits, w1, b1, w2, b2, w3, b3)"""
    check(load, Net(body, oracle=mixture(activation), **tensors(False)), {"n": 6})


def test_the_sparse_mixer(load):
    def route(logits):
        left, chosen, shares = list(range(EXPERTS)), [], []
        for _ in range(2):
            best = max(left, key=logits.__getitem__)
            gaps = logits[best] - logits[left]
            is_near = gaps / np.maximum(abs(logits[left]), logits[best]) <= 0.02
            chosen.append(best)
            shares.append(1 / np.exp(-gaps[is_near]).sum())
            left.remove(best)
        return chosen, shares

    given = tensors(True) | {"logits": Input(F32, ("n", EXPERTS), normal(0.1, 3))}
    body = f'y = com.microsoft.MoE<k = 2, use_sparse_mixer = 1, {SWIGLU}>(x, logits, w1, "", w2)'
    check(load, Net(body, oracle=mixture(interleaved, route), **given), {"n": 20})


def packed(codes, bits):
    """Along the last axis, lowest bits first."""
    stream = (codes[..., None] >> np.arange(bits) & 1).reshape(*codes.shape[:-1], -1)
    return np.packbits(stream, axis=-1, bitorder="little")


def integer_experts(bits, block=None, dtype=F32, store=packed):
    """QMoE's operands, with the real weights as w1 and w2."""
    found = tensors(True, dtype)
    for number in (1, 2):
        rng, (n, k) = RNG(number), sizes(True)[number]
        codes = rng.integers(0, 2**bits, (EXPERTS, n, k))
        shape = (EXPERTS, n, k // block) if block else (EXPERTS, n)
        scales = (rng.uniform(-0.5, 0.5, shape) / 2**bits).astype(dtype)
        found[f"q{number}"], found[f"s{number}"] = store(codes, bits), scales
        found[f"z{number}"] = packed(rng.integers(0, 2**bits, shape), bits)
        spread = scales.astype(F32).reshape(EXPERTS, n, -1).repeat(block or k, axis=2)
        found[f"w{number}"] = (codes - 2 ** (bits - 1)) * spread
    return found


def quantised(attributes, given, more="", by_numpy=False):
    body = f"""y = com.microsoft.QMoE<{SWIGLU}, {attributes}>(
        x, logits, q1, s1, b1, q2, s2, b2{more})"""

    def oracle(**known):
        return mixture(interleaved)(**known, w1=given["w1"], w2=given["w2"])

    return Net(body, oracle=oracle if by_numpy else None, **given)


@pytest.mark.parametrize("zeros", ["", ', "", "", "", z1, z2'], ids=["symmetric", "zero points"])
@pytest.mark.parametrize(("bits", "block"), [(4, None), (4, 16), (4, 64), (8, None)])
def test_integer_weights(load, bits, block, zeros):
    attributes = f"{NORMALISED}, expert_weight_bits = {bits}"
    attributes += f", block_size = {block}" * bool(block)
    check(load, quantised(attributes, integer_experts(bits, block), zeros), *REQUESTS)


@pytest.mark.parametrize("normalises", [0, 1])
def test_shares_that_are_given_apart_from_the_logits(load, normalises):
    given = integer_experts(4) | {"mixing": Input(F32, ("n", EXPERTS), normal(0.1, 1))}
    attributes = f"k = 2, normalize_routing_weights = {normalises}"
    check(load, quantised(attributes, given, ', ""' * 6 + ", mixing"), {"n": 6})


def test_shares_that_are_not_normalised_are_as_with_float_weights(load):
    """ONNX Runtime's QMoE on a CPU ignores the attribute, and so cannot judge."""
    given = integer_experts(4)
    net = quantised("k = 2", given)
    given |= {name: given[name].astype(F32) for name in ("w1", "w2")}
    body = f"y = com.microsoft.MoE<k = 2, {SWIGLU}>(x, logits, w1, b1, w2, b2)"
    net.expected = Net(body, **given).expected
    check(load, net, {"n": 6})


@pytest.mark.parametrize("bits", [2, 3, 8])
def test_blocks_that_onnx_runtime_multiplies_by_rounded_activations(load, bits):
    attributes = f"{NORMALISED}, expert_weight_bits = {bits}, block_size = 32"
    check(load, quantised(attributes, integer_experts(bits, 32), by_numpy=True), {"n": 6})


def for_cutlass(codes, bits):
    """Shuffles K for the MMA's threads, interleaves rows by runs of 64, then sorts each word."""
    experts, n, k = codes.shape
    word = 32 // bits
    codes = codes.reshape(experts, n, -1, word // 2, 4, 2).swapaxes(3, 4)
    codes = codes.reshape(experts, -1, 16 // bits, k // 64, 64).swapaxes(2, 3)
    codes = codes.reshape(-1, word // 2, 2).swapaxes(1, 2)
    return packed(codes.reshape(experts, k, n), bits)


@pytest.mark.parametrize(
    ("bits", "dtype", "store"),
    [(4, F16, packed), (4, F16, for_cutlass), (8, BF16, for_cutlass), (2, F16, for_cutlass)],
)
def test_16_bit_activations_and_weights_prepacked_for_cuda(load, bits, dtype, store):
    attributes = f"{NORMALISED}, expert_weight_bits = {bits}, block_size = 32"
    net = quantised(attributes, integer_experts(bits, 32, dtype, store), by_numpy=True)
    check(load, net, *REQUESTS, slack=3)


@pytest.mark.parametrize("kind", ["fp4", "nvfp4", "fp8", "fp8 blocks"])
def test_small_float_weights(load, kind):
    given, block = tensors(True), {"fp4": 32, "nvfp4": 16}.get(kind, 48)
    for number in (1, 2):
        rng, (n, k) = RNG(number), sizes(True)[number]
        overall = given[f"g{number}"] = rng.uniform(0.02, 0.04, EXPERTS).astype(F32)
        if kind.endswith("fp4"):
            codes = rng.integers(0, 16, (EXPERTS, n, k)).astype(U8)
            given[f"q{number}"] = packed(codes.swapaxes(1, 2), 4)
            codes = codes.view(ml_dtypes.float4_e2m1fn)
            scale_type = ml_dtypes.float8_e8m0fnu if kind == "fp4" else ml_dtypes.float8_e4m3fn
            scales = rng.uniform(0.3, 3, (EXPERTS, n, k // block)).astype(scale_type)
            spread = scales.astype(F32).repeat(block, axis=2) * overall[:, None, None]
        else:
            codes = rng.normal(0, 3, (EXPERTS, n, k)).astype(ml_dtypes.float8_e4m3fn)
            given[f"q{number}"] = codes
            scales = rng.uniform(0.02, 0.04, (EXPERTS, -(-n // block), -(-k // block))).astype(F32)
            spread = scales.repeat(block, axis=1).repeat(block, axis=2)[:, :n, :k]
            spread = overall[:, None, None] if kind == "fp8" else spread
        given[f"s{number}"], given[f"w{number}"] = scales, codes.astype(F32) * spread
    attributes = f'{NORMALISED}, quant_type = "{kind.split()[0]}"'
    attributes += f", block_size = {block}" * (kind != "fp8")
    more = (', ""' * 7 + ", g1, g2") * (kind != "fp8 blocks")
    check(load, quantised(attributes, given, more, by_numpy=True), {"n": 6})


def test_packed_experts_are_not_expanded(load_on):
    def arena(experts):
        given = {
            "x": floats(1, HIDDEN),
            "logits": floats(1, experts),
            "q": np.zeros((experts, HIDDEN, HIDDEN // 2), U8),
            "s": np.ones((experts, HIDDEN), F32),
        }
        net = Net('y = com.microsoft.QMoE<k = 2>(x, logits, q, s, "", q, s)', **given)
        return load_on("cpu", net).plan(net.request())["arena_bytes"]

    assert arena(32) - arena(4) < 2 * HIDDEN * HIDDEN * F32.itemsize


@pytest.mark.parametrize(
    ("attributes", "operands", "message"),
    [
        ("k = 6", "w1, b1, w2", "there are 5 experts"),
        ('activation_type = "mish"', "w1, b1, w2", "'activation_type' is 'mish'"),
        (SWIGLU, "w1, b1, w2", r"input 2 must have the shape \[5, 256, 64\]"),
        ("k = 1", "w1, b2, w2", r"input 3 must have the shape \[5, 128\]"),
        ("k = 3, use_sparse_mixer = 1", "w1, b1, w2", "takes 2 experts"),
    ],
)
def test_invalid_nodes(load_on, attributes, operands, message):
    given = tensors(False) | {"x": floats(2, HIDDEN), "logits": floats(2, EXPERTS)}
    net = Net(f"y = com.microsoft.MoE<{attributes}>(x, logits, {operands})", **given)
    with fails_with(Status.INVALID_MODEL, message):
        Runner(load_on("cpu", net)).run(net.request())


@needs_nvrtc
@pytest.mark.parametrize(
    ("dtype", "tokens", "kernel"),
    [(F16, 1, "gemv"), (F16, 90, "64x128"), (F32, 9, "8x16")],
    ids=str,
)
def test_compiles(load_on, dtype, tokens, kernel):
    net = quantised(f"{NORMALISED}, block_size = 32", integer_experts(4, 32, dtype))
    plan = load_on("cpu", net).plan(net.request(n=tokens), "sm_90", compile=True)
    assert kernels(plan).count(f"reprise/grouped/{kernel}") == 2
