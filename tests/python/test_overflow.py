"""A float16 overflow in work that cannot be repeated."""

import pytest

import reprise

GEMM = """g (float[2, 2] x) => (float[2, 2] y) <float[2, 2] w = {1, 0, 0, 1}> {
    [product] y = MatMul(x, w)
}"""


def test_a_binding_fails_and_names_the_node(load, device):
    x = reprise.full((2, 2), 1e6, device=device)
    with pytest.raises(reprise.BadRequestError, match="precision fp16, in node 'product'"):
        load(GEMM, precision="fp16").bind({"x": x}).run()
    binding = load(GEMM, precision="fp16", keep_float32="product").bind({"x": x})
    binding.run()
    assert binding.outputs[0].numpy().tolist() == [[1e6, 1e6]] * 2
