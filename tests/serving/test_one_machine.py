"""The command as a user starts it, against NVIDIA's client."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime
import pyarrow
import pyarrow.parquet
import pytest
import tritonclient.http as triton
from numpy.testing import assert_allclose, assert_array_equal
from tritonclient.utils import InferenceServerException

from cli.support import INFER, PAIR, ROOT, execute, save_model, script
from python.servers import command

from .support import infer, listening_hosts

X = np.arange(6, dtype=np.float32).reshape(2, 3)
MINILM = "Xenova/all-MiniLM-L6-v2"


def status_of(call):
    try:
        call()
    except InferenceServerException as error:
        return int(error.status()), error.message()
    return 200, ""


def test_the_protocol():
    flags = ["--max-request-bytes", 10_000, "--prepare", "a:2x3,b:2x3"]
    with (
        command(save_model(PAIR), *flags) as server,
        triton.InferenceServerClient(server.address) as client,
    ):
        assert listening_hosts() == {"127.0.0.1"}
        assert client.is_server_live() and client.is_server_ready()
        assert client.is_model_ready("model", "1") and not client.is_model_ready("other")
        assert client.get_server_metadata()["name"] == "reprise"
        assert client.get_model_metadata("model")["outputs"] == [
            {"name": name, "datatype": "FP32", "shape": [-1, -1]} for name in ("sum", "difference")
        ]
        assert client.get_model_config("model")["input"][0]["data_type"] == "TYPE_FP32"

        good = {"a": X, "b": X * X}
        for binary, compression in [(True, None), (False, None), (True, "gzip"), (True, "deflate")]:
            outputs = [
                triton.InferRequestedOutput("difference", binary_data=not binary),
                triton.InferRequestedOutput("sum", binary_data=binary),
            ]
            options = {"outputs": outputs, "request_compression_algorithm": compression}
            result = infer(client, good, binary, request_id="7", **options)
            assert result.get_response()["id"] == "7"
            assert_array_equal(result.as_numpy("sum"), X + X * X, strict=True)
            assert_array_equal(result.as_numpy("difference"), X - X * X, strict=True)

        status, cause = status_of(lambda: infer(client, {"a": X}))
        assert status == 400 and "'b' is missing" in cause
        large = dict.fromkeys("ab", np.zeros((100, 100), np.float32))
        status, cause = status_of(lambda: infer(client, large))
        assert status == 413 and "10000 bytes" in cause
        assert_array_equal(infer(client, good).as_numpy("sum"), X + X * X)
        assert [server.metric(f'requests_total.*"{status}"') for status in (200, 400, 413)] == [
            5,
            1,
            1,
        ]


def test_minilm_by_its_hub_id_is_batched_and_a_full_queue_gets_503():
    reference = onnxruntime.InferenceSession(script("models/fetch.py", "minilm").stdout.strip())

    def ask(seed):
        ids = np.random.default_rng(seed).integers(1000, 2000, (1, 64))
        inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        with triton.InferenceServerClient(server.address, network_timeout=300) as client:
            try:
                return inputs, infer(client, inputs).as_numpy("last_hidden_state")
            except InferenceServerException as error:
                assert (error.status(), error.message()[:17]) == ("503", "the queue is full")
                return None

    with (
        command(MINILM, "--name", "model", "--max-queue", 4) as server,
        ThreadPoolExecutor(16) as pool,
    ):
        answers = list(pool.map(ask, range(100)))
        assert None in answers
        assert server.metric("batch_requests_sum") > server.metric("batch_requests_count")
        for inputs, hidden in filter(None, answers):
            assert_allclose(hidden, reference.run(None, inputs)[0], atol=1e-4)
        flags = ["--name", "model", "--shapes", "1x8", "--clients", 2, "--duration", 0.5]
        flags += ["--url", server.address]
        assert "requests/s" in script("models/serving_cost.py", MINILM, *flags).stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["missing.onnx"], "missing.onnx"),
        (["model.onnx", "--option", "colour=red"], "colour"),
        (["model.onnx", "--max-queue", "0"], "from 1 up"),
        (["model.onnx", "--device", "cuda"], "no GPU"),
        (["model.onnx", "--prepare", "a:2x3"], "'b' is missing"),
    ],
)
def test_a_mistake_ends_the_command_with_its_cause(arguments, cause):
    save_model(PAIR)
    assert cause in execute(sys.executable, "-m", "reprise.serve", *arguments, status=2).stderr


def test_the_benchmark_runs_offline():
    small = ["--decoder", "smollm135m", "--clients", 2, "--prompt-length", 4, "--new-tokens", 3]
    flags = ["--device", "cpu", "--duration", 0.1, "--work", "work", "--json", "out.json"]
    peer = ROOT / "build-models/venv/bin/python"
    script("models/benchmark_serving.py", *small, *flags, "--infer", INFER, "--peer", peer)
    results = json.loads(Path("out.json").read_text())
    assert results["generation"]["ratio"] > 0 and results["embeddings"]["ratio"] > 0
    assert results["latency"]["served_us"] > 0


def test_the_example_embeds_a_parquet_file():
    texts = ["A man plays the guitar.", "Share prices fell.", "Someone strums an instrument.", None]
    pyarrow.parquet.write_table(pyarrow.table({"id": range(4), "text": texts}), "in.parquet")
    script("examples/embed_parquet.py", "in.parquet", "out", "--batch-size", 3)
    table = pyarrow.parquet.read_table("out").sort_by("id")
    assert table["text"].to_pylist() == texts
    vectors = np.array(table["embedding"].to_pylist())
    assert_allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-5)
    assert vectors[0] @ vectors[2] > vectors[0] @ vectors[1] + 0.2
