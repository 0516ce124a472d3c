"""Expected values for test cases: ONNX Runtime on the CPU, in float32, with its optimiser off."""

import shutil
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from common.retype import retype_graph

Array = NDArray[Any]
Tensors = Mapping[str, Array]


def widen_array(array: Array) -> Array:
    return array.astype(np.float32) if array.dtype == np.float16 else array


def widened(model: onnx.ModelProto, weights: Tensors) -> onnx.ModelProto:
    """A float32 copy in which `weights` are inputs, which keeps it below protobuf's 2 GB."""
    wide = onnx.ModelProto()
    wide.CopyFrom(model)
    graph = wide.graph
    graph.ClearField("value_info")
    graph.ClearField("initializer")
    graph.initializer.extend(t for t in model.graph.initializer if t.name not in weights)
    graph.input.extend(
        helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(weight.dtype), weight.shape
        )
        for name, weight in weights.items()
    )
    retype_graph(graph, TensorProto.FLOAT)
    return wide


class Reference:
    """The model as a function that computes in float32 and rounds once, to the outputs' dtypes."""

    def __init__(self, model: onnx.ModelProto, external_weights: Tensors) -> None:
        import onnxruntime as ort  # only expected values need it

        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 3
        # Several references may run side by side.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        serialized = widened(model, external_weights).SerializeToString()
        self.session = ort.InferenceSession(serialized, options, ["CPUExecutionProvider"])
        self.weights = {name: widen_array(weight) for name, weight in external_weights.items()}
        self.output_dtypes = {
            value.name: helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
            for value in model.graph.output
        }

    def __call__(self, inputs: Tensors) -> Tensors:
        feed = self.weights | {name: widen_array(array) for name, array in inputs.items()}
        results = self.session.run(None, feed)
        return {
            name: result.astype(dtype)
            for (name, dtype), result in zip(self.output_dtypes.items(), results, strict=True)
        }


def write_data_sets(
    folder: Path, reference: Callable[[Tensors], Tensors], requests: Iterable[Tensors]
) -> None:
    """Replaces the folder's data sets with one for each request, in ONNX's test layout."""
    for stale in folder.glob("test_data_set_*"):
        shutil.rmtree(stale)
    for number, inputs in enumerate(requests):
        data_set = folder / f"test_data_set_{number}"
        data_set.mkdir()
        for side, tensors in (("input", inputs), ("output", reference(inputs))):
            for index, (name, array) in enumerate(tensors.items()):
                tensor = numpy_helper.from_array(array, name)
                onnx.save_tensor(tensor, data_set / f"{side}_{index}.pb")
