"""Patterns that a rewrite should or should not take, with the launches that they come to."""

from dataclasses import dataclass

import pytest

from .checks import assert_right, primitives
from .nets import F16, Net


@dataclass
class Expectation:
    net: Net
    launches: str  # the plan's primitives, in any order
    has: str  # text in some formula
    lacks: str | None  # text in none


class Rule:
    """A pattern. Each expectation is on the pattern after some changes to its text or tensors."""

    def __init__(self, table, name, body, **tensors):
        self.table, self.name, self.body, self.tensors = table, name, body, tensors

    def expect(self, label, launches, *swaps, has="", lacks=None, **changes):
        body = self.body
        for old, new in swaps:
            assert old in body, old
            body = body.replace(old, new)
        net = Net(body, **self.tensors | changes)
        self.table[f"{self.name}-{label}"] = Expectation(net, launches, has, lacks)


def tests_of(table):
    each_rule = pytest.mark.parametrize("expected", table.values(), ids=table)

    @each_rule
    def test_plan(load_on, expected):
        plan = load_on("cpu", expected.net).plan(expected.net.request(n=3))
        formulas = "\n".join(f"{step['formula']} {step['detail']}" for step in plan["launches"])
        assert sorted(primitives(plan)) == sorted(expected.launches.split()), formulas
        assert expected.has in formulas
        assert expected.lacks is None or expected.lacks not in formulas

    @each_rule
    def test_result(load, expected):
        net = expected.net
        rounds_between_launches = any(given.dtype == F16 for given in net.inputs.values())
        assert_right(load(net), net, net.request(n=3), slack=4 if rounds_between_launches else 0)

    return test_plan, test_result
