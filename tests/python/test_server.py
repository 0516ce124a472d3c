"""The command on one machine, and its workers' lives."""

import json
import os
import signal
import sys
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from cli.support import LOOKUP, execute, save_model

from .servers import command, wait_until

RIGHT = (200, [30, 10])
DIED = (503, "the replica died during the request")


def ask(server):
    body = {"inputs": [{"name": "ids", "datatype": "INT64", "shape": [2], "data": [2, 0]}]}
    url = f"{server.url}/v2/models/model/infer"
    try:
        with urllib.request.urlopen(url, json.dumps(body).encode()) as response:
            return 200, json.load(response)["outputs"][0]["data"]
    except urllib.error.HTTPError as error:
        return error.code, json.load(error)["error"]


def test_a_worker_that_dies_is_replaced():
    flags = ["--device", "cpu", "--replicas", 2]
    with command(save_model(LOOKUP), *flags) as server, ThreadPoolExecutor(8) as clients:
        stopped, other = server.workers()
        os.kill(stopped, signal.SIGSTOP)  # so that it has requests when it dies
        asked = []

        def one_is_stuck():
            asked.extend(clients.submit(ask, server) for _ in range(8))
            return server.metric('requests_total.*"200"') >= 100

        wait_until(one_is_stuck)
        os.kill(stopped, signal.SIGKILL)
        outcomes = [future.result() for future in asked]
        assert DIED in outcomes and all(outcome in (RIGHT, DIED) for outcome in outcomes)
        assert server.metric('requests_total.*"503"') == outcomes.count(DIED)

        wait_until(lambda: server.metric("worker_failures_total") == 1)
        wait_until(lambda: server.metric("workers_ready") == 2)
        assert other in (workers := server.workers()) and stopped not in workers
        assert list(clients.map(ask, [server] * 50)) == [RIGHT] * 50
    assert not any(Path(f"/proc/{pid}").exists() for pid in workers)


def test_a_worker_that_cannot_load_says_why_and_is_tried_again():
    with command(save_model(LOOKUP), "--device", "cpu") as server:
        os.remove("model.onnx")
        os.kill(*server.workers(), signal.SIGKILL)
        wait_until(lambda: server.metric("worker_failures_total") > 0)
        status, cause = ask(server)
        assert status == 503 and "no replica can load the model" in cause and "model.onnx" in cause
        with pytest.raises(urllib.error.HTTPError, match="503"):
            urllib.request.urlopen(f"{server.url}/v2/health/ready")
        save_model(LOOKUP)
        wait_until(lambda: ask(server) == RIGHT)


@pytest.mark.parametrize(
    ("flags", "cause"), [(["--option", "colour=red"], "colour"), (["--api-key", ""], "API key")]
)
def test_a_mistake_ends_the_command_with_its_cause(flags, cause):
    words = [sys.executable, "-m", "reprise.serve", save_model(LOOKUP), "--port", 0, *flags]
    assert cause in execute(*words, status=2).stderr
