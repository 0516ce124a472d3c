"""Prints the processor time and peak memory from start to first answer, on the CPU device, for long
models of two sizes. From tests/: python -m safety.measure_loading [FORM...]"""

import subprocess
import sys
import tempfile
from pathlib import Path

from cli.support import INFER

from .long_models import LONG_MODELS

SIZES = (2500, 25000)
# A child starts with its parent's peak, so a small process stands between.
MEASURE = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(f"{usage.ru_utime + usage.ru_stime:8.2f} s {usage.ru_maxrss / 1000:5.0f} MB", end="")"""


def measure(model):
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "model.onnx")).write_bytes(model.SerializeToString())
        bench = [INFER, "bench", file, "--duration", "0", "--device", "cpu", "--threads", "1"]
        return subprocess.check_output([sys.executable, "-S", "-c", MEASURE, *bench], text=True)


if __name__ == "__main__":
    print(f"{'nodes':16}" + "".join(f"{size:19}" for size in SIZES))
    for name in sys.argv[1:] or LONG_MODELS:
        print(f"{name:16}" + "".join(measure(LONG_MODELS[name](size)) for size in SIZES))
