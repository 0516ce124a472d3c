from pathlib import Path

import pytest

from .support import script


@pytest.mark.parametrize(
    ("source", "header", "allowed"),
    [
        ("graphs/a.cpp", '"runtime/support/error.h"', True),
        ("cli/a.cpp", '"reprise/reprise.h"', True),
        ("loaders/a.cpp", "<onnx-ml.pb.h>", True),
        ("runtime/a.h", '"ops/op.h"', False),
        ("graphs/a.cpp", '"loaders/model.h"', False),
        ("ops/primitives/gemm/a.cuh", '"../../../graphs/plan.h"', False),
        ("engine/a.cpp", "<reprise/reprise.h>", False),
        ("graphs/a.cpp", "<onnx-ml.pb.h>", False),
    ],
)
def test_layering(source, header, allowed):
    Path(source).parent.mkdir(parents=True)
    Path(source).write_text(f"// A file.\n#include {header}\n")
    report = script("scripts/check_includes.py", ".", status=0 if allowed else 1).stderr
    assert report.startswith(f"{source}:2: ") != allowed
