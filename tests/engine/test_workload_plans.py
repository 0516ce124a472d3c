"""Upper bounds on what the benchmark workloads launch and hold, planned with no GPU."""

import math

import onnx
import pytest

from .binding import ROOT, Buffer, Model
from .checks import kernels, primitives

# The most launches for Hopper and for earlier cards, and the attention layers among them.
LAUNCHES = {
    "minilm": (47, 53, 6),
    "bert": (89, 101, 12),
    "vit": (88, 101, 12),
    "resnet50": (57, 93, 0),
    "rmsnorm": (1, 1, 0),
}


def write_blank(name, folder):
    """The graph, a maker of requests, and the size of its weights, which are a hole in a file."""
    proto, size = onnx.load(ROOT / f"models/graphs/{name}.onnx"), 0
    for blank in (tensor for tensor in proto.graph.initializer if tensor.doc_string):
        length = 2 * math.prod(blank.dims)
        blank.data_location = onnx.TensorProto.EXTERNAL
        for key, value in {"location": "weights", "offset": size, "length": length}.items():
            blank.external_data.add(key=key, value=str(value))
        size += length
    with open(folder / "weights", "wb") as weights:
        weights.truncate(size)

    def request(**sizes):
        types = [value.type.tensor_type for value in proto.graph.input]
        return [
            Buffer(
                onnx.helper.tensor_dtype_to_np_dtype(given.elem_type),
                [dim.dim_value or sizes[dim.dim_param] for dim in given.shape.dim],
            )
            for given in types
        ]

    return proto, request, size


def load_blank(name, folder):
    proto, request, size = write_blank(name, folder)
    return (
        Model(proto.SerializeToString(), folder, device="cpu", cache_dir="", self_check=True),
        request,
        size,
    )


@pytest.mark.parametrize("name", LAUNCHES)
@pytest.mark.parametrize(("batch", "length"), [(1, 128), (5, 37), (32, 384)])
def test_launches_and_weights(name, batch, length, tmp_path):
    model, request, weight_bytes = load_blank(name, tmp_path)
    *most_launches, attention_layers = LAUNCHES[name]
    for target, most in zip(("sm_90", "sm_80"), most_launches, strict=True):
        plan = model.plan(request(batch=batch, length=length), target)
        assert len(plan["launches"]) <= most, kernels(plan)
        assert primitives(plan).count("attention") == attention_layers
        assert plan["weight_bytes"] <= weight_bytes * 1.001


@pytest.mark.parametrize(
    ("name", "most_launches", "attention_layers"),
    [
        ("dinov2", 87, 12),
        ("detr", 206, 18),
        ("wav2vec2", 101, 12),
        ("whisper", 32, 4),
        ("mobilenetv3", 82, 0),
    ],
)
def test_launches_of_image_and_sound_models(name, most_launches, attention_layers, tmp_path):
    model, request, _ = load_blank(name, tmp_path)
    plan = model.plan(request(batch=16, length=80000), "sm_90")
    assert len(plan["launches"]) <= most_launches, kernels(plan)
    assert primitives(plan).count("attention") == attention_layers


def test_bert_reuses_its_arena_and_its_lowering(tmp_path):
    model, request, _ = load_blank("bert", tmp_path)
    for length in (128, 77, 384, 9):
        plan = model.plan(request(batch=1, length=length), "sm_90")
        assert plan["arena_bytes"] <= 7 * length * 768 * 2
    assert model.counters()["lowerings"] == 1
