"""The server's routes and one worker, with no socket. test_server.py has the command."""

import gzip
import json
import random
import struct
import threading
from contextlib import ExitStack
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import reprise
from cli.support import AFFINE, LOOKUP, affine, identity, save_model
from reprise.serve import protocol
from reprise.serve.messages import UnavailableError
from reprise.serve.tensors import JSON_LENGTH, TensorBatcher

from .servers import in_process

CENTRE = """centre (float[n, 3] x) => (float[n, 3] y) <int64[1] rows = {0}> {
    mean = ReduceMean(x, rows)
    y = Sub(x, mean)
}"""
INFER = "/v2/models/m/infer"


@pytest.fixture
def serve(device):
    with ExitStack() as servers:
        yield lambda model, **limits: servers.enter_context(
            in_process(save_model(model), device, **limits)
        )


def ids(**changes):
    return {
        "inputs": [{"name": "ids", "datatype": "INT64", "shape": [2], "data": [2, 0]} | changes]
    }


def test_health_and_metadata(serve):
    call = serve(AFFINE)
    for path in ("health/live", "health/ready", "models/m/ready", "models/m/versions/1/ready"):
        assert call(f"/v2/{path}").status == 200
    assert json.loads(call("/v2").body)["extensions"] == ["binary_tensor_data"]
    about = json.loads(call("/v2/models/m").body)
    assert about["inputs"] == [{"name": "x", "datatype": "FP32", "shape": [-1, 3]}]
    for path in ("/", "/v2/models/other/ready", "/v2/models/m/versions/2"):
        assert call(path).status == 404
    assert call(INFER).status == call("/v2", {}).status == 405


def test_the_config_has_triton_s_form(serve):
    config = json.loads(serve(identity(object, ["n", 2]))("/v2/models/m/config").body)
    assert (config["name"], config["max_batch_size"]) == ("m", 0)
    assert config["input"] == [{"name": "x", "data_type": "TYPE_STRING", "dims": [-1, 2]}]
    assert config["output"] == [{"name": "y", "data_type": "TYPE_STRING", "dims": [-1, 2]}]


def test_every_route_but_health_needs_the_key():
    with in_process(save_model(LOOKUP), api_key="secret") as call:
        for wrong in ("", "secret", "Bearer", "Bearer secre", "Basic secret", "Bearer sécret"):
            for request in [(INFER, ids()), ("/metrics",), ("/v2/models/m",), ("/v1/models",)]:
                assert call(*request, authorization=wrong).status == 401
        assert call(INFER, ids(), authorization="Bearer secret").status == 200
        assert call("/v2/health/ready").status == 200


def test_json(serve):
    assert json.loads(serve(LOOKUP)(INFER, ids() | {"id": "7"}).body) == {
        "model_name": "m",
        "model_version": "1",
        "id": "7",
        "outputs": [{"name": "y", "datatype": "FP32", "shape": [2], "data": [30, 10]}],
    }


def json_request(datatype, data):
    entry = f'"name": "x", "datatype": "{datatype}", "shape": [1], "data": [{data}]'
    return f'{{"inputs": [{{{entry}}}]}}'.encode()


@pytest.mark.parametrize(
    ("datatype", "good", "bad"),
    [
        ("FP32", "-Infinity", "1e39"),
        ("FP32", "NaN", str(10**39)),
        ("FP16", "65504.0", "-65520"),
        ("BF16", "Infinity", "3.4e38"),
        ("FP64", "1e+308", "1e309"),
        ("FP64", "Infinity", str(10**309)),
        ("INT8", "-128", "128"),
        ("UINT64", str(2**64 - 1), "-1"),
        ("BOOL", "true", "2"),
        ("BYTES", '"Infinity"', "Infinity"),
        ("BYTES", '"NaN"', r'"a\u0000b"'),
    ],
    ids=lambda value: value[:12],
)
def test_a_value_arrives_whole_or_is_refused(serve, datatype, good, bad):
    call = serve(identity(protocol.DTYPES[datatype]))
    assert f'"data":[{good}]' in call(INFER, json_request(datatype, good)).body.decode()
    assert call(INFER, json_request(datatype, bad)).status == 400


def binary_request(datatype, shape, data):
    entry = {"name": "x", "datatype": datatype, "shape": shape}
    entry["parameters"] = {"binary_data_size": len(data)}
    header = json.dumps({"inputs": [entry], "parameters": {"binary_data_output": True}}).encode()
    return header + data, {JSON_LENGTH: str(len(header))}


