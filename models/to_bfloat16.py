"""Copies a float16 case folder as bfloat16: its model, its weights and its data sets.

    python3 models/to_bfloat16.py CASE_DIR OUT_DIR

The expected values stay those of the float16 weights, so check the copy with a bound of 3e-2.
"""

import argparse
from pathlib import Path

import onnx

from common.retype import retype_graph, retype_tensor


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("case", type=Path)
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    model = onnx.load(args.case / "model.onnx")
    retype_graph(model.graph, onnx.TensorProto.BFLOAT16)
    onnx.save(model, args.out / "model.onnx")
    for path in args.case.glob("test_data_set_*/*.pb"):
        tensor = onnx.load_tensor(path)
        retype_tensor(tensor, onnx.TensorProto.BFLOAT16)
        (args.out / path.parent.name).mkdir(exist_ok=True)
        onnx.save_tensor(tensor, args.out / path.parent.name / path.name)


if __name__ == "__main__":
    main()
