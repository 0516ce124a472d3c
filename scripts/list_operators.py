#!/usr/bin/env python3
"""Rewrites the list at the end of docs/operators.md from the operator table."""

import argparse
import re
import sys
import textwrap
from pathlib import Path

import onnx.defs

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs/operators.md"
MARKER = "<!-- scripts/list_operators.py writes the rest of this page. -->\n"
ROW = re.compile(r'\{"([\w.]+)",\s+(\d+),\s+\d+,\s+\w+,')


def read_families() -> dict[str, dict[str, int]]:
    """Each operator's first opset, by the file that holds it."""
    return {
        file.stem: {name: int(opset) for name, opset in ROW.findall(file.read_text())}
        for file in sorted((ROOT / "loaders/onnx/operators").glob("*.cpp"))
    }


def listing() -> str:
    families = read_families()
    lines = ["| File | Operators, each with its first opset |", "|---|---|"]
    for family, operators in families.items():
        entries = ", ".join(f"{name} ({opset})" for name, opset in operators.items())
        lines.append(f"| `{family}.cpp` | {entries} |")
    schemas = [schema for schema in onnx.defs.get_all_schemas() if not schema.domain]
    others = {schema.name for schema in schemas}.difference(*families.values())
    functions = [each for each in schemas if each.has_function]  # type: ignore[attr-defined]
    expanded = others.intersection(schema.name for schema in functions)
    lines.append(f"| the standard's function bodies | {', '.join(sorted(expanded))} |")
    missing = ", ".join(sorted(others - expanded)) or "none"
    summary = f"Of the standard domain's {len(schemas)} operators, not implemented: {missing}."
    return "\n".join(["", *lines, "", textwrap.fill(summary, 100), ""])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="only say whether the page is current")
    arguments = parser.parse_args()
    page = PAGE.read_text()
    current = page[: page.index(MARKER)] + MARKER + listing()
    if not arguments.check:
        PAGE.write_text(current)
    elif page != current:
        sys.exit("docs/operators.md is out of date; run scripts/list_operators.py")


if __name__ == "__main__":
    main()
