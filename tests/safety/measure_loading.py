"""Prints the processor time and peak memory from start to first answer, on the CPU device, for long
models of several sizes. From tests/: python -m safety.measure_loading [FORM...]"""

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from cli.support import INFER, execute

from .long_models import LONG_MODELS

# A child starts with its parent's peak, so a small process stands between.
MEASURE = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000)"""
RUNS = 3


def time_and_memory(command):
    command = [sys.executable, "-S", "-c", MEASURE, *command]
    runs = sorted(list(map(float, subprocess.check_output(command).split())) for _ in range(RUNS))
    return "{:8.2f} s {:5.0f} MB".format(*runs[RUNS // 2])


def instructions(command):
    """Unlike the time, these do not depend on how much of the graph the processor's cache holds."""
    counter = ["valgrind", "--tool=cachegrind", "--cache-sim=no", "--cachegrind-out-file=/dev/null"]
    count = re.search(r"I +refs: +([\d,]+)", execute(*counter, *command).stderr)[1]
    return f"{int(count.replace(',', '')) / 1e6:11.0f} million"


def measure(model, meter):
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "model.onnx")).write_bytes(model.SerializeToString())
        return meter([INFER, "bench", file, "--duration", "0", "--device", "cpu", "--threads", "1"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("forms", nargs="*", default=LONG_MODELS)
    parser.add_argument("--nodes", nargs="+", type=int, default=[2500, 25000])
    parser.add_argument("--instructions", action="store_true", help="count them, with Valgrind")
    arguments = parser.parse_args()
    meter = instructions if arguments.instructions else time_and_memory
    print(f"{'nodes':16}" + "".join(f"{size:19}" for size in arguments.nodes))
    for name in arguments.forms:
        cells = [measure(LONG_MODELS[name](size), meter) for size in arguments.nodes]
        print(f"{name:16}" + "".join(cells), flush=True)
