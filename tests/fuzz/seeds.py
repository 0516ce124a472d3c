"""Writes the fuzzers' first inputs into DIR/model and DIR/tensor: seeds.py DIR"""

import json
import sys
from pathlib import Path

import numpy as np
import onnx

MOST_BYTES = 2048
NODE_TESTS = Path(onnx.__file__).parent / "backend/test/data/node"


def with_constant_settings(case):
    """A node test whose small operands are initializers, so that mutations reach their values."""
    model = onnx.load(case / "model.onnx")
    for index, port in list(enumerate(model.graph.input))[1:]:
        file = case / f"test_data_set_0/input_{index}.pb"
        if port.type.HasField("tensor_type") and file.stat().st_size < 100:
            model.graph.initializer.append(onnx.load_tensor(file))
            model.graph.initializer[-1].name = port.name
    for output in model.graph.output:
        output.ClearField("type")
    model.ClearField("producer_name")
    model.graph.ClearField("name")
    return model.SerializeToString()


def write_models(folder):
    for case in NODE_TESTS.iterdir():
        if len(contents := with_constant_settings(case)) <= MOST_BYTES:
            (folder / case.name).write_bytes(contents)


def write_tensors(folder):
    grid = np.arange(6).reshape(2, 3)
    for number, dtype in enumerate(["?", "i1", ">i4", "u8", "f2", "f4", ">f8", "U3", "S2"]):
        array = np.asarray(grid, order="CF"[number % 2]).astype(dtype)
        with open(folder / f"{number}.npy", "wb") as file:
            np.lib.format.write_array(file, array, (number % 3 + 1, 0))
        (np.savez, np.savez_compressed)[number % 2](folder / f"{number}.npz", a=array, b=grid[0, 0])
    for number, value in enumerate([grid.tolist(), {"a": [0.5, np.nan], "b": True}, ["é", ""]]):
        (folder / f"{number}.json").write_text(json.dumps(value), ("utf-8", "utf-16")[number % 2])
    for file in NODE_TESTS.glob("test_cast_*/test_data_set_0/output_0.pb"):
        (folder / file.parts[-3]).write_bytes(file.read_bytes())


if __name__ == "__main__":
    for name, write in (("model", write_models), ("tensor", write_tensors)):
        (Path(sys.argv[1]) / name).mkdir(parents=True, exist_ok=True)
        write(Path(sys.argv[1]) / name)
