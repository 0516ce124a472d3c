"""PyTorch modules written for speed, where the stock one would make too easy a peer."""

import torch
from torch import Tensor
from torch.nn import functional

from exports.workloads import DECODERS

EPSILON = 1e-5


def weight(*shape: int) -> torch.nn.Parameter:
    values = torch.randn(shape, device="cuda", dtype=torch.half) * 0.02
    return torch.nn.Parameter(values, requires_grad=False)


def rms_norm(x: Tensor, scale: Tensor) -> Tensor:
    return functional.rms_norm(x, (x.shape[-1],), scale, EPSILON)


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat((-second, first), -1) * sin


class LeanLayer(torch.nn.Module):
    def __init__(self, config: dict[str, int], batch: int, capacity: int) -> None:
        super().__init__()
        hidden, inner = config["hidden_size"], config["intermediate_size"]
        self.heads, self.groups = config["num_attention_heads"], config["num_key_value_heads"]
        self.width = hidden // self.heads
        self.qkv = weight(hidden + 2 * self.groups * self.width, hidden)
        self.out = weight(hidden, hidden)
        self.gate_up, self.down = weight(2 * inner, hidden), weight(hidden, inner)
        self.attention_norm, self.mlp_norm = weight(hidden), weight(hidden)
        for cache in ("keys", "values"):
            self.register_buffer(cache, weight(batch, self.groups, capacity, self.width).data)

    def attend_to_cache(self, query: Tensor, visible: Tensor) -> Tensor:
        """For one token, plain multiplies and sums, which the compiler fuses."""
        query = query.reshape(len(query), self.groups, -1, 1, self.width)
        scores = (query.float() * self.keys[:, :, None]).sum(-1) * self.width**-0.5
        shares = scores.masked_fill(~visible, -torch.inf).softmax(-1)
        return (shares[..., None] * self.values[:, :, None]).sum(-2).half()

    def forward(self, x: Tensor, at: Tensor, cos: Tensor, sin: Tensor, visible: Tensor) -> Tensor:
        batch, length, hidden = x.shape
        merged = functional.linear(rms_norm(x, self.attention_norm), self.qkv)
        heads = merged.view(batch, length, -1, self.width).transpose(1, 2)
        query, key, value = heads.split((self.heads, self.groups, self.groups), 1)
        query, key = rotate(query, cos, sin), rotate(key, cos, sin)
        self.keys[:, :, at], self.values[:, :, at] = key, value
        if length == 1:
            mixed = self.attend_to_cache(query, visible)
        else:
            mixed = functional.scaled_dot_product_attention(
                query, key, value, is_causal=True, enable_gqa=True
            ).transpose(1, 2)
        x = x + functional.linear(mixed.reshape(batch, length, hidden), self.out)
        gate, up = functional.linear(rms_norm(x, self.mlp_norm), self.gate_up).chunk(2, -1)
        return x + functional.linear(functional.silu(gate) * up, self.down)


class LeanDecoder(torch.nn.Module):
    """Llama with merged projections, a static KV cache, and logits for the last position only."""

    def __init__(self, name: str, batch: int, capacity: int) -> None:
        super().__init__()
        config = DECODERS[name]
        self.embedding = weight(config["vocab_size"], config["hidden_size"])
        self.norm = weight(config["hidden_size"])
        self.layers = torch.nn.ModuleList(
            LeanLayer(config, batch, capacity) for _ in range(config["num_hidden_layers"])
        )
        frequencies = 1e4 ** -torch.linspace(0, 1, self.layers[0].width // 2)
        angles = torch.outer(torch.arange(capacity), frequencies).repeat(1, 2).cuda()
        self.register_buffer("cos", angles.cos().half())
        self.register_buffer("sin", angles.sin().half())

    def forward(self, ids: Tensor, at: Tensor) -> Tensor:
        x = self.embedding[ids]
        cos, sin = self.cos[at], self.sin[at]
        visible = torch.arange(len(self.cos), device=at.device) <= at[:, None]
        for layer in self.layers:
            x = layer(x, at, cos, sin, visible)
        return functional.linear(rms_norm(x[:, -1], self.norm), self.embedding).argmax(-1)


def fold(conv: torch.nn.Conv2d, norm: torch.nn.BatchNorm2d) -> torch.nn.Conv2d:
    return torch.nn.utils.fuse_conv_bn_eval(conv, norm).to(memory_format=torch.channels_last)


def conv_relu(conv: torch.nn.Conv2d, x: Tensor) -> Tensor:
    return torch.cudnn_convolution_relu(
        x, conv.weight, conv.bias, conv.stride, conv.padding, conv.dilation, 1
    )


class FusedBottleneck(torch.nn.Module):
    def __init__(self, block: torch.nn.Module) -> None:
        super().__init__()
        self.narrow = fold(block.conv1, block.bn1)
        self.middle = fold(block.conv2, block.bn2)
        self.widen = fold(block.conv3, block.bn3)
        self.shortcut = fold(*block.downsample) if block.downsample else None
        if self.shortcut:
            self.widen.bias += self.shortcut.bias
            self.shortcut.bias = None

    def forward(self, x: Tensor) -> Tensor:
        inner = conv_relu(self.middle, conv_relu(self.narrow, x))
        residual = self.shortcut(x) if self.shortcut else x
        last = self.widen
        return torch.cudnn_convolution_add_relu(
            inner, last.weight, residual, 1, last.bias, last.stride, last.padding, last.dilation, 1
        )


class FusedResNet(torch.nn.Module):
    """ResNet with batch norm folded, and bias, residual and ReLU inside cuDNN's kernel."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.stem, self.pool, self.head = fold(model.conv1, model.bn1), model.maxpool, model.fc
        stages = (model.layer1, model.layer2, model.layer3, model.layer4)
        self.blocks = torch.nn.Sequential(*(FusedBottleneck(b) for stage in stages for b in stage))

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.blocks(self.pool(conv_relu(self.stem, x))).mean((2, 3)))
