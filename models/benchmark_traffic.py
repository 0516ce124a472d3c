"""Times requests as a server sees them: of changing shapes, and mostly padding. Works offline.

    PYTHONPATH=build/python python3 models/benchmark_traffic.py [ROW ...]

`shapes` sends batches of texts through our InferenceSession and ONNX Runtime's, twice: the first
pass meets new shapes, and the second known ones. `detector` and `voice` do the same for ours alone.
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

import reprise
from benchmark import fill_once
from common.infer_tool import DEFAULT_PROGRAM, Infer
from common.reference import Array, Tensors

PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}


def filled(args: argparse.Namespace, workload: str) -> Path:
    folder: Path = args.work / workload
    fill_once(workload, folder, [])
    return folder / "model.onnx"


def texts(rng: np.random.Generator, lengths: Array, width: int) -> Tensors:
    mask = (np.arange(width) < lengths[:, None]).astype(np.int64)
    ids = rng.integers(1000, 30000, mask.shape) * mask
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * mask}


def open_session(runtime: ModuleType, model: Path, device: str) -> Any:
    session = runtime.InferenceSession(str(model), providers=[PROVIDERS[device]])
    if session.get_providers()[0] != PROVIDERS[device]:
        raise RuntimeError(f"{runtime.__name__} has no {PROVIDERS[device]}")
    return session


def two_passes(session: Any, requests: Sequence[Tensors]) -> Array:
    """Microseconds by pass and request. The first request loads the model, and is left out."""
    names = [port.name for port in session.get_inputs()]
    first, *feeds = ({name: request[name] for name in names} for request in requests)
    session.run(None, first)
    times = []
    for feed in feeds * 2:
        start = time.perf_counter()
        session.run(None, feed)
        times.append((time.perf_counter() - start) * 1e6)
    return np.reshape(times, (2, -1))


def shapes(args: argparse.Namespace) -> Iterator[str]:
    rng, model = np.random.default_rng(0), args.encoder or filled(args, "minilm-fp32")
    requests = [texts(rng, np.array([9, 5]), 9)]
    for _ in range(args.requests or 400):
        lengths = np.clip(rng.lognormal(3.5, 0.7, rng.integers(1, 33)), 4, 256).astype(int)
        requests.append(texts(rng, lengths, lengths.max()))
    ours, peer = (
        two_passes(open_session(runtime, model, args.device), requests)
        for runtime in (reprise, onnxruntime)
    )
    for label, own, theirs in [
        ("new, mean", ours[0].mean(), peer[0].mean()),
        ("new, 99th percentile", np.percentile(ours[0], 99), np.percentile(peer[0], 99)),
        ("known, mean", ours[1].mean(), peer[1].mean()),
    ]:
        yield f"{label}: {own:.0f} us, ONNX Runtime {theirs:.0f}, ratio {theirs / own:.2f}"


def with_classifier(encoder: Path) -> Path:
    model = onnx.load(encoder, load_external_data=False)
    graph, hidden = model.graph, model.graph.output.pop()
    width = hidden.type.tensor_type.shape.dim[-1].dim_value
    head = np.random.default_rng(0).normal(0, width**-0.5, (width, 2)).astype(np.float16)
    graph.initializer.append(numpy_helper.from_array(np.array(0), "head.position"))
    graph.initializer.append(numpy_helper.from_array(head, "head.weight"))
    graph.node.append(helper.make_node("Gather", [hidden.name, "head.position"], ["cls"], axis=1))
    graph.node.append(helper.make_node("MatMul", ["cls", "head.weight"], ["logits"]))
    graph.output.append(helper.make_tensor_value_info("logits", TensorProto.FLOAT16, ["batch", 2]))
    onnx.save(model, path := encoder.with_name("classifier.onnx"))
    return path


def padding(args: argparse.Namespace) -> Iterator[str]:
    rng, bert = np.random.default_rng(0), filled(args, "bert")
    infer = Infer(args.infer, ["--device", args.device, "--duration", str(args.duration)])

    def time_us(model: Path, lengths: Array, *flags: str) -> float:
        request, file = texts(rng, lengths, 128), bert.with_name("request.npz")
        np.savez(file, input_ids=request["input_ids"], attention_mask=request["attention_mask"])
        return float(infer.report("bench", model, "--input", file, *flags)["p50_us"])

    third = rng.integers(8, 78, 32)
    for label, model, flags in [
        ("hidden states, --skip-padding", bert, ["--skip-padding"]),
        ("a classifier", with_classifier(bert), []),
    ]:
        full, padded = time_us(model, np.full(32, 128)), time_us(model, third, *flags)
        yield f"{label}: full {full:.0f} us, a third full {padded:.0f}, ratio {full / padded:.2f}"


def new_over_known(model: Path | None, device: str, requests: Sequence[Tensors]) -> Iterator[str]:
    if model is None:
        yield "needs its model: see --help"
        return
    new, known = two_passes(open_session(reprise, model, device), requests).mean(axis=1)
    yield f"new {new:.0f} us, known {known:.0f}, ratio {new / known:.2f}"


def detector(args: argparse.Namespace) -> Iterator[str]:
    rng = np.random.default_rng(0)
    sides = 32 * np.stack(np.meshgrid(range(15, 36), range(15, 36)), -1).reshape(-1, 2)
    sizes = rng.permutation(sides)[: (args.requests or 100) + 1]
    requests = [{"x": rng.random((1, 3, *size), np.float32)} for size in sizes]
    return new_over_known(args.detector, args.device, requests)


def voice(args: argparse.Namespace) -> Iterator[str]:
    rng, no_noise = np.random.default_rng(0), np.array([0, 1, 0], np.float32)
    requests = [
        {"input": rng.integers(3, 120, (1, n)), "input_lengths": np.array([n]), "scales": no_noise}
        for n in rng.permutation(range(30, 330))[: (args.requests or 100) + 1]
    ]
    return new_over_known(args.voice, args.device, requests)


ROWS: dict[str, Callable[[argparse.Namespace], Iterator[str]]] = {
    row.__name__: row for row in (shapes, padding, detector, voice)
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("rows", nargs="*", metavar="ROW", help=f"{', '.join(ROWS)}; default: all")
    add("--infer", type=Path, default=DEFAULT_PROGRAM, metavar="PATH")
    add("--device", choices=PROVIDERS, default="cuda")
    add("--work", type=Path, default=Path(tempfile.gettempdir(), "reprise-workloads"))
    add("--encoder", type=Path, metavar="FILE", help="for shapes, in place of minilm-fp32")
    add("--detector", type=Path, metavar="FILE", help="PP-OCR's detector")
    add("--voice", type=Path, metavar="FILE", help="a voice of Piper")
    add("--requests", type=int, help="in a pass; default: 400 for shapes, else 100")
    add("--duration", type=float, default=1.0, help="seconds to time a padded batch (default 1)")
    args = parser.parse_args()
    if unknown := set(args.rows) - set(ROWS):
        parser.error(f"'{min(unknown)}' is not one of {', '.join(ROWS)}")
    for name in args.rows or ROWS:
        for line in ROWS[name](args):
            print(f"{name:10}{line}", flush=True)


if __name__ == "__main__":
    main()
