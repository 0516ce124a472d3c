"""Builds fake_cuda.c, and puts it in the place of CUDA's libraries for the programs of a test."""

import os
import re
import shutil
from pathlib import Path

import pytest

from cli.support import BUILD, execute
from engine.machine import BUILT_WITH_CUDA


def cuda_headers():
    settings = (BUILD / "CMakeCache.txt").read_text()
    return Path(re.search(r"^CUDA_INCLUDE_DIR:\w+=(.*)", settings, re.M)[1])


@pytest.fixture(scope="session")
def fake_library(tmp_path_factory):
    if not BUILT_WITH_CUDA:
        pytest.skip("this build has no CUDA device")
    folder = tmp_path_factory.mktemp("fake_cuda")
    library = (BUILD / "libreprise.so").read_bytes()
    names = set(re.findall(rb"(?:cu|cudnn|cublasLt|nvrtc)[A-Z]\w+(?=\0)", library))
    stubs = (
        f"__attribute__((weak)) int {n.decode()}() {{ return enter(__func__); }}" for n in names
    )
    (folder / "stubs.c").write_text("\n".join(["int enter(const char*);", *stubs]))
    sources = [*Path(__file__).parent.glob("fake_*.c"), folder / "stubs.c"]
    flags = ["-shared", "-fPIC", "-Wl,-Bsymbolic", f"-I{cuda_headers()}"]
    execute("cc", *flags, *sources, "-o", folder / "fake.so")
    return folder / "fake.so"


@pytest.fixture
def fake(fake_library, tmp_path, monkeypatch):
    """Fakes the driver. Call it with more libraries to fake, and with fake_cuda.c's settings."""
    folder = tmp_path / "libraries"
    folder.mkdir()
    monkeypatch.setenv("LD_LIBRARY_PATH", str(folder), prepend=os.pathsep)

    def fake(*libraries, **settings):
        for name in libraries:
            shutil.copy(fake_library, folder / name)
        for name, value in settings.items():
            monkeypatch.setenv(f"FAKE_{name.upper()}", str(value))
        return folder

    fake("libcuda.so.1")
    return fake
