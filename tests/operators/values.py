"""Requests with values of any kind: arrays, strings, lists, dicts, lists of dicts and None."""

import ctypes as c

import numpy as np
import onnx
import onnxruntime

from engine.binding import HOST, Buffer, Model, Runner, Tensor, as_buffer, as_tensor, lib
from engine.checks import assert_close

UNDEFINED, STRING, SEQUENCE, MAP = 0, 8, 256, 257
OPSETS = '"": 22, "ai.onnx.ml": 3, "com.microsoft": 1'


def parse(graph, opsets=OPSETS, ir_version=10):
    return onnx.parser.parse_model(f"<ir_version: {ir_version}, opset_import: [{opsets}]>{graph}")


def strings(values):
    return np.array(values, object)


class Session:
    def __init__(self, proto, **options):
        self.proto = parse(proto) if isinstance(proto, str) else proto
        self.model = Model(self.proto.SerializeToString(), self_check=True, **options)
        self.runner = Runner(self.model)

    def run(self, memory=HOST, **inputs):
        alive = []
        given = [self._given(value, alive, name) for name, value in inputs.items()]
        count = self.model.output_count
        outputs = (Tensor * count)(*[Tensor(memory=memory)] * count)
        lib.rp_runner_run(
            self.runner.handle, (Tensor * len(given))(*given), len(given), outputs, count
        )
        return [self._taken(output) for output in outputs]

    def check(self, **inputs):
        """Runs, and compares with ONNX Runtime."""
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = 1
        options.log_severity_level = 4
        judge = onnxruntime.InferenceSession(self.proto.SerializeToString(), options)
        got = self.run(**inputs)
        assert_same(got, judge.run(None, inputs))
        return got

    def _given(self, value, alive, name=None):
        if value is None:
            return Tensor(name.encode(), UNDEFINED)
        if isinstance(value, list | dict):
            dtype = SEQUENCE
            if isinstance(value, dict):
                dtype, value = MAP, [np.array(list(value)), np.float32(list(value.values()))]
            items = (Tensor * len(value))(*(self._given(item, alive) for item in value))
            alive.append(items)
            shape = (c.c_int64 * 1)(len(value))
            return Tensor(name.encode(), dtype, HOST, 1, shape, c.addressof(items))
        if value.dtype.kind in "OU":
            pointers = (c.c_char_p * value.size)(*(text.encode() for text in value.flat))
            alive.append(pointers)
            return as_tensor(Buffer(np.dtype(object), value.shape, c.addressof(pointers)), name)
        alive.append(value := np.asarray(value, order="C"))
        return as_tensor(value, name)

    def _taken(self, tensor):
        if tensor.dtype == UNDEFINED:
            return None
        if tensor.dtype in (SEQUENCE, MAP):
            items = c.cast(tensor.data, c.POINTER(Tensor))
            arrays = [self._taken(items[index]) for index in range(tensor.shape[0])]
            if tensor.dtype == SEQUENCE:
                return arrays
            keys, rows = arrays
            maps = [dict(zip(keys.tolist(), row, strict=True)) for row in np.atleast_2d(rows)]
            return maps if rows.ndim == 2 else maps[0]
        buffer = as_buffer(tensor)
        if tensor.dtype != STRING:
            return self.model.read(buffer)
        buffer.dtype = np.uint64
        addresses = self.model.read(buffer)
        texts = [c.string_at(int(at)).decode() if at else "" for at in addresses.flat]
        return strings(texts).reshape(addresses.shape)


def assert_same(got, wanted):
    if isinstance(wanted, list) and wanted and isinstance(wanted[0], dict):
        # The maps are the rows of one matrix of scores.
        assert all(row.keys() == wanted[0].keys() for row in got)
        ours, theirs = ([[row[key] for key in wanted[0]] for row in rows] for rows in (got, wanted))
        assert_close(np.float32(ours), np.float32(theirs))
    elif isinstance(wanted, list):
        assert isinstance(got, list)
        for ours, theirs in zip(got, wanted, strict=True):
            assert_same(ours, theirs)
    elif wanted is None:
        assert got is None
    else:
        assert got.dtype == wanted.dtype
        assert_close(got, wanted)
