"""A mixture of experts, as PyTorch's exporter writes a loop over them."""

import re

import pytest

from engine.checks import primitives
from engine.nets import F32, I64, matrix, scalar

from .support import Net, check, floats

ROUTER = """
    scores = MatMul(x, router) shares, chosen = TopK(scores, choices)
    hot = OneHot(chosen, count, values) masks = Transpose<perm = [2, 1, 0]>(hot)
    shape = Shape(x) sum0 = ConstantOfShape(shape)"""
# The mask of expert N is [choice, token].
EXPERT = """
    maskN = Gather(masks, numberN) foundN = NonZero(maskN) tokensN = Gather(foundN, number1)
    rowsN = Gather(x, tokensN) hiddenN = MatMul(rowsN, upN) activeN = Tanh(hiddenN)
    resultN = Gemm<transB = 1>(activeN, downN)
    atN = Transpose(foundN) turnedN = Transpose(shares) shareN = GatherND(turnedN, atN)
    columnN = Unsqueeze(shareN, second) weighedN = Mul(resultN, columnN)
    sizeN = Shape(weighedN) placeN = Unsqueeze(tokensN, second) placesN = Expand(placeN, sizeN)
    spreadN = ScatterElements(sum0, placesN, weighedN) sumM = Add(sumN, spreadN)"""
SCATTER = "spreadN = ScatterElements(sum0, placesN, weighedN) sumM = Add(sumN, spreadN)"
SCATTER_ADD = 'sumM = ScatterElements<reduction = "add">(sumN, placesN, weighedN)'


def experts(last=("", ""), every=("", ""), outputs="sum3", choices=2):
    """`last` and `every` are what to replace in the last expert and in all."""
    texts = [EXPERT.replace(*every)] * 2 + [EXPERT.replace(*every).replace(*last)]
    tensors = {"x": floats("n", 16), "router": matrix(F32, 16, 3), "count": scalar(I64, 3)}
    for n, text in enumerate(texts):
        texts[n] = re.sub(r"(?<=[a-z])N\b(?!\()", str(n), text.replace("sumM", f"sum{n + 1}"))
        tensors |= {f"{name}{n}": matrix(F32, 16, 24) for name in ("up", "down")}
        tensors[f"number{n}"] = scalar(I64, n)
    constants = {"choices": [choices], "values": [0, 1], "second": [1]}
    return Net(ROUTER + "".join(texts), outputs, **tensors | constants)


def plan_of(load, net):
    return load(net).plan(net.request(n=9), "cpu")


LIKE_EXPERTS = {
    "usual": experts(),
    "one_choice": experts(choices=1),
    "adding_scatter": experts(every=(SCATTER, SCATTER_ADD)),
}
NEAR_MISSES = {
    "another_activation": experts(last=("Tanh", "Relu")),
    "another_input": experts(last=("Gather(x,", "Gather(sum0,")),
    "partial_sum_is_read": experts(outputs="sum2 sum3"),
    "count_is_read": experts(outputs="size1 sum3"),
    "mask_is_read": experts(outputs="mask1 sum3"),
    "one_is_left_out": experts(outputs="sum2"),
    "one_is_subtracted": experts(last=("Add(sumN", "Sub(sumN")),
    "over_another_sum": experts(last=("ScatterElements(sum0", "ScatterElements(x")),
    "across_tokens": experts(every=("Tanh(", "Softmax<axis = 0>(")),
}


@pytest.mark.parametrize("net", LIKE_EXPERTS.values(), ids=LIKE_EXPERTS)
def test_like_experts_are_grouped_gemms_in_one_stage(load, net):
    plan = plan_of(load, net)
    assert plan["stages"] == 1
    assert primitives(plan).count("grouped_gemm") == 2
    check(load, net, {"n": 9}, {"n": 1}, {"n": 2}, {"n": 70})


@pytest.mark.parametrize("net", NEAR_MISSES.values(), ids=NEAR_MISSES)
def test_any_other_loop_runs_as_written(load, net):
    assert plan_of(load, net)["stages"] > 1
    check(load, net, {"n": 9}, {"n": 30})
