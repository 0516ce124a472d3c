"""Copies a float16 case folder as bfloat16: its model, its weights and its data sets.

    python3 models/to_bfloat16.py CASE_DIR OUT_DIR

The expected values stay those of the float16 weights, so check the copy with a bound of 3e-2.
"""

import argparse
from pathlib import Path

import ml_dtypes
import onnx
from onnx import TensorProto, numpy_helper


def retype(tensor: TensorProto) -> None:
    if tensor.data_type == TensorProto.FLOAT16:
        values = numpy_helper.to_array(tensor).astype("float32").astype(ml_dtypes.bfloat16)
        tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))


def retype_graph(graph: onnx.GraphProto) -> None:
    for tensor in graph.initializer:
        retype(tensor)
    for value in (*graph.input, *graph.output, *graph.value_info):
        if value.type.tensor_type.elem_type == TensorProto.FLOAT16:
            value.type.tensor_type.elem_type = TensorProto.BFLOAT16
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        if attribute.name == "to" and attribute.i == TensorProto.FLOAT16:
            attribute.i = TensorProto.BFLOAT16
        elif attribute.HasField("t"):
            retype(attribute.t)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("case", type=Path)
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    model = onnx.load(args.case / "model.onnx")
    retype_graph(model.graph)
    onnx.save(model, args.out / "model.onnx")
    for path in args.case.glob("test_data_set_*/*.pb"):
        tensor = onnx.load_tensor(path)
        retype(tensor)
        (args.out / path.parent.name).mkdir(exist_ok=True)
        onnx.save_tensor(tensor, args.out / path.parent.name / path.name)


if __name__ == "__main__":
    main()
