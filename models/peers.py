"""Times PyTorch on one case, and prints a JSON line for each way of running it.

    python3 models/peers.py bert:1x128 eager graph default max-autotune

A case is NAME:BATCH[xLENGTH]; a decoder's LENGTH is 1 for a decode step over a KV cache of 256
positions, else a prefill. Every mode but `eager` is replayed as one CUDA graph. `default` and
`max-autotune` are torch.compile with frozen weights; `cudnn` is ResNet on cuDNN's fused kernels.
The figure is the median host time of one call and a wait, with inputs and outputs on the device.
"""

import argparse
import json
import time
from collections.abc import Callable
from typing import Any

import torch

from benchmarks.peer_group import TORCH_MODES
from benchmarks.peer_models import FusedResNet, LeanDecoder, rms_norm
from benchmarks.timing import median_us, wait_for_turn
from common.cases import DECODE_POSITIONS, RMSNORM_WIDTH, WORKLOADS, Case
from exports import workloads

Model = Callable[..., Any]
Inputs = tuple[torch.Tensor, ...]
Request = Callable[[], None]


def load(case: Case) -> tuple[Model, Inputs]:
    name, (batch, length, past) = case.workload, case.size
    if name == "rmsnorm":
        scale = torch.randn(RMSNORM_WIDTH, device="cuda", dtype=torch.half)
        rows = torch.randn(batch, RMSNORM_WIDTH, device="cuda", dtype=torch.half)
        return lambda x: rms_norm(x, scale), (rows,)
    if name in workloads.DECODERS:
        ids = torch.randint(1000, 30000, (batch, length), device="cuda")
        positions = torch.arange(past, past + length, device="cuda")
        return LeanDecoder(name, batch, max(DECODE_POSITIONS, length)), (ids, positions)
    model, inputs = workloads.build(name), workloads.inputs(name, case.size)
    if WORKLOADS[name].is_convolutional:
        layout = torch.channels_last
        return model.to(memory_format=layout), (inputs[0].to(memory_format=layout),)
    return model, inputs


def in_mode(model: Model, mode: str, case: Case) -> Model:
    if mode in ("eager", "graph"):
        return model
    if mode == "cudnn":
        return FusedResNet(model)
    tuned, decoding = mode == "max-autotune", case.size.past > 0
    options = {
        "freezing": not decoding,
        "max_autotune": tuned and not decoding,
        "coordinate_descent_tuning": tuned,
    }
    compiled: Model = torch.compile(model, dynamic=False, options=options)
    return compiled


def captured(model: Model, inputs: Inputs) -> torch.cuda.CUDAGraph:
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            model(*inputs)
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        model(*inputs)
    graph.keep_alive = model  # the graph points into its weights
    return graph


def prepare(model: Model, inputs: Inputs, mode: str) -> Request:
    launch = (lambda: model(*inputs)) if mode == "eager" else captured(model, inputs).replay

    def request() -> None:
        launch()
        torch.cuda.synchronize()

    return request


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("case", type=Case.parse)
    parser.add_argument("modes", nargs="+", choices=TORCH_MODES)
    parser.add_argument(
        "--wait", action="store_true", help="say when ready, and read a line before each timing"
    )
    parser.add_argument("--duration", type=float, default=1.0, help="seconds for each mode")
    args = parser.parse_args()

    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    model, inputs = load(args.case)
    for mode in args.modes:
        start = time.perf_counter()
        request = prepare(in_mode(model, mode, args.case), inputs, mode)
        prepare_s = round(time.perf_counter() - start, 1)
        if args.wait:
            wait_for_turn()
        figure = {"case": str(args.case), "mode": mode, "us": median_us(request, args.duration)}
        print(json.dumps(figure | {"prepare_s": prepare_s}), flush=True)


if __name__ == "__main__":
    main()
