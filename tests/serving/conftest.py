"""These tests need Ray or real models, so they run only where scripts/test-serving puts them."""

import os
import shutil
import socket
import sys
import tempfile
from pathlib import Path

import pytest

from cli.support import BUILD

sys.path.insert(0, str(BUILD / "python"))

IS_CUT_OFF = [name for _, name in socket.if_nameindex()] == ["lo"]
collect_ignore_glob = [] if IS_CUT_OFF and "REPRISE_TEST_SERVING" in os.environ else ["test_*"]


@pytest.fixture(autouse=True)
def nothing_is_called(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    record = tmp_path / "stopped-calls"
    record.touch()
    monkeypatch.setenv("STOPPED_CALLS", str(record))
    monkeypatch.setenv("PYTHONPATH", f"{Path(__file__).with_name('guard')}:{BUILD / 'python'}")
    with tempfile.TemporaryDirectory() as short_enough_for_sockets:
        monkeypatch.setenv("RAY_TMPDIR", short_enough_for_sockets)
        yield
        for logs in Path(short_enough_for_sockets).glob("ray/session_latest/logs"):
            shutil.copytree(logs, "ray-logs")
    assert record.read_text() == ""
