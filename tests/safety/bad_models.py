"""Files that must be refused, each with what the message has to say."""

import io
import json
import zipfile
from itertools import pairwise

import numpy as np
import onnx
from onnx import AttributeProto, TensorProto, helper, numpy_helper

from cli.support import AFFINE, parse

FLOAT, INT64 = TensorProto.FLOAT, TensorProto.INT64
WEIGHTS = "weights.bin"  # beside the model, with 16 bytes


def value(name, dtype=FLOAT, shape=(4,)):
    return helper.make_tensor_value_info(name, dtype, shape)


def constant(name, values):
    return numpy_helper.from_array(np.asarray(values), name)


def model(nodes, initializers=(), x=None, functions=(), **graph):
    """From x to y."""
    outputs = [helper.make_empty_tensor_value_info("y")]
    made = helper.make_graph(nodes, "g", [x or value("x")], outputs, initializers, **graph)
    opsets = [helper.make_opsetid("", 20), helper.make_opsetid("acme", 1)]
    return helper.make_model(made, ir_version=10, opset_imports=opsets, functions=functions)


def node(op_type, inputs, outputs="y", name="culprit", **attributes):
    return helper.make_node(op_type, inputs.split(), outputs.split(), name, **attributes)


def with_weight(dims=(4,), location=None, place=None, **fields):
    weight = TensorProto(**{"name": "w", "data_type": FLOAT, "dims": dims} | fields)
    if location is not None:
        weight.data_location = TensorProto.EXTERNAL
        for key, text in ({"location": location} | (place or {})).items():
            weight.external_data.add(key=key, value=text)
    return model([node("Add", "x w")], [weight])


def function(name, nodes):
    opsets = [helper.make_opsetid("", 20), helper.make_opsetid("acme", 1)]
    return helper.make_function("acme", name, ["x"], ["y"], nodes, opsets)


def calls(depth, width, leaf=None):
    """Each function calls the next one `width` times."""
    names = ["x", *(f"t{n}" for n in range(width - 1)), "y"]
    functions = [
        function(f"F{n}", [node(f"F{n + 1}", *pair, domain="acme") for pair in pairwise(names)])
        for n in range(depth - 1)
    ]
    last = function(f"F{depth - 1}", leaf or [node("Neg", "x")])
    return model([node("F0", "x", domain="acme")], functions=[*functions, last])


def passing_on(**call):
    """Each call hands its attribute w to the next ones, and has their names under its own."""
    made = calls(15, 2)
    made.graph.node[0].CopyFrom(node("F0", "x", domain="acme", **call))
    for caller in made.functions[:-1]:
        for inner in caller.node:
            inner.attribute.add(name="w", ref_attr_name="w", type=AttributeProto.TENSOR)
    return made


def field(number, payload):
    """A length-delimited protobuf field, for what Python's protobuf would not write."""
    length, prefix = len(payload), bytearray([number << 3 | 2])
    while length >= 128:
        prefix.append(length & 127 | 128)
        length >>= 7
    return bytes([*prefix, length]) + payload


def nested_ifs(depth):
    def branch(name, nodes=()):
        outputs = [helper.make_empty_tensor_value_info(name)]
        return helper.make_graph(nodes, "b", [], outputs).SerializeToString()

    def graph_attribute(name, graph):
        head = onnx.AttributeProto(name=name, type=onnx.AttributeProto.GRAPH)
        return field(5, head.SerializeToString() + field(6, graph))

    inner = branch("y0", [node("Neg", "x", "y0")])
    for level in range(1, depth + 1):
        name = "y" if level == depth else f"y{level}"
        other = branch("z", [node("Abs", "x", "z")])
        choice = node("If", "yes", name).SerializeToString()
        choice += graph_attribute("then_branch", inner) + graph_attribute("else_branch", other)
        inner = branch(name) + field(1, choice)
    # A message that is given twice is merged.
    return model([], [constant("yes", True)]).SerializeToString() + field(7, field(1, choice))


def with_empty(path, count):
    """A model with many empty messages, in the field that these numbers lead to."""
    payload = field(path[-1], b"") * count
    for number in reversed(path[:-1]):
        payload = field(number, payload)
    return model([node("Neg", "x")]).SerializeToString() + payload


