"""Times the server over loopback, against the engine and sentence-transformers. Works offline.

    PYTHONPATH=build/python python3 models/benchmark_serving.py [CASE ...] [--peer PYTHON]

The models have random weights and generated tokenizers. A missed target is printed as such, and
is no failure.
"""

import argparse
import base64
import json
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import numpy as np
import uvloop

import reprise
from benchmark import fill_once
from benchmark_generation import verdict
from benchmarks import http_load, text_workloads
from common.cases import load_graph
from common.infer_tool import DEFAULT_PROGRAM, Infer, Json

TEXTS_IN_A_REQUEST = 32
EMBEDDING_CLIENTS = 8


@contextmanager
def server(folder: Path, *flags: object) -> Iterator[int]:
    """Gives its port."""
    command = [sys.executable, "-m", "reprise.serve", folder, "--port", 0, "--replicas", 1, *flags]
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True) as process:
        try:
            if not (port := re.search(r":(\d+)/", next(process.stdout or iter(()), ""))):
                raise RuntimeError("the server did not start")
            yield int(port[1])
        finally:
            process.terminate()


def time_generation(args: argparse.Namespace) -> Json:
    folder, prompt, new = args.work / f"{args.decoder}-text", args.prompt_length, args.new_tokens
    fill_once(args.decoder, folder, [])
    logits = load_graph(args.decoder).graph.output[0]
    text_workloads.write_decoder_tokenizer(folder, logits.type.tensor_type.shape.dim[-1].dim_value)

    sizes = ("--batch", args.clients, "--prompt-length", prompt, "--new-tokens", new)
    timing = ("--duration", args.duration, "--device", args.device)
    report = Infer(args.infer).report("bench", folder, "--generate", *sizes, *timing)
    # A client's rate includes its prefill, so the engine's must.
    own = args.clients * new * 1e6 / (report["first_token_us"] + (new - 1) * report["token_us"])

    def new_tokens(body: bytes) -> int:
        if b'"usage":{"prompt_tokens":%d,"completion_tokens":%d,' % (prompt, new) not in body:
            raise RuntimeError(f"a stream ends with {body[-300:]!r}")
        return int(new)

    fields = {"max_tokens": new, "ignore_eos": True, "stream_options": {"include_usage": True}}
    requests = [
        http_load.request("/v1/completions", prompt=text, stream=True, **fields)
        for text in text_workloads.texts([prompt] * 256, np.random.default_rng(0))
    ]
    flags = ("--max-batch-rows", args.clients, "--option", f"max_length={prompt + new}")
    with server(folder, "--device", args.device, *flags) as port:
        load = uvloop.run(http_load.load(port, args.clients, requests, new_tokens, args.duration))
    return {
        "served_tokens_per_s": load.per_second,
        "engine_tokens_per_s": own,
        "engine_decode_tokens_per_s": report["tokens_per_s"],
        "client_busy": load.client_busy,
        "ratio": load.per_second / own,
        "target_0.8": verdict(load.per_second / own >= 0.8),
    }


def minilm(args: argparse.Namespace) -> Path:
    folder: Path = args.work / "minilm-text"
    fill_once("minilm", folder, [])
    text_workloads.write_minilm_files(folder)
    return folder


def embedding_request(texts: list[str]) -> bytes:
    return http_load.request("/v1/embeddings", input=texts, encoding_format="base64")


