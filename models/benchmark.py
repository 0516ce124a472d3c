"""Checks the workloads' results and then times them, beside a peer if asked. Works offline.

    python3 models/benchmark.py [CASE ...] [--peer] [--tune] [--startup] [-- FLAGS FOR INFER]
    python3 models/benchmark.py fp32 --peer --also=--portable --also="--precision fp16"

A case is written like bert:3x77 or vit-fp32:8. A workload's name stands for its standard cases,
and fp32 for all those in float32. The peer is PyTorch in float16, and ONNX Runtime in float32.
A ratio is the peer's time over ours on the same card. The peer's time is the best of its recorded
figure and, with --peer, a fresh one. The exit status is 1 if one of our checks or timings failed.
"""

import argparse
import json
import shlex
import signal
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks.peer_group import (
    ORT_MODES,
    TORCH_MODES,
    Peer,
    gpu_name,
    likely_modes,
    recorded_best,
)
from benchmarks.startup import CASE as STARTUP_CASE
from benchmarks.startup import measure_startup
from common.cases import FLOAT32, TARGET_RATIOS, WORKLOADS, Case, Size
from common.infer_tool import DEFAULT_PROGRAM, Infer, InferError, Json
from fill import fill, token_ids

HEADER = (
    f"{'case':22}{'check':>8}{'p50 us':>11}{'p99 us':>11}{'error':>9}{'peer us':>10}{'ratio':>7}"
    "  target"
)


def fill_once(workload: str, folder: Path, sizes: list[Size]) -> None:
    """Keeps a folder that an earlier run finished with at least these sizes."""
    stamp = folder / "sizes.json"
    if stamp.exists() and set(sizes) <= {Size(*size) for size in json.loads(stamp.read_text())}:
        return
    stamp.unlink(missing_ok=True)
    fill(workload, folder, sizes)
    stamp.write_text(json.dumps(sizes))


def best_peer(case: Case, device_name: str, fresh: list[Json]) -> Json | None:
    figures = [figure | {"source": "fresh"} for figure in fresh if "us" in figure]
    if recorded := recorded_best(case, device_name):
        figures.append(recorded | {"source": "recorded"})
    return min(figures, key=lambda figure: figure["us"], default=None)


def measure_peers(peers: list[Peer], case: Case) -> list[Json]:
    return [figure for peer in peers if peer.case == case for figure in peer.measure()]


def error_text(figure: Json) -> str:
    return f"{figure['relative_l2']:.1e}" if "relative_l2" in figure else ""


def table_row(label: str, result: Json) -> str:
    row = f"{label:22}{result['check']:>8}"
    if "bench" not in result:
        return f"{row}{'failed':>11}"
    row += f"{result['bench']['p50_us']:11.1f}{result['bench']['p99_us']:11.1f}"
    row += f"{error_text(result):>9}"
    if "peer" not in result:
        return row
    peer, ratio, target = result["peer"], result["ratio"], TARGET_RATIOS.get(label)
    verdict = f"{target:.2f} {'met' if ratio >= target else 'MISSED'}" if target else ""
    return f"{row}{peer['us']:10.1f}{ratio:7.2f}  {verdict:13}{peer['mode']}, {peer['source']}"


