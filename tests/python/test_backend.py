"""A sample of ONNX's own test runner; tests/operators has all of its cases, through `infer`."""

import re
import warnings

import numpy as np
import onnx.backend.test
import pytest
from numpy.testing import assert_array_equal

import reprise.backend

SAMPLE = re.compile(
    r"test_(add_bcast|reshape_reduced_dims|split_equal_parts_2d|castlike_FLOAT_to_BFLOAT16"
    r"|string_concat|sequence_insert_at_back|identity_opt"
    r"|nonzero_example|loop13_seq|constant|Conv2d|operator_params|sign_model)_(cpu|cuda)"
)

with warnings.catch_warnings(action="ignore"):
    for suite in onnx.backend.test.BackendTest(reprise.backend, __name__).test_cases.values():
        for name in [name for name in vars(suite) if name.startswith("test_")]:
            if not SAMPLE.fullmatch(name):
                delattr(suite, name)
        globals()[suite.__name__] = suite
del suite


def test_run_node(device):
    node = onnx.helper.make_node("Clip", ["x", "", "most"], ["y"])
    x = np.float32([1, 5])
    results = reprise.backend.run_node(node, [x, np.float32(2)], device.upper())
    assert_array_equal(results["y"], np.float32([1, 2]), strict=True)
    with pytest.raises(reprise.UnsupportedError, match="Unheard"):
        reprise.backend.run_node(onnx.helper.make_node("Unheard", ["x"], ["y"]), [x])
