"""What scripts/wheel has written to dist/. scripts/test-wheel runs these tests, as root."""

import hashlib
import json
import os
import re
import shutil
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image

from cli.support import AFFINE, ROOT, affine, execute, save_model

from .support import COMPILE, check_launcher
from .test_installed_tree import (  # noqa: F401  they test the tarball here
    outside_the_checkout,
    test_find_package,
    test_pkg_config,
)

pytestmark = pytest.mark.skipif("REPRISE_TEST_WHEEL" not in os.environ, reason="they are slow")

PEERS = ROOT / "build-models/venv"
SYSTEM_LIBRARIES = {"libc", "libdl", "libm", "libmvec", "libpthread", "ld-linux-x86-64", "libgcc_s"}

# It goes through each library that is linked in, and throws across the module's edge.
EXERCISE = """
import glob, numpy, reprise
results = reprise.Model("minilm.onnx", device="cpu").run(dict(numpy.load("inputs.npz")))
numpy.save("from_python.npy", results["last_hidden_state"])
decoder = reprise.Model("decoder.onnx", device="cpu")
for file in glob.glob("image.*"):
    numpy.save(f"decoded_{file}", decoder.run({"x": numpy.fromfile(file, "uint8")})["y"])
words = reprise.Model("words.onnx", device="cpu").run({"x": numpy.array(["été", "hiver"])})
print(numpy.asarray(words["y"]).tolist())
try:
    reprise.Model("inputs.npz")
except reprise.InvalidModelError:
    print("refused")
try:
    reprise.Program("__global__ void nothing() {}").compile("sm_90")
except reprise.Error as error:
    print(str(error).rpartition("; ")[2])
"""
WORDS = """g (string[n] x) => (bool[n] y) {
    upper = StringNormalizer<case_change_action = "UPPER">(x)
    y = RegexFullMatch<pattern = "É.+É">(upper)
}"""
BESIDE_PEERS = """
import {order}
model = onnx.load("minilm.onnx").SerializeToString()
inputs = dict(numpy.load("inputs.npz"))
(expected,) = onnxruntime.InferenceSession(model).run(None, inputs)
tensors = {{name: torch.from_numpy(array) for name, array in inputs.items()}}
result = reprise.Model("minilm.onnx", device="cpu").run(tensors)["last_hidden_state"]
torch.testing.assert_close(torch.from_dlpack(result), torch.tensor(expected), atol=1e-4, rtol=0)
onnx.checker.check_model(model)
"""
THROUGH_PROVIDER = """
import sys, numpy, onnxruntime, reprise.ort
(name,) = reprise.ort.get_ep_names()
library = sys.argv[1] if sys.argv[1:] else reprise.ort.get_library_path()
onnxruntime.register_execution_provider_library(name, library)
options = onnxruntime.SessionOptions()
options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
devices = [device for device in onnxruntime.get_ep_devices() if device.ep_name == name]
options.add_provider_for_devices(devices[:1], {"device": "cpu"})
session = onnxruntime.InferenceSession("minilm.onnx", options)
numpy.save("from_provider.npy", session.run(None, dict(numpy.load("inputs.npz")))[0])
print(library)
"""


@pytest.fixture(scope="module")
def wheel():
    (wheel,) = ROOT.glob("dist/*.whl")
    return wheel


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    (tarball,) = ROOT.glob("dist/*.tar.gz")
    folder = tmp_path_factory.mktemp("tarball")
    execute("tar", "--extract", "--file", tarball, "--strip-components=1", "--directory", folder)
    return folder


@pytest.fixture(scope="module")
def site(wheel, tmp_path_factory):
    """The wheel and its dependencies, beside the NVIDIA wheels that PyTorch has brought."""
    folder = tmp_path_factory.mktemp("site")
    execute(sys.executable, "-m", "pip", "install", "--no-compile", "--target", folder, wheel)
    (nvidia,) = PEERS.glob("lib/*/site-packages/nvidia")
    (folder / "nvidia").symlink_to(nvidia)
    return folder


@pytest.fixture
def minilm(hub_files):
    """Writes the model and a request, and gives ONNX Runtime's answer."""
    ids = np.int64([[101, 7592, 2088, 102]])
    inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    np.savez_compressed("inputs.npz", **inputs)
    shutil.copy(hub_files["minilm"], "minilm.onnx")
    return onnxruntime.InferenceSession("minilm.onnx").run(None, inputs)[0]


def test_the_tags_and_the_size(wheel):
    assert wheel.name.endswith("-cp311-abi3-manylinux_2_28_x86_64.whl")
    assert wheel.stat().st_size < 30e6
    assert not [name for name in zipfile.ZipFile(wheel).namelist() if ".libs/" in name]