def time_embeddings(args: argparse.Namespace) -> Json:
    folder, rng = minilm(args), np.random.default_rng(0)
    lengths = np.clip(rng.lognormal(3.5, 0.7, 200 * TEXTS_IN_A_REQUEST), 4, 256).astype(int)
    texts = text_workloads.texts(list(lengths - 2), rng)
    batches = np.reshape(texts, (-1, TEXTS_IN_A_REQUEST)).tolist()
    requests = list(map(embedding_request, batches))

    async def measure(port: int) -> http_load.Load:
        async with http_load.connection(port) as ask:
            data = json.loads(await ask(requests[0]))["data"]
        served = [np.frombuffer(base64.b64decode(one["embedding"]), "<f4") for one in data]
        expected = reprise.TextEncoder(folder, args.device).embed(batches[0])
        np.testing.assert_allclose(served, expected, atol=2e-3, equal_nan=False)
        return await http_load.load(
            port, EMBEDDING_CLIENTS, requests, lambda _: TEXTS_IN_A_REQUEST, args.duration
        )

    with server(folder, "--device", args.device) as port:
        load = uvloop.run(measure(port))
    result: Json = {"served_texts_per_s": load.per_second, "client_busy": load.client_busy}
    if args.peer is None:
        return result
    (file := folder / "requests.json").write_text(json.dumps(batches))
    script = Path(__file__).with_name("benchmarks") / "sentence_peer.py"
    command = [args.peer, script, folder, file, args.device, str(args.duration)]
    peer = float(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.split()[-1])
    ratio = load.per_second / peer
    return result | {"peer_texts_per_s": peer, "ratio": ratio, "target_4": verdict(ratio >= 4)}


def time_latency(args: argparse.Namespace) -> Json:
    """The engine's time is that of Model.run on token ids, with its results left on the device."""
    folder, text = args.encoder or minilm(args), "aaab aaac aaad aaae aaaf aaag"
    encoder, request = reprise.TextEncoder(folder, args.device), embedding_request([text])
    ids = np.array([encoder.tokenizer.encode(text).ids])
    known = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    inputs = {port.name: known[port.name] for port in encoder.model.inputs}

    async def measure(port: int) -> dict[str, list[float]]:
        """They take turns, so that a change in the machine's speed reaches all three."""
        times: dict[str, list[float]] = {"engine": [], "text_encoder": [], "served": []}
        deadline = time.perf_counter() + args.duration
        async with http_load.connection(port) as ask:
            while time.perf_counter() < deadline:
                for way, samples in times.items():
                    for _ in range(20):
                        start = time.perf_counter()
                        if way == "served":
                            await ask(request)
                        elif way == "engine":
                            encoder.model.run(inputs)
                        else:
                            encoder.embed(text)
                        samples.append(time.perf_counter() - start)
        return times

    with server(folder, "--device", args.device) as port:
        result = {f"{way}_us": median(s) * 1e6 for way, s in uvloop.run(measure(port)).items()}
    added = result["served_us"] - result["engine_us"]
    return {**result, "added_us": added, "target_1000": verdict(added <= 1000)}


CASES = {"generation": time_generation, "embeddings": time_embeddings, "latency": time_latency}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add, work = parser.add_argument, Path(tempfile.gettempdir()) / "reprise-workloads"
    add("cases", nargs="*", metavar="CASE", help=f"{', '.join(CASES)}; default: all")
    add("--device", choices=["cpu", "cuda"], default="cuda")
    add("--peer", metavar="PYTHON", help="an interpreter that has sentence-transformers")
    add("--infer", type=Path, default=DEFAULT_PROGRAM, metavar="PATH")
    add("--work", type=Path, default=work, metavar="DIR", help="keeps the models between runs")
    add("--json", type=Path, metavar="FILE", help="also gets the results")
    add("--duration", type=float, default=5, help="seconds for each figure (default 5)")
    add("--decoder", choices=["llama1b", "smollm135m"], default="llama1b")
    add("--clients", type=int, default=64, help="that generate at once (default 64)")
    add("--prompt-length", type=int, default=192)
    add("--new-tokens", type=int, default=128, help="at least 2")
    add("--encoder", type=Path, metavar="DIR", help="for the latency, in place of MiniLM")
    args = parser.parse_args()
    if unknown := set(args.cases) - set(CASES):
        parser.error(f"'{min(unknown)}' is not one of {', '.join(CASES)}")
    if args.new_tokens < 2:
        parser.error("--new-tokens is at least 2")
    return args


def main() -> None:
    args, results = parse_arguments(), {}
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # unwind, and so stop the server
    for name in args.cases or CASES:
        results[name] = CASES[name](args)
        print(name)
        for key, value in results[name].items():
            shown = value if isinstance(value, str) else f"{value:.2f}"
            print(f"  {key:28}{shown:>12}", flush=True)
        if args.json:
            args.json.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
