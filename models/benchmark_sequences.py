"""Times generation for many sequences and large decoders against its floors, and then chats.

    PYTHONPATH=build/python python3 models/benchmark_sequences.py [ROW ...]

A step's floor is its weights and KV cache at the card's copy rate. That of the mean first token is
half of all the prompts' tokens, at the rate of one long prompt.
"""

import argparse
import itertools
import statistics
import tempfile
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import reprise
from benchmark import fill_once
from benchmark_generation import kv_cache_bytes
from common.infer_tool import DEFAULT_PROGRAM, Infer, Json
from exports.large_decoders import SHAPES, idle_bytes, write_decoder
from exports.to_int4 import read_model, to_int4
from fill import WEIGHTS_FILE

PROMPT, NEW_TOKENS, LONG_PROMPT = 192, 128, 4096
COPY_RATES = {"H100": 3.0e12, "H200": 4.3e12}  # bytes in a second
PASSAGE = (
    "The lighthouse keeper climbed the stairs at dusk, trimmed the wick and wrote the wind into "
    "his book. A ship passed far to the south. By midnight the fog had covered the rocks, so he "
    "rang the bell every minute until the fishing boats were home, and then he made some tea."
)


def ids(seed: int, count: int) -> list[int]:
    return list(map(int, np.random.default_rng(seed).integers(1000, 30000, count)))


def seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


class Benchmark:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args, self.infer = args, Infer(args.infer, ["--device", args.device], args.timeout)

    def folder(self, name: str) -> Path:
        folder: Path = self.args.work / name
        if name == "llama1b":
            fill_once(name, folder, [])
        elif not (folder / "model.onnx").exists():
            if name in SHAPES:
                write_decoder(SHAPES[name], folder)
            else:
                to_int4(self.folder(name.removesuffix("-int4")), folder)
        return folder

    def bench(self, name: str, batch: int, prompt: int = PROMPT, new: int = NEW_TOKENS) -> Json:
        sizes = ("--batch", batch, "--prompt-length", prompt, "--new-tokens", new)
        flags = ("--generate", "--duration", self.args.duration, *sizes)
        return self.infer.report("bench", self.folder(name), *flags)

    def step(self, name: str, batch: int) -> str:
        report, folder = self.bench(name, batch), self.folder(name)
        shape = SHAPES.get(name.removesuffix("-int4"))
        read = (folder / WEIGHTS_FILE).stat().st_size - (idle_bytes(shape) if shape else 0)
        read += batch * kv_cache_bytes(read_model(folder)[0].graph, PROMPT + NEW_TOKENS // 2)
        rates = [rate for card, rate in COPY_RATES.items() if card in report["device_name"]]
        line = f"a step {report['token_us']:.0f} us"
        if rates:
            line += f", floor over that {read / rates[0] * 1e6 / report['token_us']:.2f}"
        if batch > 1:
            each = self.bench(name, 1, LONG_PROMPT, 1)["first_token_us"] / LONG_PROMPT
            first, floor = report["first_token_us"], batch * PROMPT / 2 * each
            line += f"; first token {first:.0f} us, floor over that {floor / first:.2f}"
        return line

    def prefix(self) -> str:
        generator = reprise.Generator(self.folder("llama1b"), self.args.device)

        def first_token(system: int, question: int) -> float:
            sequence = generator.sequence(ids(system, 2000) + ids(question, 20))
            return seconds(partial(sequence.generate, max_new_tokens=1))

        pairs = [(first_token(seed, 100), first_token(seed, 101)) for seed in range(12)]
        first, second = (statistics.median(times[2:]) for times in zip(*pairs, strict=True))
        return f"{first * 1e3:.2f} ms, then {second * 1e3:.2f}: {first / second:.1f} times"

    def gap(self) -> str:
        generator = reprise.Generator(self.folder("llama1b"), self.args.device, max_length=16384)

        def longest_gap(seed: int) -> float:
            joining = generator.sequence(ids(seed, 16000))
            thread = threading.Thread(target=joining.generate, kwargs={"max_new_tokens": 1})
            arrivals: list[float] = []
            for _ in generator.sequence(ids(seed + 100, PROMPT)).stream(ignore_eos=True):
                arrivals.append(time.perf_counter())
                if len(arrivals) == 8:
                    thread.start()
                elif len(arrivals) > 8 and not thread.is_alive():
                    break
            return max(later - earlier for earlier, later in itertools.pairwise(arrivals))

        gaps = [longest_gap(seed) for seed in range(7)]
        return (
            f"longest gap {statistics.median(gaps[2:]) * 1e3:.1f} ms; at first {gaps[0] * 1e3:.1f}"
        )

    def quote(self) -> str:
        if self.args.chat_model is None:
            return "needs --chat-model"
        question = [{"role": "user", "content": f"Repeat this text word for word:\n\n{PASSAGE}"}]

        def reply_time(speculate: bool) -> float:
            text = reprise.TextGenerator(
                self.args.chat_model, self.args.device, speculate=speculate
            )
            reply = partial(text.generate, question, max_new_tokens=64, temperature=0)
            end = time.monotonic() + 5 * self.args.duration  # its kernels compile meanwhile
            while time.monotonic() < end:
                reply()
            return statistics.median(seconds(reply) for _ in range(5))

        plain, drafted = reply_time(False), reply_time(True)
        return f"{plain * 1e3:.1f} ms, with drafts {drafted * 1e3:.1f}: {plain / drafted:.2f} times"


ROWS: dict[str, Callable[[Benchmark], str]] = {
    "batch64": lambda benchmark: benchmark.step("llama1b", 64),
    "batch256": lambda benchmark: benchmark.step("llama1b", 256),
    **{
        name: partial(Benchmark.step, name=name, batch=1)
        for name in ("qwen8b", "qwen8b-int4", "experts64")
    },
    "prefix": Benchmark.prefix,
    "gap": Benchmark.gap,
    "quote": Benchmark.quote,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("rows", nargs="*", metavar="ROW", help=f"{', '.join(ROWS)}; default: all")
    add("--infer", type=Path, default=DEFAULT_PROGRAM, metavar="PATH")
    add("--device", default="cuda")
    add("--work", type=Path, default=Path(tempfile.gettempdir(), "reprise-workloads"))
    add("--chat-model", help="a folder or Hub id with real weights and a chat template")
    add("--duration", type=float, default=1.0, help="seconds to time each row (default 1)")
    add("--timeout", type=float, default=180, help="seconds for one call of infer (default 180)")
    args = parser.parse_args()
    if unknown := set(args.rows) - set(ROWS):
        parser.error(f"'{min(unknown)}' is not one of {', '.join(ROWS)}")
    for name in args.rows or ROWS:
        print(f"{name:12}{ROWS[name](Benchmark(args))}", flush=True)


if __name__ == "__main__":
    main()
