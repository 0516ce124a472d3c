"""Writes cubins and their manifest, in the format of docs/backends.md."""

import argparse
import importlib.metadata
import json
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

VERSION = 1
ARCHITECTURE = 90
DTYPES = ("float16", "bfloat16")
# A bound for sizes that a kernel rounds up to whole tiles in 32 bits.
MOST = 1 << 30

Bounds = dict[str, dict[str, int]]


@dataclass
class Kernel:
    name: str
    primitive: str
    dtype: str
    cubin: bytes
    entry: str
    threads: int
    shared_bytes: int
    parameters: list[tuple[str, str]]  # the type and the value of each
    blocks: dict[str, int]  # a one-axis grid: how much of each size one block takes
    requires: Bounds


def multiples_of(step: int, *sizes: str) -> Bounds:
    return {size: {"multiple_of": step} for size in sizes}


def save(kernel: Kernel, folder: Path) -> dict[str, object]:
    """Writes the cubin, and returns its entry."""
    file = f"{kernel.name}-{kernel.dtype}.cubin"
    (folder / file).write_bytes(kernel.cubin)
    print(folder / file, file=sys.stderr)
    return {
        "name": kernel.name,
        "primitive": kernel.primitive,
        "dtype": kernel.dtype,
        "architecture": ARCHITECTURE,
        "cubin": file,
        "entry": kernel.entry,
        "threads": kernel.threads,
        "shared_bytes": kernel.shared_bytes,
        "waits": True,
        "parameters": [{"type": kind, "value": value} for kind, value in kernel.parameters],
        "grid": [[{"size": size, "per_block": step} for size, step in kernel.blocks.items()]],
        "requires": kernel.requires,
    }


def produce(backend: str, package: str, compile_all: Callable[[str], Iterable[Kernel]]) -> None:
    """A script's main function. `compile_all` takes a dtype, and may import `package`."""
    parser = argparse.ArgumentParser(description=f"Compile the {backend} backend; needs no GPU.")
    parser.add_argument("folder", type=Path, help="where the cubins and manifest.json go")
    parser.add_argument("--dtype", choices=DTYPES, help="default: both")
    arguments = parser.parse_args()
    try:
        producer = f"{package} {importlib.metadata.version(package)}"
    except importlib.metadata.PackageNotFoundError:
        sys.exit(f"{package} is not installed: pip install {package}")
    arguments.folder.mkdir(parents=True, exist_ok=True)
    path = arguments.folder / "manifest.json"
    # If this run stops halfway, the old manifest must not describe the new cubins.
    path.unlink(missing_ok=True)
    dtypes = [arguments.dtype] if arguments.dtype else DTYPES
    manifest = {
        "format": "reprise-kernels",
        "version": VERSION,
        "backend": backend,
        "producer": producer,
        "kernels": [
            save(kernel, arguments.folder) for dtype in dtypes for kernel in compile_all(dtype)
        ],
    }
    path.write_text(json.dumps(manifest, indent=1) + "\n")
    print(path)
