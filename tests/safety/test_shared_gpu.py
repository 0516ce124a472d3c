"""Loops with the shortest bodies, while processes take turns on one GPU: see closing_a_loop."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from cli.support import infer, parse, save_case
from engine.binding import Model
from engine.machine import DEVICES, needs_nvrtc

PROCESSES, TRIPS = 8, 250_000
REQUEST = {"trips": np.array(TRIPS), "yes": np.array(True), "first": np.array(3)}
# A body, its launches with the one that ends it, and the last state.
BODIES = {
    "one kernel": ("next = Identity(i)", 1, TRIPS - 1),
    "two kernels": ("next = Add(state, first)", 2, 3 + 3 * TRIPS),
}


def loop_over(body):
    return parse(f"""loop (int64 trips, bool yes, int64 first) => (int64 last) {{
        last = Loop(trips, yes, first)
        <body = step (int64 i, bool c, int64 state) => (bool go, int64 next) {{
            go = Identity(c) {body} }}>
    }}""")


@needs_nvrtc
@pytest.mark.parametrize("name", BODIES)
def test_the_bodies_are_that_short(kernel_cache, name):
    body, launches, _ = BODIES[name]
    model = Model(loop_over(body).SerializeToString(), device="cpu", cache_dir=kernel_cache)
    plan = model.plan(REQUEST, "sm_90", compile=True)
    kernels = [launch["kernel"] for launch in plan["launches"]]
    assert kernels.index("end loop") - kernels.index("loop") == launches


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", BODIES)
def test_each_process_gets_its_answer(tmp_path, name, device):
    body, _, last = BODIES[name]
    data_set = (list(REQUEST.values()), [np.array(last)])
    case = save_case(tmp_path / "case", loop_over(body), data_set)
    processes = PROCESSES if device == "cuda" else 1
    with ThreadPoolExecutor(processes) as pool:
        for done in pool.map(lambda _: infer("test", case, "--device", device), range(processes)):
            assert "1 passed, 0 failed" in done.stdout
