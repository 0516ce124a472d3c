"""Models of any number of nodes, in the forms that tempt a pass to take quadratic time."""

import numpy as np

from .bad_models import constant, model, node, value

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


def side_by_side(count, op_type, joiner, **attributes):
    weights = [constant(f"w{n}", np.full((4, 4), n, np.float32)) for n in range(count)]
    nodes = [node(op_type, f"x w{n}", f"t{n}", f"n{n}") for n in range(count)]
    joined = node(joiner, " ".join(f"t{n}" for n in range(count)), **attributes)
    return model([*nodes, joined], weights, SQUARE)


LONG_MODELS = {
    "layers": layers,
    "arithmetic": arithmetic,
    "views": views,
    "constant_sizes": constant_sizes,
    "constant_floats": constant_floats,
    "wide_sum": lambda count: side_by_side(count, "MatMul", "Sum"),
    "wide_concat": lambda count: side_by_side(count, "Mul", "Concat", axis=0),
}
