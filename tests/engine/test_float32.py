"""Split float32 is still float32: over its whole range, for a long K, and with infinities."""

from math import erfc, sqrt

import numpy as np
import pytest

from .binding import Runner
from .checks import assert_right, kernels, primitives
from .kernel_cases import attention
from .kernel_cases.case import CUBLASLT, FMA, MMA, NARROW, WIDE
from .nets import F32, F64, Input, Net, Weight, integers, matrix

BOUND = 2e-6
SPLIT = [NARROW, WIDE, MMA]


def random(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape)


def gemm(weights):
    return Net("y = MatMul(x, w)", x=Input(F32, ("m", len(weights))), w=weights.astype(F32))


@pytest.fixture(params=SPLIT)
def multiply(load, request):
    """Gives our result, and that in float64."""

    def run(x, w):
        x, w = x.astype(F32), w.astype(F32)
        model = load(gemm(w), backends=request.param)
        assert kernels(model.plan({"x": x}, "sm_90"))[0].startswith(request.param)
        with np.errstate(invalid="ignore"):
            wanted = np.einsum("mk,kn->mn", x.astype(F64), w.astype(F64))
        return Runner(model).run({"x": x})[0].astype(F64), wanted

    return run


def assert_rows_close(got, wanted, bound=BOUND):
    errors = np.linalg.norm(got - wanted, axis=-1) / np.linalg.norm(wanted, axis=-1)
    assert errors.max() < bound


def test_rows_of_any_size(multiply):
    sizes = np.resize([1e30, 1e-30, 1, 3e36, 1e-36, 7e4, 1e-5], (150, 1))
    assert_rows_close(*multiply(random(150, 520) * sizes, random(520, 72) / 23))


def test_columns_of_any_size(multiply):
    sizes = np.resize([1e30, 1e-30, 1, 1e-36], 72)
    got, wanted = multiply(random(150, 520), random(520, 72) * sizes)
    assert_rows_close(got.T, wanted.T)


@pytest.mark.parametrize("size", [1e33, 1e-37])
def test_operands_whose_sizes_cancel(multiply, size):
    assert_rows_close(*multiply(random(70, 300) * size, random(300, 40) / size))


@pytest.mark.parametrize("order", [1, -1])
def test_a_row_that_grows_or_shrinks_along_k(multiply, order):
    sizes = np.logspace(-25, 25, 1000)[::order]
    assert_rows_close(*multiply(random(70, 1000) * sizes, random(1000, 40)))


def test_large_inputs_with_small_or_no_weights(multiply):
    sizes = np.resize([1e12, 1, 1e-12, 1e6], 520)
    x, w = random(70, 520) * sizes, random(520, 40) / sizes[:, None]
    x[:, 9], w[9] = 1e30, 0
    assert_rows_close(*multiply(x, w))


@pytest.mark.parametrize("kernel", [WIDE, MMA])
@pytest.mark.parametrize("mean", [0, 1])
def test_a_long_k(load, device, kernel, mean):
    x, w = (random(9, 65536) + mean).astype(F32), (random(65536, 16) + mean).astype(F32)
    (got,) = Runner(load(gemm(w), backends=kernel)).run({"x": x})
    assert_rows_close(got, x.astype(F64) @ w.astype(F64), BOUND if device == "cuda" else 1e-5)


def test_infinities_and_nan(multiply):
    x, w = random(70, 520), random(520, 40)
    x[1, 3] = x[3, 400] = x[3, 7] = np.inf
    x[2, 519], x[4, 77], x[5] = -np.inf, np.nan, 0
    w[3, :3] = 0, 1e-30, 0.5
    got, wanted = multiply(x, w)
    np.testing.assert_array_equal(got[1:6], wanted[1:6])
    assert_rows_close(got[6:], wanted[6:])


def test_a_long_k_with_no_weights(load):
    """Equal terms are the worst for a running sum."""
    net = Net("y = MatMul(a, b)", a=Input(F32, (64, 65536)), b=Input(F32, (65536, 16)))
    request = {"a": np.full((64, 65536), 0.1, F32), "b": np.full((65536, 16), 0.1, F32)}
    (got,) = Runner(load(net, backends=f"{FMA}/64x16-k1")).run(request)
    np.testing.assert_allclose(got, 65536 * float(F32.type(0.1)) ** 2, rtol=1e-5)


def test_a_selection_stays_exact_beside_a_sibling(load):
    net = Net(
        "p = MatMul(x, pick) q = MatMul(x, w) y = Neg(p) z = Neg(q)",
        "y z",
        x=Input(F32, (128, 64), integers(0, 1 << 24)),
        pick=np.eye(64, 8, dtype=F32),
        w=matrix(F32, 64, 256),
    )
    request = net.request()
    np.testing.assert_array_equal(Runner(load(net)).run(request)[0], -request["x"][:, :8])


