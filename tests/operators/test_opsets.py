"""Each version of each operator, on the standard's cases taken back to it. ONNX Runtime judges."""

import re
from collections import defaultdict

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper, version_converter

from engine.binding import Model, Runner, Status
from engine.checks import fails_with
from engine.nets import F32

from .support import Net, check, floats
from .test_standard_cases import DATA, RANDOM, REFUSALS

FIRST_OPSET = 7  # ONNX Runtime runs nothing older; the pytorch sets cover 6
CASES_FOR_EACH_VERSION = 3
# docs/operators.md says how ONNX Runtime departs from the standard in these.
DISPUTED = re.compile("downsample.*align_corners|onehot_negative_indices")


def versions():
    found = defaultdict(set)
    for schema in onnx.defs.get_all_schemas_with_history():
        if not schema.domain:
            found[schema.name].add(max(schema.since_version, FIRST_OPSET))
    return found


def at_opset(model, opset):
    """The same node under the older opset if it is valid there, else onnx's own conversion."""
    stamped = onnx.ModelProto()
    stamped.CopyFrom(model)
    stamped.opset_import[0].version = opset
    try:
        onnx.checker.check_model(stamped)
    except onnx.checker.ValidationError:
        stamped = version_converter.convert_version(model, opset)
    for output in stamped.graph.output:
        output.type.tensor_type.ClearField("shape")
    stamped.ir_version = 10
    return stamped.SerializeToString()


def judged(model, opset, request):
    """The file and its results, or nothing if it cannot be said or run at this opset."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        file = at_opset(model, opset)
        return file, onnxruntime.InferenceSession(file, options).run(None, request)
    except Exception:  # neither package has a base class for its errors
        return None


def plain_cases():
    """Single nodes over plain numbers."""
    for folder in sorted((DATA / "node").iterdir()):
        model = onnx.load(folder / "model.onnx")
        ports = [*model.graph.input, *model.graph.output]
        plain = all(port.type.tensor_type.elem_type in {*range(1, 14)} - {8} for port in ports)
        if DISPUTED.search(folder.name) or f"node/{folder.name}" in RANDOM:
            continue
        if plain and len(model.graph.node) == 1 and f"node/{folder.name}" not in REFUSALS:
            yield folder, model


def test_older_versions():
    all_versions, tried, problems = versions(), defaultdict(int), []
    for folder, model in plain_cases():
        operator = model.graph.node[0].op_type
        request = {
            port.name: numpy_helper.to_array(
                onnx.load_tensor(folder / f"test_data_set_0/input_{index}.pb")
            )
            for index, port in enumerate(model.graph.input)
        }
        for opset in all_versions[operator]:
            is_older = opset < model.opset_import[0].version
            if not is_older or tried[operator, opset] == CASES_FOR_EACH_VERSION:
                continue
            if not (found := judged(model, opset, request)):
                continue
            tried[operator, opset] += 1
            try:
                got = Runner(Model(found[0], device="cpu")).run(request)
                for ours, theirs in zip(got, found[1], strict=True):
                    noise = 1e-6 * np.nan_to_num(abs(theirs.astype(float)), posinf=0).max(initial=1)
                    np.testing.assert_allclose(ours, theirs, 1e-3, noise, strict=True)
            except Exception as error:
                problems.append(f"{folder.name} at {opset}: {' '.join(str(error).split())[:150]}")
    assert not problems, "\n".join(problems)
    assert sum(count > 0 for count in tried.values()) > 250


@pytest.mark.parametrize("attributes", ["", "<alpha=0.3>"])
def test_an_operator_with_no_importer_runs_as_the_standards_function(load, attributes):
    alpha = 0.3 if attributes else 1
    net = Net(
        f"y = Swish{attributes}(x)",
        oracle=lambda x: x / (1 + np.exp(-alpha * x)),
        opset=24,
        x=floats("n", 5),
    )
    check(load, net, {"n": 3})
    (launch,) = load(net).plan(net.request(n=3))["launches"]
    assert all(node.startswith("y/") for node in launch["nodes"])


def test_an_opset_that_the_build_has_never_seen(load_on):
    with fails_with(Status.UNSUPPORTED, "Relu, opset 1000"):
        load_on("cpu", Net("y = Relu(x)", opset=1000, x=floats(2)))


def test_a_newer_ir_version_alone_is_no_obstacle():
    proto = Net("y = Neg(w)", w=np.ones(1, F32)).proto()
    proto.ir_version = 99
    assert Runner(Model(proto.SerializeToString(), device="cpu")).run({})[0] == -1
