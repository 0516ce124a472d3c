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
    "python": ["include"],
}
SUFFIXES = {".h", ".c", ".cpp", ".cuh", ".cu"}
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')
PROTOBUF = re.compile(r"google/protobuf/|.*\.pb\.h$")


def reachable(folder: str) -> set[str]:
    return {folder}.union(*map(reachable, LAYERS[folder]))


def objection(source: Path, header: str) -> str | None:
    """`source` is relative to the root."""
    folder = source.parts[0]
    if PROTOBUF.match(header):
        return None if folder == "loaders" else "only loaders/ may see protobuf"
    if ".." in header.split("/"):
        header = os.path.normpath(source.parent / header)
    owner = re.sub(r"^reprise/", "include/", header).split("/")[0]
    if owner in {*LAYERS, "tests"} - reachable(folder):
        return f"{folder}/ may not include {owner}/"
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
