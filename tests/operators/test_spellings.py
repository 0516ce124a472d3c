"""Nodes that converters write otherwise than the standard's cases do, with the same meaning."""

import re
from collections import Counter
from functools import cache

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

from engine.binding import Model, RepriseError, Runner, Status
from engine.checks import assert_all_close, fails_with
from engine.nets import F32, Weight, normal

from .support import Net, check, f32, floats
from .test_opsets import plain_cases

CASES_FOR_EACH_FORM = 2
TENSORS = {
    "x": floats(2, 3, 5, 6),
    "tokens": floats(2, 4, 6),
    "matrix": floats(4, 6),
    "w": Weight(F32, (3, 3, 2, 2)),
    "three": Weight(F32, (3,), normal(0.1, 1)),
    "means": Weight(F32, (3,)),
    "spreads": Weight(F32, (3,), normal(0.1, 1)),
    "six": Weight(F32, (6,)),
    "gates": Weight(F32, (1, 24, 6), normal(0.3)),
    "twice": [1, -3, 2, 1],
    "once": [1, 2],
    "zeros": [0, 0],
    "flat": [0, -1],
    "half": np.float32(0.5),
    "two": np.array(2),
    "pair": [2],
    "scales": f32(1, 1, 2, 2),
}


@cache
def cases():
    """Each plain case's name, model, inputs and outputs."""

    def tensors(folder, side, ports):
        files = (folder / f"test_data_set_0/{side}_{index}.pb" for index in range(len(ports)))
        arrays = map(numpy_helper.to_array, map(onnx.load_tensor, files))
        return dict(zip((port.name for port in ports), arrays, strict=True))

    return [
        (
            folder.name,
            model,
            tensors(folder, "input", model.graph.input),
            tensors(folder, "output", model.graph.output),
        )
        for folder, model in plain_cases()
    ]


def assert_unchanged_by(respell, least):
    """`respell` changes a case in place, and names the change if it made one."""
    tried, problems = Counter(), []
    for name, original, inputs, outputs in cases():
        model, request = onnx.ModelProto(), dict(inputs)
        model.CopyFrom(original)
        change = respell(model, request)
        form = (model.graph.node[0].op_type, str(change))
        if not change or tried[form] == CASES_FOR_EACH_FORM:
            continue
        tried[form] += 1
        try:
            got = Runner(Model(model.SerializeToString(), device="cpu")).run(request)
            for ours, port in zip(got, model.graph.output, strict=True):
                np.testing.assert_allclose(ours, outputs[port.name], 1e-3, 1e-6, strict=True)
        except (AssertionError, RepriseError) as error:
            problems.append(f"{name} with {change}: {' '.join(str(error).split())[:150]}")
    assert not problems, "\n".join(problems)
    assert len(tried) >= least


def schema_of(model):
    node = model.graph.node[0]
    opset = next(each.version for each in model.opset_import if each.domain == node.domain)
    return onnx.defs.get_schema(node.op_type, opset, node.domain)


def test_attributes_at_their_defaults():
    def state_defaults(model, _):
        node = model.graph.node[0]
        given = {attribute.name for attribute in node.attribute}
        added = [
            attribute.default_value
            for name, attribute in schema_of(model).attributes.items()
            if attribute.default_value.name and name not in given
        ]
        node.attribute.extend(added)
        return sorted(attribute.name for attribute in added)

    assert_unchanged_by(state_defaults, 140)


def test_empty_lists_and_modes():
    optional = (
        "activations auto_pad dilations kernel_shape output_padding output_shape pads strides"
    )

    def state_nothing(model, _):
        node, known = model.graph.node[0], schema_of(model).attributes
        given = {attribute.name for attribute in node.attribute}
        added = sorted(set(optional.split()).intersection(known) - given)
        for name in added:
            node.attribute.add(name=name, type=int(known[name].type))
        return added

    assert_unchanged_by(state_nothing, 30)


def test_outputs_that_nothing_reads():
    def name_the_rest(model, _):
        node, formal = model.graph.node[0], schema_of(model).outputs
        node.output.extend(f"spare {index}" for index in range(len(node.output), len(formal)))
        del model.graph.output[1:]
        return len(node.output) > 1 and len(node.output)

    assert_unchanged_by(name_the_rest, 15)


def test_scalars_with_the_shape_of_one():
    def wrap(model, request):
        wrapped = []
        for formal, name in zip(schema_of(model).inputs, model.graph.node[0].input, strict=False):
            is_scalar = re.search("scalar|0-D", formal.description, re.I)
            if is_scalar and name in request and request[name].ndim == 0:
                port = next(port for port in model.graph.input if port.name == name)
                port.type.tensor_type.shape.dim.add(dim_value=1)
                request[name] = request[name].reshape(1)
                wrapped.append(formal.name)
        return wrapped

    assert_unchanged_by(wrap, 20)


