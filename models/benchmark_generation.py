"""Checks the decoders' logits and then times generation, beside PyTorch if asked. Works offline.

    python3 models/benchmark_generation.py [ROW ...] [--peer] [-- FLAGS FOR INFER]

A ratio is the time of the row's baseline over its own. The peer's time is the best of its recorded
figure and, with --peer, a fresh one. The exit status is 1 if one of our checks or timings failed.
"""

import argparse
import json
import signal
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from onnx import GraphProto

from benchmark import best_peer, fill_once, measure_peers
from benchmarks.peer_group import Peer, gpu_name, likely_modes
from checks.logits import Float32Decoder, generate_with_logits
from common.cases import DECODE_POSITIONS, Case, Size, load_graph
from common.infer_tool import DEFAULT_PROGRAM, Infer, InferError, Json
from exports.to_int4 import to_int4
from fill import WEIGHTS_FILE, token_ids

NEW_TOKENS = 128
CHECKED_TOKENS = 8
LONGEST_QUICK_CHECK = 512


class Row(NamedTuple):
    model: str
    baseline: str  # a case of the peer's, or another row
    target: float
    positions: int = DECODE_POSITIONS  # in the KV cache, on average
    new_tokens: int = NEW_TOKENS
    batch: int = 1

    @property
    def prompt_length(self) -> int:
        return self.positions - self.new_tokens // 2

    def time_us(self, report: Json) -> float:
        """For each token made."""
        key = "first_token_us" if self.new_tokens == 1 else "token_us"
        return float(report[key]) / self.batch


ROWS = {
    "llama1b": Row("llama1b", "llama1b:1x1", 1.25),
    "smollm135m": Row("smollm135m", "smollm135m:1x1", 1.7),
    "prompt": Row("llama1b", "llama1b:1x512", 1.15, positions=512, new_tokens=1),
    "int4": Row("llama1b-int4", "llama1b", 1.7),
    "batch": Row("llama1b", "llama1b", 6, batch=8),
    "long": Row("llama1b", "llama1b", 1 / 1.1, positions=4096),
}
STARTUP = "startup"
HEADER = f"{'row':12}{'check':>9}{'us':>10}{'baseline':>10}{'ratio':>7}  target"


def kv_cache_bytes(graph: GraphProto, positions: int) -> int:
    """Of one sequence, in 16 bits."""
    pasts = [
        port.type.tensor_type.shape.dim for port in graph.input if port.name.startswith("past")
    ]
    return sum(2 * heads.dim_value * positions * size.dim_value for _, heads, _, size in pasts)


def verdict(is_met: bool) -> str:
    return "met" if is_met else "MISSED"


