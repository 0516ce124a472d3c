"""What `cmake --install` lays out, used from outside the checkout."""

import os
import re
import shutil

import numpy as np
import pytest

from cli.support import AFFINE, ROOT, affine, execute, save_model

PROJECT = """cmake_minimum_required(VERSION 3.25)
project(Embedder C)
find_package(Reprise {version} REQUIRED)
add_executable(run_model run_model.c)
target_link_libraries(run_model PRIVATE Reprise::reprise)
"""


@pytest.fixture(autouse=True)
def outside_the_checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    shutil.copy(ROOT / "examples/run_model.c", tmp_path)


def library_folder(prefix):
    return next(prefix.rglob("libreprise.so")).parent


def check_example(program):
    values = execute(program, save_model(AFFINE), 0.5, -1, 4).stdout.split(": ")[1]
    assert list(map(float, values.split())) == affine(np.float32([0.5, -1, 4])).tolist()


def test_find_package(prefix, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(PROJECT.format(version="0.1"))
    execute("cmake", "-S", ".", "-B", "out", f"-DCMAKE_PREFIX_PATH={prefix}")
    execute("cmake", "--build", "out")
    check_example(tmp_path / "out/run_model")


def test_find_package_refuses_another_major_version(prefix, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(PROJECT.format(version="99"))
    done = execute("cmake", "-S", ".", "-B", "out", f"-DCMAKE_PREFIX_PATH={prefix}", status=1)
    assert "compatible with requested version" in " ".join(done.stderr.split())


def test_pkg_config(prefix, tmp_path, monkeypatch):
    libraries = library_folder(prefix)
    monkeypatch.setenv("PKG_CONFIG_PATH", str(libraries / "pkgconfig"))
    flags = execute("pkg-config", "--cflags", "--libs", "reprise").stdout.split()
    execute("cc", "run_model.c", *flags, f"-Wl,-rpath,{libraries}", "-o", "run_model")
    check_example(tmp_path / "run_model")


def test_infer_uses_the_installed_library_by_its_soname(prefix):
    found = re.search(r"libreprise\.so\.0 => (\S+)", execute("ldd", prefix / "bin/infer").stdout)
    assert os.path.samefile(found[1], library_folder(prefix) / "libreprise.so")
    assert "MatMul" in execute(prefix / "bin/infer", "inspect", save_model(AFFINE)).stdout


def test_each_header_stands_alone_as_c99(prefix):
    headers = sorted((prefix / "include/reprise").iterdir())
    assert [path.name for path in headers] == sorted(os.listdir(ROOT / "include/reprise"))
    flags = ["-std=c99", "-pedantic-errors", "-fsyntax-only", f"-I{prefix}/include"]
    execute("cc", *flags, "-xc", *headers)
