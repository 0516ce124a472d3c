"""Compiled kernels and tuning results on disk."""

import shutil

import pytest

from .binding import Runner, Status
from .checks import assert_right, fails_with, kernels
from .kernel_cases import attention, conv, gemm
from .machine import needs_gpu, needs_nvrtc
from .nets import BF16, F16
from .samples import DIFFERENCE

DAMAGES = {
    "emptied": lambda data: b"",
    "cut_short": lambda data: data[:-2],
    "one_bit": lambda data: data[:-2] + bytes([data[-2] ^ 1]) + data[-1:],
}
TUNED = {
    "gemm": gemm.linear(F16, (77,), 256, 192, "gelu"),
    "conv": conv.conv(F16, *conv.GEOMETRIES["3x3"][:3], conv.EPILOGUES["relu"]),
    "attention": attention.written_out(BF16, 64),
}


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def damage(folder, how):
    assert files_in(folder)
    for path in files_in(folder):
        path.write_bytes(DAMAGES[how](path.read_bytes()))


@pytest.fixture
def compilations_with(load, device):
    def count(folder):
        model, request = load(DIFFERENCE, cache_dir=folder), DIFFERENCE.request(n=5, m=5)
        model.plan(request, "sm_90" if device == "cpu" else None, compile=True)
        assert_right(model, DIFFERENCE, request)
        return model.counters()["compilations"]

    return count


@needs_nvrtc
@pytest.mark.parametrize("how", DAMAGES)
def test_a_damaged_kernel_is_compiled_again(compilations_with, tmp_path, how):
    assert [compilations_with(tmp_path) for _ in range(2)] == [1, 0]
    damage(tmp_path, how)
    assert [compilations_with(tmp_path) for _ in range(2)] == [1, 0]


@needs_nvrtc
def test_a_cache_that_is_off_or_cannot_be_written(compilations_with, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    for folder in ("", tmp_path / "file"):
        assert [compilations_with(folder) for _ in range(2)] == [1, 1]
    assert files_in(tmp_path) == [tmp_path / "file"]


def test_tuning_needs_a_gpu(load_on):
    with fails_with(Status.NO_DEVICE, "needs a GPU"):
        Runner(load_on("cpu", DIFFERENCE)).tune(DIFFERENCE.request(n=5, m=5))


@needs_gpu
@pytest.mark.parametrize("name", TUNED)
def test_tuning_keeps_its_winner(load_on, tmp_path, name):
    net, request = TUNED[name], TUNED[name].request()

    def choices(**options):
        return kernels(load_on("cuda", net, cache_dir=tmp_path, **options).plan(request))

    untuned = choices()
    model = load_on("cuda", net, cache_dir=tmp_path)
    report = Runner(model).tune(request, most_candidates=3)
    (problem,) = (problem for problem in report["problems"] if problem["primitive"] == name)
    candidates = problem["candidates"]
    assert len(candidates) > 1
    assert [candidate["rejected"] for candidate in candidates] == [None] * len(candidates)
    assert candidates == sorted(candidates, key=lambda candidate: candidate["request_us"])
    winner = f"{candidates[0]['backend']}/{candidates[0]['kernel']}"
    assert winner in kernels(model.plan(request))
    assert winner in choices()
    assert_right(model, net, request, slack=2)
    damage(tmp_path / "tuning", "one_bit")
    assert choices() == untuned


@needs_gpu
def test_a_shipped_cache_is_used_without_a_write(load_on, tmp_path):
    net, request = TUNED["gemm"], TUNED["gemm"].request()
    made, shipped = tmp_path / "made", tmp_path / "shipped"
    tuned = load_on("cuda", net, cache_dir=made, backends="reprise/wide")
    Runner(tuned).tune(request, most_candidates=2)
    shutil.copytree(made, shipped)
    for path in [shipped, *shipped.rglob("*")]:
        path.chmod(0o555)
    before = {path: path.stat().st_mtime_ns for path in shipped.rglob("*")}
    model = load_on("cuda", net, cache_dir=shipped)
    assert kernels(model.plan(request)) == kernels(tuned.plan(request))
    assert_right(model, net, request, slack=2)
    assert model.counters()["compilations"] == 0
    assert {path: path.stat().st_mtime_ns for path in shipped.rglob("*")} == before
