"""The onnx package's node cases, which hold every kind of attribute and value."""

import onnx
import pytest
from onnx import numpy_helper

from operators.test_standard_cases import DATA, NOISY, RANDOM

from .support import assert_alike, plain

READERS = {
    "tensor_type": (onnx.TensorProto, numpy_helper.to_array),
    "sequence_type": (onnx.SequenceProto, numpy_helper.to_list),
    "optional_type": (onnx.OptionalProto, numpy_helper.to_optional),
}


def read(case, side, ports):
    values = {}
    for index, port in enumerate(ports):
        proto, convert = READERS[port.type.WhichOneof("value")]
        data = (case / f"test_data_set_0/{side}_{index}.pb").read_bytes()
        values[port.name] = convert(proto.FromString(data))
    return values


@pytest.mark.filterwarnings("ignore")
def test_what_onnx_runtime_gets_right_stays_right(session):
    taken, problems = 0, []
    for case in sorted(set((DATA / "node").iterdir()) - {DATA / name for name in NOISY + RANDOM}):
        model = onnx.load(case / "model.onnx")
        inputs = read(case, "input", model.graph.input)
        wanted = list(read(case, "output", model.graph.output).values())
        try:
            assert_alike(plain(model).run(None, inputs), wanted, 1e-3, 1e-7)
        except Exception:
            continue
        try:
            made = session(model)
            assert_alike(made.run(None, inputs), wanted, 1e-3, 1e-7)
            taken += bool(made.report and made.report["groups"] and not made.report["left"])
        except Exception as error:
            problems.append(f"{case.name}: {error}")
    assert not problems, "\n".join(problems)
    assert taken > 1300
