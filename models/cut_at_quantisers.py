"""Copies a quantised model's case so that a tight bound applies to it. Works offline.

    python3 models/cut_at_quantisers.py CASE_DIR CUT_DIR

One value on a rounding tie can go either way in two right runtimes, and each later quantiser
multiplies that difference. So in the copy, what reaches a quantiser is an output, and the
quantiser reads ONNX Runtime's value for it from a new input.
"""

import argparse
from pathlib import Path

import onnx
from onnx import TensorProto, helper, numpy_helper

from reference import Reference, Tensors, write_data_sets

QUANTISERS = ("DynamicQuantizeLinear", "QuantizeLinear")


def fed_name(name: str) -> str:
    return f"{name}.given"


def read_request(data_set: Path) -> Tensors:
    count = len([*data_set.glob("input_*.pb")])
    tensors = (onnx.load_tensor(data_set / f"input_{index}.pb") for index in range(count))
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in tensors}


def write_cut_case(case: Path, folder: Path) -> None:
    model = onnx.load(case / "model.onnx")
    graph = model.graph
    computed = {name for node in graph.node for name in node.output}
    quantisers = [n for n in graph.node if n.op_type in QUANTISERS and n.input[0] in computed]
    cuts = [*dict.fromkeys(node.input[0] for node in quantisers)]
    listed = {value.name for value in graph.output}
    graph.output.extend(
        helper.make_tensor_value_info(name, TensorProto.FLOAT, None)
        for name in cuts
        if name not in listed
    )
    whole = Reference(model, {})

    def with_values_at_cuts(request: Tensors) -> Tensors:
        values = whole(request)
        return {**request, **{fed_name(name): values[name] for name in cuts}}

    for node in quantisers:
        node.input[0] = fed_name(node.input[0])
    graph.input.extend(
        helper.make_tensor_value_info(fed_name(name), TensorProto.FLOAT, None) for name in cuts
    )
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(model, folder / "model.onnx")
    requests = map(read_request, sorted(case.glob("test_data_set_*")))
    write_data_sets(folder, Reference(model, {}), map(with_values_at_cuts, requests))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("case_dir", type=Path)
    parser.add_argument("cut_dir", type=Path)
    args = parser.parse_args()
    write_cut_case(args.case_dir, args.cut_dir)


if __name__ == "__main__":
    main()