def refusal_of(schema, attributes, outputs):
    """Why a node of ONNX Runtime's is refused at load, or nothing."""
    inputs = ["x"] * max(schema.min_input, 1)
    node = helper.make_node(schema.name, inputs, ["y", *outputs], domain=schema.domain)
    node.attribute.extend(attributes)
    x, y = helper.make_tensor_value_info("x", 1, [1]), helper.make_empty_tensor_value_info("y")
    model = helper.make_model(helper.make_graph([node], "net", [x], [y]))
    try:
        Model(model.SerializeToString(), device="cpu")
    except RepriseError as error:
        return str(error)
    return None


def test_the_defaults_and_outputs_of_onnx_runtimes_operators():
    tried = 0
    for schema in get_all_operator_schema():
        is_its_own = schema.domain == "com.microsoft" or schema.name.startswith("Simplified")
        if not is_its_own or "not implemented" in (plain := refusal_of(schema, [], []) or ""):
            continue
        stated = (attribute._default_value for attribute in schema.attributes.values())
        defaults = [onnx.AttributeProto.FromString(value) for value in stated if value]
        unread = [output.name for output in schema.outputs[1:]]
        assert (refusal_of(schema, defaults, unread) or "") == plain
        tried += 1
    assert tried > 75


@pytest.mark.parametrize(
    ("body", "opset", "usual"),
    [
        # Attributes of other opsets, at their defaults.
        ("Reshape<allowzero = 0>(x, flat)", 11, "Reshape(x, flat)"),
        ("Cast<to = 1, saturate = 1>(x)", 13, "Identity(x)"),
        ("ReduceMax<noop_with_empty_axes = 0>(x)", 11, "ReduceMax(x)"),
        ("Add<broadcast = 0>(x, x)", 13, "Add(x, x)"),
        (
            "AveragePool<kernel_shape = [2, 2], dilations = [1, 1], ceil_mode = 0>(x)",
            9,
            "AveragePool<kernel_shape = [2, 2]>(x)",
        ),
        (
            "BatchNormalization<spatial = 1>(x, three, three, three, three)",
            12,
            "BatchNormalization(x, three, three, three, three)",
        ),
        # Operators from before the standard had them.
        ("ThresholdedRelu<alpha = 0.3>(x)", 7, "ThresholdedRelu<alpha = 0.3>(x)"),
        ("HardSwish(x)", 11, "HardSwish(x)"),
        ("Resize(x, scales)", 8, 'Resize(x, "", scales)'),
        # Opset 1.
        ("Relu<consumed_inputs = [0]>(x)", 1, "Relu(x)"),
        ("Mul<broadcast = 1, axis = 3>(x, six)", 1, "Mul(x, six)"),
        ("Clip<max = 0.5>(x)", 1, "Min(x, half)"),
        ('Cast<to = "INT32">(x)', 1, "Cast<to = 6>(x)"),
        ("Concat(x, x)", 1, "Concat<axis = 1>(x, x)"),
        ("Reshape<shape = [0, -1]>(x)", 1, "Reshape(x, flat)"),
        ("Selu(x)", 1, "Selu<alpha = 1.6732, gamma = 1.0507>(x)"),
        ("GlobalLpPool<p = 3.0>(x)", 1, "GlobalLpPool<p = 3>(x)"),
        ("LpPool<kernel_shape = [2, 2]>(x)", 1, "LpPool<kernel_shape = [2, 2]>(x)"),
        ("Dropout<is_test = 1>(x)", 1, "Identity(x)"),
        (
            "y, m, v, a, b = BatchNormalization<is_test = 1>(x, three, three, three, three)",
            1,
            "BatchNormalization(x, three, three, three, three)",
        ),
        # Case, what is left out at the end, and what nothing reads.
        (
            "y, k, v, qk = com.microsoft.MultiHeadAttention<num_heads = 2>(tokens, tokens, tokens)",
            21,
            "com.microsoft.MultiHeadAttention<num_heads = 2>(tokens, tokens, tokens)",
        ),
        ('Resize<mode = "LINEAR">(x, "", scales)', 21, 'Resize<mode = "linear">(x, "", scales)'),
        ('Relu(x, "")', 21, "Relu(x)"),
        ("ReduceLogSumExp(x, twice)", 21, "ReduceLogSumExp(x, once)"),
    ],
)
def test_as_its_usual_form(load, body, opset, usual):
    net = Net(body if body.startswith("y") else f"y = {body}", opset=opset, **TENSORS)
    net.expected = Net(f"y = {usual}", opset=21, **TENSORS).expected
    check(load, net)


