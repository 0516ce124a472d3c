"""Two workers, with Ray or without. Under load, one is killed and the other loses its device."""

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
import openai
import pytest
import tritonclient.http as triton
from numpy.testing import assert_array_equal
from tritonclient.utils import InferenceServerException

from cli.support import AFFINE, ROOT, affine, execute, save_model
from python.servers import command, wait_until
from python.text_models import QUESTION, QUESTION_TOKENS, greedy, text_of, write_decoder

from .support import infer, listening_hosts

HERE = Path(__file__).parent
CLIENTS = 6
DIED, LOST = "503 the replica died during the request", "503 the device was lost on purpose"


@pytest.fixture
def losable(tmp_path):
    """The environment of processes whose device a test can take away."""
    shim = tmp_path / "lose_device.so"
    execute("cc", "-shared", "-fPIC", f"-I{ROOT}/include", HERE / "lose_device.c", "-o", shim)
    return {"LD_PRELOAD": str(shim), "REPLICAS": str(tmp_path)}


@pytest.fixture
def address(losable, monkeypatch):
    monkeypatch.setenv("RAY_SERVE_WORKER_PROXY_HTTP_PORT", "8001")  # the nodes share a host
    monkeypatch.setenv("RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S", "120")  # and its cores
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # the server's own port too
    monkeypatch.setenv("RAY_AUTH_MODE", "token")
    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())
    with subprocess.Popen(
        [sys.executable, HERE / "two_nodes.py"],
        env=os.environ | losable,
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


def ask_until(url, stopped, seed, outcomes):
    dice = np.random.default_rng(seed)
    with triton.InferenceServerClient(url, network_timeout=300) as client:
        while not stopped.is_set():
            x = dice.integers(-99, 99, (dice.integers(1, 4), 3)).astype(np.float32)
            try:
                assert_array_equal(infer(client, {"x": x}).as_numpy("y"), affine(x), strict=True)
                outcomes.append("right")
            except InferenceServerException as error:
                outcomes.append(f"{error.status()} {error.message()}")
            time.sleep(0.05)


def test_service_recovers_on_one_machine(losable, monkeypatch):
    for name, value in losable.items():
        monkeypatch.setenv(name, value)
    with command(save_model(AFFINE), "--replicas", 2) as server:
        check_recovery(server)


def test_a_silent_worker_is_replaced():
    x = np.ones((1, 3), np.float32)
    with (
        command(save_model(AFFINE)) as server,
        triton.InferenceServerClient(server.address, network_timeout=300) as client,
    ):
        os.kill(*server.workers(), signal.SIGSTOP)
        assert client.is_server_live() and not client.is_server_ready()
        with pytest.raises(InferenceServerException, match="the replica stopped"):
            infer(client, {"x": x})
        assert_array_equal(infer(client, {"x": x}).as_numpy("y"), affine(x))


def test_service_recovers_on_ray(address):
    with command(save_model(AFFINE), "--address", address, "--port", 8000) as server:
        check_recovery(server)  # the head node's proxy reaches both nodes
        wait_until(lambda: ":8001 " in execute("ss", "--listening", "--numeric", "--tcp").stdout)
        x = np.ones((1, 3), np.float32)
        with triton.InferenceServerClient("127.0.0.1:8001") as client:
            wait_until(client.is_server_ready)
            assert_array_equal(infer(client, {"x": x}).as_numpy("y"), affine(x))
        assert len({parent_of(parent_of(pid)) for pid in replicas()}) == 2  # each node's raylet


def test_a_decoder_streams_on_ray_and_a_hang_up_frees_its_queue(address):
    flags = ["--address", address, "--port", 8000, "--replicas", 1, "--max-queue", 120]
    with command(write_decoder(Path("llama")), *flags) as server:
        client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0)
        asked = {"model": "llama", "messages": QUESTION, "stream": True}
        chunks = client.chat.completions.create(**asked, max_tokens=8)
        reply = "".join(chunk.choices[0].delta.content for chunk in chunks)
        assert reply == text_of(greedy(QUESTION_TOKENS, 8)[0])
        with client.chat.completions.create(
            **asked, n=128, extra_body={"ignore_eos": True}
        ) as many:
            next(many)
        wait_until(lambda: server.metric('requests_total.*"499"') == 1)
        assert len(list(client.chat.completions.create(**asked, n=128, max_tokens=1))) >= 128


def check_recovery(server):
    stopped, outcomes = threading.Event(), []
    with ThreadPoolExecutor(CLIENTS) as pool:
        clients = [
            pool.submit(ask_until, server.address, stopped, seed, outcomes)
            for seed in range(CLIENTS)
        ]
        try:
            wait_until(lambda: len(replicas()) == 2 and len(outcomes) > 100)
            assert set(outcomes) == {"right"}
            assert listening_hosts() == {"127.0.0.1"}
            killed, lost = replicas()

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
        expected = [counts["right"], counts[LOST] + counts[DIED], 2, 2]
        names = ['requests_total.*"200"', 'requests_total.*"503"']
        names += ["worker_failures_total", "workers_ready"]
        wait_until(lambda: list(map(server.metric, names)) == expected)  # Ray's come with a delay
