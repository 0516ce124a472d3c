import json

import numpy as np
import pytest

from .support import AFFINE, LOOKUP, infer, refusal, save_model

# Rounded to 16 bits, the two weights are equal, so the product loses its whole value.
CANCELLING = """cancelling (float[n, 2] x) => (float[n, 1] y, float[n, 2] other)
    <float[2, 2] same = {1, 1, 1, 1}, float[2, 1] close = {1.0001, -1}, float gain = {1000}> {
        [first] a = Abs(x)
        [twins] b = MatMul(a, same)
        [subtract] c = MatMul(b, close)
        [amplify] d = Mul(c, gain)
        [last] y = Tanh(d)
        [aside] other = Neg(a)
    }"""
# Fusion moves the scale into the weights, where it overflows. The file never makes that product.
FOLDED = """folded (float[1, 1, n, 2] x) => (float[1, 1, 1, 1] y)
    <float tiny = {1e-30}, float[2, 1, 1, 1] w = {1e20, 2e20}, float[2, 1, 1] s = {1e20, 3e20}> {
        [shrink] a = Mul(x, tiny)
        [filter] b = Conv(a, w)
        [scale] c = Mul(b, s)
        [last] y = ReduceMax<keepdims = 1>(c)
    }"""


def squares_in_half(ending):
    return f"""squares (float[n, 4] x) => (float[n, 4] y) {{
        [narrow] a = Cast<to = 10>(x)
        [positive] b = Abs(a)
        [square] c = Mul(b, b)
        [turn] d = Transpose(c)
        [back] e = Transpose(d)
        {ending}
        [widen] y = Cast<to = 1>(f)
    }}"""


def verify(model, *arguments, status):
    done = infer("verify", save_model(model), "--json", *arguments, status=status)
    report = json.loads(done.stdout)
    assert report["agrees"] == (status == 0)
    return report


def given(array):
    np.save("x.npy", array)
    return "--input", "x.npy"


def test_a_right_model_passes():
    printed = infer("verify", save_model(AFFINE), "--shapes", "x:5x3").stdout.splitlines()
    assert printed[0].endswith("bound 1e-04")
    assert printed[2].split()[:4] == ["y", "float32", "[5,", "2]"]
    assert printed[2].endswith("agrees")
    assert printed[3:] == ["PASS"]


@pytest.mark.parametrize(
    ("precision", "bound"), [("tf32", 5e-3), ("fp16", 5e-3), ("bf16", 3e-2), ("fp8", 1e-1)]
)
def test_the_bound_follows_the_precision(precision, bound):
    report = verify(AFFINE, "--shapes", "x:50x3", "--precision", precision, status=0)
    assert (report["bound"], report["divergence"], report["overflows"]) == (bound, None, [])


def test_the_error_is_that_of_the_result():
    x = np.float32([[1 + 2**-12, 0, 0]])  # float16 drops the small part
    report = verify(AFFINE, *given(x), "--precision", "fp16", "--rel-l2", 1e-5, status=1)
    assert report["outputs"][0]["largest_error"] == 2**-12
    assert report["outputs"][0]["relative_l2"] == pytest.approx(2**-12 / (1.5 + 2**-12))


def test_it_names_the_gemm_that_rounding_ruins():
    flags = ["--shapes", "x:9x2", "--precision", "fp16"]
    report = verify(CANCELLING, *flags, status=1)
    assert [output["difference"] is None for output in report["outputs"]] == [False, True]
    divergence = report["divergence"]
    assert (divergence["node"], divergence["operator"]) == ("subtract", "MatMul")
    assert divergence["value"]["name"] == "c"
    assert "lower_precision" in divergence["rewrites"]
    assert divergence["unfused"]["relative_l2"] == divergence["value"]["relative_l2"]
    verify(CANCELLING, *flags, "--keep-float32", "subtract", status=0)


def test_it_names_the_rewrite_that_changes_a_result():
    printed = infer("verify", save_model(FOLDED), "--shapes", "x:1x1x3x2", status=1).stdout
    assert "first divergence: node 'scale' (Mul)" in printed
    assert "rewrites that covered it: sink_views, fuse_epilogue, fold_conv_scale" in printed
    assert "with --no-fuse it agrees" in printed
    assert printed.endswith("FAIL\n")


def test_it_names_the_node_that_overflows():
    model = squares_in_half("[normalise] f = Softmax(e)")
    assert verify(model, *given(np.full((2, 4), 255, np.float32)), status=0)["overflows"] == []
    report = verify(model, *given(np.full((2, 4), -300, np.float32)), status=1)
    assert report["overflows"] == [
        {"node": "square", "operator": "Mul", "value": "c", "magnitude": 90000}
    ]
    assert report["divergence"]["node"] == "square"
    printed = infer("verify", "model.onnx", "--input", "x.npy", status=1).stdout
    assert "first float16 overflow: node 'square' (Mul)\n  'c' reaches 9e+04" in printed


def test_an_overflow_that_does_no_harm_is_named_but_passes():
    model = squares_in_half("[saturate] f = Tanh(e)")
    report = verify(model, *given(np.full((2, 4), 300, np.float32)), status=0)
    assert [overflow["node"] for overflow in report["overflows"]] == ["square"]


def test_an_operand_that_the_precision_cannot_hold():
    report = verify(CANCELLING, *given(np.float32([[4e4, 4e4]])), "--precision", "fp16", status=0)
    assert [overflow["value"] for overflow in report["overflows"]] == ["b"]


def test_a_weight_or_an_input_that_the_precision_cannot_hold():
    model = """large (float[1, 2] x) => (float[1, 1] y) <float[2, 1] w = {1e5, 1}> {
        [product] y = MatMul(x, w)
    }"""
    report = verify(model, *given(np.float32([[1, 7e4]])), "--precision", "fp16", status=0)
    found = [(overflow["node"], overflow["value"]) for overflow in report["overflows"]]
    assert found == [("product", "x"), ("product", "w")]


def test_a_bad_request_is_refused():
    assert "out of range" in refusal("verify", save_model(LOOKUP), *given(np.int64([7])))


def test_both_sides_draw_the_same_random_numbers():
    model = """noisy (float[n] x) => (float[n] y) {
        noise = RandomNormalLike(x)
        y = Add(x, noise)
    }"""
    assert verify(model, "--shapes", "x:99", status=0)["outputs"][0]["relative_l2"] < 1e-6


def test_uniform_numbers_in_half_are_those_in_float32_cut_short():
    model = "noisy (float16[n] x) => (float16[n] y) { y = RandomUniformLike(x) }"
    assert verify(model, "--shapes", "x:99", status=0)["outputs"][0]["largest_error"] < 2**-11


def test_sizes_from_data_sequences_and_strings():
    model = """mixed (float[n] x) => (float16[m] kept, seq(int64) parts, string[1, m] names) {
        zero = Constant<value_float = 0.0>()
        positive = Greater(x, zero)
        picked = Compress(x, positive)
        kept = Cast<to = 10>(picked)
        at = NonZero(positive)
        parts = SplitToSequence<axis = 1>(at)
        names = Cast<to = 8>(at)
    }"""
    report = verify(model, *given(np.float32([1, -2, 7e3, 0])), status=0)
    assert [(output["name"], output["shape"]) for output in report["outputs"]] == [
        ("kept", [2]),
        ("parts[0]", [1, 1]),
        ("parts[1]", [1, 1]),
        ("names", [1, 2]),
    ]
    report = verify(model, *given(np.float32([1, -2, 7e4, 0])), status=1)
    assert [overflow["value"] for overflow in report["overflows"]] == ["kept"]
