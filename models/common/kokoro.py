"""A reference for Kokoro that does not hang on one runtime's rounding errors."""

from collections.abc import Callable
from pathlib import Path

import onnx
import torch
from onnx import TensorProto, helper

from common.reference import Reference, Tensors

SINE = "/decoder/decoder/generator/m_source/l_sin_gen/Sin"
ANGLE = "/decoder/decoder/generator/Where_1"


def with_pytorchs_angle(file: Path) -> Callable[[Tensors], Tensors]:
    """Kokoro in ONNX Runtime, but for the angle of its source's spectrum. The rounding errors of
    that runtime's STFT alone can make the highest octave several decibels louder."""
    model = onnx.load(file)
    graph = model.graph
    (source,) = (node.input[0] for node in graph.node if node.op_type == "STFT")
    graph.output.append(helper.make_tensor_value_info(source, TensorProto.FLOAT, None))
    up_to_source = Reference(model, {})
    (last,) = (node for node in graph.node if node.name == ANGLE)
    graph.node.remove(last)
    graph.input.append(helper.make_tensor_value_info(last.output[0], TensorProto.FLOAT, None))
    from_angle = Reference(model, {})

    def run(request: Tensors) -> Tensors:
        signal = torch.from_numpy(up_to_source(request)[source]).reshape(1, -1)
        window = torch.hann_window(20)
        spectrum = torch.stft(signal, 20, 5, window=window, center=False, return_complex=True)
        results = from_angle({**request, last.output[0]: spectrum.angle().numpy()})
        return {"waveform": results["waveform"]}

    return run
