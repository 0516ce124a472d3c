"""The server's application in this process, and its command in another."""

import asyncio
import json
import re
import subprocess
import sys
import time
import urllib.request
from contextlib import closing, contextmanager
from pathlib import Path
from types import SimpleNamespace

from reprise.serve.application import Application
from reprise.serve.metrics import Metrics
from reprise.serve.settings import Limits, Settings
from reprise.serve.worker import Worker


async def _exchange(application, path, body, headers):
    """The body arrives in pieces, and the client then waits."""
    body = json.dumps(body).encode() if isinstance(body, dict) else body
    incoming, sent = asyncio.Queue(), []
    for start in range(0, len(body or b""), 50):
        piece = body[start : start + 50]
        incoming.put_nowait({"type": "http.request", "body": piece, "more_body": True})
    incoming.put_nowait({"type": "http.request"})

    async def send(message):
        sent.append(message)

    scope = {"type": "http", "method": "GET" if body is None else "POST", "path": path}
    scope["headers"] = [(name.encode(), value.encode()) for name, value in headers.items()]
    await application(scope, incoming.get, send)
    return SimpleNamespace(
        status=sent[0]["status"],
        headers={name.decode(): value.decode() for name, value in sent[0]["headers"]},
        body=b"".join(message["body"] for message in sent[1:]),
    )


@contextmanager
def in_process(source, device="cpu", api_key=None, **limits):
    """Gives a function that makes a request. The model's name is m."""
    settings = Settings(str(source), "m", limits=Limits(**limits), api_key=api_key)
    with closing(Worker(settings, device)) as worker:
        application = Application(settings, worker, Metrics("m"))
        yield lambda path, body=None, **headers: asyncio.run(
            _exchange(application, path, body, headers)
        )


class Server:
    def __init__(self, process):
        self.process = process
        line = next(line for line in process.stdout if line.startswith("serving "))
        self.address = re.match("serving http://([^/]+)/", line)[1]
        self.url = f"http://{self.address}"

    def workers(self):
        lists = Path(f"/proc/{self.process.pid}/task").glob("*/children")
        return {int(pid) for file in lists for pid in file.read_text().split()}

    def metric(self, name):
        """The sum of its series. A label may narrow them, as in requests_total.*"400"."""
        text = urllib.request.urlopen(f"{self.url}/metrics").read().decode()
        return sum(map(float, re.findall(rf"^reprise_{name}\S* (\S+)$", text, re.MULTILINE)))


@contextmanager
def command(*arguments):
    """It takes a free port unless the arguments name one, and must end well."""
    words = [sys.executable, "-m", "reprise.serve", "--port", "0", *map(str, arguments)]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield Server(process)
        finally:
            process.terminate()
            process.communicate()
    assert process.returncode == 0


def wait_until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)
