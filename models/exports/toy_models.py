"""Writes many architectures at toy size, with seeded weights, as cases for `infer test`.

    PYTHONPATH=models python3 -m exports.toy_models OUT_DIR [t5-dynamo swin-torchscript ...]

Most go through both of PyTorch's exporters, and NAME-optimised through ONNX Runtime's transformer
optimiser. Check them with --rel-l2 1e-4.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import timm
import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional

from exports.data_dependent_models import DATA_DEPENDENT
from exports.exporting import (
    EXPORTERS,
    Subject,
    exported_case,
    noise,
    sentences,
    shaken,
    signals,
    write_cases,
)
from exports.optimised_models import Optimised

VOCABULARY = 100
LAYER = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4}
ONE_LAYER = LAYER | {"num_hidden_layers": 1, "vocab_size": VOCABULARY}
BOTH_SIDES = {
    f"{side}_{name}": size
    for side in ("encoder", "decoder")
    for name, size in (("layers", 1), ("attention_heads", 4), ("ffn_dim", 48))
}
HIDDEN = ["last_hidden_state"]


def from_config(kind: str, **settings: Any) -> nn.Module:
    config = transformers.AutoConfig.for_model(kind, **settings)
    return shaken(transformers.AutoModel.from_config(config))


def text_model(kind: str, **settings: Any) -> Subject:
    requests = [sentences(VOCABULARY, *size) for size in ((2, 9), (3, 14), (1, 5))]
    return Subject(from_config(kind, **ONE_LAYER | settings), requests, HIDDEN)


def longformer() -> Subject:
    """Its windows are written by many small scatters. The trace keeps only whole windows."""
    model = from_config("longformer", attention_window=4, **ONE_LAYER)
    return Subject(model, [sentences(VOCABULARY, *size) for size in ((2, 12), (3, 16))], HIDDEN)


def translator(kind: str, **settings: Any) -> Subject:
    model = from_config(kind, vocab_size=VOCABULARY, d_model=32, **settings)
    requests = [
        sentences(VOCABULARY, batch, length)
        | {"decoder_input_ids": sentences(VOCABULARY, batch, answer)["input_ids"]}
        for batch, length, answer in ((2, 9, 4), (3, 21, 11))
    ]
    return Subject(model, requests, HIDDEN)


def t5() -> Subject:
    sizes = {"d_kv": 8, "d_ff": 48, "num_layers": 1, "num_heads": 4}
    return translator("t5", feed_forward_proj="gated-gelu", **sizes)


def whisper() -> Subject:
    sizes = {"d_model": 32, "num_mel_bins": 8, "max_source_positions": 10}
    model = from_config("whisper", vocab_size=VOCABULARY, pad_token_id=0, **BOTH_SIDES | sizes)
    return Subject(model.encoder, signals("input_features", (2, 8, 20), (3, 8, 20)), HIDDEN)


def vit() -> Subject:
    model = from_config("vit", image_size=16, patch_size=4, **ONE_LAYER)
    return Subject(model, signals("pixel_values", (2, 3, 16, 16), (3, 3, 16, 16)), HIDDEN)


def images(module: nn.Module, *sides: tuple[int, int]) -> Subject:
    shapes = [(batch, 3, *side) for batch, side in zip((2, 3, 1), sides, strict=False)]
    return Subject(shaken(module), signals("image", *shapes))


def swin() -> Subject:
    model = timm.models.SwinTransformer(
        img_size=32, window_size=4, embed_dim=16, depths=(2, 1), num_heads=(2, 4), num_classes=10
    )
    return images(model, (32, 32), (32, 32))


def convnext() -> Subject:
    model = timm.models.ConvNeXt(depths=(1,) * 4, dims=(8, 8, 16, 16), use_grn=True, num_classes=10)
    return images(model, (64, 64), (72, 100))


def efficientnet() -> Subject:
    """With the padding of TensorFlow, which depends on the image's size."""
    sizes = {"channel_multiplier": 0.25, "depth_multiplier": 0.1}
    model = timm.models.efficientnet._gen_efficientnet(
        "tf_efficientnet_b0", pad_type="same", num_classes=10, **sizes
    )
    return images(model, (64, 64), (75, 98))


def segformer() -> Subject:
    stages = {"depths": [1, 1], "sr_ratios": [2, 1], "hidden_sizes": [8, 16], "strides": [4, 2]}
    stages |= {"patch_sizes": [7, 3], "num_attention_heads": [1, 2], "mlp_ratios": [2, 2]}
    config = transformers.SegformerConfig(num_encoder_blocks=2, decoder_hidden_size=16, **stages)
    model = shaken(transformers.SegformerForSemanticSegmentation(config))
    return Subject(model, signals("pixel_values", (2, 3, 32, 32), (1, 3, 48, 72)), ["logits"])


