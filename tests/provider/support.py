import numpy as np
import onnx
import onnxruntime

from cli.support import parse

NAME = "RepriseExecutionProvider"

LINEAR = """
linear (float[rows, 3] x) => (float[rows, 2] y) <float[3, 2] w = {1, 2, 3, 4, 5, 6}> {
  [product] p = MatMul(x, w)
  y = Relu(p)
}"""
X, Y = np.float32([[1, 2, 3], [-1, 0, 0]]), np.float32([[22, 28], [0, 0]])

FOREIGN = "com.microsoft.Inverse"  # which only ONNX Runtime has


def model_of(text, **weights):
    model = parse(text)
    for domain, version in (("com.microsoft", 1), ("ai.onnx.ml", 3)):
        model.opset_import.add(domain=domain, version=version)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(v, k) for k, v in weights.items())
    return model


def plain(model):
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = 4
    source = model.SerializeToString() if hasattr(model, "graph") else model
    return onnxruntime.InferenceSession(source, settings, ["CPUExecutionProvider"])


def assert_alike(got, wanted, rtol=1e-5, atol=1e-6):
    if isinstance(wanted, dict):
        assert list(got) == list(wanted)
        got, wanted = list(got.values()), list(wanted.values())
    if isinstance(wanted, list):
        for ours, theirs in zip(got, wanted, strict=True):
            assert_alike(ours, theirs, rtol, atol)
    elif np.asarray(wanted).dtype.kind == "f":
        np.testing.assert_allclose(got, wanted, rtol, atol, strict=True)
    else:
        np.testing.assert_array_equal(got, wanted, strict=True)


def assert_right(made, model, **inputs):
    assert_alike(made.run(None, inputs), plain(model).run(None, inputs))


def left(made):
    return sorted(node["operator"] for node in made.report["left"])
