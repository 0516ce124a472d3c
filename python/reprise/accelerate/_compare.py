"""One request's answer and time, on Reprise and on ONNX Runtime's own providers."""

import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np


def error(got: Any, wanted: Any) -> float:
    """The largest relative L2 error of any tensor. Infinite if shapes, NaNs or strings differ."""
    if isinstance(wanted, dict):
        if got.keys() != wanted.keys():
            return math.inf
        return error(np.array([got[key] for key in wanted]), np.array(list(wanted.values())))
    if isinstance(wanted, list):
        return max(map(error, got, wanted), default=0.0) if len(got) == len(wanted) else math.inf
    got, wanted = (np.asarray(v.numpy() if hasattr(v, "numpy") else v) for v in (got, wanted))
    if got.shape != wanted.shape or wanted.dtype.kind in "OU":
        return 0.0 if np.array_equal(got, wanted) else math.inf
    got, wanted = got.astype(np.float64), wanted.astype(np.float64)
    finite = np.isfinite(got) & np.isfinite(wanted)
    if not np.array_equal(got[~finite], wanted[~finite], equal_nan=True):
        return math.inf
    difference = float(np.linalg.norm(got[finite] - wanted[finite]))
    return difference / (float(np.linalg.norm(wanted[finite])) or 1.0)


def seconds(request: Callable[[], object]) -> float:
    """The better of two runs. It must have run before, so that neither compiles."""
    times = []
    for _ in range(2):
        start = time.perf_counter()
        request()
        times.append(time.perf_counter() - start)
    return min(times)
