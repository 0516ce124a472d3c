"""The benchmark workloads in PyTorch: published architectures at full size, in float16.

    PYTHONPATH=models python3 -m exports.workloads OUT_DIR bert resnet50 llama1b ...

exports each with torch.onnx and writes OUT_DIR/NAME.onnx without its weights, which fill.py
draws again from their mean and spread. Exports are slow; graphs/ holds the results.
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import torch
import transformers
from torch.fx.experimental.optimization import fuse as fuse_batch_norms

from common.cases import RMSNORM_WIDTH, WORKLOADS, Size, graph_name

ENCODERS: dict[str, dict[str, int]] = {
    "minilm": {
        "hidden_size": 384,
        "intermediate_size": 1536,
        "num_hidden_layers": 6,
        "num_attention_heads": 12,
    },
    "bert": {},
}
DECODERS = {
    "smollm135m": {
        "hidden_size": 576,
        "intermediate_size": 1536,
        "num_hidden_layers": 30,
        "num_attention_heads": 9,
        "num_key_value_heads": 3,
        "vocab_size": 49152,
    },
    "llama1b": {
        "hidden_size": 2048,
        "intermediate_size": 8192,
        "num_hidden_layers": 16,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "vocab_size": 128256,
    },
}
LARGEST_SPREAD = 10  # of a weight; beyond it lie tables, such as of wavelengths
BRANCH_ENDS = (
    *("output.dense", "output_dense", "o_proj", "out_proj", "down_proj", "attn.proj", "fc2"),
    *("conv3", "conv_pwl", "layer.2.convolution"),
)


class Encoder(torch.nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        config = transformers.BertConfig(**ENCODERS[name])
        self.model = transformers.BertModel(config, add_pooling_layer=False)

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        return self.model(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state


class Decoder(torch.nn.Module):
    """Llama with its KV cache as plain inputs and outputs, as exporters write it."""

    def __init__(self, name: str) -> None:
        super().__init__()
        config = transformers.LlamaConfig(
            tie_word_embeddings=True, max_position_embeddings=8192, **DECODERS[name]
        )
        self.model = transformers.LlamaForCausalLM(config)

    def forward(
        self,
        input_ids: torch.Tensor,
        attention_mask: torch.Tensor,
        position_ids: torch.Tensor,
        past: list[torch.Tensor],
    ) -> tuple[torch.Tensor, ...]:
        cache = transformers.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        result = self.model(
            input_ids=input_ids,
            attention_mask=attention_mask,
            position_ids=position_ids,
            past_key_values=cache,
            use_cache=True,
        )
        layers = result.past_key_values.layers
        return (result.logits, *[t for layer in layers for t in (layer.keys, layer.values)])


class Picked(torch.nn.Module):
    """A model of transformers with one input, and some fields of its result as a tuple."""

    def __init__(self, model: torch.nn.Module, *fields: str) -> None:
        super().__init__()
        self.model, self.fields = model, fields

    def forward(self, signal: torch.Tensor) -> tuple[torch.Tensor, ...]:
        result = self.model(signal)
        return tuple(result[field] for field in self.fields)


def from_timm(architecture: str) -> torch.nn.Module:
    import timm  # slow to import

    model: torch.nn.Module = timm.create_model(architecture)
    return model


def dinov2_small() -> torch.nn.Module:
    config = transformers.Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518)
    return Picked(transformers.Dinov2Model(config), "last_hidden_state")


def detr_resnet50() -> torch.nn.Module:
    backbone = transformers.ResNetConfig(out_features=["stage4"])
    config = transformers.DetrConfig(backbone_config=backbone, num_labels=91)
    return Picked(transformers.DetrForObjectDetection(config), "logits", "pred_boxes")


def wav2vec2_base() -> torch.nn.Module:
    model = transformers.Wav2Vec2ForCTC(transformers.Wav2Vec2Config())
    positions = model.wav2vec2.encoder.pos_conv_embed.conv
    torch.nn.utils.parametrize.remove_parametrizations(positions, "weight")
    return Picked(model, "logits")


def whisper_tiny_encoder() -> torch.nn.Module:
    model = transformers.WhisperModel(transformers.WhisperConfig(vocab_size=51865))
    return Picked(model.encoder, "last_hidden_state")


class SignalModel(NamedTuple):
    """A model whose one input is an image or a sound."""

    make: Callable[[], torch.nn.Module]
    input_name: str = "image"
    item_shape: tuple[int, ...] | None = (3, 224, 224)  # None for samples of any length
    output_names: tuple[str, ...] = ("logits",)


HIDDEN = ("last_hidden_state",)
SIGNAL_MODELS = {
    "resnet50": SignalModel(lambda: from_timm("resnet50")),
    "vit": SignalModel(lambda: from_timm("vit_base_patch16_224")),
    "mobilenetv3": SignalModel(lambda: from_timm("mobilenetv3_large_100")),
    "dinov2": SignalModel(dinov2_small, output_names=HIDDEN),
    "detr": SignalModel(detr_resnet50, "image", (3, 800, 800), ("logits", "pred_boxes")),
    "wav2vec2": SignalModel(wav2vec2_base, "samples", None),
    "whisper": SignalModel(whisper_tiny_encoder, "features", (80, 3000), HIDDEN),
}


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def randomise(model: torch.nn.Module) -> None:
    """The default zeros and ones would let an exporter drop operators, and hide wrong results."""
    for path, module in model.named_modules():
        if isinstance(module, (torch.nn.Linear, torch.nn.Conv1d, torch.nn.Conv2d)):
            # Weak residual branches keep the tokens from converging with depth.
            gain = 0.4 if path.endswith(BRANCH_ENDS) else 1.25
            module.weight.normal_(0, gain * module.weight[0].numel() ** -0.5)
        elif "Norm" in type(module).__name__ and hasattr(module, "weight"):
            module.weight.normal_(1, 0.1)
        if getattr(module, "bias", None) is not None:
            module.bias.normal_(0, 0.05)


def build(name: str) -> torch.nn.Module:
    """The float16 module, on the GPU where there is one."""
    torch.manual_seed(0)
    model: torch.nn.Module
    with best_device():
        if name in ENCODERS:
            model = Encoder(name)
        elif name in DECODERS:
            model = Decoder(name)
        else:
            model = SIGNAL_MODELS[name].make()
    randomise(model.eval().requires_grad_(False))
    return model.half()


def inputs(name: str, size: Size) -> tuple[Any, ...]:
    batch, length, past = size
    with best_device():
        if name in SIGNAL_MODELS:
            return (torch.randn(batch, *SIGNAL_MODELS[name].item_shape or (length,)).half(),)
        ids = torch.randint(1000, 30000, (batch, length))
        mask = torch.ones(batch, past + length, dtype=torch.int64)
        if name in ENCODERS:
            return ids, mask
        config = DECODERS[name]
        width = config["hidden_size"] // config["num_attention_heads"]
        shape = (batch, config["num_key_value_heads"], past, width)
        cache = [torch.randn(shape).half() for _ in range(2 * config["num_hidden_layers"])]
        return ids, mask, torch.arange(past, past + length).repeat(batch, 1), cache


def strip(model: onnx.ModelProto) -> onnx.ModelProto:
    """Replaces each weight by its mean and spread, and drops the exporter's stack traces."""
    graph = model.graph
    for tensor in graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT16 and np.prod(tensor.dims) >= 64:
            sample = onnx.numpy_helper.to_array(tensor).ravel()[: 1 << 22].astype(np.float32)
            if sample.std() > LARGEST_SPREAD:
                continue
            tensor.doc_string = f"{sample.mean():.4g} {sample.std():.4g}"
            tensor.ClearField("raw_data")
    values = (*graph.input, *graph.output, *graph.value_info)
    for part in (graph, *graph.node, *graph.initializer, *values):
        part.ClearField("metadata_props")
    return model


