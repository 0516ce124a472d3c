"""What a program that links libreprise.so gets."""

import re

import numpy as np

from .support import AFFINE, BUILD, ROOT, affine, execute, save_model

LIBRARY = BUILD / "libreprise.so"


def test_the_c_example():
    printed = execute(BUILD / "run_model", save_model(AFFINE), 0.5, -1, 4).stdout
    name, values = printed.split(": ")
    assert name.startswith("y on ")
    assert list(map(float, values.split())) == affine(np.float32([0.5, -1, 4])).tolist()


def test_the_c_example_reports_a_bad_request():
    assert "[1, 2]" in execute(BUILD / "run_model", save_model(AFFINE), 1, 2, status=2).stderr


def test_exports_exactly_the_headers_functions():
    table = execute("nm", "--dynamic", "--defined-only", LIBRARY).stdout
    headers = "".join(path.read_text() for path in (ROOT / "include/reprise").glob("*.h"))
    declared = re.findall(r"^RP_API .*?\b(rp_\w+)\(", headers, re.MULTILINE)
    assert {line.split()[-1] for line in table.splitlines()} == set(declared)


def test_needs_no_cuda_or_logging_library():
    needed = re.findall(r"NEEDED.*\[(.+)\]", execute("readelf", "--dynamic", LIBRARY).stdout)
    assert "libc.so.6" in needed
    assert [name for name in needed if re.match("lib(cu|nv|spdlog|fmt)", name)] == []
