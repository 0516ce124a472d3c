"""Gives a graph's float16 tensors another float type, in place."""

import numpy as np
from onnx import GraphProto, TensorProto, helper, numpy_helper


def retype_tensor(tensor: TensorProto, to: TensorProto.DataType) -> None:
    if tensor.data_type == TensorProto.FLOAT16:
        exact = numpy_helper.to_array(tensor).astype(np.float32)
        values = exact.astype(helper.tensor_dtype_to_np_dtype(to))
        tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))


def retype_graph(graph: GraphProto, to: TensorProto.DataType) -> None:
    for tensor in graph.initializer:
        retype_tensor(tensor, to)
    for value in (*graph.input, *graph.output, *graph.value_info):
        if value.type.tensor_type.elem_type == TensorProto.FLOAT16:
            value.type.tensor_type.elem_type = to
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        if attribute.name == "to" and attribute.i == TensorProto.FLOAT16:
            attribute.i = to
        elif attribute.HasField("t"):
            retype_tensor(attribute.t, to)
