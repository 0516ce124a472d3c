"""The peers' recorded figures, and their processes, which prepare side by side."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from benchmarks.timing import READY
from common.cases import Case
from common.infer_tool import Json

TORCH_MODES = ("eager", "graph", "default", "max-autotune", "cudnn")
ORT_MODES = ("ort-plain", "ort-graph", "ort-fused")
TIMING_TIMEOUT_S = 30
FOLDER = Path(__file__).parent


def recorded_best(case: Case, device_name: str | None) -> Json | None:
    """The best figure in peers.jsonl for that card, or for any card if there is no name."""
    lines = (FOLDER / "peers.jsonl").read_text().splitlines()
    figures: list[Json] = [
        figure
        for figure in map(json.loads, lines)
        if figure["case"] == str(case) and (device_name is None or figure["card"] in device_name)
    ]
    return min(figures, key=lambda figure: figure["us"], default=None)


def gpu_name() -> str | None:
    query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader", "--id=0"]
    try:
        return subprocess.check_output(query, text=True, timeout=30).strip()
    except (OSError, subprocess.SubprocessError):
        return None


def likely_modes(case: Case, device_name: str | None) -> list[str]:
    """PyTorch's plain graph, and its mode that won on record."""
    best = recorded_best(case, device_name) or recorded_best(case, None)
    unrecorded = "cudnn" if case.workload == "resnet50" else "default"
    return list(dict.fromkeys(["graph", best["mode"] if best else unrecorded]))


class Peer:
    """One case in a process of its own, so that a failure costs only its figures.

    Its modes are all ONNX Runtime's, or one of PyTorch's. `flags` go to that peer's script.
    """

    def __init__(self, case: Case, modes: Sequence[str], log_folder: Path, *flags: object) -> None:
        self.case, self.modes = case, modes
        self.log = log_folder / f"peer-{str(case).replace(':', '-')}-{modes[0]}.log"
        module = "benchmarks.ort_peer" if modes[0] in ORT_MODES else "peers"
        search_path = os.pathsep.join(filter(None, [str(FOLDER.parent), os.getenv("PYTHONPATH")]))
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", module, str(case), *modes, "--wait", *map(str, flags)],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=subprocess.STDOUT,
                bufsize=0,
                env=os.environ | {"PYTHONPATH": search_path},
                process_group=0,  # so that stop() also ends its compiler workers
            )
        self.stopped = False

    def lines(self) -> list[str]:
        return self.log.read_text(errors="replace").splitlines()

    def wait_for_lines(self, start: str, count: int, deadline: float) -> list[str]:
        while True:
            over = self.process.poll() is not None or time.monotonic() > deadline
            lines = [line for line in self.lines() if line.startswith(start)]
            if len(lines) >= count or over:
                return lines
            time.sleep(0.02)

    def settle(self, deadline: float) -> None:
        """Returns once the process is idle: ready to be timed, failed, or stopped as too slow."""
        if not self.wait_for_lines(READY, 1, deadline):
            self.stop()

    def measure(self) -> list[Json]:
        """Times the peer and ends it. Returns each mode's figure, or its error."""
        if self.process.stdin and not self.stopped:
            with contextlib.suppress(BrokenPipeError):
                self.process.stdin.write(b"\n")
        lines = self.wait_for_lines('{"case"', len(self.modes), time.monotonic() + TIMING_TIMEOUT_S)
        self.stop()
        figures = {figure["mode"]: figure for figure in map(json.loads, lines)}
        killed = self.process.returncode == -signal.SIGKILL
        cause = "not done in time" if killed else "".join(self.lines()[-1:])
        failure = {"error": f"{cause} (see {self.log})"}
        return [figures.get(mode, {"mode": mode} | failure) for mode in self.modes]

    def stop(self) -> None:
        if not self.stopped:
            self.stopped = True
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
