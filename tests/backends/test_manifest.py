"""What is wrong with a manifest, a cubin or an installation is said when the model is loaded."""

import re
import shutil
import sys

import pytest

from cli.support import BUILD, ROOT, execute, infer
from engine.binding import Status
from engine.checks import fails_with

from .support import entry, hollow_cubin, linear, parameters, write_manifest

BAD_ENTRIES = {
    "'threads' is missing": {"threads": None},
    "'threads' must be an integer from 1 to 1024": {"threads": 2048},
    "'shared_bytes' must be an integer": {"shared_bytes": 2**64 - 1},
    "'entry' must be of type string, not number": {"entry": 7},
    "'waits' must be of type boolean": {"waits": "yes"},
    "'cluster' is not one of": {"cluster": 2},
    "without spaces, commas or @": {"name": "a,b"},
    "'primitive' must be one of [attention, conv, gemm], not 'fft'": {"primitive": "fft"},
    "not 'float32'": {"dtype": "float32"},
    "no parameter takes 'out'": {"parameters": parameters("a b", "m")},
    "parameter 3: 'value' must be one of": {"parameters": parameters("a b out", "heads")},
    "parameter 0: expected an object": {"parameters": ["a"]},
    "no parameter takes 'scale'": {"primitive": "attention", "parameters": parameters("q k v out")},
    "grid: it needs 1 to 3 axes": {"grid": []},
    "grid: 'per_block' must be an integer from 1": {"grid": [[{"size": "m", "per_block": 0}]]},
    "requires: 'depth' is not one of": {"requires": {"depth": {"multiple_of": 8}}},
    "requires: k: 'multiple' is not one of": {"requires": {"k": {"multiple": 8}}},
    "requires: k: 'multiple_of' must be": {"requires": {"k": {"multiple_of": 0}}},
    "it has no kernel 'other', only [product]": {"entry": "other"},
}
BAD_CUBINS = {
    "it is not a cubin": b".version 8.0\n.target sm_90a\n",
    "not for an NVIDIA GPU": hollow_cubin(machine=62),
    "cut short": hollow_cubin()[:-1],
    "cut short or damaged": hollow_cubin()[:20],
}


@pytest.mark.parametrize(("message", "changes"), BAD_ENTRIES.items(), ids=BAD_ENTRIES)
def test_a_bad_entry(load_on, tmp_path, message, changes):
    path = write_manifest(tmp_path, entry(), entry(**changes))
    with fails_with(Status.INVALID_ARGUMENT, f"manifest.json: kernel 1: .*{re.escape(message)}"):
        load_on("cpu", linear(), manifest=path)


@pytest.mark.parametrize(("message", "cubin"), BAD_CUBINS.items(), ids=BAD_CUBINS)
def test_a_bad_cubin(load_on, tmp_path, message, cubin):
    with fails_with(Status.INVALID_ARGUMENT, f"mine.cubin: .*{message}"):
        load_on("cpu", linear(), manifest=write_manifest(tmp_path, entry(), cubin=cubin))


def test_missing_files(load_on, tmp_path):
    with fails_with(Status.IO_ERROR, "absent.json"):
        load_on("cpu", linear(), manifest=tmp_path / "absent.json")
    with fails_with(Status.IO_ERROR, "kernel 0: .*absent.cubin"):
        load_on("cpu", linear(), manifest=write_manifest(tmp_path, entry(cubin="absent.cubin")))


def test_a_later_version_is_refused_before_its_fields(load_on, tmp_path):
    with fails_with(Status.UNSUPPORTED, "it has version 2, but this build reads version 1"):
        load_on("cpu", linear(), manifest=write_manifest(tmp_path, version=2, novelty=True))


@pytest.mark.parametrize(
    ("contents", "message"),
    [("", "not valid JSON"), ("[]", "expected an object"), ("{}", "'format' is missing")],
)
def test_another_kind_of_file(load_on, tmp_path, contents, message):
    (tmp_path / "other.json").write_text(contents)
    with fails_with(Status.INVALID_ARGUMENT, message):
        load_on("cpu", linear(), manifest=tmp_path / "other.json")


def test_a_manifest_cannot_pose_as_a_built_in_backend(load_on, tmp_path):
    with fails_with(Status.INVALID_ARGUMENT, "not 'cublaslt'"):
        load_on("cpu", linear(), manifest=write_manifest(tmp_path, entry(), backend="cublaslt"))


@pytest.fixture
def inspecting(tmp_path):
    (tmp_path / "model.onnx").write_bytes(linear().file())
    return "inspect", tmp_path / "model.onnx", "--plan", "--shapes", "x:5x72", "--cache-dir", ""


@pytest.fixture
def bare_infer(tmp_path):
    """A copy of infer with no plugin beside it."""
    shutil.copy(BUILD / "libreprise.so.0", tmp_path)
    return shutil.copy(BUILD / "infer", tmp_path)


@pytest.mark.parametrize(
    ("backend", "remedy"),
    [
        ("cutlass", "pip install nvidia-cutlass, build with -DREPRISE_CUTLASS=ON"),
        ("triton/gemm", "pip install triton, run backends/from_triton.py"),
        ("cute", "pip install nvidia-cutlass-dsl, run backends/from_cute.py"),
        ("external", "give a manifest"),
    ],
)
def test_an_absent_backend_is_named_with_its_remedy(bare_infer, inspecting, backend, remedy):
    done = execute(bare_infer, *inspecting, "--backends", f"reprise,{backend}", status=None)
    assert done.returncode > 0
    assert f"the backend {backend.partition('/')[0]} is not installed: {remedy}" in done.stderr


def test_a_damaged_plugin(bare_infer, inspecting, tmp_path):
    (tmp_path / "libreprise_cutlass.so").write_text("not a library")
    done = execute(bare_infer, *inspecting, status=None)
    assert done.returncode > 0
    assert "the CUTLASS backend must be rebuilt or removed" in done.stderr


def test_the_flag_repeats(inspecting, tmp_path):
    flags = []
    for backend in ("triton", "cute"):
        (tmp_path / backend).mkdir()
        flags += ["--manifest", write_manifest(tmp_path / backend, entry(), backend=backend)]
    for backend in ("triton", "cute"):
        printed = infer(*inspecting, *flags, "--backends", backend).stdout
        assert re.search(rf"gemm +{backend} +mine@", printed)


@pytest.mark.parametrize(
    ("script", "package"), [("from_triton.py", "triton"), ("from_cute.py", "nvidia-cutlass-dsl")]
)
def test_a_script_names_its_missing_package(tmp_path, script, package):
    without_packages = (sys.executable, "-S", "-E")
    done = execute(*without_packages, ROOT / "backends" / script, tmp_path, status=1)
    assert done.stderr == f"{package} is not installed: pip install {package}\n"
