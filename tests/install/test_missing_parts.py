"""What `infer devices` says of a machine that lacks a part of CUDA."""

import json

import pytest

from cli.support import execute, infer
from engine.machine import BUILT_WITH_CUDA
from safety.fake_cuda import fake, fake_library  # noqa: F401

LIBRARIES = {
    "driver": "libcuda.so.1",
    "NVRTC": "libnvrtc.so.13",
    "cuBLAS": "libcublasLt.so.13",
    "cuDNN": "libcudnn.so.9",
}


def missing():
    return json.loads(infer("devices", "--json").stdout)["missing"]


@pytest.fixture
def libraries(fake):  # noqa: F811
    """A folder with a working fake of each part."""
    return fake(*LIBRARIES.values())


def test_nothing_is_missing(libraries):
    assert missing() == []
    assert "to fix it" not in infer("devices").stdout


@pytest.mark.parametrize("name", LIBRARIES)
def test_a_useless_library_is_named_with_its_fix(libraries, name):
    execute("cc", "-shared", "-xc", "/dev/null", "-o", libraries / LIBRARIES[name])
    (part,) = missing()
    assert part["name"] == name and LIBRARIES[name] in part["reason"]
    assert ("nvidia" if name == "driver" else name.lower()) in part["fix"]
    printed = infer("devices").stdout
    assert f"{name}: {part['reason']}" in printed and part["fix"] in printed


def test_an_old_driver(libraries, monkeypatch):
    monkeypatch.setenv("FAKE_VERSION", "12080")
    (part,) = missing()
    assert part["name"] == "driver" and "CUDA 12.8, but 13.0 is needed" in part["reason"]


@pytest.mark.skipif(BUILT_WITH_CUDA, reason="this build has the CUDA device")
def test_a_build_without_cuda_is_not_sent_for_libraries():
    (part,) = missing()
    assert part["name"] == "build" and "REPRISE_CUDA=ON" in part["fix"]
