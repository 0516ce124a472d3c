from pathlib import Path

import pytest

from .support import script


@pytest.mark.parametrize(
    ("source", "header", "allowed"),
    [
        ("graphs/a.cpp", '"runtime/support/error.h"', True),
        ("cli/a.cpp", '"reprise/reprise.h"', True),
        ("loaders/a.cpp", "<onnx-ml.pb.h>", True),
        ("runtime/jit/a.h", '"runtime/files/files.h"', True),
        ("ops/codegen/a.h", '"ops/ir/program.h"', True),
        ("ops/ir/a.h", '"ops/primitives/reduce/device/fold.h"', True),
        ("ops/device/a.cuh", '"runtime/tensors/device/numbers.h"', True),
        ("ops/primitives/gemm/device/a.cu", '"generated.h"', True),
        ("runtime/support/a.h", '"ops/op.h"', False),
        ("runtime/a.h", '"runtime/support/error.h"', False),
        ("runtime/tensors/a.h", '"runtime/files/files.h"', False),
        ("runtime/devices/a.h", '"../cuda/driver.h"', False),
        ("ops/ir/a.h", '"ops/codegen/launch.h"', False),
        ("ops/ir/a.h", '"ops/external/kernel.h"', False),
        ("ops/codegen/a.h", '"runtime/cuda/driver.h"', False),
        ("ops/primitives/gemm/device/a.cu", '"ops/ir/size.h"', False),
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
