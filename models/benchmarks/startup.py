"""BERT's costs outside the steady state: start-up, new lengths, other buffers and memory."""

import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from common.cases import Case
from common.infer_tool import Infer, Json
from fill import WEIGHTS_FILE

CASE = Case.parse("bert:1x128")
NEW_LENGTHS = (77, 40, 200, 384)


class Figure(NamedTuple):
    what: str
    value: float
    limit: float
    unit: str


def measure_startup(infer: Infer, folder: Path, duration_s: float) -> Iterator[Figure]:
    """Yields each figure as soon as it is known. `folder` holds the filled workload."""
    with tempfile.TemporaryDirectory() as cache:

        def bench(*arguments: object) -> Json:
            model = folder / "model.onnx"
            return infer.bench(model, CASE.shapes(), "--cache-dir", cache, *arguments)

        cold = bench("--duration", 0.01)
        yield Figure("start to first answer, empty cache", cold["ready_s"], 5, "s")

        warm = bench("--duration", duration_s)
        yield Figure("start to first answer, full cache", warm["ready_s"], 1.5, "s")
        extra_bytes = warm["counters"]["device_bytes"] - (folder / WEIGHTS_FILE).stat().st_size
        if warm["device"] != "cpu":
            yield Figure("device memory beyond the weights", extra_bytes / 1e6, 150, "MB")

        def p50_us(*flags: str) -> float:
            return float(bench("--duration", duration_s / 3, *flags)["p50_us"])

        # Processes differ by a few microseconds, which is as much as the limit.
        extra_us = statistics.median(p50_us("--rotate") - p50_us() for _ in range(5))
        yield Figure("extra time with --rotate", extra_us, 5, "us")

        cases = [Case.parse(f"bert:1x{length}") for length in NEW_LENGTHS]
        later = bench("--duration", 0.01, *(f"--then-shapes={case.shapes()}" for case in cases))
        for case, request in zip(cases, later["then_shapes"], strict=True):
            what = f"first request at length {case.size.length}"
            yield Figure(what, request["first_us"] / 1000, 20, "ms")
