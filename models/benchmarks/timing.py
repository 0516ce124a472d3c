"""The timing loop for the programs that Reprise is compared with."""

import statistics
import sys
import time
from collections.abc import Callable

READY = "ready to time"


def median_us(request: Callable[[], object], duration_s: float) -> float:
    """The median host time of `request`. The first quarter of the calls is warm-up."""
    times: list[float] = []
    end = time.perf_counter() + duration_s
    while not times or time.perf_counter() < end:
        start = time.perf_counter()
        request()
        times.append(time.perf_counter() - start)
    return round(statistics.median(times[len(times) // 4 :]) * 1e6, 1)


def wait_for_turn() -> None:
    """For a peer that is prepared: the benchmark answers once the card is free."""
    print(READY, flush=True)
    if not sys.stdin.readline():
        sys.exit()
