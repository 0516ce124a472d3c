"""CPack's packages, and pip's installs into clean environments. scripts/test-packages runs them."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from cli.support import AFFINE, BUILD, ROOT, execute, save_model

from .support import COMPILE, check_launcher

pytestmark = pytest.mark.skipif("REPRISE_TEST_PACKAGES" not in os.environ, reason="they are slow")

RUN = """
import sys, numpy, reprise
results = reprise.Model(sys.argv[1]).run(dict(numpy.load("inputs.npz")))
numpy.save("from_python.npy", results["last_hidden_state"])
"""
# A folder inside the sources lets ccache share objects with a checkout.
BUILD_FOLDER = "--config-settings=build-dir=build"


@pytest.fixture
def clean(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    for name in ("TMPDIR", "CCACHE_BASEDIR", "REPRISE_CACHE_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    execute(sys.executable, "-m", "venv", "clean")
    return tmp_path / "clean"


def pip(venv, *arguments):
    return execute(venv / "bin/pip", *arguments, seconds=None)


def check_minilm(venv, model):
    """Gives what the module and the command wrote to stderr."""
    ids = np.int64([[101, 7592, 2088, 102]])
    inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    np.savez("inputs.npz", **inputs)
    module = execute(venv / "bin/python", "-c", RUN, model)
    command = execute(venv / "bin/infer", "run", model, "--input=inputs.npz", "--output-dir=.")
    (expected,) = onnxruntime.InferenceSession(model).run(None, inputs)
    for file in ("from_python.npy", "last_hidden_state.npy"):
        np.testing.assert_allclose(np.load(file), expected, atol=1e-4)
    return module.stderr, command.stderr


def test_a_wheel(clean, hub_files):
    execute("git", "clone", ROOT, "source")
    pip(clean, "wheel", "--no-deps", BUILD_FOLDER, "./source")
    Path("source").rename("moved")
    (wheel,) = Path().glob("reprise_runtime-*-cp311-abi3-*.whl")
    pip(clean, "install", wheel)
    check_minilm(clean, hub_files["minilm"])
    (package,) = clean.glob("lib/*/site-packages/reprise")
    assert {"_core.pyi", "py.typed"} <= set(os.listdir(package))
    done = execute(clean / "bin/python", "-m", "reprise.serve", hub_files["minilm"], status=2)
    assert "pip install 'reprise-runtime[serve]'" in done.stderr

    if b"libnvrtc" in (package / "libreprise.so.0").read_bytes():  # it was built with CUDA
        as_pytorch_pins_it = "nvidia-cuda-nvrtc==13.0.88"
        pip(clean, "install", f"{wheel}[cuda,cudnn]", as_pytorch_pins_it)
        libraries = execute(clean / "bin/python", "-c", COMPILE).stdout.split()
        assert any("builtins" in path for path in libraries)
        assert all(Path(path).is_relative_to(clean) for path in libraries)
        report = json.loads(execute(clean / "bin/infer", "devices", "--json").stdout)
        (cudnn,) = package.parent.glob("nvidia_cudnn_cu13-*")
        assert cudnn.name.partition("-")[2].startswith(report["versions"]["cudnn"])


def test_a_git_url_with_no_toolkit(clean, hub_files):
    no_toolkit = "--config-settings=cmake.define.REPRISE_CUDA=OFF"
    pip(clean, "install", BUILD_FOLDER, no_toolkit, f"git+{ROOT.as_uri()}")
    for messages in check_minilm(clean, hub_files["minilm"]):
        assert "no GPU" in messages and "has no CUDA support" in messages
    pip(clean, "install", "onnxruntime")
    check_launcher(execute, clean / "bin/python")


def test_the_deb_and_the_tarball(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    execute("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", tmp_path)
    (deb,), (tarball,) = Path().glob("reprise_*.deb"), Path().glob("reprise-*.tar.gz")
    assert "libprotobuf-lite" in execute("dpkg-deb", "--field", deb, "Depends").stdout
    execute("dpkg-deb", "--extract", deb, "deb")
    execute("tar", "--extract", "--file", tarball)
    for prefix in (Path("deb/usr"), Path(tarball.name.removesuffix(".tar.gz"))):
        assert "MatMul" in execute(prefix / "bin/infer", "inspect", save_model(AFFINE)).stdout
        assert (prefix / "include/reprise/reprise.h").exists()
        assert any(prefix.rglob("RepriseConfig.cmake"))
        assert any(prefix.rglob("libreprise_ort_provider.so"))