def test_the_binaries_need_only_glibc_2_28(site, prefix):
    binaries = [*site.glob("reprise/*.so*"), site / "reprise/infer"]
    binaries += [*prefix.glob("lib/*.so"), prefix / "bin/infer"]
    assert len(binaries) == 7
    for binary in binaries:
        facts = execute("readelf", "--dynamic", "--version-info", binary).stdout
        needed = set(re.findall(r"Shared library: \[(.+?)\.so", facts)) - {"libreprise"}
        shared_with_nanobind = {"libstdc++"} if binary.name.startswith("_core") else set()
        assert needed <= SYSTEM_LIBRARIES | shared_with_nanobind, binary
        assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", facts))) <= 28, binary
        for path in re.findall(r"Library r\w*path: \[(.*)\]", facts):
            assert all(folder.startswith("$ORIGIN") for folder in path.split(":")), binary


def exports(library):
    return execute("nm", "--dynamic", "--defined-only", "--just-symbols", library).stdout.split()


def test_the_library_exports_only_its_api(site, prefix):
    for library in (site / "reprise/libreprise.so.0", prefix / "lib/libreprise.so"):
        assert {name[:3] for name in exports(library)} == {"rp_"}


def test_the_provider_exports_only_its_entry_points(site, prefix):
    for folder in (site / "reprise", prefix / "lib"):
        names = exports(folder / "libreprise_ort_provider.so")
        assert names == ["CreateEpFactories", "ReleaseEpFactory"]


def test_the_licences_of_what_is_linked_in(site, prefix):
    linked = """apache_tvm_ffi bzip2 cli11 eigen fmt icu libjpeg-turbo liblzma-devel libpng
        libstdc++ libtiff libwebp libzip nanobind nlohmann_json onnx onnxruntime openjpeg pcre2
        protobuf spdlog xxhash zlib zstd"""
    (in_wheel,) = site.glob("reprise_runtime-*/licenses/third-party")
    for folder in (in_wheel, prefix / "share/doc/reprise/third-party"):
        for name in linked.split():
            assert max(file.stat().st_size for file in (folder / name).iterdir()) > 600, name


def conda(folder, *packages):
    channel = ["--override-channels", "--channel", "conda-forge"]
    execute("micromamba", "create", "--yes", *channel, "--prefix", folder, *packages)


def make_root(name, root):
    if name != "glibc-2.28":
        # In a namespace, so that an interrupted run leaves nothing mounted.
        execute("unshare", "--mount", "debootstrap", "--variant=minbase", name, root)
        return
    # The oldest libraries that the wheel's tag allows, and nothing else.
    parts = Path("parts").resolve()
    conda(parts, "sysroot_linux-64=2.28", "libstdcxx-ng=7", "libgcc-ng=7")
    execute("cp", "--archive", parts / "x86_64-conda-linux-gnu/sysroot", root)
    for library in ("libstdc++.so.6", "libgcc_s.so.1"):
        shutil.copy(parts / "lib" / library, root / "lib64")
    for folder in ("proc", "tmp"):
        (root / folder).mkdir(exist_ok=True)


@pytest.fixture(params=[("glibc-2.28", "3.11"), ("bullseye", "3.12"), ("stable", "3.14")], ids=str)
def in_bare_root(request, wheel, prefix, tmp_path):
    """Runs a command in a bare system with Python and the wheel, in the test's own folder."""
    name, version = request.param
    root = ROOT / "build-wheel/roots" / name
    if not root.exists():
        shutil.rmtree(unfinished := root.parent / "unfinished", ignore_errors=True)
        root.parent.mkdir(exist_ok=True)
        make_root(name, unfinished)
        unfinished.rename(root)
    (root / "test").mkdir(exist_ok=True)

    shutil.copytree(prefix, "tarball", symlinks=True)
    conda(tmp_path / "python", f"python={version}", "pip")
    execute("python/bin/python", "-m", "pip", "download", "--dest=wheels", wheel, "onnxruntime")
    for pattern in ("libstdc++*", "libgcc_s*"):  # they would hide the system's
        for library in Path("python/lib").glob(pattern):
            library.unlink()

    def run(*command):
        enter = (
            'mount --bind . "$0/test" && exec unshare --pid --fork --mount-proc --root="$0" "$@"'
        )
        clean = ["env", "--ignore-environment", "PATH=/usr/bin:/bin", "HOME=/test"]
        return execute(
            *clean, "unshare", "--mount", "sh", "-c", enter, root, "--wd=/test", *command
        )

    install = ["install", "--no-compile", "--no-index", "--find-links=wheels"]
    run("/test/python/bin/python", "-m", "pip", *install, "reprise-runtime", "onnxruntime")
    return run