@pytest.mark.parametrize(
    ("body", "opset"),
    [
        ("y = ReduceSum<keepdims = 0>(x, twice)", 21),
        ("y = ReduceMean<axes = [2, 2]>(x)", 11),
        ("u = Unsqueeze<axes = [0]>(x) y = Squeeze<axes = [0, 0]>(u)", 11),
        ("y = MeanVarianceNormalization<axes = [2, 2]>(x)", 13),
        ("y = MeanVarianceNormalization(x)", 7),
        ("y = MeanVarianceNormalization<across_channels = 1, normalize_variance = 0>(x)", 7),
        ("y, m, v, a, b = BatchNormalization(x, three, three, means, spreads)", 9),
        (
            """y = LSTM<hidden_size = 6, activations = ["sigmoid", "RELU", "tanh"]>(
                tokens, gates, gates)""",
            14,
        ),
        ("y, mean, inverse = com.microsoft.SkipLayerNormalization(tokens, tokens, six)", 21),
        ("y, inverse = SimplifiedLayerNormalization(tokens, six)", 21),
    ],
)
def test_against_onnx_runtime(load, body, opset):
    check(load, Net(body, opset=opset, **TENSORS))


@pytest.mark.parametrize(
    ("node", "opset", "message"),
    [
        ("Reshape<allowzero = 1>(x, flat)", 11, "no attribute 'allowzero'"),
        ('Resize<coordinate_transformation_mode = "half_pixel">(x, scales)', 10, "no attribute"),
        ("Resize(x, scales, scales)", 9, "there are two inputs"),
        ("Clip(x, half)", 9, "the bounds are attributes"),
        ("Unsqueeze(x, zeros)", 21, "name one twice"),
        ("MaxPool<kernel_shape = [2, 2], pads = [0, 0, 0, -1]>(x)", 21, "'pads' must be"),
    ],
)
def test_what_has_no_one_meaning_is_refused(load_on, node, opset, message):
    net = Net(f"y = {node}", opset=opset, **TENSORS)
    with fails_with(Status.INVALID_MODEL, message):
        Runner(load_on("cpu", net)).run(net.request())


def test_an_output_that_only_a_dead_node_reads(load):
    body = "y, mean = com.microsoft.SkipLayerNormalization(tokens, tokens, six) dead = Neg(mean)"
    net = Net(body, **TENSORS)
    net.expected = Net(body.partition(" dead")[0], **TENSORS).expected
    check(load, net)


def test_one_length_as_a_list_splits_as_the_length_does(load):
    body = "s = SplitToSequence<axis = 3>(x, {}) y = ConcatFromSequence<axis = 0>(s)"
    net = Net(body.format("pair"), **TENSORS)
    net.expected = Net(body.format("two"), **TENSORS).expected
    check(load, net)


@pytest.mark.parametrize("pads", [[0, 0, -1, -1], [-2, 1, 0, -3], [-4, -1, 2, 0]])
@pytest.mark.parametrize("attributes", ["strides = [3, 3]", "strides = [1, 2], dilations = [2, 2]"])
def test_negative_pads_extend_a_transposed_convolution(load, attributes, pads):
    margins = [0, 0, -pads[0], -pads[1], 0, 0, -pads[2], -pads[3]]
    net = Net(f"y = ConvTranspose<{attributes}, pads = {pads}>(x, w, three)", **TENSORS)
    parts = f"""c = ConvTranspose<{attributes}>(x, w) p = Pad(c, margins)
        b = Unsqueeze(three, once) y = Add(p, b)"""
    net.expected = Net(parts, margins=margins, **TENSORS).expected
    check(load, net)


def test_negative_pads_crop_a_convolutions_input(load):
    net = Net("y = Conv<pads = [-1, 1, 2, -2]>(x, w)", **TENSORS)
    parts = Net("p = Pad(x, margins) y = Conv(p, w)", margins=[0, 0, -1, 1, 0, 0, 2, -2], **TENSORS)
    net.expected = parts.expected
    check(load, net)


def with_imports(net, **opsets):
    proto = net.proto()
    del proto.opset_import[:]
    for name, version in opsets.items():
        domain = {"standard": "", "ml": "ai.onnx.ml", "microsoft": "com.microsoft"}[name]
        proto.opset_import.add(domain=domain, version=version)
    return Model(proto.SerializeToString(), device="cpu")


@pytest.mark.parametrize("opsets", [{"standard": 17}, {"ml": 1}, {"standard": 17, "microsoft": 17}])
def test_domains_that_are_not_imported(opsets):
    body = """g = com.microsoft.Gelu(matrix) n = Neg(g)
        y = ai.onnx.ml.Scaler<offset = [1.0], scale = [2.0]>(n)"""
    net = Net(body, **TENSORS)
    request = net.request()
    assert_all_close(Runner(with_imports(net, **opsets)).run(request), net.expected(request))


@pytest.mark.parametrize(("node", "opsets"), [("Softmax(x)", {"ml": 1}), ("Neg(x)", {})])
def test_a_missing_import_that_leaves_doubt(node, opsets):
    with fails_with(Status.INVALID_MODEL, "does not import"):
        with_imports(Net(f"y = {node}", **TENSORS), **opsets)
