"""Compiles triton_kernels.py for sm_90a: from_triton.py FOLDER"""

from collections.abc import Iterator
from dataclasses import dataclass, field

from manifest import ARCHITECTURE, MOST, Bounds, Kernel, multiples_of, produce

ELEMENTS = {"float16": "fp16", "bfloat16": "bf16"}
POINTERS = {"a", "b", "x", "w", "q", "k", "v", "bias", "residual", "out"}


@dataclass
class Variant:
    name: str
    primitive: str
    constants: dict[str, int]
    warps: int
    stages: int
    blocks: dict[str, int]
    requires: Bounds
    # Pointers that may be unaligned, with their element type if it is not the kernel's.
    loose: dict[str, str | None] = field(default_factory=dict)


def gemms() -> Iterator[Variant]:
    aligned = multiples_of(8, "n", "k", "a_pitch", "b_pitch")
    for block_m, block_n, warps, stages, requires in [
        (128, 128, 8, 3, aligned),
        (128, 256, 8, 3, aligned),
        (64, 64, 4, 5, aligned),
        (64, 32, 4, 6, aligned),
        (64, 64, 4, 2, {}),
    ]:
        name = f"gemm-{block_m}x{block_n}" if requires else "gemm-unaligned"
        tile = {"BLOCK_M": block_m, "BLOCK_N": block_n, "BLOCK_K": 64}
        yield Variant(name, "gemm", tile, warps, stages, {"m": block_m, "n": block_n}, requires)


def convolutions() -> Iterator[Variant]:
    for block_m, block_n, warps in [(128, 128, 8), (64, 64, 4)]:
        tile = {"BLOCK_M": block_m, "BLOCK_N": block_n, "BLOCK_K": 64}
        blocks = {"pixels": block_m, "filters": block_n}
        requires = multiples_of(8, "channels", "filters")
        yield Variant(f"conv-{block_m}x{block_n}", "conv", tile, warps, 3, blocks, requires)


def attentions() -> Iterator[Variant]:
    strides = [f"{x}_{axis}_stride" for x in "qkv" for axis in ("batch", "head", "row")]
    for least, width in [(8, 32), (40, 64), (72, 128)]:
        for bias_bytes, suffix in [(0, ""), (2, "-bias16"), (4, "-bias32")]:
            yield Variant(
                f"attention-{width}{suffix}",
                "attention",
                {"BLOCK_M": 64, "BLOCK_N": 64, "WIDTH": width, "HAS_BIAS": bias_bytes > 0},
                warps=4,
                stages=2,
                blocks={"batch": 1, "heads": 1, "queries": 64},
                requires=multiples_of(8, *strides)
                | {
                    "head_size": {"at_least": least, "at_most": width, "multiple_of": 8},
                    "bias_bytes": {"at_least": bias_bytes, "at_most": bias_bytes},
                },
                loose={"bias": "fp32" if bias_bytes == 4 else None},
            )


def type_of(name: str, variant: Variant) -> str:
    if name in POINTERS and (name, variant.primitive) != ("k", "gemm"):
        return "pointer"
    if name == "scale":
        return "float32"
    return "int64" if name.endswith(("_pitch", "_stride")) else "int32"


def compile_variant(variant: Variant, dtype: str) -> Kernel:
    import triton
    from triton.backends.compiler import GPUTarget

    import triton_kernels

    function = getattr(triton_kernels, variant.primitive)
    names = [name for name in function.arg_names if name not in variant.constants]
    parameters = [(type_of(name, variant), name) for name in names]
    signature = dict.fromkeys(function.arg_names, "constexpr")
    hints = {}
    for index, (kind, name) in enumerate(parameters):
        if kind == "pointer":
            signature[name] = f"*{variant.loose.get(name) or ELEMENTS[dtype]}"
            divisor = 1 if name in variant.loose else 16
        else:
            signature[name] = {"int32": "i32", "int64": "i64", "float32": "fp32"}[kind]
            divisor = variant.requires.get(name, {}).get("multiple_of", 1)
        if divisor > 1:
            hints[(index,)] = [["tt.divisibility", divisor]]
    compiled = triton.compile(
        triton.compiler.ASTSource(function, signature, variant.constants, hints),
        target=GPUTarget("cuda", ARCHITECTURE, 32),
        options={"num_warps": variant.warps, "num_stages": variant.stages},
    )
    facts = compiled.metadata
    if facts.global_scratch_size or facts.profile_scratch_size:
        raise RuntimeError(f"{variant.name} needs scratch memory, which a manifest cannot give")
    limits = {name: {"at_most": MOST} for kind, name in parameters if kind == "int32"}
    return Kernel(
        variant.name,
        variant.primitive,
        dtype,
        compiled.asm["cubin"],
        facts.name,
        facts.num_warps * 32,
        facts.shared,
        # Triton adds a pointer for each of its two kinds of scratch memory.
        parameters + [("pointer", "null")] * 2,
        variant.blocks,
        {
            name: limits.get(name, {}) | variant.requires.get(name, {})
            for name in limits | variant.requires
            if name != "relu"
        },
    )


def compile_all(dtype: str) -> Iterator[Kernel]:
    for variant in (*gemms(), *convolutions(), *attentions()):
        yield compile_variant(variant, dtype)


if __name__ == "__main__":
    produce("triton", "triton", compile_all)
