"""Checks that suit any installed package."""

import json
import re
from pathlib import Path

import numpy as np

from cli.support import AFFINE, affine, save_model

COMPILE = """
import reprise
reprise.Program("__global__ void nothing() {}").compile("sm_90")
print(*(line.split()[-1] for line in open("/proc/self/maps") if "libnvrtc" in line))
"""
APP = """
import subprocess, sys, onnxruntime
session = onnxruntime.InferenceSession("model.onnx", providers=["CPUExecutionProvider"])
print(session.run(None, {"x": [[0.5, -1, 4]]})[0].tolist())
if not sys.argv[1:]:
    subprocess.run([sys.executable, __file__, "worker"], check=True)
"""


def check_launcher(run, python):
    """The worker is a new Python, which only the package's sitecustomize.py can reach."""
    save_model(AFFINE)
    Path("app.py").write_text(APP)
    done = run(python, "-m", "reprise.accelerate", "--device", "cpu", "app.py")
    expected = affine(np.float32([[0.5, -1, 4]])).tolist()
    assert list(map(json.loads, done.stdout.splitlines())) == [expected] * 2
    assert re.search(r"\(2 sessions\)\s+all \d nodes on Reprise \(cpu\)", done.stderr), done.stderr
