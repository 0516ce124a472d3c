"""Writes the models that box_blur and fill_vertices run: write_models.py FOLDER"""

import sys
from pathlib import Path

import onnx

HEADER = '<ir_version: 10, opset_import: ["": 20, "example": 1]>'
GRAPHS = {
    "sharpen": """(float[rows, columns] x) => (float[rows, columns] y) {
        image = Sin(x)
        blurred = example.BoxBlur(image)
        edges = Sub(image, blurred)
        y = Add(image, edges)
    }""",
    "spiral": """(float[n] t) => (float[n, 2] points) <float turns = {20}, int64[1] last = {1}> {
        radius = Unsqueeze(t, last)
        angle = Mul(radius, turns)
        x = Cos(angle)
        y = Sin(angle)
        direction = Concat<axis = 1>(x, y)
        points = Mul(radius, direction)
    }""",
}

if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    for name, graph in GRAPHS.items():
        model = onnx.parser.parse_model(f"{HEADER} {name} {graph}")
        onnx.save(model, Path(sys.argv[1], f"{name}.onnx"))
