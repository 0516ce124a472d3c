"""The JSON of a plan and of a profile."""

import pytest

from .binding import Buffer, Runner, Status
from .checks import fails_with, kernels
from .kernel_cases.gemm import linear
from .nets import F16, F32
from .samples import CENTRE


@pytest.mark.parametrize("target", ["cpu", "sm_80", "sm_90"])
def test_a_plan_covers_each_node_and_orders_its_launches(load_on, target):
    plan = load_on("cpu", CENTRE).plan([Buffer(F32, (5, 24))], target)
    launches = plan["launches"]
    assert plan["target"] == target
    assert {node for launch in launches for node in launch["nodes"]} == {
        "scaled",
        "mean",
        "y",
        "peak",
    }
    for number, launch in enumerate(launches[1:], 1):
        assert max(launch["after"]) == number - 1


@pytest.mark.parametrize("target", ["sm_70", "sm_", "sm_90x", "gfx942"])
def test_an_unknown_target(load_on, target):
    with fails_with(Status.INVALID_ARGUMENT, target):
        load_on("cpu", CENTRE).plan([Buffer(F32, (5, 24))], target)


@pytest.mark.parametrize("card", ["sm_86", "sm_120"])
def test_a_plan_for_another_card_has_that_card_s_kernels(load_on, card):
    net = linear(F16, (3, 47), 200, 136, "gelu")
    request = net.request()
    usual = load_on("cpu", net)
    limited = load_on("cpu", net, plan_for=card).plan(request, "sm_90")
    assert limited["target"] == "sm_90"
    assert kernels(limited) == kernels(usual.plan(request, card))
    assert kernels(limited) != kernels(usual.plan(request, "sm_90"))


@pytest.mark.parametrize("card", ["sm_70", "sm_", "sm_90x", "cpu", ""])
def test_an_unknown_card_to_plan_for(load_on, card):
    with fails_with(Status.INVALID_ARGUMENT, f"not '{card}'"):
        load_on("cpu", CENTRE, plan_for=card)


def test_a_profile_is_the_plan_with_times_that_add_up(load):
    model, request = load(CENTRE), CENTRE.request(rows=5)
    profile = Runner(model).profile(request)
    assert kernels(profile) == kernels(model.plan(request))
    assert sum(launch["us"] for launch in profile["launches"]) == pytest.approx(profile["total_us"])
