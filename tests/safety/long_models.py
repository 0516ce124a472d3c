"""Models of any number of nodes, in the forms that tempt a pass to take quadratic time."""

import numpy as np
from onnx import TensorProto, helper

from .bad_models import constant, model, node, value

INT64 = TensorProto.INT64
SQUARE = value("x", shape=(4, 4))


def chain(count, steps, initializers=(), start="x", last=None):
    """A step is an operator and its operands after the first."""
    nodes = []
    for n in range(count):
        op_type, operands, attributes = steps[n % len(steps)]
        operands = f"{f't{n - 1}' if n else start} {operands.format(n=n, back=max(n - 5, 0))}"
        nodes.append(node(op_type, operands, f"t{n}", f"n{n}", **attributes))
    op_type, operands = last or ("Identity", "{}")
    nodes.append(node(op_type, operands.format(f"t{count - 1}")))
    return model(nodes, initializers, SQUARE)


def layers(count):
    steps = [
        ("MatMul", "w{n}", {}),
        ("Add", "b", {}),
        ("Tanh", "", {}),
        ("Add", "t{back}", {}),
        ("LayerNormalization", "b", {}),
    ]
    rng = np.random.default_rng(0)
    weights = [constant(f"w{n}", rng.random((4, 4), np.float32)) for n in range(0, count, 5)]
    return chain(count, steps, [*weights, constant("b", np.ones(4, np.float32))])


def arithmetic(count):
    return chain(count, [("Sin", "", {}), ("Add", "x", {})])


def views(count):
    steps = [("Transpose", "", {}), ("Reshape", "flat", {}), ("Reshape", "square", {})]
    return chain(count, steps, [constant("flat", [2, 8]), constant("square", [4, 4])])


def constant_sizes(count):
    steps = [("Add", "s", {}), ("Sub", "s", {})]
    return chain(count // 2 * 2, steps, [constant("s", [2, 8])], "s", ("Reshape", "x {}"))


def constant_floats(count):
    weight = constant("w", np.eye(4, dtype=np.float32))
    return chain(count, [("MatMul", "w", {}), ("Sin", "", {})], [weight], "w", ("Add", "x {}"))


def constant_integers(count):
    """Each link of a chain of constants could be a size."""
    nodes = []
    for n in range(count // 3):
        nodes += [node("Sin", f"w{n}", f"w{n + 1}"), node("Cast", f"w{n + 1}", f"c{n}", to=INT64)]
        nodes.append(node("Add", f"{f't{n - 1}' if n else 'x'} c{n}", f"t{n}"))
    last = node("Identity", f"t{count // 3 - 1}")
    return model([*nodes, last], [constant("w0", np.ones(4, np.float32))], value("x", INT64))


def insertions(count):
    nodes = [node("SequenceInsert", f"s{n} x", f"s{n + 1}") for n in range(count)]
    last = node("SequenceAt", f"s{count} first")
    return model([node("SequenceEmpty", "", "s0"), *nodes, last], [constant("first", 0)])


def sequence_reads(count):
    """One long sequence, each of whose items is read."""
    items = [f"t{n}" for n in range(count)]
    reads = [node("SequenceAt", f"s at{n}", item) for n, item in enumerate(items)]
    whole = node("SequenceConstruct", " ".join(["x"] * count), "s")
    places = [constant(f"at{n}", n) for n in range(count)]
    return model([whole, *reads, node("Sum", " ".join(items))], places)


def side_by_side(count, op_type, joiner, **attributes):
    weights = [constant(f"w{n}", np.full((4, 4), n, np.float32)) for n in range(count)]
    nodes = [node(op_type, f"x w{n}", f"t{n}", f"n{n}") for n in range(count)]
    joined = node(joiner, " ".join(f"t{n}" for n in range(count)), **attributes)
    return model([*nodes, joined], weights, SQUARE)


def skip_connections(count):
    """The second half reads the values of the first, so they all live at once."""
    half = count // 4
    nodes = [node("Softmax", f"t{n - 1}" if n else "x", f"t{n}") for n in range(2 * half)]
    for n in range(half):
        nodes.append(node("MatMul", f"t{2 * half + n - 1} t{2 * (half - n - 1)}", f"p{n}"))
        nodes.append(node("Tanh", f"p{n}", f"t{2 * half + n}"))
    return model([*nodes, node("Identity", f"t{3 * half - 1}")], x=SQUARE)


def shape_arithmetic(count):
    nodes = []
    for n in range(count // 3):
        source = f"t{n - 1}" if n else "x"
        nodes += [node("Shape", source, f"s{n}"), node("Softmax", source, f"p{n}")]
        nodes.append(node("Reshape", f"p{n} s{n}", f"t{n}"))
    return model([*nodes, node("Identity", f"t{count // 3 - 1}")], x=SQUARE)


def branches(count):
    def arm(op_type, n):
        nodes = [node(op_type, f"t{n - 1}" if n else "x", f"{op_type}{n}")]
        return helper.make_graph(nodes, "arm", [], [value(f"{op_type}{n}", shape=(4, 4))])

    nodes = [node("ReduceMax", "x", "top"), node("Cast", "top", "c", to=TensorProto.BOOL)]
    for n in range(count // 3):
        nodes.append(node("If", "c", f"t{n}", then_branch=arm("Sin", n), else_branch=arm("Cos", n)))
    return model([*nodes, node("Identity", f"t{count // 3 - 1}")], x=SQUARE)


def many_ports(count):
    made = model([node("Neg", f"x{n}", f"y{n}") for n in range(count)])
    for ports, letter in ((made.graph.input, "x"), (made.graph.output, "y")):
        del ports[:]
        ports.extend(value(f"{letter}{n}") for n in range(count))
    return made


LONG_MODELS = {
    "layers": layers,
    "arithmetic": arithmetic,
    "views": views,
    "constant_sizes": constant_sizes,
    "constant_floats": constant_floats,
    "constant_integers": constant_integers,
    "insertions": insertions,
    "sequence_reads": sequence_reads,
    "wide_sum": lambda count: side_by_side(count, "MatMul", "Sum"),
    "wide_concat": lambda count: side_by_side(count, "Mul", "Concat", axis=0),
    "skip_connections": skip_connections,
    "shape_arithmetic": shape_arithmetic,
    "branches": branches,
    "many_ports": many_ports,
}
