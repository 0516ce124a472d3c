"""What a request costs from Python, against `infer bench`, with its tensors on the device.
Then what it costs through ONNX Runtime's provider, against InferenceSession, with host arrays."""

import argparse
import importlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import reprise
import reprise.ort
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


def provider_cost(path: Path, device: str, inputs: dict[str, Any], duration: float) -> None:
    import onnxruntime

    onnxruntime.register_execution_provider_library("reprise", reprise.ort.get_library_path())
    options = onnxruntime.SessionOptions()
    ours = [d for d in onnxruntime.get_ep_devices() if d.ep_name == reprise.ort.get_ep_name()]
    options.add_provider_for_devices([d for d in ours if d.ep_metadata["device"] == device], {})
    sessions = reprise.InferenceSession(path), onnxruntime.InferenceSession(path, options)
    own, provided = (median_us(partial(s.run, None, inputs), duration) for s in sessions)
    print(f"{'InferenceSession':24}{own:9.1f} us")
    print(f"{'the provider':24}{provided:9.1f} us {provided - own:+7.1f}")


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
    arrays = {name: np.asarray(tensor) for name, tensor in tensors.items()}
    provider_cost(args.model, model.device, arrays, args.duration)


if __name__ == "__main__":
    main()
