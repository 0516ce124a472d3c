"""Weights in files of their own: large, unaligned, and behind links."""

import os
import subprocess

import numpy as np
import onnx
import pytest

from cli.support import INFER

from .binding import Model, Runner, Status
from .checks import fails_with

COLUMNS = 1024
ROWS = 5 * 2**30 // (4 * COLUMNS)  # so that offsets pass both 2 GB and 4 GB
LOOKUP = """<ir_version: 10, opset_import: ["": 20]> lookup (int64[n] ids) => (float[n, 1024] y) {
    rows = Gather(table, ids)
    y = Add(rows, bias)
}"""


def external(name, shape, location, offset):
    tensor = onnx.TensorProto(name=name, dims=shape, data_type=onnx.TensorProto.FLOAT)
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in (("location", location), ("offset", offset)):
        tensor.external_data.add(key=key, value=str(value))
    return tensor


def save(model_path, data_path, rows, location=None, gap=0):
    """The data is a sparse file: only the bias and the table's first and last rows are written."""
    ramp = np.arange(COLUMNS, dtype=np.float32)
    table_end = gap + 4 * rows * COLUMNS
    with open(data_path, "wb") as file:
        for offset, row in ((gap, ramp), (table_end - ramp.nbytes, -ramp), (table_end, ramp * 3)):
            file.seek(offset)
            file.write(row.tobytes())
    proto, location = onnx.parser.parse_model(LOOKUP), location or data_path.name
    proto.graph.initializer.append(external("table", [rows, COLUMNS], location, gap))
    proto.graph.initializer.append(external("bias", [COLUMNS], location, table_end))
    model_path.write_bytes(proto.SerializeToString())
    return np.int64([rows - 1, 1, 0]), np.outer([2, 3, 4], ramp)


def test_five_gigabytes(tmp_path, device, kernel_cache):
    ids, wanted = save(tmp_path / "model.onnx", tmp_path / "weights", ROWS)
    model = Model(tmp_path / "model.onnx", device=device, cache_dir=kernel_cache)
    np.testing.assert_array_equal(Runner(model).run({"ids": ids})[0], wanted)


def test_the_cpu_reads_weights_where_they_are_mapped(tmp_path):
    ids, _ = save(tmp_path / "model.onnx", tmp_path / "weights", ROWS)
    np.save(tmp_path / "ids.npy", ids)
    command = [INFER, "run", "model.onnx", "ids.npy", "--device", "cpu"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = status
    assert status == 0
    assert usage.ru_maxrss * 1024 < ROWS * COLUMNS * 4 / 3


@pytest.mark.parametrize("gap", [0, 1, 4])
def test_the_layout_of_the_hugging_face_cache(tmp_path, gap):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots/0123/onnx"
    blobs.mkdir()
    snapshot.mkdir(parents=True)
    ids, wanted = save(blobs / "aa", blobs / "bb", 5, "model.onnx_data", gap)
    (snapshot / "model.onnx").symlink_to("../../../blobs/aa")
    (snapshot / "model.onnx_data").symlink_to("../../../blobs/bb")
    model = Model(snapshot / "model.onnx", device="cpu")
    np.testing.assert_array_equal(Runner(model).run({"ids": ids})[0], wanted)


def test_data_that_is_cut_short(tmp_path):
    save(tmp_path / "model.onnx", tmp_path / "weights", 5)
    os.truncate(tmp_path / "weights", 5 * 4 * COLUMNS)
    with fails_with(Status.INVALID_MODEL, "'bias'.* of weights, which has only"):
        Model(tmp_path / "model.onnx", device="cpu")