def rmsnorm() -> onnx.ModelProto:
    rows = f"float16[batch, {RMSNORM_WIDTH}]"
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 23]>
        rmsnorm ({rows} x) => ({rows} y) {{ y = RMSNormalization(x, scale) }}""")
    model.graph.initializer.add(
        name="scale", data_type=onnx.TensorProto.FLOAT16, dims=[RMSNORM_WIDTH], doc_string="1 0.1"
    )
    return model


def lstm() -> onnx.ModelProto:
    """Two bidirectional layers of 256 units, as in a text recogniser or a voice."""
    layers = [
        f"""both{k} = LSTM<hidden_size = 256, direction = "bidirectional">({x}, w{k}, r{k}, b{k})
        beside{k} = Transpose<perm = [0, 2, 1, 3]>(both{k})
        {y} = Reshape(beside{k}, merged)"""
        for k, (x, y) in enumerate([("steps", "hidden"), ("hidden", "y")])
    ]
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 17]>
        lstm (float16[batch, length, 256] x) => (float16[length, batch, 512] y) {{
            merged = Constant<value_ints = [0, 0, -1]>()
            steps = Transpose<perm = [1, 0, 2]>(x)
            {" ".join(layers)}
        }}""")
    for k, width in enumerate((256, 512)):
        for name, dims in {"w": [2, 1024, width], "r": [2, 1024, 256], "b": [2, 2048]}.items():
            model.graph.initializer.add(
                name=f"{name}{k}",
                data_type=onnx.TensorProto.FLOAT16,
                dims=dims,
                doc_string="0 0.04",
            )
    return model


def export(name: str) -> onnx.ModelProto:
    if written := {"rmsnorm": rmsnorm, "lstm": lstm}.get(name):
        return written()
    tokens = {0: "batch", 1: "length"}
    dynamic: list[Any]
    if name in ENCODERS:
        example, dynamic = inputs(name, Size(2, 16)), [tokens, tokens]
        input_names, output_names = ["input_ids", "attention_mask"], ["last_hidden_state"]
    elif name in DECODERS:
        layers = range(DECODERS[name]["num_hidden_layers"])
        slots = [f"{layer}.{part}" for layer in layers for part in ("key", "value")]
        example = inputs(name, Size(2, 3, past=5))
        dynamic = [tokens, {0: "batch", 1: "total"}, tokens, [{0: "batch", 2: "past"}] * len(slots)]
        input_names = ["input_ids", "attention_mask", "position_ids"]
        input_names += [f"past_key_values.{slot}" for slot in slots]
        output_names = ["logits"] + [f"present.{slot}" for slot in slots]
    else:
        signal = SIGNAL_MODELS[name]
        example = inputs(name, Size(2, 16000))
        dynamic = [{0: "batch"} if signal.item_shape else tokens]
        input_names, output_names = [signal.input_name], list(signal.output_names)
    program = torch.onnx.export(
        fuse_batch_norms(build(name)) if name == "resnet50" else build(name),
        example,
        input_names=input_names,
        output_names=output_names,
        dynamic_shapes=tuple(dynamic),
        dynamo=True,
        verbose=False,
    )
    return strip(program.model_proto)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("out", type=Path)
    parser.add_argument("names", nargs="+", choices=sorted({*map(graph_name, WORKLOADS)}))
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    for name in args.names:
        onnx.save(export(name), args.out / f"{name}.onnx")


if __name__ == "__main__":
    main()