class Benchmark:
    def __init__(self, args: argparse.Namespace, flags: list[str]) -> None:
        self.args, self.infer = args, Infer(args.infer, flags, args.timeout)
        wanted = {*args.rows, *(ROWS[name].baseline for name in args.rows if name in ROWS)}
        self.rows = {name: row for name, row in ROWS.items() if name in wanted}
        self.results: Json = {"flags": flags, "checks": {}, "rows": {}, "errors": []}
        self.peers: list[Peer] = []

    def record_error(self, step: str, error: Exception) -> None:
        self.results["errors"].append(f"{step}: {error}")
        print(f"{step} FAILED: {error}")

    def write_models(self) -> None:
        work = self.args.work
        names = {row.model for row in self.rows.values()}
        for name in {name.removesuffix("-int4") for name in names}:
            fill_once(name, work / name, [])
        if "llama1b-int4" in names and not (work / "llama1b-int4" / "model.onnx").exists():
            to_int4(work / "llama1b", work / "llama1b-int4")

    def check(self, model: str) -> None:
        """One sequence, after a prompt of each length that is timed."""
        folder = self.args.work / model
        lengths = {row.prompt_length for row in self.rows.values() if row.model == model}
        checks = self.results["checks"][model] = dict.fromkeys(lengths, "FAILED")
        try:
            reference = Float32Decoder(folder)
            for length in sorted(lengths):
                if length > LONGEST_QUICK_CHECK and not self.args.check_long:
                    del checks[length]
                    continue
                prompt = token_ids(np.random.default_rng(0), Size(1, length))[0].tolist()
                flags = ("--max-new-tokens", CHECKED_TOKENS)
                got = generate_with_logits(self.infer, folder, prompt, *flags)
                checks[length] = f"{reference.check(prompt, got):.1e}"
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            self.record_error(f"checking {model}", error)

    def bench(self, row: Row, *flags: object) -> Json:
        sizes = ("--prompt-length", row.prompt_length, "--new-tokens", row.new_tokens)
        command = ("bench", self.args.work / row.model, "--generate", "--json", *sizes)
        return dict(json.loads(self.infer(*command, "--batch", row.batch, *flags)))

    def baseline_us(self, row: Row, result: Json) -> float | None:
        if row.baseline in ROWS:
            return self.results["rows"].get(row.baseline, {}).get("us")  # type: ignore[no-any-return]
        case = Case.parse(row.baseline)
        fresh = result["fresh_peers"] = measure_peers(self.peers, case)
        peer = result["peer"] = best_peer(case, result["bench"]["device_name"], fresh)
        return peer["us"] if peer else None

    def time_row(self, name: str, row: Row) -> None:
        report = self.bench(row, "--duration", self.args.duration)
        result = self.results["rows"][name] = {"bench": report, "us": row.time_us(report)}
        check = self.results["checks"].get(row.model, {}).get(row.prompt_length, "skipped")
        line = f"{name:12}{check:>9}{row.time_us(report):10.1f}"
        if baseline := self.baseline_us(row, result):
            ratio = result["ratio"] = baseline / row.time_us(report)
            line += f"{baseline:10.1f}{ratio:7.2f}  {row.target:.2f} {verdict(ratio >= row.target)}"
        print(line + ("" if report["in_place"] else "  (step by step)"))

    def time_startup(self) -> None:
        row = ROWS["llama1b"]
        with tempfile.TemporaryDirectory() as cache:
            report = self.results[STARTUP] = self.bench(row, "--duration", 0, "--cache-dir", cache)
        needed = (self.args.work / row.model / WEIGHTS_FILE).stat().st_size
        needed += kv_cache_bytes(load_graph(row.model).graph, row.prompt_length + row.new_tokens)
        extra_mb = (report["counters"]["device_bytes"] - needed) / 1e6
        for what, value, limit in (
            ("seconds to the first token, empty kernel cache", report["ready_s"], 10),
            ("MB of device memory beyond weights and KV cache", extra_mb, 300),
        ):
            print(f"{row.model}: {value:.1f} {what}; at most {limit}, {verdict(value <= limit)}")

    def time_all(self) -> None:
        print(HEADER)
        for name in [*self.rows, *[STARTUP] * (STARTUP in self.args.rows)]:
            try:
                if name == STARTUP:
                    self.time_startup()
                else:
                    self.time_row(name, self.rows[name])
            except InferError as error:
                self.record_error(f"timing {name}", error)
            self.args.json.write_text(json.dumps(self.results, indent=1))

    def run(self) -> None:
        deadline = time.monotonic() + self.args.peer_timeout
        try:
            for row in self.rows.values():
                if self.args.peer and row.baseline not in ROWS:  # they compile in the meantime
                    case = Case.parse(row.baseline)
                    modes = likely_modes(case, gpu_name())
                    self.peers += [Peer(case, [mode], self.args.work) for mode in modes]
            self.write_models()
            if not self.args.skip_check:
                with ThreadPoolExecutor() as pool:
                    list(pool.map(self.check, {row.model for row in self.rows.values()}))
            for peer in self.peers:
                peer.settle(deadline)
            self.time_all()
        finally:
            for peer in self.peers:
                peer.stop()


def parse_arguments(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add, names = parser.add_argument, [*ROWS, STARTUP]
    add("rows", nargs="*", metavar="ROW", help=f"{', '.join(names)}; default: all")
    add("--infer", type=Path, default=DEFAULT_PROGRAM, metavar="PATH")
    add("--work", type=Path, metavar="DIR", help="keeps the filled workloads between runs")
    add("--json", type=Path, metavar="FILE", help="default: generation.json in the work folder")
    add("--duration", type=float, default=1.0, help="seconds to time each row (default 1)")
    add("--timeout", type=float, default=90, help="seconds for one call of infer (default 90)")
    add("--skip-check", action="store_true", help="only time")
    add("--check-long", action="store_true", help="also check the long row, which is slow")
    add("--peer", action="store_true", help="time PyTorch again")
    add("--peer-timeout", type=float, default=300, help="seconds to compile (default 300)")
    args = parser.parse_intermixed_args(words)
    if unknown := set(args.rows) - set(names):
        parser.error(f"'{min(unknown)}' is not one of {', '.join(names)}")
    if not args.infer.is_file():
        parser.error(f"there is no program {args.infer}; build it, or pass --infer")
    args.rows = (args.rows or names) + ["llama1b"] * (STARTUP in args.rows)
    args.work = args.work or Path(tempfile.gettempdir()) / "reprise-workloads"
    args.json = args.json or args.work / "generation.json"
    return args


def main() -> int:
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    args = parse_arguments(sys.argv[1:split])
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # unwind, and so stop the peers
    args.work.mkdir(parents=True, exist_ok=True)
    benchmark = Benchmark(args, sys.argv[split + 1 :])
    benchmark.run()
    return 1 if benchmark.results["errors"] else 0


if __name__ == "__main__":
    sys.exit(main())
