"""Seeded programs of nested branches and loops, against ONNX Runtime."""

import itertools
import random

import numpy as np
import pytest

from engine.binding import Runner
from engine.nets import F32, matrix

from .support import Net, between, floats


class Program:
    """Every value is [9, 9], and may be read from any scope inside its own."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.names = (f"v{number}" for number in itertools.count())

    def block(self, visible, count, depth):
        """Gives the nodes and `count` results, each of which the block itself defines."""
        visible, nodes = list(visible), []
        for _ in range(self.random.randint(1, 4)):
            kinds = [self.plain] * 3 + [self.branch, self.loop, self.scan] * (depth > 0)
            text, results = self.random.choice(kinds)(visible, depth - 1)
            nodes.append(text)
            visible += results
        results = [next(self.names) for _ in range(count)]
        nodes += [f"{name} = Identity({self.pick(visible)})" for name in results]
        return "\n".join(nodes), results

    def pick(self, visible):
        return self.random.choice(visible[-3:] if self.random.random() < 0.7 else visible)

    def plain(self, visible, _depth):
        y, a, b = next(self.names), self.pick(visible), self.pick(visible)
        choices = [
            f"{y} = Transpose({a})",
            f"{y} = Mean({a}, {b})",
            f"{y} = Softmax<axis=0>({a})",
            f"{y}p = MatMul({a}, {b}) {y}q = Mul({y}p, small) {y} = Sin({y}q)",
            f"{y}r = ReduceMax({a}, last) {y}s = Shape({b}) {y} = Expand({y}r, {y}s)",
            f"{y} = LayerNormalization<epsilon=1.0>({a}, gain)",
        ]
        return self.random.choice(choices), [y]

    def branch(self, visible, depth):
        results = [next(self.names) for _ in range(self.random.randint(1, 2))]
        y, graphs = results[0], []
        for name in ("then_branch", "else_branch"):
            nodes, given = self.block(visible, len(results), depth)
            graphs.append(f"{name} = g () => ({', '.join(given)}) {{ {nodes} }}")
        test = f"{y}s = ReduceSum<keepdims=0>({self.pick(visible)}) {y}c = Less({y}s, bar)"
        return f"{test} {', '.join(results)} = If({y}c) <{', '.join(graphs)}>", results

    def loop(self, visible, depth):
        count = self.random.randint(1, 3)
        states, results = ([next(self.names) for _ in range(count)] for _ in range(2))
        nodes, given = self.block(visible + states, count, depth)
        y, trips = results[0], self.random.choice(["trips", "two"])
        first = ", ".join(self.pick(visible) for _ in states)
        body = f"""g (int64 {y}i, bool {y}c, {", ".join(states)}) => ({y}d, {", ".join(given)})
            {{ {y}d = Identity({y}c) {nodes} }}"""
        return f"{', '.join(results)} = Loop({trips}, yes, {first}) <body = {body}>", results

    def scan(self, visible, depth):
        y, stack, state = (next(self.names) for _ in range(3))
        nodes, (given,) = self.block([*visible, state], 1, depth)
        body = f"""g ({state}, {y}r) => (float[9, 9] {y}n, float[9] {y}o) {{ {nodes}
            {y}n = Mean({given}, {y}r) {y}o = ReduceMean<keepdims=0>({state}, last) }}"""
        inputs = f"{self.pick(visible)}, {self.pick(visible)}"
        return f"{y}, {stack} = Scan({inputs}) <num_scan_inputs=1, body = {body}>", [y, stack]


def net_of(seed):
    nodes, results = Program(seed).block(["x", "w"], 3, depth=2)
    return Net(
        nodes,
        " ".join(results),
        x=floats(9, 9),
        w=matrix(F32, 9, 9),
        trips=between(0, 4),
        two=np.array(2),
        yes=np.array(True),
        bar=np.array(0.377, F32),
        small=np.array(0.2, F32),
        gain=np.ones(9, F32),
        last=[-1],
    )


@pytest.mark.parametrize("seed", range(30))
def test_agrees_with_onnx_runtime(load, seed):
    net = net_of(seed)
    runner = Runner(load(net, fuse=seed % 5 != 0))
    for request in map(net.request, range(4)):
        for got, wanted in zip(runner.run(request), net.expected(request), strict=True):
            np.testing.assert_allclose(got, wanted, atol=2e-5, strict=True)