def twice(op_type, **attributes):
    made = node(op_type, "x", **attributes)
    made.attribute.extend(list(made.attribute))
    return model([made])


def checkpoint():
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("archive/data.pkl", b"\x80\x02}q\x00.")
    return file.getvalue()


def safetensors():
    header = json.dumps({"w": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}}).encode()
    return len(header).to_bytes(8, "little") + header + bytes(4)


def sparse(dims):
    tensor = helper.make_sparse_tensor(constant("w", np.float32([1])), constant("i", [0]), dims)
    return model([node("Add", "x w")], sparse_initializer=[tensor])


def reshaped_by(nodes, *initializers):
    return model([*nodes, node("Reshape", "x s")], initializers)


ONE = numpy_helper.from_array(np.int64([1]))
IMAGE = value("x", shape=(1, 2, 5, 5))
FILTERS = constant("w", np.ones((3, 2, 1, 1), np.float32))
MEGABYTE = numpy_helper.from_array(np.zeros(1 << 18, np.float32))

BAD_MODELS = {
    "empty": (lambda: b"", "it is empty"),
    "truncated": (lambda: parse(AFFINE).SerializeToString()[:90], "cut short"),
    "lfs_pointer": (lambda: b"version https://git-lfs.github.com/spec/v1\nsize 9\n", "Git LFS"),
    "html": (lambda: b"\n<!DOCTYPE html><html>404</html>", "HTML"),
    "html_with_mark": (lambda: b"\xef\xbb\xbf<!DOCTYPE html><html>404</html>", "HTML"),
    "checkpoint": (checkpoint, "PyTorch checkpoint"),
    "old_checkpoint": (lambda: b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19.", "PyTorch checkpoint"),
    "safetensors": (safetensors, "safetensors"),
    "cycle": (lambda: model([node("Add", "x z"), node("Neg", "y", "z")]), "'culprit'.* cycle"),
    "undefined": (lambda: model([node("Add", "x z")]), "'culprit'.* undefined value 'z'"),
    "defined_twice": (lambda: model([node("Neg", "x"), node("Abs", "x")]), "'y' is defined twice"),
    "too_few_operands": (lambda: model([node("Add", "x")]), "'culprit'.* 1 inputs"),
    "too_many_operands": (lambda: model([node("Neg", "x x")]), "'culprit'.* 2 inputs"),
    "too_many_results": (lambda: model([node("Neg", "x", "z y")]), "'culprit'.* no output 1"),
    "mixed_dtypes": (
        lambda: model([node("Add", "x w")], [constant("w", [1])]),
        "'culprit'.* float32.* int64",
    ),
    "float_indices": (lambda: model([node("Gather", "x x")]), "'culprit'.* float32"),
    "integers_for_floats": (
        lambda: model([node("HardSigmoid", "w")], [constant("w", [1])]),
        "'culprit'.* must hold floats, not int64",
    ),
    "floats_for_bools": (lambda: model([node("Not", "x")]), "'culprit'.* bools, not float32"),
    "bools_for_sizes": (
        lambda: reshaped_by([], constant("s", [True])),
        "'culprit'.* input 1 must hold integers, not bool",
    ),
    "no_such_dtype": (lambda: with_weight(data_type=99), "'w'.* 99"),
    "attribute_of_wrong_type": (
        lambda: model([node("Softmax", "x", axis=0.5)]),
        "'culprit'.*'axis'",
    ),
    "attribute_out_of_range": (lambda: model([node("Softmax", "x", axis=3)]), "'culprit'.* axis 3"),
    "attribute_missing": (lambda: model([node("Concat", "x x")]), "'culprit'.*'axis' is missing"),
    "attribute_misspelt": (
        lambda: model([node("Conv", "x w", stride=[2, 2])], [FILTERS], IMAGE),
        "'culprit'.* no attribute 'stride'.* strides",
    ),
    "attribute_of_another_opset": (
        lambda: model([node("ReduceMean", "x", axes=[0])]),
        "'culprit'.* opset 20.* no attribute 'axes'",
    ),
    "attribute_twice": (lambda: twice("Softmax", axis=0), "'culprit'.* two attributes"),
    "bias_length": (
        lambda: model([node("Conv", "x w b")], [FILTERS, constant("b", np.float32([1]))], IMAGE),
        r"'culprit'.* bias .*\[1\].* 3",
    ),
    "product_depth": (
        lambda: model([node("MatMul", "x w")], [constant("w", np.ones((5, 2), np.float32))]),
        r"'culprit'.*4.*5",
    ),
    "function_calls_itself": (
        lambda: calls(3, 1, [node("F1", "x", domain="acme")]),
        "'F1' calls itself",
    ),
    "negative_dimension": (lambda: with_weight([-4]), "'w'.* negative"),
    "negative_input": (
        lambda: model([node("Neg", "x")], x=value("x", shape=[-4])),
        "'x'.* negative",
    ),
    "overflow": (lambda: with_weight([1 << 32] * 2), "'w'.* too many elements"),
    "overflowing_input": (
        lambda: model([node("Neg", "x")], x=value("x", shape=[1 << 32, "n", 1 << 32])),
        "'x'.* too many elements",
    ),
    "short_bytes": (lambda: with_weight([1 << 40], raw_data=bytes(8)), "'w'.* there are 8"),
    "short_values": (lambda: with_weight([1 << 40], float_data=[1]), "'w'.* there are 1"),
    "external_missing": (lambda: with_weight(location="gone.bin"), r"'w'.*gone\.bin"),
    "external_short": (lambda: with_weight([5], WEIGHTS), "'w'.* has only 16"),
    "external_offset": (
        lambda: with_weight([4], WEIGHTS, {"offset": str(2**64 - 8)}),
        "'w'.* has only 16",
    ),
    "external_length": (lambda: with_weight([4], WEIGHTS, {"length": "-1"}), "'w'.* not a number"),
    "external_absolute": (lambda: with_weight(location=__file__), "'w'.* not inside"),
    "external_above": (lambda: with_weight(location=f"a/../../{WEIGHTS}"), "'w'.* not inside"),
    "external_folder": (lambda: with_weight(location="."), "'w'.* not a regular file"),
}

BEYOND_LIMITS = {
    "subgraphs": (lambda: nested_ifs(31), "nested more than 30 deep"),
    "many_subgraphs": (lambda: nested_ifs(300), "nested more than 30 deep"),
    "calls": (lambda: calls(65, 1), "more than 64 calls deep"),
    "expansion": (lambda: calls(60, 2), "expand to more than 1000000 nodes"),
    "expanded_weights": (
        lambda: calls(15, 2, [node("Constant", "", value=MEGABYTE)]),
        "expand to more than .* bytes",
    ),
    "passed_weights": (lambda: passing_on(w=MEGABYTE), "expand to more than .* bytes"),
    "nodes": (lambda: with_empty([7, 1], 20_000_000), "more than 1000000 nodes"),
    "attributes": (lambda: with_empty([7, 1, 5], 20_000_000), "more than 4000000"),
    "weight_rank": (lambda: with_weight([1] * 65, float_data=[1]), "'w'.* 65 axes"),
    "input_rank": (lambda: model([node("Neg", "x")], x=value("x", shape=[1] * 65)), "65 axes"),
    "computed_rank": (
        lambda: reshaped_by([], constant("s", [4] + [1] * 64)),
        "'culprit'.* 65 axes",
    ),
    "huge_computed_rank": (
        lambda: model(
            [node("ConstantOfShape", "n", "s", "fill", value=ONE), node("Expand", "x s")],
            [constant("n", [10_000_000])],
        ),
        "'culprit'.* 10000000",
    ),
    "folding": (
        lambda: reshaped_by(
            [
                node("ConstantOfShape", "n", "c", "fill", value=ONE),
                node("ReduceMax", "c", "s", "r"),
            ],
            constant("n", [1 << 40]),
        ),
        "'culprit'.* computed from more than",
    ),
    "sparse": (lambda: sparse([1 << 20, 1 << 20]), "'w'.* expand to more than"),
}
