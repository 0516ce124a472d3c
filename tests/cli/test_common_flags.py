import json
import os
import pty
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

from .support import AFFINE, INFER, ROOT, affine, infer, refusal, save_case, save_model

COMMANDS = ["run", "test", "bench", "inspect"]
X = np.float32([[1, 2, 3], [-1, 0, 4]])


@pytest.fixture
def calls():
    save_model(AFFINE)
    np.save("x.npy", X)
    return {
        "run": ["run", "model.onnx", "--input", "x.npy"],
        "test": ["test", save_case("case", AFFINE, ([X], [affine(X)]))],
        "bench": ["bench", "model.onnx", "--shapes", "x:2x3", "--duration", 0],
        "inspect": ["inspect", "model.onnx", "--shapes", "x:2x3", "--target", "device"],
    }


@pytest.mark.parametrize("command", [*COMMANDS, "tune", "verify"])
def test_help_lists_flags_that_the_manual_describes(command):
    flags = set(re.findall(r"--[a-z0-9-]+", infer(command, "--help").stdout))
    assert {"--device", "--cache-dir", "--help"} <= flags
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    assert flags <= set(re.findall(r"--[a-z0-9-]+", manual))


@pytest.mark.parametrize("command", [[], ["run"]])
def test_version_is_the_projects(command):
    version = re.search(r"Reprise VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())[1]
    assert infer(*command, "--version").stdout == f"infer {version}\n"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "a command is needed"),
        (["walk"], "walk"),
        (["run"], "MODEL"),
        (["test"], "CASE_DIR"),
        (["run", "model.onnx", "--colour"], "--colour"),
        (["run", "model.onnx", "--device"], "--device"),
        (["run", "model.onnx", "--device", "tpu"], "tpu"),
        (["test", "case", "--precision", "fp7"], "fp7"),
        (["run", "model.onnx", "--threads", "many"], "--threads: 'many'"),
        (["run", "absent.onnx"], "absent.onnx"),
        (["inspect", "absent.onnx"], "absent.onnx"),
    ],
)
def test_bad_usage(arguments, cause):
    assert cause in refusal(*arguments)


@pytest.mark.parametrize("command", COMMANDS)
def test_a_missing_gpu_is_an_error(calls, command, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert re.search("cuda|gpu", refusal(*calls[command], "--device", "cuda"), re.IGNORECASE)


def test_auto_says_which_device_it_took(calls, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "cpu" in infer(*calls["run"]).stderr.lower()


@pytest.mark.parametrize(
    "flags",
    [
        ["--device", "cpu"],
        ["--cache-dir", "kernels"],
        ["--cache-dir", ""],
        ["--threads", 1],
        ["--no-fuse"],
        ["--portable"],
        ["--plan-for", "sm_120"],
        ["--backends", "cublaslt,cudnn"],
        ["--precision", "tf32"],
    ],
)
def test_settings_keep_the_answer(calls, flags):
    assert infer(*calls["test"], *flags).stdout.endswith("1 passed, 0 failed\n")


def test_precision_rounds_gemms_unless_their_nodes_are_kept():
    x = np.float32([[1.001, 0, 0]])  # bfloat16 rounds this to 1
    case = save_case("case", AFFINE, ([x], [affine(x)]))
    lowered = ["test", case, "--rel-l2", 1e-6, "--precision", "bf16"]
    assert "relative L2 error" in infer(*lowered, status=1).stdout
    kept = [word for node in ("product", "bias", "clamp") for word in ("--keep-float32", node)]
    assert "PASS" in infer(*lowered, *kept).stdout


def test_threads_reach_the_library(calls):
    assert json.loads(infer(*calls["bench"], "--json", "--threads", 3).stdout)["threads"] == 3


def test_verbose_adds_debug_messages(calls):
    assert "debug: " not in infer(*calls["run"], "--device", "cpu").stderr
    assert "debug: " in infer(*calls["run"], "--device", "cpu", "--verbose").stderr


def test_progress_shows_on_a_terminal_only(calls):
    assert "loading" not in infer(*calls["run"]).stderr
    screen, terminal = pty.openpty()
    subprocess.run([INFER, *calls["run"]], stdout=subprocess.DEVNULL, stderr=terminal, check=True)
    os.write(terminal, b"end")
    shown = b""
    while not shown.endswith(b"end"):
        shown += os.read(screen, 4096)
    os.close(screen)
    os.close(terminal)
    assert b"loading model.onnx\r\x1b[K" in shown


def test_a_full_stdout_is_an_error(calls):
    with Path("/dev/full").open("w") as full:
        done = subprocess.run([INFER, *calls["run"]], stdout=full, stderr=subprocess.PIPE)
    assert done.returncode == 2
    assert b"standard output" in done.stderr


def test_tuning_needs_a_gpu(calls):
    assert "needs a GPU" in refusal("tune", "model.onnx", "--shapes", "x:2x3", "--device", "cpu")
