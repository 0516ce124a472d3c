"""Turns PyTorch modules into cases for `infer test`, through either of PyTorch's exporters."""

import argparse
import inspect
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import torch

from common.reference import Array, Reference, Tensors, write_data_sets

EXPORTERS = ("torchscript", "dynamo")
FINISHED = "finished"
rng = np.random.default_rng(0)


class Subject(NamedTuple):
    """A module, and its requests. It is traced on the first; an axis that varies is dynamic."""

    module: torch.nn.Module
    requests: Sequence[Tensors]
    fields: Sequence[str] = ()  # of its result, if that is a mapping


def noise(*shape: int) -> Array:
    return rng.standard_normal(shape, np.float32)


def shaken(module: torch.nn.Module) -> torch.nn.Module:
    """The usual zeros, ones and tiny weights would hide a wrong result."""
    for name, tensor in module.state_dict().items():
        if name.endswith("running_var"):
            tensor.uniform_(0.5, 1.5)
        elif tensor.is_floating_point():
            tensor += 0.1 * torch.randn_like(tensor)
    return module


def signals(name: str, *shapes: tuple[int, ...]) -> list[Tensors]:
    return [{name: noise(*shape)} for shape in shapes]


def sentences(vocabulary: int, batch: int, length: int) -> dict[str, Array]:
    """Each sentence is two tokens shorter than the one before, and padded on the right."""
    ends = length - 2 * np.arange(batch)
    return {
        "input_ids": rng.integers(5, vocabulary, (batch, length)),
        "attention_mask": (np.arange(length) < ends[:, None]).astype(np.int64),
    }


class Positional(torch.nn.Module):
    """Takes a request's tensors in order, and gives a tuple, as both exporters prefer."""

    def __init__(self, subject: Subject) -> None:
        super().__init__()
        self.inner, self.names, self.fields = subject.module, [*subject.requests[0]], subject.fields

    def forward(self, *tensors: torch.Tensor) -> Any:
        if not self.fields:
            return self.inner(*tensors)
        arguments: dict[str, Any] = dict(zip(self.names, tensors, strict=True))
        if "use_cache" in inspect.signature(self.inner.forward).parameters:
            arguments["use_cache"] = False
        result = self.inner(**arguments)
        return tuple(result[field] for field in self.fields)


def varying_axes(requests: Sequence[Tensors], name: str) -> list[int]:
    sizes_by_axis = zip(*(request[name].shape for request in requests), strict=True)
    return [axis for axis, sizes in enumerate(sizes_by_axis) if len(set(sizes)) > 1]


def export(subject: Subject, exporter: str, path: Path) -> None:
    first = subject.requests[0]
    axes = {name: varying_axes(subject.requests, name) for name in first}
    settings: dict[str, Any]
    if exporter == "dynamo":
        dynamic = tuple(dict.fromkeys(own, torch.export.Dim.DYNAMIC) for own in axes.values())
        settings = {"dynamo": True, "dynamic_shapes": (dynamic,), "external_data": False}
    else:
        named = {name: {axis: f"{name}_{axis}" for axis in own} for name, own in axes.items()}
        settings = {"dynamo": False, "dynamic_axes": named, "opset_version": 17}
    example = tuple(map(torch.from_numpy, first.values()))
    is_scripted = isinstance(subject.module, torch.jit.ScriptModule)
    module = (subject.module if is_scripted else Positional(subject)).eval()
    with torch.no_grad():
        torch.onnx.export(module, example, path, input_names=[*first], verbose=False, **settings)


def add_data_sets(folder: Path, requests: Sequence[Tensors]) -> None:
    model = onnx.load(folder / "model.onnx")
    # An exporter drops the inputs that nothing reads.
    kept = (
        {value.name: request[value.name] for value in model.graph.input} for request in requests
    )
    write_data_sets(folder, Reference(model, {}), kept)


def exported_case(make: Callable[[], Subject], exporter: str) -> Callable[[Path], None]:
    def write(folder: Path) -> None:
        subject = make()
        export(subject, exporter, folder / "model.onnx")
        add_data_sets(folder, subject.requests)

    return write


def write_cases(description: str | None, writers: Mapping[str, Callable[[Path], None]]) -> None:
    """The command line of a script that writes cases. Finished folders are kept."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("out", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(writers))
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in writers]:
        parser.error(f"'{unknown[0]}' is not one of {', '.join(writers)}")
    failed = []
    for name in args.names or writers:
        folder = args.out / name
        if (folder / FINISHED).exists():
            continue
        print(f"writing {folder}", flush=True)
        folder.mkdir(parents=True, exist_ok=True)
        torch.manual_seed(0)
        rng.bit_generator.state = np.random.default_rng(0).bit_generator.state
        try:
            writers[name](folder)
            (folder / FINISHED).touch()
        except Exception:  # the exporters' errors share no narrower base
            traceback.print_exc()
            failed.append(name)
    if failed:
        sys.exit(f"these could not be written: {', '.join(failed)}")
