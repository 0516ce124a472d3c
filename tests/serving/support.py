import re
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager

import tritonclient.http as triton
from tritonclient.utils import np_to_triton_dtype

from cli.support import execute

URL = "127.0.0.1:8000"


@contextmanager
def server(*arguments):
    command = [sys.executable, "-m", "reprise.serve", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert any(line.startswith(f"serving http://{URL}/") for line in process.stdout)
            yield
        finally:
            process.terminate()
            process.communicate()
    assert process.returncode == 0


def infer(client, inputs, binary=True, **options):
    entries = [
        triton.InferInput(name, x.shape, np_to_triton_dtype(x.dtype)).set_data_from_numpy(x, binary)
        for name, x in inputs.items()
    ]
    return client.infer("model", entries, **options)


def metric(name):
    """The sum of its series. A label may narrow them, as in requests_total.*"400"."""
    text = urllib.request.urlopen(f"http://{URL}/metrics").read().decode()
    return sum(map(float, re.findall(rf"^reprise_{name}\S* (\S+)$", text, re.MULTILINE)))


def wait_until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


def listening_hosts():
    lines = execute("ss", "--no-header", "--listening", "--numeric", "--tcp").stdout.splitlines()
    return {re.sub(r"^\[::ffff:|\]?:\d+$", "", line.split()[3]) for line in lines}
