"""The server's flags, metrics, routes, statuses, headers and fields. It needs no Ray for these."""

import asyncio
import json
import os
import re
import sys

from cli.support import AFFINE, BUILD, execute, parse

from .json_facts import field_facts

X = {"name": "x", "datatype": "FP32", "shape": [1, 3], "data": [1, 2, 3]}
BODIES = {
    "JSON": {"id": "7", "inputs": [X]},
    "binary": {"inputs": [X], "outputs": [{"name": "y", "parameters": {"binary_data": True}}]},
    "no inputs": {"inputs": []},
    "too large": {"inputs": [X] * 99},
}
PATHS = ["/v2", "/v2/health/live", "/v2/health/ready", "/v2/models/other"] + [
    f"/v2/models/m{version}{route}"
    for version in ("", "/versions/1")
    for route in ("", "/ready", "/infer")
]


def route_facts(routes):
    async def chunks(body):
        yield json.dumps(body).encode()

    calls = [("GET", path, "nothing") for path in PATHS]
    calls += [("POST", path, body) for path in PATHS if "infer" in path for body in BODIES]
    for method, path, body in calls:
        response = asyncio.run(routes.handle(method, path, {}, chunks(BODIES.get(body))))
        call = f"{method} {path} with {body}:"
        yield f"{call} {response.status:d} {response.headers['content-type']}"
        yield from (f"{call} header {name}" for name in response.headers)
        length = int(response.headers.get("inference-header-content-length", len(response.body)))
        yield from field_facts(f"{call} ", json.loads(response.body[:length]))


def server_facts(_):
    sys.path.insert(0, str(BUILD / "python"))
    import reprise
    from reprise.serve import metrics, protocol, responses, routes, worker

    path = os.pathsep.join(sys.path)
    help_text = execute("env", f"PYTHONPATH={path}", sys.executable, "-m", "reprise.serve", "-h")
    yield from (f"flag {flag}" for flag in re.findall(r"^  (--[\w-]+)", help_text.stdout, re.M))
    yield from (f"datatype {name} is {dtype}" for name, dtype in protocol.DTYPES.items())

    counted = metrics.Metrics("m")
    counted.count(responses.Response(b""), 1)
    for name, labels in re.findall(r"^(\w+)\{(.*)\}", counted.render().body.decode(), re.M):
        yield f"metric {name} by {', '.join(re.findall('([a-z]+)=', labels))}"

    limits = responses.Limits(request_bytes=1000)
    replica = worker.Worker("m", reprise.Model(parse(AFFINE).SerializeToString(), "cpu"), limits)
    try:
        yield from route_facts(routes.Routes("m", replica, limits))
    finally:
        replica.batcher.close()
