"""What a request costs from Python, against `infer bench`, with its tensors on the device."""

import argparse
import importlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import reprise
from benchmarks.timing import median_us
from common.infer_tool import DEFAULT_PROGRAM, Infer


def libraries(device: str) -> dict[str, Callable[[reprise.Tensor], Any]]:
    """How each one that is installed takes over a tensor."""
    found: dict[str, Callable[[reprise.Tensor], Any]] = {"reprise": reprise.as_tensor}
    for name in ("torch", "numpy" if device == "cpu" else "cupy"):
        try:
            found[name] = importlib.import_module(name).from_dlpack
        except ModuleNotFoundError:
            print(f"there is no {name}")
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--shapes", required=True, metavar="AxB", help="of every input")
    parser.add_argument("--infer", type=Path, default=DEFAULT_PROGRAM)
    parser.add_argument("--duration", type=float, default=1)
    args = parser.parse_args()

    model = reprise.Model(args.model)
    shape = list(map(int, args.shapes.split("x")))
    shapes = ",".join(f"{value.name}:{args.shapes}" for value in model.inputs)
    from_c = Infer(args.infer).bench(args.model, shapes, "--duration", args.duration)["p50_us"]
    print(f"{model.device_name}, {shapes}\n{'C':24}{from_c:9.1f} us")
    tensors = {v.name: reprise.ones(shape, v.dtype, device=model.device) for v in model.inputs}
    model.prepare(tensors)
    for library, convert in libraries(model.device).items():
        inputs = {name: convert(tensor) for name, tensor in tensors.items()}
        places = {name: convert(tensor) for name, tensor in model.run(inputs).items()}
        for label, out in [(library, None), (f"{library}, with out=", places)]:
            us = median_us(partial(model.run, inputs, out=out), args.duration)
            print(f"{label:24}{us:9.1f} us {us - from_c:+7.1f}")


if __name__ == "__main__":
    main()
