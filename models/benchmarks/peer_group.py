"""The peer's recorded figures, and processes of peers.py that compile side by side."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from common.cases import Case
from common.infer_tool import Json

MODES = ("eager", "graph", "default", "max-autotune", "cudnn")
READY = "ready to time"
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
    """The plain graph, and the mode that won on record."""
    best = recorded_best(case, device_name) or recorded_best(case, None)
    unrecorded = "cudnn" if case.workload == "resnet50" else "default"
    return list(dict.fromkeys(["graph", best["mode"] if best else unrecorded]))


class Peer:
    """One case in one mode, in a process of its own, so that a failure costs only that figure."""

    def __init__(self, case: Case, mode: str, log_folder: Path) -> None:
        self.case, self.mode = case, mode
        self.log = log_folder / f"peer-{str(case).replace(':', '-')}-{mode}.log"
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, FOLDER.parent / "peers.py", str(case), mode, "--wait"],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=subprocess.STDOUT,
                bufsize=0,
                process_group=0,  # so that stop() also ends its compiler workers
            )
        self.stopped = False

    def lines(self) -> list[str]:
        return self.log.read_text(errors="replace").splitlines()

    def wait_for_line(self, start: str, deadline: float) -> str | None:
        while True:
            over = self.process.poll() is not None or time.monotonic() > deadline
            line = next((line for line in self.lines() if line.startswith(start)), None)
            if line or over:
                return line
            time.sleep(0.1)

    def settle(self, deadline: float) -> None:
        """Returns once the process is idle: ready to be timed, failed, or stopped as too slow."""
        if not self.wait_for_line(READY, deadline):
            self.stop()

    def measure(self) -> Json:
        """Times the peer and ends it. Returns its figure, or its mode with an error."""
        if self.process.stdin and not self.stopped:
            with contextlib.suppress(BrokenPipeError):
                self.process.stdin.write(b"\n")
        line = self.wait_for_line('{"case"', time.monotonic() + TIMING_TIMEOUT_S)
        self.stop()
        if line:
            return dict(json.loads(line))
        killed = self.process.returncode == -signal.SIGKILL
        cause = "not done in time" if killed else "".join(self.lines()[-1:])
        return {"mode": self.mode, "error": f"{cause} (see {self.log})"}

    def stop(self) -> None:
        if not self.stopped:
            self.stopped = True
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