def test_in_a_bare_root(in_bare_root, minilm):
    picture = Image.fromarray(np.random.default_rng(0).integers(0, 256, (13, 19, 3), np.uint8))
    for suffix in ("jpg", "jp2", "png", "webp"):
        picture.save(f"image.{suffix}")
    for compression in ("jpeg", "lzma", "tiff_adobe_deflate", "zstd"):
        picture.save(f"image.{compression}.tiff", compression=compression)
    save_model("g (uint8[n] x) => (y) { y = ImageDecoder(x) }", "decoder.onnx")
    save_model(WORDS, "words.onnx")
    printed = in_bare_root("python/bin/python", "-c", EXERCISE).stdout
    advice = "`infer devices` says how to install it"
    assert printed.splitlines() == ["[True, False]", "refused", advice]
    np.testing.assert_allclose(np.load("from_python.npy"), minilm, atol=1e-4)
    for file in Path().glob("image.*"):
        np.testing.assert_array_equal(np.load(f"decoded_{file}.npy"), Image.open(file), file.name)

    Path("x.json").write_text('{"x": [[0.5, -1, 4]]}', "utf-16")
    for folder, installer in [("python", "pip install"), ("tarball", "sudo apt install")]:
        infer, to_folder = f"{folder}/bin/infer", f"--output-dir={folder}"
        in_bare_root(infer, "run", "minilm.onnx", "--input=inputs.npz", to_folder)
        np.testing.assert_allclose(np.load(f"{folder}/last_hidden_state.npy"), minilm, atol=1e-4)
        in_bare_root(infer, "run", save_model(AFFINE), "--input=x.json", to_folder)
        np.testing.assert_array_equal(
            np.load(f"{folder}/y.npy"), affine(np.float32([[0.5, -1, 4]]))
        )
        missing = json.loads(in_bare_root(infer, "devices", "--json").stdout)["missing"]
        assert [part["name"] for part in missing] == ["driver", "NVRTC", "cuBLAS", "cuDNN"]
        assert all(part["fix"].startswith(installer) for part in missing[1:])
        assert all(part["reason"].endswith("No such file or directory") for part in missing)


def test_the_provider_in_a_bare_root(in_bare_root, minilm):
    python, in_tarball = "python/bin/python", "/test/tarball/lib/libreprise_ort_provider.so"
    for library, folder in [([], "/site-packages/reprise"), ([in_tarball], "/tarball/lib")]:
        loaded = in_bare_root(python, "-c", THROUGH_PROVIDER, *library).stdout
        assert str(Path(loaded).parent).endswith(folder)
        np.testing.assert_allclose(np.load("from_provider.npy"), minilm, atol=1e-4)
        Path("from_provider.npy").unlink()
    check_launcher(in_bare_root, python)


@pytest.mark.parametrize(
    "order",
    ["reprise, numpy, onnx, onnxruntime, torch", "torch, onnxruntime, onnx, numpy, reprise"],
)
@pytest.mark.usefixtures("minilm")
def test_beside_onnx_pytorch_and_onnx_runtime(order, site, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(site))
    execute(PEERS / "bin/python", "-c", BESIDE_PEERS.format(order=order))


def test_it_shares_the_cuda_libraries_of_pytorch(site, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(site))
    libraries = execute(sys.executable, "-c", COMPILE).stdout.split()
    assert {Path(path).parents[2] for path in libraries} == {(site / "nvidia").resolve()}
    report = json.loads(execute(site / "reprise/infer", "devices", "--json").stdout)
    (cudnn,) = PEERS.glob("lib/*/site-packages/nvidia_cudnn_cu1*")
    assert cudnn.name.partition("-")[2].startswith(report["versions"]["cudnn"])


def test_the_extra_cuda_leaves_the_libraries_for_cuda_12_alone(wheel, tmp_path):
    def digests():
        return {file: hashlib.sha256(file.read_bytes()).digest() for file in for_cuda_12}

    execute(sys.executable, "-m", "venv", "clean")
    install = ["clean/bin/python", "-m", "pip", "install", "--no-cache-dir"]
    execute(*install, "nvidia-cudnn-cu12==9.10.2.21", "nvidia-cuda-nvrtc-cu12")  # PyTorch 2.8's
    for_cuda_12 = list(tmp_path.glob("clean/lib/*/site-packages/nvidia/*/lib/*.so*"))
    before = digests()
    assert "libcudnn.so.9" in {file.name for file in before}
    execute(*install, f"{wheel}[cuda]")
    assert digests() == before

    report = json.loads(execute("clean/bin/infer", "devices", "--json").stdout)
    assert report["versions"]["cudnn"] == "9.10.2"
    assert {part["name"] for part in report["missing"]} <= {"driver"}
    libraries = execute("clean/bin/python", "-c", COMPILE).stdout.split()
    assert {Path(path).parts[-4:-2] for path in libraries} == {("nvidia", "cu13")}
    shutil.rmtree("clean")  # it has 3 GB
