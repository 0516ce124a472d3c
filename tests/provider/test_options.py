import numpy as np
import pytest

from .support import LINEAR, X, Y, model_of
from .test_requests import COUNTING

W = np.random.default_rng(0).normal(size=(64, 64)).astype(np.float32)
PRODUCT = "g (float[n, 64] x) => (float[n, 64] y) { [product] y = MatMul(x, w) }"


def test_precision_and_the_nodes_that_keep_float32(session):
    def error(**options):
        (y,) = session(model_of(PRODUCT, w=W), **options).run(None, {"x": W})
        return np.linalg.norm(y - W @ W) / np.linalg.norm(W @ W)

    assert error() < 1e-6
    assert 1e-4 < error(precision="bf16") < 1e-2
    assert error(precision="bf16", keep_float32="product") < 1e-6


def test_a_time_limit(session):
    made = session(COUNTING, timeout_ms=50)
    with pytest.raises(Exception, match="50 ms"):
        made.run(None, {"steps": np.array(2**62), "x": np.array(0, np.float32)})


def test_pythons_booleans_and_the_devices_own_name_are_taken(session, device):
    made = session(LINEAR, deterministic=True, fuse=False, device=device)
    np.testing.assert_array_equal(made.run(None, {"x": X})[0], Y)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("colour", "red", "no option 'colour'"),
        ("precision", "fp4", "fp4"),
        ("output", "p", "not an option of the provider"),
        ("device", "cuda:7", "the session was given the device"),
        ("user_compute_stream", "0x10", "in decimal"),
        ("keep_float32", "product;missing", "no node.*'missing'"),
    ],
)
def test_a_wrong_option_is_refused(session, key, value, message):
    with pytest.raises(Exception, match=message):
        session(LINEAR, **{key: value})