def clip() -> Subject:
    vision = LAYER | {"num_hidden_layers": 1, "image_size": 16, "patch_size": 4}
    text = ONE_LAYER | {"bos_token_id": 0, "eos_token_id": 2}
    model = from_config("clip", text_config=text, vision_config=vision, projection_dim=16)
    requests = [
        sentences(VOCABULARY, texts, length) | {"pixel_values": noise(pictures, 3, 16, 16)}
        for texts, length, pictures in ((2, 9, 3), (3, 12, 2))
    ]
    return Subject(model, requests, ["logits_per_image", "text_embeds"])


def conformer() -> Subject:
    features = {"conv_dim": [8, 8], "conv_stride": [5, 2], "conv_kernel": [10, 3]}
    model = from_config(
        "wav2vec2-conformer",
        conv_depthwise_kernel_size=7,
        num_conv_pos_embedding_groups=2,
        max_source_positions=200,
        **ONE_LAYER | features,
    )
    return Subject(model, signals("input_values", (2, 400), (1, 733)), HIDDEN)


class UNet(nn.Module):
    """A diffusion model's: a time embedding, group norms, attention and skip connections."""

    def __init__(self) -> None:
        super().__init__()
        self.time = nn.Linear(16, 16)
        self.first = nn.Conv2d(3, 16, 3, padding=1, padding_mode="reflect")
        self.down = nn.Sequential(nn.GroupNorm(4, 16), nn.SiLU(), nn.Conv2d(16, 16, 3, 2, 1))
        self.qkv = nn.Conv2d(16, 48, 1)
        self.up = nn.Sequential(nn.ConvTranspose2d(16, 8, 4, 2, 1), nn.InstanceNorm2d(8))
        self.last = nn.Sequential(nn.Conv2d(40, 12, 3, padding=1), nn.PReLU(12), nn.PixelShuffle(2))

    def forward(self, image: Tensor, time: Tensor) -> Tensor:
        angles = time[:, None] * torch.exp(-torch.arange(8.0))
        embedding = self.time(torch.cat((angles.sin(), angles.cos()), 1))
        skip = self.first(image) + embedding[:, :, None, None]
        low = self.down(skip)
        query, key, value = self.qkv(low).flatten(2).transpose(1, 2)[:, None].chunk(3, -1)
        mixed = functional.scaled_dot_product_attention(query, key, value)
        low = low + mixed[:, 0].transpose(1, 2).reshape(low.shape)
        resized = functional.interpolate(low, scale_factor=2)
        return self.last(torch.cat((skip, resized, self.up(low)), 1))


def unet() -> Subject:
    shapes = ((2, 3, 8, 12), (3, 3, 16, 10))
    return Subject(shaken(UNet()), [{"image": noise(*s), "time": noise(s[0])} for s in shapes])