class Benchmark:
    """Prints and saves each result as it comes, so that a later failure loses nothing."""

    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        # `infer` with the flags of each --also, and under "" with none of them.
        self.variants = {
            flags: Infer(args.infer, [*args.infer_flags, *shlex.split(flags)], args.timeout)
            for flags in ("", *args.also)
        }
        self.infer = self.variants[""]
        self.checks: dict[tuple[str, str], Json] = {}  # by workload and variant
        self.results: Json = {"flags": args.infer_flags, "checks": {}, "cases": {}, "errors": []}
        self.peers: list[Peer] = []
        self.start = time.monotonic()

    def save(self) -> None:
        draft = self.args.json.with_suffix(".draft")
        draft.write_text(json.dumps(self.results, indent=1))
        draft.replace(self.args.json)

    def say(self, message: str) -> None:
        print(f"[{time.monotonic() - self.start:4.0f} s] {message}")

    def record_error(self, step: str, error: Exception) -> None:
        self.results["errors"].append(f"{step}: {error}")
        self.say(f"{step} FAILED: {error}")

    def start_torch_peers(self) -> None:
        card = gpu_name()
        for case in self.args.cases:
            if WORKLOADS[case.workload].is_float32:
                continue
            for mode in self.args.peer_modes or likely_modes(case, card):
                if mode in TORCH_MODES and (mode != "cudnn" or case.workload == "resnet50"):
                    self.peers.append(Peer(case, [mode], self.args.work))

    def start_ort_peers(self, name: str) -> None:
        """They read the filled workload."""
        usual = ORT_MODES if WORKLOADS[name].is_float32 else ()
        modes = [mode for mode in self.args.peer_modes or usual if mode in ORT_MODES]
        device = "cpu" if self.infer.option("--device", "auto") == "cpu" else "cuda"
        flags = ("--work", self.args.work, "--device", device, "--duration", self.args.duration)
        for case in self.args.cases:
            if modes and case.workload == name:
                self.peers.append(Peer(case, modes, self.args.work, *flags))

    def check(self, name: str, variant: str, *flags: object) -> Json:
        infer = self.variants[variant]
        bound = WORKLOADS[name].bound(infer.option("--precision", "fp32"))
        line = infer("test", self.args.work / name, "--rel-l2", bound, *flags).splitlines()[0]
        self.say(f"{line} {variant}".rstrip())
        return {"check": "passed", "relative_l2": float(line.split()[-1])}

    def check_variant(self, name: str, variant: str) -> Json:
        try:
            return {"check": "skipped"} if self.args.skip_check else self.check(name, variant)
        except InferError as error:
            self.record_error(f"checking {name} {variant}".rstrip(), error)
            return {"check": "FAILED"}

    def fill_and_check(self, name: str) -> list[Json]:
        """Each variant's check."""
        workload = WORKLOADS[name]
        asked = [case.size for case in self.args.cases if case.workload == name]
        sizes = [*workload.small, *(size for size in asked if size not in workload.small)]
        try:
            fill_once(name, self.args.work / name, [] if self.args.skip_check else sizes)
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            self.record_error(f"checking {name}", error)
            return [{"check": "FAILED"} for _ in self.variants]
        if self.args.peer:
            self.start_ort_peers(name)
        with ThreadPoolExecutor() as pool:
            return list(pool.map(partial(self.check_variant, name), self.variants))

    def prepare_workloads(self) -> None:
        cases = self.args.cases + [STARTUP_CASE] * self.args.startup
        names = list(dict.fromkeys(case.workload for case in cases))
        with ThreadPoolExecutor() as pool:
            for name, checks in zip(names, pool.map(self.fill_and_check, names), strict=True):
                self.checks |= zip(product([name], self.variants), checks, strict=True)
                self.results["checks"][name] = checks[0]["check"]
                self.save()

    def bench(self, case: Case, *flags: object, variant: str = "") -> Json:
        folder = self.args.work / case.workload
        if WORKLOADS[case.workload].takes_tokens:  # as varied as the peer's
            np.save(folder / "ids.npy", token_ids(np.random.default_rng(0), case.size))
            flags += ("--input", f"input_ids={folder / 'ids.npy'}")
        return self.variants[variant].bench(folder / "model.onnx", case.shapes(), *flags)

    def tune_and_bench(self, case: Case) -> Json:
        """In a cache of its own, so that no untuned figure can meet the winners."""
        folder = self.args.work / case.workload
        with tempfile.TemporaryDirectory() as cache:
            start = time.monotonic()
            self.infer(
                "tune", folder / "model.onnx", "--shapes", case.shapes(), "--cache-dir", cache
            )
            tuning_s = time.monotonic() - start
            if not self.args.skip_check:
                self.check(case.workload, "", "--cache-dir", cache)
            report = self.bench(case, "--duration", self.args.duration, "--cache-dir", cache)
        return report | {"tuning_s": tuning_s}

    def time_variant(self, case: Case, variant: str) -> Json:
        result = dict(self.checks[case.workload, variant])
        try:
            result["bench"] = self.bench(case, "--duration", self.args.duration, variant=variant)
            if self.args.profile:  # a call of its own, whose failure leaves the timing
                report = self.bench(case, "--duration", 0.05, "--profile", variant=variant)
                result["profile"] = report["profile"]
            if self.args.tune and not variant:
                result["tuned"] = self.tune_and_bench(case)
        except (InferError, OSError, ValueError) as error:
            self.record_error(f"timing {case} {variant}".rstrip(), error)
        return result

    def time_case(self, case: Case) -> None:
        result = self.results["cases"][str(case)] = self.time_variant(case, "")
        also = result["also"] = {flags: self.time_variant(case, flags) for flags in self.args.also}
        self.save()
        fresh = result["fresh_peers"] = measure_peers(self.peers, case)
        for label, row in {str(case): result, **{f"  {k}": v for k, v in also.items()}}.items():
            if "bench" in row and (peer := best_peer(case, row["bench"]["device_name"], fresh)):
                row.update(peer=peer, ratio=peer["us"] / row["bench"]["p50_us"])
            print(table_row(label, row))
        self.save()
        if tuned := result.get("tuned"):
            print(f"    tuned in {tuned['tuning_s']:.0f} s: {tuned['p50_us']:.1f}")
        for figure in fresh:
            outcome = figure.get("error") or f"{figure['us']}  {error_text(figure)}"
            print(f"    peer, {figure['mode']}: {outcome}".rstrip())

    def time_startup(self) -> None:
        folder = self.args.work / STARTUP_CASE.workload
        print(f"\n{STARTUP_CASE}")
        try:
            for figure in measure_startup(self.infer, folder, self.args.duration):
                self.results.setdefault("startup", []).append(figure._asdict())
                self.save()
                what, value, limit, unit = figure
                verdict = "met" if value <= limit else "MISSED"
                print(f"  {what:36}{value:9.2f} {unit:3} at most {limit:<4} {verdict}")
        except (InferError, OSError, ValueError) as error:
            self.record_error("measuring start-up", error)
            self.save()

    def run(self) -> None:
        try:
            if self.args.peer:  # they compile while the workloads are filled and checked
                self.start_torch_peers()
            self.prepare_workloads()
            for peer in self.peers:
                peer.settle(self.start + self.args.peer_timeout)
            self.say(f"timing\n{HEADER}")
            for case in self.args.cases:
                self.time_case(case)
        finally:
            for peer in self.peers:
                peer.stop()
        if self.args.startup:
            self.time_startup()
        reports = [case["bench"] for case in self.results["cases"].values() if "bench" in case]
        device = f" on {reports[0]['device_name']}" if reports else ""
        self.say(f"done{device}; the results are in {self.args.json}")


