"""Copies the case of a model that magnifies rounding errors, so that a tight bound applies.

    PYTHONPATH=models python3 -m exports.cut_case CASE_DIR CUT_DIR --before DynamicQuantizeLinear

A value on a quantiser's tie can go either way in two right runtimes, and each later quantiser
multiplies the difference. In the copy, each float32 value at a cut is an output, and what follows
reads ONNX Runtime's value for it from a new input. So every node is still checked, but for those
that only lead to a result named by --given, which is not compared.
"""

import argparse
from collections.abc import Collection
from pathlib import Path

import onnx
from onnx import TensorProto, helper, numpy_helper

from common.reference import Reference, Tensors, write_data_sets


def fed_name(name: str) -> str:
    return f"{name}.given"


def read_request(data_set: Path) -> Tensors:
    count = len([*data_set.glob("input_*.pb")])
    tensors = (onnx.load_tensor(data_set / f"input_{index}.pb") for index in range(count))
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in tensors}


def write_cut_case(
    case: Path, folder: Path, before: Collection[str], given: Collection[str] = ()
) -> None:
    """`before` and `given` hold operators, or the names of nodes."""
    model = onnx.load(case / "model.onnx")
    graph = model.graph
    wanted = {n.input[0] for n in graph.node if n.op_type in before or n.name in before}
    unchecked = {n.output[0] for n in graph.node if n.op_type in given or n.name in given}
    cuts = [name for node in graph.node for name in node.output if name in wanted | unchecked]
    if not cuts:
        raise SystemExit(f"{case} has no such nodes to cut at")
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

    for value in [value for value in graph.output if value.name in unchecked]:
        graph.output.remove(value)
    for node in graph.node:
        node.input[:] = [fed_name(name) if name in cuts else name for name in node.input]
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
    for flag in ("--before", "--given"):
        parser.add_argument(flag, nargs="+", default=[], metavar="OPERATOR_OR_NODE")
    args = parser.parse_args()
    write_cut_case(args.case_dir, args.cut_dir, args.before, args.given)


if __name__ == "__main__":
    main()