class Detector(nn.Module):
    """YOLO's parts: a focus stem, pyramid pooling, boxes decoded on a grid, and the best few."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(12, 16, 3, 2, 1), nn.BatchNorm2d(16), nn.Mish())
        self.pool = nn.MaxPool2d(5, 1, 2)
        self.head = nn.Conv2d(32, 21, 1)

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        parts = [image[..., y::2, x::2] for y in (0, 1) for x in (0, 1)]
        kept, pooled = self.stem(torch.cat(parts, 1)).split(8, 1)
        pyramid = [kept, pooled, self.pool(pooled), self.pool(self.pool(pooled))]
        cells = self.head(torch.cat(pyramid, 1))
        batch, _, height, width = cells.shape
        axes = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
        centres = torch.stack(axes, -1).view(-1, 2) + 0.5
        bins, scores = cells.flatten(2).transpose(1, 2).split((16, 5), 2)
        reach = bins.reshape(batch, -1, 4, 4).softmax(3) @ torch.arange(4.0)
        boxes = torch.cat((centres - reach[..., :2], centres + reach[..., 2:]), 2)
        best, labels = scores.sigmoid().max(2)
        best, at = best.topk(5, 1)
        return boxes.gather(1, at[..., None].expand(-1, -1, 4)), best, labels.gather(1, at)


class Recogniser(nn.Module):
    """Text recognition: a spatial transformer, convolutions, then recurrent layers."""

    def __init__(self) -> None:
        super().__init__()
        self.warp = nn.Conv2d(3, 2, 3, padding=1)
        self.features = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ELU(), nn.AvgPool2d(2, ceil_mode=True))
        self.lstm = nn.LSTM(8, 12, bidirectional=True, batch_first=True)
        self.gru = nn.GRU(24, 10, batch_first=True)

    def forward(self, image: Tensor) -> Tensor:
        grid = self.warp(image).tanh().permute(0, 2, 3, 1)
        upright = functional.grid_sample(image, grid, align_corners=False)
        columns = self.features(upright).mean(2).transpose(1, 2)
        return self.gru(self.lstm(columns)[0])[0].log_softmax(2)


class GraphNetwork(nn.Module):
    """Graph attention over a list of edges, by gathers and scatters."""

    def __init__(self) -> None:
        super().__init__()
        self.message, self.score = nn.Linear(6, 8), nn.Bilinear(8, 8, 1)

    def forward(self, nodes: Tensor, edges: Tensor) -> Tensor:
        sources, targets = edges.unbind()
        x = self.message(nodes)
        weights = torch.einsum("ei,oij,ej->eo", x[sources], self.score.weight, x[targets]).sigmoid()
        at = targets[:, None].expand(-1, 8)
        sums = torch.zeros_like(x).scatter_add(0, at, weights * x[sources])
        totals = torch.ones_like(x[:, :1]).scatter_add(0, targets[:, None], weights)
        return functional.normalize(x + sums / totals).cumsum(1)


def graph_network() -> Subject:
    requests = [
        {"nodes": noise(nodes, 6), "edges": np.arange(2 * edges).reshape(2, -1) ** 2 % nodes}
        for nodes, edges in ((7, 12), (23, 40))
    ]
    return Subject(shaken(GraphNetwork()), requests)


def video() -> Subject:
    model = nn.Sequential(
        *(nn.Conv3d(3, 8, (1, 3, 3), (1, 2, 2), (0, 1, 1)), nn.BatchNorm3d(8), nn.LeakyReLU()),
        *(nn.Conv3d(8, 8, 3, padding=1, groups=4), nn.Hardswish(), nn.MaxPool3d(2)),
        *(nn.Upsample(scale_factor=1.5, mode="trilinear"), nn.AdaptiveAvgPool3d(1), nn.Flatten()),
    )
    return Subject(shaken(model), signals("clip", (2, 3, 4, 12, 12), (1, 3, 7, 16, 10)))


ARCHITECTURES: dict[str, Callable[[], Subject]] = {
    "t5": t5,
    "deberta": lambda: text_model(
        "deberta-v2", relative_attention=True, position_buckets=8, pos_att_type=["p2c", "c2p"]
    ),
    "modernbert": lambda: text_model(
        "modernbert", num_hidden_layers=2, local_attention=4, pad_token_id=0
    ),
    "gemma2": lambda: text_model("gemma2", num_key_value_heads=2, head_dim=8, sliding_window=4),
    "bloom": lambda: text_model("bloom"),
    "clip": clip,
    "swin": swin,
    "convnext": convnext,
    "efficientnet": efficientnet,
    "segformer": segformer,
    "conformer": conformer,
    "unet": unet,
    "detector": lambda: images(Detector(), (16, 24), (32, 20)),
    "recogniser": lambda: images(Recogniser(), (9, 21), (12, 21)),
    "graph": graph_network,
    "video": video,
}

TORCHSCRIPT_ONLY = DATA_DEPENDENT | {"longformer": longformer}

OPTIMISED = {
    "bert": Optimised(lambda: text_model("bert"), "bert", "Attention EmbedLayerNormalization"),
    "distilbert": Optimised(
        lambda: text_model("distilbert", hidden_dim=48), "bert", "MultiHeadAttention", True
    ),
    "gpt2": Optimised(lambda: text_model("gpt2"), "gpt2", "FastGelu SkipLayerNormalization"),
    "qwen3": Optimised(
        lambda: text_model("qwen3", num_key_value_heads=2, head_dim=8),
        "qwen3",
        "RotaryEmbedding",
        level=0,
    ),
    "t5": Optimised(t5, "t5", "SkipSimplifiedLayerNormalization", level=2),
    "bart": Optimised(lambda: translator("bart", **BOTH_SIDES), "bart", "BiasGelu"),
    "whisper": Optimised(whisper, "bart", "Attention Gelu"),
    "vit": Optimised(vit, "vit", "Attention"),
    "clip": Optimised(clip, "clip", "QuickGelu", heads_and_width=(0, 0)),
    "unet": Optimised(unet, "unet", "NhwcConv SkipGroupNorm", heads_and_width=(0, 0)),
}

if __name__ == "__main__":
    cases = [(name, make, how) for name, make in ARCHITECTURES.items() for how in EXPORTERS]
    cases += [(name, make, "torchscript") for name, make in TORCHSCRIPT_ONLY.items()]
    writers = {f"{name}-{how}": exported_case(make, how) for name, make, how in cases}
    writers |= {f"{name}-optimised": case.write for name, case in OPTIMISED.items()}
    write_cases(__doc__, writers)
