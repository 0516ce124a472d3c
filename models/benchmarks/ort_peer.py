"""Times ONNX Runtime on one case of a filled workload, and prints a JSON line for each mode.

    PYTHONPATH=models python3 -m benchmarks.ort_peer bert-fp32:1x128 ort-plain ort-fused --work DIR

`ort-graph` replays a CUDA graph, and `ort-fused` does so after the transformer optimiser. All use
TF32, its default. The figure is the median host time of one call and its wait, with inputs and
outputs on the device. The error is on the first data set, if there is one.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort

from benchmarks.peer_group import ORT_MODES
from benchmarks.timing import median_us, wait_for_turn
from common.cases import WORKLOADS, Case, graph_name, load_graph
from common.infer_tool import Json
from common.reference import Array, Tensors
from fill import sample_request

# What the optimiser must be told: the family, the heads and the hidden size.
TRANSFORMERS = {"minilm": ("bert", 12, 384), "bert": ("bert", 12, 768), "vit": ("vit", 12, 768)}
WRONG = 2e-2  # a relative L2 error that no rounding explains


def relative_l2(got: Array, expected: Array) -> float:
    wide = expected.astype(np.float64)
    error = float(np.linalg.norm(got - wide) / np.linalg.norm(wide))
    if not error <= WRONG:
        raise ValueError(f"its result is wrong, by a relative L2 error of {error:.2g}")
    return error


def write_fused(model: Path, workload: str, target: Path) -> Path:
    if (sizes := TRANSFORMERS.get(graph_name(workload))) is None:
        raise ValueError("the transformer optimiser is not tried on this model")
    from onnxruntime.transformers.optimizer import optimize_model  # slow to import

    optimize_model(str(model), *sizes, opt_level=0, use_gpu=True).save_model_to_file(str(target))
    return target


def open_session(model: Path, workload: str, mode: str, device: str) -> ort.InferenceSession:
    options, as_graph = ort.SessionOptions(), mode != "ort-plain"
    if device == "cuda":
        options.intra_op_num_threads = 1
        channels_last = as_graph and WORKLOADS[workload].is_convolutional
        name = "CUDAExecutionProvider"
        settings = {"enable_cuda_graph": int(as_graph), "prefer_nhwc": int(channels_last)}
    elif mode == "ort-graph":
        raise ValueError("a CUDA graph needs a GPU")
    else:
        name, settings = "CPUExecutionProvider", {}
    with tempfile.TemporaryDirectory() as folder:
        if mode == "ort-fused":
            model = write_fused(model, workload, Path(folder, "fused.onnx"))
        session = ort.InferenceSession(model, options, providers=[(name, settings)])
    if session.get_providers()[0] != name:  # it falls back to the CPU with only a warning
        raise RuntimeError(f"there is no {name}; install onnxruntime-gpu")
    session.disable_fallback()
    return session


def graph_options(number: int) -> ort.RunOptions:
    """The graph numbered -1 is none."""
    options = ort.RunOptions()
    options.add_run_config_entry("gpu_graph_id", str(number))
    return options


def error_on(data_set: Path, session: ort.InferenceSession) -> float:
    feed = {
        tensor.name: onnx.numpy_helper.to_array(tensor)
        for tensor in map(onnx.load_tensor, data_set.glob("input_*.pb"))
    }
    expected = onnx.numpy_helper.to_array(onnx.load_tensor(data_set / "output_0.pb"))
    return relative_l2(session.run(None, feed, graph_options(-1))[0], expected)


class BoundRequest:
    """A call whose tensors stay on the device."""

    def __init__(self, session: ort.InferenceSession, feed: Tensors, device: str) -> None:
        self.session, self.binding, self.options = session, session.io_binding(), graph_options(1)
        results = session.run(None, feed, graph_options(-1))
        self.inputs = [ort.OrtValue.ortvalue_from_numpy(x, device) for x in feed.values()]
        self.outputs = [ort.OrtValue.ortvalue_from_numpy(np.zeros_like(y), device) for y in results]
        for name, value in zip(feed, self.inputs, strict=True):
            self.binding.bind_ortvalue_input(name, value)
        for port, value in zip(session.get_outputs(), self.outputs, strict=True):
            self.binding.bind_ortvalue_output(port.name, value)
        for _ in range(4):  # the first ones capture the graph
            self()
        relative_l2(self.outputs[0].numpy(), results[0])

    def __call__(self) -> None:
        self.session.run_with_iobinding(self.binding, self.options)


def timed_request(case: Case) -> Tensors:
    """With a mask of ones, as `infer bench` gives."""
    request = sample_request(load_graph(case.workload), 0, case.size)
    return {name: np.ones_like(x) if name == "attention_mask" else x for name, x in request.items()}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("case", type=Case.parse)
    add("modes", nargs="+", choices=ORT_MODES)
    add("--work", type=Path, required=True, metavar="DIR", help="holds the filled workloads")
    add("--device", choices=["cuda", "cpu"], default="cuda")
    add("--duration", type=float, default=1.0, help="seconds for each mode")
    add("--wait", action="store_true", help="say when ready, and read a line before timing")
    args = parser.parse_args()

    ort.set_default_logger_severity(3)
    folder, feed = args.work / args.case.workload, timed_request(args.case)
    figures: dict[str, Json] = {mode: {"case": str(args.case), "mode": mode} for mode in args.modes}
    requests = {}
    for mode, figure in figures.items():
        try:
            session = open_session(folder / "model.onnx", args.case.workload, mode, args.device)
            if (data_set := folder / "test_data_set_0").exists():
                figure["relative_l2"] = error_on(data_set, session)
            requests[mode] = BoundRequest(session, feed, args.device)
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            figure["error"] = " ".join(str(error).split())[:300]
    if args.wait:
        wait_for_turn()
    for mode, figure in figures.items():
        if mode in requests:
            figure["us"] = median_us(requests[mode], args.duration)
        print(json.dumps(figure), flush=True)


if __name__ == "__main__":
    main()
