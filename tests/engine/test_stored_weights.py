"""Weights beside the file, and sparse ones inside it."""

import resource

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from onnx import helper, numpy_helper

from .binding import Model, Runner, Status
from .checks import assert_right, fails_with
from .nets import F32, I64, Input, Net, code
from .samples import LINEAR


def test_links_into_another_folder_as_in_the_hugging_face_cache(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots/main/onnx"
    blobs.mkdir()
    snapshot.mkdir(parents=True)
    external = {"save_as_external_data": True, "size_threshold": 0, "location": "model.onnx_data"}
    onnx.save(LINEAR.proto(), blobs / "model.onnx", **external)
    for name, digest in [("model.onnx", "5e1f"), ("model.onnx_data", "c0de")]:
        (blobs / name).rename(blobs / digest)
        (snapshot / name).symlink_to(f"../../../blobs/{digest}")
    assert_right(Model(snapshot / "model.onnx", device="cpu"), LINEAR, LINEAR.request(rows=3))


def resident_bytes():
    with open("/proc/self/statm") as numbers:
        return int(numbers.read().split()[1]) * resource.getpagesize()


def test_a_table_beyond_4_gb_is_read_where_it_lies(tmp_path):
    rows, offset, last = 5 << 18, 1 << 32, np.arange(1024, dtype=F32)
    with open(tmp_path / "table.bin", "wb") as file:  # a hole, which takes no space
        file.seek(offset + (rows - 1) * last.nbytes)
        file.write(last.tobytes())
    proto = Net("y = Gather(table, ids)", ids=Input(I64, (2,))).proto()
    table = proto.graph.initializer.add(name="table", data_type=code(F32), dims=[rows, 1024])
    table.data_location = table.EXTERNAL
    table.external_data.add(key="location", value="table.bin")
    table.external_data.add(key="offset", value=str(offset))
    before = resident_bytes()
    runner = Runner(Model(proto.SerializeToString(), tmp_path, device="cpu"))
    assert_array_equal(runner.run({"ids": np.array([rows - 1, 7])})[0], [last, last * 0])
    assert resident_bytes() - before < 100 << 20


def with_sparse(indices, as_attribute=False):
    proto = Net("y = Neg(w)").proto()
    values = numpy_helper.from_array(np.array([4, 5], F32), "w")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.array(indices)), [2, 3])
    if as_attribute:
        proto.graph.node.append(helper.make_node("Constant", [], ["w"], sparse_value=sparse))
    else:
        proto.graph.sparse_initializer.append(sparse)
    return proto.SerializeToString()


@pytest.mark.parametrize("as_attribute", [False, True])
@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_tensors(indices, as_attribute):
    (y,) = Runner(Model(with_sparse(indices, as_attribute), device="cpu")).run({})
    assert_array_equal(y, [[0, -4, 0], [0, 0, -5]])


@pytest.mark.parametrize("indices", [[1, 6], [-1, 2], [[0, 3], [1, 2]], [1], [[0], [1]]])
def test_bad_sparse_indices(indices):
    with fails_with(Status.INVALID_MODEL, "index|indices"):
        Model(with_sparse(indices), device="cpu")
