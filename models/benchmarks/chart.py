"""Draws docs/speed.svg from the table against PyTorch in docs/performance.md.

PYTHONPATH=models python3 -m benchmarks.chart
"""

import re
from pathlib import Path

DOCS = Path(__file__).resolve().parents[2] / "docs"
LEFT, TOP, ROW, UNIT, WIDTH = 160, 44, 24, 180, 700


def read_ratios(page: str) -> dict[str, float]:
    row = r"^\| `(\S+)` (?:\|[\d. ]+){2}\| ([\d.]+) (?:\|[\d. ]+){2}\|$"
    return {case: float(ratio) for case, ratio in re.findall(row, page, re.M)}


def draw(ratios: dict[str, float]) -> str:
    bottom = TOP + ROW * len(ratios)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + 30}"'
        ' font-family="sans-serif" font-size="13" fill="#222">',
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="12" y="24" font-weight="bold">Speed over the fastest mode of PyTorch 2.11'
        " (H200, float16, untuned)</text>",
    ]
    for index, (case, ratio) in enumerate(ratios.items()):
        y, length = TOP + ROW * index, round(UNIT * ratio)
        parts += [
            f'<text x="{LEFT - 8}" y="{y + 14}" text-anchor="end">{case}</text>',
            f'<rect x="{LEFT}" y="{y}" width="{length}" height="{ROW - 6}" fill="#3b7dbd"/>',
            f'<text x="{LEFT + length + 8}" y="{y + 14}">{ratio:.2f}&#215;</text>',
        ]
    parts += [
        f'<path d="M{LEFT + UNIT} {TOP - 4}V{bottom}" stroke="#222" stroke-dasharray="3"/>',
        f'<text x="{LEFT + UNIT}" y="{bottom + 16}" text-anchor="middle">PyTorch</text>',
        "</svg>\n",
    ]
    return "\n".join(parts)


if __name__ == "__main__":
    ratios = read_ratios((DOCS / "performance.md").read_text(encoding="utf-8"))
    (DOCS / "speed.svg").write_text(draw(ratios))