def test_a_transposed_convolution_is_split(load):
    x, w = Input(F32, (2, 32, 9, 9)), Weight(F32, (32, 24, 3, 3))
    net = Net("y = ConvTranspose<strides = [2, 2]>(x, w)", x=x, w=w)
    model = load(net)
    assert any(
        name.startswith(tuple(SPLIT)) for name in kernels(model.plan(net.request(), "sm_90"))
    )
    assert_right(model, net, net.request())


PLAIN = {
    "a few columns that select": np.hstack([random(256, 60), np.eye(256, 4) * 0.3]),
    "a filter bank": np.triu(np.tril(random(256, 64)), -9),
    "integers": np.rint(random(256, 64) * 99),
    "an infinite weight": np.where(np.eye(256, 64) > 0, np.inf, random(256, 64)),
    "inputs that lie too far apart": random(256, 64) * np.logspace(-25, 25, 256)[:, None],
    "few columns": random(256, 8),
    "a short K": random(16, 64),
}


@pytest.mark.parametrize("name", PLAIN)
def test_weights_that_a_split_does_not_suit(load, name):
    w = PLAIN[name].astype(F32)
    x = np.rint(random(40, len(w)) * 99).astype(F32)
    model = load(gemm(w))
    assert kernels(model.plan({"x": x}, "sm_90"))[0].startswith(FMA)
    with np.errstate(invalid="ignore"):
        wanted = np.einsum("mk,kn->mn", x.astype(F64), w.astype(F64))
    noise = 0 if name == "integers" else 1e-6 * np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
    np.testing.assert_allclose(Runner(model).run({"x": x})[0], wanted, rtol=0, atol=noise)


def test_split_weights_are_held_once(load):
    net = Net("y = MatMul(x, w)", x=Input(F32, ("m", 512)), w=matrix(F32, 512, 512))
    model = load(net)
    for m in (1, 5000):
        assert model.plan(net.request(m=m), "sm_90")["weight_bytes"] < 512 * 512 * 4 * 1.01
        Runner(model).run(net.request(m=m))
    assert model.counters()["weight_bytes"] < 512 * 512 * 4 * 1.01


def test_ieee_keeps_to_the_libraries(load):
    net = gemm(random(256, 64))
    plan = load(net, precision="ieee").plan(net.request(m=99), "sm_90")
    assert f"{CUBLASLT}/matmul" in kernels(plan)
    net = attention.written_out(F32, 64)
    plan = load(net, precision="ieee").plan(net.request(), "sm_90")
    assert "attention" not in primitives(plan)
    assert not any(name.startswith((*SPLIT, FMA)) for name in kernels(plan))


@pytest.mark.parametrize("portable", [False, True])
def test_attention_over_the_whole_range(load, portable):
    """Heads differ by 1e±30, and masked keys hold garbage."""
    visible = np.arange(700) % 7 > 0
    mask = Input(F32, (1, 1, 1, 700), lambda *_: attention.hiding(visible))
    net = attention.written_out(F32, 64, mask, keys=700)
    request = net.request()
    sizes = np.array([1e30, 1, 1e-30], F32)[:, None, None]
    request["q"] *= sizes / 2
    request["k"] /= sizes
    request["v"] *= sizes
    request["v"][:, :, ~visible] = 1e37
    (got,) = Runner(load(net, portable=portable)).run(request)
    assert_rows_close(got.astype(F64), net.expected(request)[0], 2 * BOUND)


def test_an_infinite_value_stays_in_its_column(load):
    net = attention.written_out(F32, 64)
    request = net.request()
    request["q"] /= 2
    request["v"][:, :, 5, 9] = np.inf
    (got,), (wanted,) = Runner(load(net)).run(request), net.expected(request)
    assert (got[..., 9] == np.inf).all()
    assert_rows_close(np.delete(got, 9, -1), np.delete(wanted, 9, -1), 2 * BOUND)


def test_gelu_and_sigmoid_keep_their_tails(load):
    x = np.linspace(-12, 12, 4001).astype(F32)
    net = Net("y = Gelu(x) z = Sigmoid(x)", "y z", x=Input(F32, x.shape))
    gelu, sigmoid = Runner(load(net)).run({"x": x})
    x = x.astype(F64)
    wanted = x * np.vectorize(erfc)(-x / sqrt(2)) / 2
    assert (np.abs(gelu - wanted) <= np.abs(wanted) * (6e-7 + 1.5e-7 * x**2)).all()
    np.testing.assert_allclose(sigmoid, 1 / (1 + np.exp(-x)), rtol=5e-7)
