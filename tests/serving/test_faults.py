"""Two nodes, with a replica on each. Under load, one is killed and the other loses its device."""

import os
import secrets
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tritonclient.http as triton
from numpy.testing import assert_array_equal
from tritonclient.utils import InferenceServerException

from cli.support import AFFINE, ROOT, affine, execute, save_model

from .support import URL, infer, listening_hosts, metric, server, wait_until

HERE = Path(__file__).parent
CLIENTS = 6
DIED, LOST = "503 the replica died during the request", "503 the device was lost on purpose"


@pytest.fixture
def address(tmp_path, monkeypatch):
    shim = tmp_path / "lose_device.so"
    execute("cc", "-shared", "-fPIC", f"-I{ROOT}/include", HERE / "lose_device.c", "-o", shim)
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # the server's own port too
    monkeypatch.setenv("RAY_AUTH_MODE", "token")
    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())
    with subprocess.Popen(
        [sys.executable, HERE / "two_nodes.py"],
        env=os.environ | {"LD_PRELOAD": str(shim), "REPLICAS": str(tmp_path)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as nodes:
        yield nodes.stdout.readline().strip()
        nodes.communicate()


def replicas():
    """Those that have run a request, and are still there."""
    ran = (int(file.stem) for file in Path().glob("*.ran"))
    return {pid for pid in ran if Path(f"/proc/{pid}/exe").exists()}


def parent_of(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1]


def ask_until(stopped, seed, outcomes):
    dice = np.random.default_rng(seed)
    with triton.InferenceServerClient(URL, network_timeout=300) as client:
        while not stopped.is_set():
            x = dice.integers(-99, 99, (dice.integers(1, 4), 3)).astype(np.float32)
            try:
                assert_array_equal(infer(client, {"x": x}).as_numpy("y"), affine(x), strict=True)
                outcomes.append("right")
            except InferenceServerException as error:
                outcomes.append(f"{error.status()} {error.message()}")
            time.sleep(0.05)


def test_service_recovers(address):
    stopped, outcomes = threading.Event(), []
    with server(save_model(AFFINE), "--address", address), ThreadPoolExecutor(CLIENTS) as pool:
        clients = [pool.submit(ask_until, stopped, seed, outcomes) for seed in range(CLIENTS)]
        try:
            wait_until(lambda: len(replicas()) == 2 and len(outcomes) > 100)
            assert set(outcomes) == {"right"}
            assert listening_hosts() == {"127.0.0.1"}
            killed, lost = replicas()
            assert parent_of(killed) != parent_of(lost)  # each node's raylet

            # It stops first, so that it has requests when it dies.
            os.kill(killed, signal.SIGSTOP)
            time.sleep(1)
            os.kill(killed, signal.SIGKILL)
            Path(f"{lost}.lost").touch()
            wait_until(lambda: len(replicas()) == 2 and not replicas() & {killed, lost})
            recovered = len(outcomes) + CLIENTS
            wait_until(lambda: len(outcomes) > recovered + 200)
        finally:
            stopped.set()
            for client in clients:
                client.result()
        counts = Counter(outcomes)
        print(counts)
        assert {"right", LOST} <= set(counts) <= {"right", LOST, DIED}
        assert set(outcomes[recovered:]) == {"right"}
        assert metric('requests_total.*"503"') == counts[LOST] + counts[DIED]
