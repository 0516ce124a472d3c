"""The workloads' sizes and error bounds, and the cases that are timed on them."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self

import onnx

from common.retype import retype_graph

GRAPHS = Path(__file__).parents[1] / "graphs"
DECODE_POSITIONS = 256
FLOAT32 = "fp32"  # NAME-fp32 is the graph NAME, with all its floats in float32
# The largest relative L2 error of a right output, by the narrowest float that it is computed in.
BOUNDS = {"fp32": 1e-4, "tf32": 5e-3, "fp16": 5e-3, "bf16": 3e-2}


class Size(NamedTuple):
    batch: int
    length: int = 0
    past: int = 0

    def shape_of(self, value: onnx.ValueInfoProto) -> list[int]:
        named = self._asdict() | {"total": self.past + self.length}
        return [dim.dim_value or named[dim.dim_param] for dim in value.type.tensor_type.shape.dim]


@dataclass(frozen=True)
class Workload:
    small: tuple[Size, ...]  # quick enough for a CPU
    large: tuple[Size, ...]  # the timed sizes that `small` lacks
    takes_tokens: bool = False
    is_decoder: bool = False
    is_convolutional: bool = False  # on images; its peer then runs channels last
    is_float32: bool = False

    @property
    def has_length(self) -> bool:
        return self.small[0].length > 0

    def bound(self, precision: str) -> float:
        """`precision` is the argument of `infer --precision`, which only float32 files heed."""
        if self.is_float32:
            return BOUNDS.get(precision, BOUNDS[FLOAT32])  # infer refuses any other
        return 1e-2 if self.is_decoder else BOUNDS["fp16"]


def encoder(*large: Size) -> Workload:
    return Workload((Size(1, 128), Size(5, 37), Size(1, 128)), large, takes_tokens=True)


def batched(large: int, is_convolutional: bool = False) -> Workload:
    return Workload((Size(1), Size(3)), (Size(large),), is_convolutional=is_convolutional)


def decoder(*large: Size) -> Workload:
    small = (Size(1, 19), Size(4, 1, 40), Size(1, 5, 7))
    return Workload(small, large, takes_tokens=True, is_decoder=True)


WORKLOADS = {
    "minilm": encoder(Size(64, 128)),
    "bert": encoder(Size(32, 128), Size(8, 384)),
    "vit": batched(32),
    "resnet50": batched(64, is_convolutional=True),
    "rmsnorm": batched(32768),
    "smollm135m": decoder(Size(1, 1, DECODE_POSITIONS - 1)),
    "llama1b": decoder(Size(1, 1, DECODE_POSITIONS - 1), Size(1, 512)),
    "dinov2": batched(16),
    "detr": batched(16, is_convolutional=True),
    "wav2vec2": Workload((Size(1, 80000), Size(3, 9999)), (Size(16, 80000),)),
    "whisper": batched(16),
    "mobilenetv3": batched(16, is_convolutional=True),
    "lstm": Workload((Size(1, 200), Size(3, 37)), (Size(32, 200),)),
}
WORKLOADS |= {
    f"{name}-{FLOAT32}": replace(WORKLOADS[name], is_float32=True)
    for name in ("minilm", "bert", "vit", "resnet50", "whisper", "mobilenetv3", "lstm")
}

# The least ratio of the peer's time to ours that each standard case should reach.
TARGET_RATIOS = {
    "minilm:1x128": 1.7,
    "bert:1x128": 1.7,
    "vit:1": 1.45,
    "resnet50:1": 1.45,
    "bert:3x77": 1.3,
    "bert:1x384": 1.3,
    "vit:5": 1.3,
    "minilm:64x128": 1.25,
    "bert:32x128": 1.18,
    "bert:8x384": 1.18,
    "vit:32": 1.25,
    "resnet50:64": 1.1,
    "rmsnorm:32768x4096": 0.98,
    "dinov2:1": 1.0,
    "dinov2:16": 1.0,
    "detr:1": 1.0,
    "detr:16": 1.0,
    "wav2vec2:1x80000": 1.0,
    "wav2vec2:16x80000": 1.0,
    "whisper:1": 1.0,
    "whisper:16": 1.0,
    "mobilenetv3:1": 1.0,
    "mobilenetv3:16": 1.0,
    "minilm-fp32:1x128": 1.7,
    "bert-fp32:1x128": 1.8,
    "vit-fp32:1": 1.4,
    "resnet50-fp32:1": 3.0,
    "whisper-fp32:1": 1.8,
    "mobilenetv3-fp32:1": 2.0,
    "lstm-fp32:1x200": 2.0,
    "minilm-fp32:64x128": 1.4,
    "bert-fp32:32x128": 1.25,
    "vit-fp32:32": 1.25,
    "resnet50-fp32:64": 1.8,
    "whisper-fp32:16": 2.0,
    "mobilenetv3-fp32:16": 2.0,
    "lstm-fp32:32x200": 1.5,
}
RMSNORM_WIDTH = 4096


def graph_name(workload: str) -> str:
    return workload.removesuffix(f"-{FLOAT32}")


def load_graph(workload: str) -> onnx.ModelProto:
    """A weight has no data, and its mean and spread as its doc string."""
    model = onnx.load(GRAPHS / f"{graph_name(workload)}.onnx")
    if WORKLOADS[workload].is_float32:
        for blank in (tensor for tensor in model.graph.initializer if tensor.doc_string):
            blank.data_type = onnx.TensorProto.FLOAT
        retype_graph(model.graph, onnx.TensorProto.FLOAT)
    return model


@dataclass(frozen=True)
class Case:
    """A workload at one size. A decoder's length of 1 is a decode step over a full KV cache."""

    workload: str
    size: Size

    @classmethod
    def parse(cls, text: str) -> Self:
        name, _, sizes = text.partition(":")
        if name not in WORKLOADS:
            raise ValueError(f"'{name}' is not one of the workloads {', '.join(WORKLOADS)}")
        workload = WORKLOADS[name]
        tail = "xLENGTH" if workload.has_length else f"x{RMSNORM_WIDTH}" * (name == "rmsnorm")
        number = r"([1-9]\d*)"
        match = re.fullmatch(number + tail.replace("LENGTH", number), sizes)
        if not match:
            raise ValueError(f"'{text}' should be written {name}:BATCH{tail}")
        size = Size(*map(int, match.groups()))
        if workload.is_decoder and size.length == 1:
            size = size._replace(past=DECODE_POSITIONS - 1)
        return cls(name, size)

    def __str__(self) -> str:
        second = RMSNORM_WIDTH if self.workload == "rmsnorm" else self.size.length
        return f"{self.workload}:{self.size.batch}" + (f"x{second}" if second else "")

    def shapes(self) -> str:
        """The argument of `infer --shapes`."""
        return ",".join(
            f"{value.name}:{'x'.join(map(str, self.size.shape_of(value)))}"
            for value in load_graph(self.workload).graph.input
        )