@pytest.mark.parametrize(
    ("datatype", "data"),
    [
        ("BOOL", b"\1\0"),
        ("UINT64", struct.pack("<2Q", 2**64 - 1, 0)),
        ("FP16", struct.pack("<2e", 1, 0)),
        ("BYTES", b"\2\0\0\0" + "é".encode() + b"\0\0\0\0"),
        ("BF16", b"\x80\x3f\0\0"),
    ],
)
def test_binary(serve, datatype, data):
    body, headers = binary_request(datatype, [1, 2], data)
    call = serve(identity(protocol.DTYPES[datatype]))
    response = call(INFER, gzip.compress(body), **headers, **{"content-encoding": "gzip"})
    length = int(response.headers[JSON_LENGTH])
    (output,) = json.loads(response.body[:length])["outputs"]
    assert (output["datatype"], output["shape"], response.body[length:]) == (datatype, [1, 2], data)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"{", "not JSON"),
        (b"[" * 100_000, "not JSON"),
        (b"[]", "JSON object"),
        ({}, "'inputs' must be a list"),
        ({"inputs": []}, "'ids' is missing"),
        ({"inputs": ids()["inputs"] * 2}, "twice"),
        (ids() | {"outputs": [{"name": "z"}]}, "no output 'z'"),
        (ids(datatype="INT32"), "the model takes int64"),
        (ids(datatype="LONG"), "must be one of"),
        (ids(shape=[-2]), "from 0 up"),
        (ids(shape=[2**70]), "do not make the shape"),
        (ids(data=[1, 0.5]), "only INT64"),
        (ids(data=[[1], [1, 2]]), "evenly nested"),
        (ids(data=[2**63, 0]), "'ids'"),
        (ids(data=[1, 3]), "out of range"),
        (ids(parameters={"binary_data_size": 16}), "0 bytes are left"),
        (ids(parameters={"shared_memory_region": "r"}), "not supported"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_gets_400_with_its_cause(serve, body, cause):
    response = serve(LOOKUP)(INFER, body)
    assert response.status == 400
    assert cause in json.loads(response.body)["error"]


def test_damaged_bodies_never_get_500(serve):
    call, dice = serve(AFFINE), random.Random(1)
    good, headers = binary_request("FP32", [1, 3], bytes(12))
    statuses = set()
    for _ in range(400):
        body = bytearray(good)
        at = dice.randrange(len(body))
        body[at : at + dice.randrange(3)] = dice.choice(
            [b"", b"0", b"9", b"-", b"[", b"\xff", b" "]
        )
        statuses.add(call(INFER, bytes(body), **headers).status)
    assert statuses == {200, 400}


def test_a_request_s_size_is_limited(serve):
    call = serve(LOOKUP, request_bytes=200)
    padded = json.dumps(ids()).encode().ljust(201)
    assert call(INFER, padded[:200]).status == 200
    assert call(INFER, padded).status == 413
    assert call(INFER, b"", **{"content-length": "201"}).status == 413
    assert call(INFER, gzip.compress(padded), **{"content-encoding": "gzip"}).status == 413
    assert call(INFER, gzip.compress(b"{}")[:-1], **{"content-encoding": "gzip"}).status == 400


def run_together(model, requests, most_rows=8, while_held=lambda batcher: None):
    """All but the first wait for the first. Gives each one's future."""
    started, released = threading.Event(), threading.Event()

    def run(*arguments, **options):
        started.set()
        released.wait()
        return model.run(*arguments, **options)

    held = SimpleNamespace(run=run, batching_obstacle=model.batching_obstacle)
    batcher = TensorBatcher(held, most_rows, len(requests) - 1)
    futures = [batcher.submit(requests[0])]
    started.wait()
    futures += map(batcher.submit, requests[1:])
    try:
        while_held(batcher)
    finally:
        released.set()
        batcher.close()
    return futures


def batch_sizes(futures):
    return [future.result().batch_requests for future in futures]


def rows(*counts):
    dice = np.random.default_rng(0)
    return [{"x": dice.standard_normal((count, 3), np.float32)} for count in counts]


@pytest.mark.parametrize(
    ("graph", "expected", "sizes"),
    [(AFFINE, affine, [1, 3, 3, 1, 1, 3]), (CENTRE, lambda x: x - x.mean(axis=0), [1] * 6)],
    ids=["independent", "mixed"],
)
def test_only_independent_rows_are_batched(load, graph, expected, sizes):
    requests = rows(1, 2, 3, 20, 4, 3)
    futures = run_together(load(graph), requests)
    assert batch_sizes(futures) == sizes
    for request, future in zip(requests, futures, strict=True):
        assert_allclose(future.result().outputs["y"], expected(request["x"]), atol=1e-5)


def test_scalars_of_the_shape_1_are_not_stacked(load):
    requests = [{"x": np.float32([value])} for value in range(3)]
    futures = run_together(load(identity("float32", [])), requests)
    assert [future.result().outputs["y"].tolist() for future in futures] == [0, 1, 2]


def test_a_bad_request_does_not_fail_its_batch(load):
    futures = run_together(load(LOOKUP), [{"ids": np.int64([n])} for n in (0, 1, 2, 9, 0)])
    assert "out of range" in str(futures.pop(3).exception())
    assert [future.result().outputs["y"].item() for future in futures] == [10, 20, 30, 10]
    assert batch_sizes(futures) == [1, 2, 2, 1]


def test_a_full_queue_refuses(load):
    def one_more(batcher):
        with pytest.raises(UnavailableError):
            batcher.submit(*rows(1))

    assert batch_sizes(run_together(load(AFFINE), rows(1, 1, 1), while_held=one_more)) == [1, 2, 2]


def test_a_lost_device_gets_503_and_is_not_ready(serve, monkeypatch):
    def lose(*_, **__):
        raise reprise.DeviceLostError("the context is broken")

    call = serve(LOOKUP)
    monkeypatch.setattr(reprise.Model, "run", lose)
    assert call(INFER, ids()).status == 503
    monkeypatch.undo()
    assert json.loads(call(INFER, ids()).body) == {"error": "the context is broken"}
    assert (call("/v2/health/ready").status, call("/v2/health/live").status) == (503, 200)
