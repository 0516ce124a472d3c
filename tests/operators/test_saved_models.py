"""Files that ONNX Runtime saves once it has quantised and optimised them."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime import GraphOptimizationLevel as Level
from onnxruntime import quantization

from engine.binding import Model, Runner
from engine.checks import assert_all_close
from engine.nets import F32, Weight, matrix, normal

from .support import U8, Net, between, f32, floats

TENSORS = {
    "w": matrix(F32, 6, 6),
    "bias": Weight(F32, (6,)),
    "filters": Weight(F32, (6, 3, 3, 3), normal(0.2)),
    "depthwise": Weight(F32, (6, 1, 3, 3), normal(0.3)),
    "low": np.float32(-0.5),
    "high": np.float32(1),
}
CNN = """a = Conv<pads = [1, 1, 1, 1]>(x, filters, bias) r = Relu(a)
    d = Conv<group = 6, pads = [1, 1, 1, 1]>(r, depthwise) s = Add(d, r)
    m = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(s)
    g = GlobalAveragePool(m) f = Flatten(g) y = Gemm<transB = 1>(f, w, bias)"""


def options(level):
    chosen = onnxruntime.SessionOptions()
    chosen.graph_optimization_level = level
    chosen.intra_op_num_threads, chosen.log_severity_level = 1, 4
    return chosen


@pytest.fixture
def saved(device, kernel_cache, tmp_path):
    """Has a model optimised. Gives the saved file's operators, and our results from it."""

    def run(proto, request, level=Level.ORT_ENABLE_EXTENDED):
        chosen = options(level)
        chosen.optimized_model_filepath = str(tmp_path / "saved.onnx")
        onnxruntime.InferenceSession(proto.SerializeToString(), chosen)
        file = onnx.load(tmp_path / "saved.onnx")
        model = Model(file.SerializeToString(), device=device, cache_dir=kernel_cache)
        return {node.op_type for node in file.graph.node}, Runner(model).run(request)

    return run


@pytest.mark.parametrize(
    "activation",
    [
        "Elu<alpha = 0.7>",
        "HardSigmoid<alpha = 0.3, beta = 0.4>",
        "HardSigmoid",
        "LeakyRelu",
        "ParametricSoftplus<alpha = 2.0, beta = 0.5>",
        "Relu",
        "ScaledTanh<alpha = 2.0, beta = 0.5>",
        "Selu",
        "Selu<alpha = 2.0, gamma = 3.0>",
        "Sigmoid",
        "Softplus",
        "Softsign",
        "Tanh",
        "ThresholdedRelu<alpha = 0.3>",
    ],
)
def test_each_activation_of_a_gemm(saved, activation):
    body = f"g = Gemm<alpha = 0.5, beta = 2.0>(x, w, bias) a = {activation}(g) y = Neg(a)"
    opset = 9 if activation.startswith(("Parametric", "Scaled")) else 17
    net = Net(body, opset=opset, x=floats(4, 6), **TENSORS)
    operators, got = saved(net.proto(), net.request())
    assert "FusedGemm" in operators
    assert_all_close(got, net.expected(net.request()))


@pytest.mark.parametrize(
    "activation",
    [
        "Clip(c, low, high)",
        "Clip(c, low)",
        "HardSigmoid(c)",
        "LeakyRelu(c)",
        "Sigmoid(c)",
        "Tanh(c)",
    ],
)
def test_each_activation_of_a_convolution(saved, activation):
    body = f"c = Conv(x, filters, bias) a = {activation} y = Neg(a)"
    net = Net(body, opset=17, x=floats(1, 3, 5, 5), **TENSORS)
    operators, got = saved(net.proto(), net.request())
    assert "FusedConv" in operators
    assert_all_close(got, net.expected(net.request()))


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_a_quantised_cnn(saved, tmp_path, form, per_channel):
    net = Net(CNN, opset=17, x=floats(2, 3, 8, 8), **TENSORS)
    requests = iter([net.request(), None])

    class Reader(quantization.CalibrationDataReader):
        def get_next(self):
            return next(requests)

    proto = net.proto()
    proto.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    quantization.quantize_static(
        proto,
        tmp_path / "quantised.onnx",
        Reader(),
        quantization.QuantFormat[form],
        per_channel=per_channel,
        reduce_range=True,  # or else ONNX Runtime's sums saturate on some processors
        activation_type=quantization.QuantType.QUInt8,
    )
    quantised = onnx.load(tmp_path / "quantised.onnx")
    operators, (got,) = saved(quantised, net.request(), Level.ORT_ENABLE_ALL)
    assert {"QLinearConv", "NhwcMaxPool"} <= operators
    judge = onnxruntime.InferenceSession(tmp_path / "saved.onnx", options(Level.ORT_DISABLE_ALL))
    step = next(each for each in quantised.graph.initializer if each.name == "y_scale")
    tie = 1.01 * onnx.numpy_helper.to_array(step)
    np.testing.assert_allclose(got, judge.run(None, net.request())[0], rtol=0, atol=tie)


@pytest.mark.parametrize("order", ["by_column, overall", "overall, by_column"])
@pytest.mark.parametrize(
    ("left", "shape"), [((4, 8), (4,)), ((3, 8), (4,)), ((2, 4, 8), (1, 4)), ((8,), (4,))]
)
def test_scales_by_column_in_either_place(saved, order, left, shape):
    net = Net(
        f"""p = MatMulInteger(a, b, zero, zero) c = Cast<to = 1>(p)
            s = Mul({order}) y = Mul(c, s)""",
        opset=17,
        a=between(0, 256, *left, dtype=U8),
        b=between(0, 256, 8, 4, dtype=U8),
        overall=floats(),
        by_column=f32(1, 2, 3, 4).reshape(shape),
        zero=np.uint8(100),
    )
    operators, got = saved(net.proto(), net.request())
    assert operators == {"MatMulIntegerToFloat"}
    assert_all_close(got, net.expected(net.request()))
