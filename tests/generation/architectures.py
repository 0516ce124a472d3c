"""Small decoders in the forms that exporters write. Each function returns the files by name."""

import json
from dataclasses import dataclass, replace

import numpy as np

from engine.nets import BOOL, F32, I32, I64, code

from .writer import Writer

MICROSOFT = {"domain": "com.microsoft"}
TOKENS = ["batch", "new"]
FEATURES = 8  # of a frame of the encoder's input
WINDOW = 30  # longer than the lengths that a step is first lowered with
LARGE_STATE_BYTES = 16 << 20


@dataclass(frozen=True)
class Sizes:
    layers: int = 2
    width: int = 128
    heads: int = 4
    groups: int = 2
    head_width: int = 64
    hidden: int = 256
    vocabulary: int = 301
    positions: int = 512
    rope_switch: int = 32
    value_width: int = 0  # in `llama`, of a head, if not `head_width`
    windows: tuple = ()  # in `llama`, of the first layers; None sees all


def dim(g, x, axis):
    return g.Gather(g.Shape(x), axis)


def by_head(g, x):
    return g.Transpose(x, perm=[0, 2, 1, 3])


def split_heads(g, x, head_width):
    return by_head(g, g.Reshape(x, [0, 0, -1, head_width]))


def attend(g, s, q, k, v, bias, softmax=lambda g, s, scores: g.Softmax(scores, axis=-1)):
    scores = g.Mul(g.MatMul(q, g.Transpose(k, perm=[0, 1, 3, 2])), s.head_width**-0.5)
    mixed = g.MatMul(softmax(g, s, g.Add(scores, bias)), v)
    return g.Reshape(g.Transpose(mixed, perm=[0, 2, 1, 3]), [0, 0, -1])


def as_bias(g, visible):
    return g.Where(visible, 0.0, float(np.finfo(g.dtype).min))


def key_mask(g, mask):
    return g.Unsqueeze(g.Cast(mask, to=code(BOOL)), [1, 2])


def distances(g, kept):
    """How far each key lies before each query, where `kept` keys come before the new ones."""
    total = g.Add(kept, dim(g, "input_ids", 1))
    return g.Sub(g.Unsqueeze(g.Range(kept, total, 1), [1]), g.Range(0, total, 1))


def causal_bias(g, mask, window=None):
    distance = distances(g, g.Sub(dim(g, mask, 1), dim(g, "input_ids", 1)))
    visible = g.And(g.GreaterOrEqual(distance, 0), key_mask(g, mask))
    return as_bias(g, g.And(visible, g.Less(distance, window)) if window else visible)


def rms_norm(g, s, name, x):
    wide = g.Cast(x, to=code(F32))
    mean = g.ReduceMean(g.Pow(wide, np.float32(2)), [-1])
    scaled = g.Mul(wide, g.Reciprocal(g.Sqrt(g.Add(mean, np.float32(1e-5)))))
    return g.Mul(g.weight(name, s.width, mean=1, spread=0.1), g.Cast(scaled, to=code(g.dtype)))


def layer_norm(g, s, name, x):
    scale = g.weight(name, s.width, mean=1, spread=0.1)
    return g.LayerNormalization(x, scale, g.weight(f"{name}.bias", s.width, spread=0.1))


def linear(g, name, x, depth, columns):
    return g.MatMul(x, g.matrix(name, depth, columns))


def biased(g, name, x, depth, columns):
    return g.Add(linear(g, name, x, depth, columns), g.weight(f"{name}.bias", columns, spread=0.1))


def quantised(bits):
    def product(g, name, x, depth, columns):
        random, blocks = g.random(name), depth // 32
        packed = random.integers(0, 256, (columns, blocks, 4 * bits), np.uint8)
        scales = g.exact(random.uniform(2, 5, columns * blocks) * depth**-0.5 / 2**bits)
        sizes = {"K": depth, "N": columns, "bits": bits, "block_size": 32}
        return g.MatMulNBits(x, packed, scales, **sizes, **MICROSOFT)

    return product


