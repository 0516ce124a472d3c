"""Requests a second from a server that is up, against the same model in this process."""

import argparse
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import tritonclient.http as triton
from numpy.typing import NDArray
from tritonclient.utils import np_to_triton_dtype

import reprise


def rate(request: Callable[[], object], duration_s: float) -> float:
    """After a quarter as long of warm-up."""
    for seconds in (duration_s / 4, duration_s):
        count, start = 0, time.perf_counter()
        while count == 0 or time.perf_counter() < start + seconds:
            request()
            count += 1
    return count / (time.perf_counter() - start)


def served_rate(args: argparse.Namespace, inputs: dict[str, NDArray[Any]]) -> float:
    entries = [
        triton.InferInput(name, x.shape, np_to_triton_dtype(x.dtype)).set_data_from_numpy(x)
        for name, x in inputs.items()
    ]
    with triton.InferenceServerClient(args.url) as client:
        return rate(lambda: client.infer(args.name, entries), args.duration)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--name", required=True, help="the model's name in the server")
    parser.add_argument("--shapes", required=True, metavar="AxB", help="of every input")
    parser.add_argument("--url", default="127.0.0.1:8000")
    parser.add_argument("--clients", type=int, default=8)
    parser.add_argument("--duration", type=float, default=10)
    args = parser.parse_args()

    model = reprise.Model(args.model)
    shape = tuple(map(int, args.shapes.split("x")))
    inputs = {value.name: np.ones(shape, value.dtype) for value in model.inputs}
    own = rate(lambda: model.run(inputs, as_numpy=True), args.duration)
    print(f"in process, on {model.device}: {own:.1f} requests/s")
    with ThreadPoolExecutor(args.clients) as pool:
        served = sum(pool.map(lambda _: served_rate(args, inputs), range(args.clients)))
    print(f"served to {args.clients} clients: {served:.1f} requests/s ({served / own:.0%})")


if __name__ == "__main__":
    main()
