"""The JSON of a plan and of a profile."""

import pytest

from .binding import Buffer, Runner, Status
from .checks import fails_with, kernels
from .nets import F32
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


def test_a_profile_is_the_plan_with_times_that_add_up(load):
    model, request = load(CENTRE), CENTRE.request(rows=5)
    profile = Runner(model).profile(request)
    assert kernels(profile) == kernels(model.plan(request))
    assert sum(launch["us"] for launch in profile["launches"]) == pytest.approx(profile["total_us"])
