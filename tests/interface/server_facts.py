"""The server's flags, metrics, routes, statuses, headers and fields. It needs no Ray for these."""

import json
import os
import re
import sys

from cli.support import AFFINE, BUILD, execute, save_model
from python.text_models import QUESTION, TOOLS, write_decoder, write_encoder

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
    for route in ("", "/ready", "/infer", "/config")
]


def route_facts(ask):
    calls = [("GET", path, "nothing") for path in PATHS]
    calls += [("POST", path, body) for path in PATHS if "infer" in path for body in BODIES]
    for method, path, body in calls:
        response = ask(path, BODIES.get(body))
        call = f"{method} {path} with {body}:"
        yield f"{call} {response.status:d} {response.headers['content-type']}"
        yield from (f"{call} header {name}" for name in response.headers)
        length = int(response.headers.get("inference-header-content-length", len(response.body)))
        yield from field_facts(f"{call} ", json.loads(response.body[:length]))


def text_facts(in_process, scratch):
    chat = {"messages": QUESTION, "max_tokens": 60, "logprobs": True, "top_logprobs": 1}
    for folder, calls in {
        write_decoder(scratch / "decoder"): {
            "/v1/models": None,
            "/v1/models/other": None,
            "/v1/completions": {"prompt": "a", "logprobs": 1},
            "/v1/chat/completions": chat | {"tools": TOOLS, "tool_choice": "required"},
        },
        write_encoder(scratch / "encoder"): {"/v1/embeddings": {"input": "a"}},
        write_encoder(scratch / "cross", is_cross=True): {
            "/v1/rerank": {"query": "a", "documents": ["b"]}
        },
    }.items():
        with in_process(folder) as ask:
            for path, body in calls.items():
                response = ask(path, body)
                yield f"{path}: {response.status:d}"
                facts = field_facts(f"{path}: ", json.loads(response.body))
                yield from (fact for fact in facts if "top_logprobs[]." not in fact)  # tokens


def server_facts(scratch):
    sys.path.insert(0, str(BUILD / "python"))
    from python.servers import in_process
    from reprise.serve import protocol

    path = os.pathsep.join(sys.path)
    help_text = execute("env", f"PYTHONPATH={path}", sys.executable, "-m", "reprise.serve", "-h")
    yield from (f"flag {flag}" for flag in re.findall(r"^  (--[\w-]+)", help_text.stdout, re.M))
    yield from (f"datatype {name} is {dtype}" for name, dtype in protocol.DTYPES.items())

    yield from text_facts(in_process, scratch)
    with in_process(save_model(AFFINE, scratch / "model.onnx"), request_bytes=1000) as ask:
        yield from route_facts(ask)
        for name, labels in re.findall(r"^(\w+)\{(.*)\}", ask("/metrics").body.decode(), re.M):
            yield f"metric {name} by {', '.join(re.findall('([a-z]+)=', labels))}"
