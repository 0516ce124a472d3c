"""Builds the graphs of many models on the fake GPU: python -m cards.tour quick|full

The quick tour compiles each kernel file about once. The driver prints each model's launches after
its name.
"""

import json
import os
import sys
import tempfile
from functools import partial
from pathlib import Path

import pytest

import reprise
from engine.kernel_cases.case import HOPPER_ONLY
from engine.nets import BOOL, F16, F32, I64, Input, Net, Weight
from engine.test_kernels import CASES
from engine.test_workload_plans import write_blank
from generation.architectures import Sizes
from generation.decoders import USUAL_CACHES, WITH_ENCODERS, Decoder
from operators import support


def experts(tokens):
    return support.Net(
        'y = com.microsoft.MoE(x, logits, w, "", w)',
        x=Input(F16, (tokens, 64)),
        logits=Input(F16, (tokens, 2)),
        w=Weight(F16, (2, 64, 64)),
    )


ROWS = Input(F32, (3, 2000))
PLACES = Input(I64, (3, 2000))
NETS = {
    "scatter": Net("y = ScatterElements<axis = 1>(x, at, x)", x=ROWS, at=PLACES),
    "scatter_add": Net(
        'y = ScatterElements<axis = 1, reduction = "add">(x, at, x)', x=ROWS, at=PLACES
    ),
    "suppression": Net(
        "y = NonMaxSuppression(boxes, scores, most)",
        boxes=Input(F32, (1, 99, 4)),
        scores=Input(F32, (1, 2, 99)),
        most=[9],
    ),
    "experts": experts(tokens=99),
    "experts_of_one_token": experts(tokens=1),
    "delta_rule": support.Net(
        """y, state = com.microsoft.LinearAttention<q_num_heads = 2, kv_num_heads = 2,
            update_rule = "linear">(x, x, x)""",
        x=Input(F16, (1, 99, 256)),
    ),
    "branch_in_a_loop": Net(
        """first = Gather(flags, at)
        y = Loop<body = body (int64 i, bool go, float[3, 2000] a) => (bool on, float[3, 2000] b) {
            on = Identity(go)
            b = If<then_branch = yes () => (float[3, 2000] c) { c = Neg(a) },
                   else_branch = no () => (float[3, 2000] d) { d = Identity(a) }>(first)
        }>(count, , x)""",
        x=ROWS,
        flags=Input(BOOL, (2,)),
        at=0,
        count=99,
    ),
}
QUICK_CASES = [
    "attention-head_256-bfloat16",
    "conv-depthwise-float16",
    "float32-gemm-portable",
    "float32-head_128",
    "gemm-integer-int32",
    "gemv-int4-block32-many_rows",
    "quantised-conv-3x3",
    "quantised-dynamic",
    "quantised-precision-float16",
    "recurrent-lstm-150",
    "rows-Softmax-2-float16",
    "rows-Sum-last-float16",
    "rows-columns-49x72",
]
# The widest heads for eight warps of the decode kernel, and for four.
WIDE_HEADS = [Sizes(layers=1, heads=8, groups=1, head_width=width) for width in (128, 256)]
WORKLOADS = ["minilm", "bert", "vit", "resnet50", "dinov2", "wav2vec2", "whisper", "mobilenetv3"]


def prepare(net, sizes=({},), **options):
    """With shapes alone: the fake computes no size that a later stage could take."""
    model = reprise.Model(net.file(), "cuda", **options)
    for each in sizes:
        model.prepare({name: reprise.Shape(x.shape) for name, x in net.request(**each).items()})


def prepare_case(case, kernel):
    forced = {} if kernel is None else {"backends": kernel}
    prepare(case.net, case.sizes, **forced | case.options)


def prepare_workload(name):
    with tempfile.TemporaryDirectory() as folder:
        proto, request, _ = write_blank(name, Path(folder))
        Path(folder, "model.onnx").write_bytes(proto.SerializeToString())
        model = reprise.Model(folder, "cuda")
        for batch in (1, 32):
            buffers = request(batch=batch, length=80000 if name == "wav2vec2" else 128)
            inputs = zip(model.inputs, buffers, strict=True)
            model.prepare({port.name: reprise.Shape(buffer.shape) for port, buffer in inputs})


def run_until(call, work):
    os.environ["FAKE_FAILURE"] = f"{call}=1"
    with pytest.raises(reprise.Error, match=call):
        work()
    del os.environ["FAKE_FAILURE"]


def prefill(decoder, backends):
    with tempfile.TemporaryDirectory() as folder:
        path = decoder.write(Path(folder))
        generator = reprise.Generator(path, "cuda", max_sequences=32, backends=backends)
        generator.logits([generator.sequence([1] * 40)])


def generate(decoder, batches=()):
    """A prefill and the decode loop, which is not launched: the fake would never end it."""
    with tempfile.TemporaryDirectory() as folder:
        generator = reprise.Generator(decoder.write(Path(folder)), "cuda", max_sequences=32)
        assert generator.is_in_place

        def started(count, length):
            source = decoder.source()
            batch = [generator.sequence([1] * length, encoder_inputs=source) for _ in range(count)]
            generator.logits(batch)
            return batch

        for count in batches:
            batch = started(count, 2)
            for sequence in batch:
                sequence.extend([1])
            generator.logits(batch)
        (sequence,) = started(1, 40)
        run_until("cuGraphLaunch", partial(sequence.generate, max_new_tokens=9))


def quick_tour():
    for name, net in NETS.items():
        yield name, partial(prepare, net)
    for name in QUICK_CASES:
        yield name, partial(prepare, CASES[name].net, CASES[name].sizes[:1])
    yield "decoder", partial(generate, Decoder("llama", F16, WIDE_HEADS[0]))
    yield "plain attention", partial(prefill, Decoder("llama", F16, WIDE_HEADS[0]), "reprise/plain")
    yield "recurrent state", partial(prefill, Decoder("recurrent"), [])
    yield "arange", partial(run_until, "cuModuleLoadData", lambda: reprise.arange(9, device="cuda"))


def full_tour():
    yield from quick_tour()
    for name, case in CASES.items():
        kernels = [kernel for kernel in case.kernels if not kernel.startswith(HOPPER_ONLY)]
        for kernel in (None, *kernels):
            yield f"{name} on {kernel}", partial(prepare_case, case, kernel)
    for name in WORKLOADS:
        yield name, partial(prepare_workload, name)
    wide = [Decoder("llama", dtype, sizes) for dtype in (F16, F32) for sizes in WIDE_HEADS]
    for decoder in (*USUAL_CACHES, *WITH_ENCODERS, *wide):
        yield f"{decoder} {decoder.sizes}", partial(generate, decoder, batches=(8, 32))


if __name__ == "__main__":
    reprise.set_log_level("debug")
    for name, build in {"quick": quick_tour, "full": full_tour}[sys.argv[1]]():
        print(json.dumps({"model": name}), flush=True)
        build()
