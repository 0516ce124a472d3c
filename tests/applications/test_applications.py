"""Published applications, unchanged, with and without the launcher. scripts/test-applications runs
this, in an environment that has them."""

import os
import re
import sys
from pathlib import Path

import numpy as np
import pytest

from cli.support import BUILD, ROOT, execute
from engine.conftest import device  # noqa: F401

from .jobs import SENTENCE

pytestmark = pytest.mark.skipif("REPRISE_APPLICATIONS" not in os.environ, reason="they are slow")

JOBS = Path(__file__).with_name("jobs.py")


@pytest.fixture
def run(tmp_path, monkeypatch):
    folder = Path(os.environ["REPRISE_APPLICATIONS"])
    monkeypatch.setenv("PYTHONPATH", str(BUILD / "python"))

    def run(job, *launcher):
        done = execute(sys.executable, *launcher, JOBS, job, folder, tmp_path / "results.npz")
        with np.load(tmp_path / "results.npz") as results:
            return dict(results), done.stderr

    if not (folder / "yolo11n.onnx").exists():
        folder.mkdir(exist_ok=True)
        run("prepare")
    return run


@pytest.fixture
def accelerated(run, device):  # noqa: F811
    """A job's results under the launcher. Every node must have run on Reprise."""

    def accelerated(job, sessions):
        results, report = run(job, "-m", "reprise.accelerate", "--device", device)
        placed = re.findall(r"^reprise: .* \((\d+) sessions?\)\n  (.*)", report, re.M)
        assert all(re.match(rf"all \d+ nodes on Reprise \({device}", line) for _, line in placed)
        assert sum(int(count) for count, _ in placed) == sessions, report
        return results

    return accelerated


@pytest.mark.parametrize(
    ("job", "sessions"),
    [
        ("piper", 1),
        ("faster_whisper", 1),
        ("silero_vad", 1),
        ("openwakeword", 8),
        ("magika", 1),
        ("rapidocr", 3),
        ("fastembed", 1),
        ("fastembed_parallel", 3),
        ("sentence_transformers", 1),
        ("optimum", 1),
        ("ultralytics", 1),
    ],
)
def test_results_are_onnx_runtimes(accelerated, run, monkeypatch, job, sessions):
    got = accelerated(job, sessions)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")  # onnxruntime-gpu would multiply in TF32
    wanted = run(job)[0]
    for name, values in wanted.items():
        assert values.size > 0
        assert got[name].shape == values.shape
        if values.dtype.kind == "f":
            error = np.linalg.norm(got[name] - values) / np.linalg.norm(values)
            print(f"{job}: {name} {error:.1e}")
            assert error <= 1e-4
        else:
            np.testing.assert_array_equal(got[name], values)


def test_kokoro_sounds_alike(accelerated, monkeypatch):
    """Its samples hang on rounding errors, as docs/models.md explains."""
    monkeypatch.syspath_prepend(ROOT / "models")
    from kokoro_onnx import Kokoro

    from checks.speech import BOUND_DB, levels
    from common.kokoro import with_pytorchs_angle

    got = accelerated("kokoro", 1)["audio"]
    monkeypatch.chdir(os.environ["REPRISE_APPLICATIONS"])
    speaker, reference = Kokoro("kokoro.onnx", "voices.npz"), with_pytorchs_angle("kokoro.onnx")
    monkeypatch.setattr(speaker.sess, "run", lambda _, inputs: [reference(inputs)["waveform"]])
    wanted, _ = speaker.create(SENTENCE, "seeded", trim=False)
    assert got.shape == wanted.shape
    print(f"kokoro: {np.abs(levels(got) - levels(wanted)).max():.1f} dB")
    np.testing.assert_allclose(levels(got), levels(wanted), rtol=0, atol=BOUND_DB)