def dequantised(g, name, x, depth, columns):
    random = g.random(name)
    codes = random.integers(-128, 128, (depth, columns), np.int8)
    scales = g.exact(random.uniform(2, 5, (depth // 32, columns)) * depth**-0.5 / 256)
    return g.MatMul(x, g.DequantizeLinear(codes, scales, axis=0, block_size=32))


def both_dequantised(g, name, x, depth, columns):
    step, zero = 2.0**-5, np.int8(3)
    rounded = g.DequantizeLinear(g.QuantizeLinear(x, step, zero), step, zero)
    return dequantised(g, name, rounded, depth, columns)


def gated_mlp(g, s, name, x, product=linear):
    gate, up = (product(g, f"{name}.{part}", x, s.width, s.hidden) for part in ("gate", "up"))
    return product(g, f"{name}.down", g.Mul(g.Mul(gate, g.Sigmoid(gate)), up), s.hidden, s.width)


def gelu_mlp(g, s, name, x):
    hidden = g.Gelu(biased(g, f"{name}.up", x, s.width, s.hidden), approximate="tanh")
    return biased(g, f"{name}.down", hidden, s.hidden, s.width)


def embed(g, s):
    return g.Gather(g.weight("embedding", s.vocabulary, s.width), "input_ids")


def write_logits(g, s, x, product=linear):
    g.output("logits", product(g, "head", x, s.width, s.vocabulary), [*TOKENS, s.vocabulary])
    g.outputs.insert(0, g.outputs.pop())


def usual_inputs(g, positions=True):
    g.input("input_ids", TOKENS, I64)
    g.input("attention_mask", ["batch", "total"], I64)
    if positions:
        g.input("position_ids", TOKENS, I64)


def extended(g, name, fresh, heads, head_width):
    past = g.input(f"past_key_values.{name}", ["batch", heads, "past", head_width])
    whole = g.Concat(past, fresh, axis=2)
    g.output(f"present.{name}", whole, ["batch", heads, "total", head_width])
    return whole


def frequencies(s):
    return (10000.0 ** -np.linspace(0, 1, s.head_width // 2, endpoint=False)).astype(F32)


def plain_heads(g, s, name, x, rotated):
    return rotated(split_heads(g, x, s.head_width))


def llama(s, dtype, mlp=gated_mlp, make_bias=causal_bias, make_heads=plain_heads, **form):
    """GQA, rotary positions and a gated MLP, in standard operators."""
    g = Writer(dtype)
    usual_inputs(g)
    half = s.head_width // 2
    angles = g.Mul(g.Unsqueeze(g.Cast("position_ids", to=code(F32)), [1, 3]), frequencies(s))
    angles = g.Concat(angles, angles, axis=-1)
    cos, sin = (g.Cast(wave, to=code(dtype)) for wave in (g.Cos(angles), g.Sin(angles)))

    def rotated(x):
        low, high = (g.Slice(x, [first], [first + half], [3]) for first in (0, half))
        return g.Add(g.Mul(x, cos), g.Mul(g.Concat(g.Neg(high), low, axis=-1), sin))

    def for_each_head(x, width):
        repeated = g.Expand(g.Unsqueeze(x, [2]), [1, 1, s.heads // s.groups, 1, 1])
        return g.Reshape(repeated, [0, s.heads, -1, width])

    x, value_width = embed(g, s), s.value_width or s.head_width
    for n in range(s.layers):
        normed = rms_norm(g, s, f"{n}.norm1", x)
        q, k, v = (
            linear(g, f"{n}.{part}", normed, s.width, heads * width)
            for part, heads, width in (
                ("q", s.heads, s.head_width),
                ("k", s.groups, s.head_width),
                ("v", s.groups, value_width),
            )
        )
        q, k = (make_heads(g, s, f"{n}.{part}", y, rotated) for part, y in (("q", q), ("k", k)))
        v = split_heads(g, v, value_width)
        k, v = (
            for_each_head(extended(g, f"{n}.{part}", fresh, s.groups, width), width)
            for part, fresh, width in (("key", k, s.head_width), ("value", v, value_width))
        )
        bias = make_bias(g, "attention_mask", *s.windows[n : n + 1])
        mixed = attend(g, s, q, k, v, bias, **form)
        x = g.Add(x, linear(g, f"{n}.out", mixed, s.heads * value_width, s.width))
        x = g.Add(x, mlp(g, s, n, rms_norm(g, s, f"{n}.norm2", x)))
    write_logits(g, s, rms_norm(g, s, "norm", x))
    return {"model.onnx": g.file()}


def with_head_norms(make_heads):
    """`make_heads` takes a projection [B, T, H, D], an RmsNorm and RoPE."""

    def build(s, dtype):
        def heads(g, s, name, x, rotated):
            def norm(y):
                return rms_norm(g, replace(s, width=s.head_width), f"{name}.norm", y)

            return make_heads(g, s, g.Reshape(x, [0, 0, -1, s.head_width]), norm, rotated)

        return llama(s, dtype, make_heads=heads)

    return build


@with_head_norms
def qwen3(g, s, x, norm, rotated):
    return rotated(by_head(g, norm(x)))


@with_head_norms
def gemma3(g, s, x, norm, rotated):
    return rotated(norm(by_head(g, x)))


@with_head_norms
def norm_after_rope(g, s, x, norm, rotated):
    return norm(rotated(by_head(g, x)))


@with_head_norms
def centred_heads(g, s, x, norm, rotated):
    return rotated(by_head(g, g.LayerNormalization(x, g.weight("scale", s.head_width, mean=1))))


@with_head_norms
def norm_across_heads(g, s, x, norm, rotated):
    """As many heads as a head is wide."""
    return rotated(g.Transpose(norm(g.Transpose(x, perm=[0, 1, 3, 2])), perm=[0, 3, 1, 2]))


@with_head_norms
def mixed_heads(g, s, x, norm, rotated):
    """Each head also reads another's normalised values. There are as many KV heads."""
    normed = by_head(g, norm(x))
    return g.Add(normed, g.Gather(normed, np.roll(np.arange(s.heads), 1), axis=1))


def deepseek(s, dtype):
    """Values narrower than keys, and PyTorch's loop over experts, as Optimum writes them."""

    def mlp(g, s, n, x):
        rows = g.Reshape(x, [-1, s.width])
        scores = g.Sigmoid(linear(g, f"{n}.router", rows, s.width, 5))
        shares, chosen = g.TopK(scores, [2], results=2)
        masks = g.Transpose(g.OneHot(chosen, 5, [0, 1]), perm=[2, 0, 1])
        total = zeros = g.Expand(0.0, g.Shape(rows))
        for expert in range(5):
            found = g.Transpose(g.NonZero(g.Cast(g.Gather(masks, expert), to=code(BOOL))))
            y = gated_mlp(g, s, f"{n}.{expert}", g.Gather(rows, g.Gather(found, 0, axis=1)))
            y = g.Mul(y, g.Unsqueeze(g.GatherND(shares, found), [1]))
            tokens = g.Expand(g.Slice(found, [0], [1], [1]), g.Shape(y))
            total = g.Add(total, g.ScatterElements(zeros, tokens, y))
        return g.Reshape(total, g.Shape(x))

    return llama(replace(s, value_width=s.head_width - 24), dtype, mlp)


def gpt_oss(s, dtype):
    """As Optimum writes it: sinks, a window, and experts that all compute every token."""

    def softmax(g, s, scores):
        column = g.Concat(g.Shape(scores, end=3), [1], axis=0)
        both = g.Concat(scores, g.Expand(g.weight("sinks", s.heads, 1, 1), column), axis=-1)
        return g.Slice(g.Softmax(g.Sub(both, g.ReduceMax(both, [-1]))), [0], [-1], [3])

    def mlp(g, s, n, x):
        rows = g.Reshape(x, [-1, s.width])
        scores = linear(g, f"{n}.router", rows, s.width, 3)
        best, chosen = g.TopK(scores, [2], results=2)
        shares = g.ScatterElements(g.Expand(0.0, g.Shape(scores)), chosen, g.Softmax(best), axis=1)
        y = g.MatMul(rows, g.weight(f"{n}.experts", 3, s.width, s.width, spread=s.width**-0.5))
        y = g.Mul(g.Tanh(y), g.Unsqueeze(g.Transpose(shares), [2]))
        return g.Reshape(g.ReduceSum(y, [0]), g.Shape(x))

    return llama(replace(s, windows=(8,)), dtype, mlp, softmax=softmax)


def short_tail(s, dtype):
    """It has 200 positions. Its mask is a window for one query, but not for several."""

    def make_bias(g, mask):
        total = dim(g, mask, 1)
        kept, keys = g.Sub(total, dim(g, "input_ids", 1)), g.Range(0, total, 1)
        is_late = g.Or(g.GreaterOrEqual(keys, g.Sub(total, 21)), g.GreaterOrEqual(keys, kept))
        return as_bias(g, g.And(g.GreaterOrEqual(distances(g, kept), 0), is_late))

    def mlp(g, s, n, x):
        total = g.Unsqueeze(dim(g, "attention_mask", 1), [0])
        kept = g.Sub(total, dim(g, "input_ids", 1))
        return g.Add(x, g.Slice(g.weight("positions", 200, s.width), kept, total))

    return llama(s, dtype, mlp, make_bias)


def gpt2_layers(g, s, positions, bias, cache, between=lambda n, x: x):
    """`cache` gives all the keys or values, from a name and the new ones."""
    inner = s.heads * s.head_width
    x = g.Add(embed(g, s), g.Gather(g.weight("positions", s.positions, s.width), positions))
    for n in range(s.layers):
        packed = biased(g, f"{n}.qkv", layer_norm(g, s, f"{n}.norm1", x), s.width, 3 * inner)
        parts = g.Split(packed, axis=2, num_outputs=3, results=3)
        q, k, v = (split_heads(g, part, s.head_width) for part in parts)
        mixed = attend(g, s, q, cache(n, "key", k), cache(n, "value", v), bias)
        x = between(n, g.Add(x, biased(g, f"{n}.out", mixed, inner, s.width)))
        x = g.Add(x, gelu_mlp(g, s, n, layer_norm(g, s, f"{n}.norm2", x)))
    write_logits(g, s, layer_norm(g, s, "norm", x))


def gpt2(s, dtype):
    """Learned positions, LayerNorm and biases."""
    g = Writer(dtype)
    usual_inputs(g)

    def cache(n, part, fresh):
        return extended(g, f"{n}.{part}", fresh, s.heads, s.head_width)

    gpt2_layers(g, s, "position_ids", causal_bias(g, "attention_mask"), cache)
    return {"model.onnx": g.file()}


def cacheless(s, dtype):
    g = Writer(dtype)
    usual_inputs(g)
    gpt2_layers(g, s, "position_ids", causal_bias(g, "attention_mask"), lambda n, part, x: x)
    return {"model.onnx": g.file()}


def sliding(s, dtype):
    """Its presents are not its pasts with the new positions added: it drops the oldest."""
    g = Writer(dtype)
    g.input("input_ids", TOKENS, I32)
    g.input("position_ids", TOKENS, I32)
    distance = distances(g, dim(g, "past_0_key", 2))
    bias = as_bias(g, g.And(g.GreaterOrEqual(distance, 0), g.LessOrEqual(distance, WINDOW)))

    def cache(n, part, fresh):
        past = g.input(f"past_{n}_{part}", ["batch", s.heads, "past", s.head_width])
        whole = g.Concat(past, fresh, axis=2)
        kept = g.Slice(whole, [-WINDOW], [2**62], [2])
        g.output(f"present_{n}_{part}", kept, ["batch", s.heads, "kept", s.head_width])
        return whole

    gpt2_layers(g, s, "position_ids", bias, cache)
    return {"model.onnx": g.file()}


def recurrent(s, dtype, counters=0):
    """A state of one size, under names that no exporter uses."""
    g = Writer(dtype)
    g.input("input_ids", TOKENS, I64)
    x = embed(g, s)
    sums = g.Add(g.CumSum(x, 1), g.input("memory", ["batch", 1, s.width]))
    g.output("remembered", g.Slice(sums, [-1], [2**62], [1]), ["batch", 1, s.width])
    for n in range(counters):
        shape = ["batch", LARGE_STATE_BYTES // counters // dtype.itemsize]
        g.output(f"present.{n}", g.Add(g.input(f"past.{n}", shape), 1.0), shape)
    write_logits(g, s, g.Add(x, g.Sin(sums)))
    return {"model.onnx": g.file()}


def recurrent_large(s, dtype):
    return recurrent(s, dtype, counters=8)


def rotary_tables(g, s, total, stretch=1):
    angles = np.outer(np.arange(s.positions), frequencies(s) / stretch)
    return [g.constant(g.exact(wave(angles))) for wave in (np.cos, np.sin)]


def long_rope_tables(g, s, total):
    def branch(name, stretch):
        inner = Writer(g.dtype, name)
        for wave, table in enumerate(rotary_tables(inner, s, total, stretch)):
            inner.output(str(wave), table, None)
        return inner.graph()

    branches = {"then_branch": branch("long/", 4), "else_branch": branch("short/", 1)}
    return g.If(g.Greater(total, np.int32(s.rope_switch)), results=2, **branches)


def plain_attention(g, s, n, packed, rest, **form):
    return g.GroupQueryAttention(packed, "", "", *rest, **form)


def genai(
    s, dtype, product=linear, make_tables=rotary_tables, attention=plain_attention, mlp=gated_mlp
):
    """As ONNX Runtime GenAI's builder writes a Llama."""
    g = Writer(dtype)
    usual_inputs(g, positions=False)
    last = g.Cast(g.Sub(g.ReduceSum("attention_mask", [1], keepdims=0), 1), to=code(I32))
    total = g.Cast(dim(g, "attention_mask", 1), to=code(I32))
    tables = make_tables(g, s, total)

    def add_and_norm(name, x, skip):
        scale = g.weight(name, s.width, mean=1, spread=0.1)
        results = g.SkipSimplifiedLayerNormalization(
            x, skip, scale, epsilon=1e-5, results=4, **MICROSOFT
        )
        g.nodes[-1].output[1:3] = ["", ""]
        return results[3], results[0]

    x = embed(g, s)
    normed = g.SimplifiedLayerNormalization(
        x, g.weight("norm", s.width, mean=1, spread=0.1), epsilon=1e-5
    )
    for n in range(s.layers):
        packed = product(g, f"{n}.qkv", normed, s.width, (s.heads + 2 * s.groups) * s.head_width)
        names = [f"{n}.key", f"{n}.value"]
        pasts = [
            g.input(f"past_key_values.{name}", ["batch", s.groups, "past", s.head_width])
            for name in names
        ]
        form = {"num_heads": s.heads, "kv_num_heads": s.groups, "do_rotary": 1} | MICROSOFT
        mixed, *presents = attention(
            g, s, n, packed, [*pasts, last, total, *tables], results=3, **form
        )
        for name, present in zip(names, presents, strict=True):
            g.output(f"present.{name}", present, ["batch", s.groups, "total", s.head_width])
        branch = product(g, f"{n}.out", mixed, s.heads * s.head_width, s.width)
        x, normed = add_and_norm(f"{n}.norm1", x, branch)
        x, normed = add_and_norm(f"{n}.norm2", x, mlp(g, s, n, normed, product))
    write_logits(g, s, normed, product)
    return {"model.onnx": g.file()}


def genai_int4(s, dtype):
    return genai(s, dtype, quantised(4))


def genai_int8(s, dtype):
    return genai(s, dtype, quantised(8))


def genai_qdq_weights(s, dtype):
    return genai(s, dtype, dequantised)


def genai_qdq(s, dtype):
    return genai(s, dtype, both_dequantised)


def genai_long_rope(s, dtype):
    return genai(s, dtype, make_tables=long_rope_tables)


def genai_gemma(s, dtype, is_fused=False):
    """Norms of Q and K, and a window in the first layer. ONNX Runtime runs them only unfused."""

    def attention(g, s, n, packed, rest, **form):
        sizes = np.int64([s.heads, s.groups, s.groups]) * s.head_width
        q, k, v = g.Split(packed, sizes, axis=2, results=3)
        scales = [g.weight(f"{n}.{part}_norm", s.head_width, mean=1, spread=0.3) for part in "qk"]
        if n == 0:
            form |= {"local_window_size": 8, "sliding_window_cache": int(is_fused)}
        if is_fused:
            return g.GroupQueryAttention(q, k, v, *rest, *[""] * 5, *scales, **form)
        for scale in scales:
            heads = g.Reshape(q, [0, 0, -1, s.head_width])
            normed = g.SimplifiedLayerNormalization(heads, scale, epsilon=1e-6)
            q, k = k, g.Reshape(normed, [0, 0, -1])
        return g.GroupQueryAttention(q, k, v, *rest, **form)

    return genai(s, dtype, attention=attention)


def genai_gemma_fused(s, dtype):
    return genai_gemma(s, dtype, is_fused=True)


def genai_sinks(s, dtype):
    def attention(g, s, n, packed, rest, **form):
        sinks = g.weight(f"{n}.sinks", s.heads, mean=1)
        window = {"local_window_size": 8} if n == 0 else {}
        return g.GroupQueryAttention(packed, "", "", *rest, "", "", sinks, **form | window)

    return genai(s, dtype, attention=attention)


def genai_softcap(s, dtype):
    """The first layer has a window too, and so a mask."""

    def attention(g, s, n, packed, rest, **form):
        window = {"local_window_size": 8} if n == 0 else {}
        return plain_attention(g, s, n, packed, rest, softcap=1.5, **form | window)

    return genai(s, dtype, attention=attention)


def genai_experts(s, dtype, bits=None):
    """Each token takes two of six experts."""

    def weights(g, name, n, k):
        if bits is None:
            stored = [g.weight(name, 6, n, k, spread=k**-0.5)]
        else:
            random = g.random(name)
            scales = g.exact(random.uniform(2, 5, (6, n)) * k**-0.5 / 2**bits)
            stored = [random.integers(0, 256, (6, n, k * bits // 8), np.uint8), scales]
        return [*stored, g.weight(f"{name}.bias", 6, n, spread=0.1)]

    def mlp(g, s, n, x, product):
        logits = g.Reshape(product(g, f"{n}.router", x, s.width, 6), [-1, 6])
        up = weights(g, f"{n}.up", 2 * s.hidden, s.width)
        down = weights(g, f"{n}.down", s.width, s.hidden)
        form = {"activation_type": "swiglu", "swiglu_fusion": 1, "normalize_routing_weights": 1}
        return (g.QMoE if bits else g.MoE)(x, logits, *up, *down, k=2, **form, **MICROSOFT)

    return genai(s, dtype, mlp=mlp)


def genai_experts_int4(s, dtype):
    return genai_experts(s, dtype, 4)


def genai_hybrid(s, dtype):
    """A short convolution and a gated delta rule beside the attention, each with its state."""

    def with_state(g, name, shape, apply):
        y, state = apply(g.input(f"past.{name}", ["batch", *shape]))
        g.output(f"present.{name}", state, ["batch", *shape])
        return y

    def mlp(g, s, n, x, product):
        heads, both = 4, {"results": 2} | MICROSOFT
        taps = g.weight(f"{n}.conv", s.width, 1, 4, spread=0.5)
        channels = g.Transpose(x, perm=[0, 2, 1])
        mixed = with_state(
            g,
            f"{n}.conv",
            [s.width, 3],
            lambda past: g.CausalConvWithState(channels, taps, "", past, activation="silu", **both),
        )
        mixed = g.Transpose(mixed, perm=[0, 2, 1])
        q, k, v = (product(g, f"{n}.delta.{part}", mixed, s.width, s.width) for part in "qkv")
        decay, beta = (g.Sigmoid(product(g, f"{n}.{part}", x, s.width, heads)) for part in "ab")
        operands, gates = [q, g.Mul(k, 0.25), v], [g.Mul(decay, -0.25), beta]
        form = {"q_num_heads": heads, "kv_num_heads": heads} | both
        return with_state(
            g,
            f"{n}.recurrent",
            [heads, s.width // heads, s.width // heads],
            lambda past: g.LinearAttention(*operands, past, *gates, **form),
        )

    return genai(s, dtype, mlp=mlp)


def genai_m_rope(s, dtype):
    """Each token has three positions."""

    def attention(g, s, n, packed, rest, do_rotary, **form):
        if n == 0:
            g.input("position_ids", [3, *TOKENS], I64)
        sizes = np.int64([s.heads, s.groups, s.groups]) * s.head_width
        q, k, v = g.Split(packed, sizes, axis=2, results=3)
        sections = {"mrope_section": [s.head_width // 2 - 6, 3, 3]} | MICROSOFT
        q, k = (
            g.MRotaryEmbedding(x, "position_ids", *rest[-2:], num_heads=heads, **sections)
            for x, heads in ((q, s.heads), (k, s.groups))
        )
        return g.GroupQueryAttention(q, k, v, *rest[:-2], **form)

    return genai(s, dtype, attention=attention)


def encoder(s, dtype):
    g = Writer(dtype)
    frames = g.input("input_features", ["batch", "source", FEATURES], F32)
    mask = g.Unsqueeze(
        g.Cast(g.input("attention_mask", ["batch", "source"], I64), to=code(dtype)), [2]
    )
    states = g.Tanh(linear(g, "encoder", g.Cast(frames, to=code(dtype)), FEATURES, s.width))
    g.output("last_hidden_state", g.Add(states, mask), ["batch", "source", s.width])
    return g


def cross_cache(g, s, name, states):
    made = split_heads(g, linear(g, name, states, s.width, s.heads * s.head_width), s.head_width)
    g.output(f"present.{name}", made, ["batch", s.heads, "source", s.head_width])
    return made


def step_after_encoder(s, dtype, is_first, scope=""):
    g = Writer(dtype, scope)
    inner, cross_shape = s.heads * s.head_width, ["batch", s.heads, "source", s.head_width]
    g.input("input_ids", TOKENS if is_first else ["batch", 1], I64)
    cross_bias = as_bias(
        g, key_mask(g, g.input("encoder_attention_mask", ["batch", "source"], I64))
    )
    if is_first:
        g.input("encoder_hidden_states", ["batch", "source", s.width])
    kept = 0 if is_first else dim(g, "past_key_values.0.decoder.key", 2)

    def own(n, part, fresh):
        if not is_first:
            return extended(g, f"{n}.decoder.{part}", fresh, s.heads, s.head_width)
        g.output(f"present.{n}.decoder.{part}", fresh, ["batch", s.heads, "total", s.head_width])
        return fresh

    def cross(n, part):
        name = f"{n}.encoder.{part}"
        if not is_first:
            if scope:  # a branch must have all the outputs, so Optimum gives it empty ones
                empty = np.zeros((0, s.heads, 1, s.head_width), dtype)
                g.output(f"present.{name}", g.constant(empty), None)
            return g.input(f"past_key_values.{name}", cross_shape)
        return cross_cache(g, s, name, "encoder_hidden_states")

    def cross_attention(n, x):
        q = linear(g, f"{n}.cross.q", layer_norm(g, s, f"{n}.cross.norm", x), s.width, inner)
        mixed = attend(
            g, s, split_heads(g, q, s.head_width), cross(n, "key"), cross(n, "value"), cross_bias
        )
        return g.Add(x, linear(g, f"{n}.cross.out", mixed, inner, s.width))

    positions = g.Range(kept, g.Add(kept, dim(g, "input_ids", 1)), 1)
    bias = as_bias(g, g.GreaterOrEqual(distances(g, kept), 0)) if is_first else 0.0
    gpt2_layers(g, s, positions, bias, own, cross_attention)
    return g


def encoder_decoder(s, dtype):
    """Optimum's three files."""
    return {
        "encoder_model.onnx": encoder(s, dtype).file(),
        "decoder_model.onnx": step_after_encoder(s, dtype, is_first=True).file(),
        "decoder_with_past_model.onnx": step_after_encoder(s, dtype, is_first=False).file(),
    }


def encoder_decoder_merged(s, dtype):
    """The two decoders as the branches of an If."""
    first = step_after_encoder(s, dtype, is_first=True, scope="first/")
    later = step_after_encoder(s, dtype, is_first=False, scope="later/")
    g = Writer(dtype)
    g.inputs = first.inputs + [value for value in later.inputs if value.name.startswith("past")]
    first.inputs = later.inputs = []
    condition = g.input("use_cache_branch", [1], BOOL)
    branches = {"then_branch": later.graph(), "else_branch": first.graph()}
    results = g.If(condition, results=len(first.outputs), **branches)
    for value, result in zip(first.outputs, results, strict=True):
        shape = [size.dim_value or size.dim_param for size in value.type.tensor_type.shape.dim]
        g.output(value.name.removeprefix("first/"), result, shape)
    return {"encoder_model.onnx": encoder(s, dtype).file(), "decoder_model_merged.onnx": g.file()}


def encoder_decoder_genai(s, dtype):
    """As GenAI's builder writes Whisper: the encoder makes the cross caches."""
    g = encoder(s, dtype)
    for n in range(s.layers):
        for part in ("key", "value"):
            cross_cache(g, s, f"{n}.encoder.{part}", "last_hidden_state")
    parts = {part: {"filename": f"{part}.onnx"} for part in ("encoder", "decoder")}
    return {
        "encoder.onnx": g.file(),
        "decoder.onnx": step_after_encoder(s, dtype, is_first=False).file(),
        "genai_config.json": json.dumps({"model": parts | {"vocab_size": s.vocabulary}}).encode(),
    }


def bigram(table):
    """The logits are the last token's row of `table`."""
    g = Writer(table.dtype)
    g.input("input_ids", TOKENS, I64)
    g.output("logits", g.Gather(table, "input_ids"), [*TOKENS, table.shape[1]])
    return g.file()
