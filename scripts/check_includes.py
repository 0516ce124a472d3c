"""Fails on an #include that crosses folders against the layering: check_includes.py [ROOT]"""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

# A folder may include these, and whatever these may.
LAYERS = {
    "include": [],
    "runtime": [],
    "ops": ["runtime"],
    "backends": ["ops"],
    "loaders": ["ops"],
    "graphs": ["ops"],
    "engine": ["loaders", "graphs"],
    "toolkit": ["engine"],
    "api": ["toolkit", "include"],
    "cli": ["api"],
    "examples": ["include"],
    "provider": ["include"],
    "python": ["include"],
}
# Each of these may include only those before it.
RUNTIME = ["support", "tensors", "files", "jit", "devices", "cuda"]
# What a folder may not include, though the layers allow it.
BARRED = (
    {
        "ops/ir/": ["ops/codegen/", "ops/external/"],
        "ops/": ["runtime/devices/", "runtime/cuda/"],  # so that a plan needs no device
    }
    | {
        f"runtime/{folder}/": [f"runtime/{later}/" for later in RUNTIME[index + 1 :]]
        for index, folder in enumerate(RUNTIME)
    }
)
SUFFIXES = {".h", ".c", ".cpp", ".cuh", ".cu"}
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')
PROTOBUF = re.compile(r"google/protobuf/|.*\.pb\.h$")


def reachable(folder: str) -> set[str]:
    return {folder}.union(*map(reachable, LAYERS[folder]))


def objection(source: Path, header: str) -> str | None:
    """`source` is relative to the root."""
    folder = source.parts[0]
    if PROTOBUF.match(header):
        return None if folder in {"loaders", "provider"} else f"{folder}/ may not see protobuf"
    if ".." in header.split("/"):
        header = os.path.normpath(source.parent / header)
    owner = re.sub(r"^reprise/", "include/", header).split("/")[0]
    if owner in {*LAYERS, "tests"} - reachable(folder):
        return f"{folder}/ may not include {owner}/"
    if folder == "runtime" and source.parts[1] not in RUNTIME:
        return f"a file of runtime/ belongs in one of {', '.join(RUNTIME)}"
    if "device" in source.parent.parts and owner in LAYERS and "/device/" not in header:
        return "NVRTC sees only the folders named device/"
    for inner, barred in BARRED.items():
        for other in barred:
            if source.is_relative_to(inner) and header.startswith(other):
                return f"{inner} may not include {other}"
    return None


def violations(root: Path) -> Iterator[str]:
    files = (file for folder in LAYERS for file in (root / folder).rglob("*"))
    for file in sorted(file for file in files if file.suffix in SUFFIXES):
        source = file.relative_to(root)
        for number, line in enumerate(file.read_text().splitlines(), start=1):
            if (match := INCLUDE.match(line)) and (reason := objection(source, match[1])):
                yield f"{source}:{number}: {reason}"


if __name__ == "__main__":
    top = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).resolve().parent.parent
    sys.exit("\n".join(violations(top)) or 0)
