"""Seeded networks of convolutions, splits and concatenations, whose layouts the passes choose."""

import numpy as np
import pytest

from .binding import Runner
from .checks import assert_all_close, run_fenced
from .nets import F32, Input, Net, Weight, normal


class ImageGraph:
    """Every value is [n, channels, h, w], so any two can meet."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.channels, self.lines = {"x": 8}, []
        self.tensors = {"x": Input(F32, ("n", 8, "h", "w")), "pads": [0, 0, 1, 1] * 2}
        steps = [self.conv, self.padded_conv, self.concat, self.concat, self.split, self.unary]
        steps += [self.conv, self.binary, self.pool, self.excite, self.stack]
        for _ in range(14):
            self.rng.choice(steps)(self.pick())
        self.net = Net(" ".join(self.lines), " ".join(list(self.channels)[-3:]), **self.tensors)

    def pick(self, channels=None):
        names = [name for name, count in self.channels.items() if channels in (None, count)]
        return self.rng.choice(names[-5:])

    def add(self, text, channels=None):
        """A value with no count of channels is not offered to later steps."""
        name = f"v{len(self.lines)}"
        self.lines.append(f"{name} = {text}")
        if channels is not None:
            self.channels[name] = channels
        return name

    def weights(self, *shape):
        name = f"w{len(self.tensors)}"
        self.tensors[name] = Weight(F32, shape, normal(np.prod(shape[1:]) ** -0.5))
        return name

    def conv(self, x):
        count, pad = int(self.rng.choice([4, 8, 16])), int(self.rng.integers(2))
        w = self.weights(count, self.channels[x], 2 * pad + 1, 2 * pad + 1)
        self.add(f"Conv<pads = {[pad] * 4}>({x}, {w}, {self.weights(count)})", count)

    def padded_conv(self, x):
        self.add(
            f"Conv({self.add(f'Pad({x}, pads)')}, {self.weights(8, self.channels[x], 3, 3)})", 8
        )

    def concat(self, x):
        parts = [x, *(self.pick() for _ in range(self.rng.integers(1, 3)))]
        self.add(f"Concat<axis = 1>({', '.join(parts)})", sum(map(self.channels.get, parts)))

    def split(self, x):
        if self.channels[x] % 2 == 0:
            halves = [f"v{len(self.lines)}_{half}" for half in range(2)]
            self.lines.append(f"{', '.join(halves)} = Split<axis = 1, num_outputs = 2>({x})")
            self.channels |= dict.fromkeys(halves, self.channels[x] // 2)

    def unary(self, x):
        self.add(f"{self.rng.choice(['Relu', 'Tanh', 'Neg'])}({x})", self.channels[x])

    def binary(self, x):
        other = self.pick(self.channels[x])
        self.add(f"{self.rng.choice(['Add', 'Max'])}({x}, {other})", self.channels[x])

    def pool(self, x):
        self.add(f"MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>({x})", self.channels[x])

    def excite(self, x):
        gate = self.add(f"Sigmoid({self.add(f'GlobalAveragePool({x})')})")
        self.add(f"Mul({x}, {gate})", self.channels[x])

    def stack(self, x):
        both = self.add(f"Concat<axis = 0>({x}, {self.pick(self.channels[x])})")
        self.add(f"Sub({x}, {self.add(f'ReduceMean({both}, first)')})", self.channels[x])
        self.tensors["first"] = [0]


@pytest.mark.parametrize("seed", range(24))
def test_against_onnx_runtime(load, seed):
    net = ImageGraph(seed).net
    runner = Runner(load(net))
    for request in (net.request(n=2, h=5, w=4), net.request(n=1, h=3, w=7)):
        assert_all_close(run_fenced(runner, request), net.expected(request))
        assert runner.model.plan(request, "sm_80")["complete"]
