"""Times real MiniLM at 1x128 on the CPU device, and on ONNX Runtime with the same threads.

ONNX Runtime has its optimiser on, as its users would.
"""

import argparse
import os
from pathlib import Path

import numpy as np
import onnxruntime as ort

from benchmarks.timing import median_us
from common.infer_tool import DEFAULT_PROGRAM, Infer
from fetch import fetch

INPUTS = ("input_ids", "attention_mask", "token_type_ids")
LENGTH = 128


def time_onnx_runtime(model: Path, threads: int, duration_s: float) -> float:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    session = ort.InferenceSession(model, options, ["CPUExecutionProvider"])
    feed = {name: np.ones((1, LENGTH), np.int64) for name in INPUTS}
    return median_us(lambda: session.run(None, feed), duration_s)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--infer", type=Path, default=DEFAULT_PROGRAM, metavar="PATH")
    parser.add_argument("--model", type=Path, help="default: the float32 file from the Hub")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--duration", type=float, default=3.0, help="seconds for each side")
    args = parser.parse_args()

    model = args.model or fetch("minilm")
    infer = Infer(args.infer, ["--device", "cpu", "--threads", str(args.threads)])
    shapes = ",".join(f"{name}:1x{LENGTH}" for name in INPUTS)
    report = infer.bench(model, shapes, "--duration", args.duration)
    ours, theirs = report["p50_us"], time_onnx_runtime(model, args.threads, args.duration)
    print(f"{report['device_name']}, {args.threads} threads")
    print(f"Reprise       {ours / 1000:8.2f} ms, {ours / theirs:.2f} times ONNX Runtime's time")
    print(f"ONNX Runtime  {theirs / 1000:8.2f} ms, version {ort.__version__}")


if __name__ == "__main__":
    main()