def parse_cases(texts: list[str]) -> list[Case]:
    in_float32 = [case for case in TARGET_RATIOS if f"-{FLOAT32}:" in case]
    in_float16 = [case for case in TARGET_RATIOS if case not in in_float32]

    def expand(text: str) -> list[str]:
        if text == FLOAT32:
            return in_float32
        return [case for case in TARGET_RATIOS if case.startswith(f"{text}:")] or [text]

    cases = [case for text in texts for case in expand(text)] or in_float16
    return list(dict.fromkeys(map(Case.parse, cases)))


def parse_arguments(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("cases", nargs="*", metavar="CASE", help="default: the standard cases in float16")
    add("--infer", type=Path, default=DEFAULT_PROGRAM, metavar="PATH")
    add("--work", type=Path, metavar="DIR", help="keeps the filled workloads between runs")
    add("--json", type=Path, metavar="FILE", help="default: results.json in the work folder")
    add("--duration", type=float, default=1.0, help="seconds to time each case (default 1)")
    add("--timeout", type=float, default=90, help="seconds for one call of infer (default 90)")
    add("--skip-check", action="store_true", help="only time")
    add("--profile", action="store_true", help="add each launch's time to the JSON")
    add("--tune", action="store_true", help="also tune each case, then check and time it again")
    add("--startup", action="store_true", help="also BERT's start-up, new lengths and memory")
    add("--also", action="append", default=[], metavar="FLAGS", help="a row with these flags too")
    add("--peer", action="store_true", help="time the peer again")
    add("--peer-modes", nargs="+", choices=TORCH_MODES + ORT_MODES, help="default: the likeliest")
    add("--peer-timeout", type=float, default=240, help="seconds to compile (default 240)")
    split = words.index("--") if "--" in words else len(words)
    args = parser.parse_intermixed_args(words[:split])
    args.infer_flags = words[split + 1 :]
    args.peer = args.peer or bool(args.peer_modes)
    args.work = args.work or Path(tempfile.gettempdir()) / "reprise-workloads"
    args.json = args.json or args.work / "results.json"
    if not args.infer.is_file():
        parser.error(f"there is no program {args.infer}; build it, or pass --infer")
    try:
        args.cases = parse_cases(args.cases)
    except ValueError as error:
        parser.error(str(error))
    return args


def main() -> int:
    args = parse_arguments(sys.argv[1:])
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # unwind, and so stop the peers
    for folder in (args.work, args.json.parent):
        folder.mkdir(parents=True, exist_ok=True)
    benchmark = Benchmark(args)
    benchmark.run()
    return 1 if benchmark.results["errors"] else 0


if __name__ == "__main__":
    sys.exit(main())
