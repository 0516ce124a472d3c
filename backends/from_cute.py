"""Compiles cute_kernels.py for sm_90a: from_cute.py FOLDER"""

import tempfile
from collections.abc import Iterator

from manifest import ARCHITECTURE, MOST, Kernel, multiples_of, produce

OPTIONS = f"--gpu-arch sm_{ARCHITECTURE}a --keep-cubin --divmod-semantics=legacy"
# BLOCK_M, BLOCK_N and the pipeline's stages.
TILINGS = [(128, 128, 3), (64, 64, 5), (64, 32, 6)]
PARAMETERS = [
    *(("pointer", name) for name in ("a", "b", "out", "bias", "residual")),
    *(("int32", name) for name in ("m", "n", "k")),
    *(("int64", name) for name in ("a_pitch", "b_pitch")),
]
REQUIRES = multiples_of(8, "a_pitch", "b_pitch") | {
    "m": {"at_most": MOST},
    "n": {"at_most": MOST, "multiple_of": 2},
    "k": {"at_most": MOST, "multiple_of": 8},
}


def compile_all(dtype: str) -> Iterator[Kernel]:
    import cutlass
    from cutlass import cute
    from cutlass.cute.runtime import nullptr

    from cute_kernels import Gemm

    element = {"float16": cutlass.Float16, "bfloat16": cutlass.BFloat16}[dtype]
    # Each must be an object of its own: the DSL merges parameters that are given one value.
    arguments = tuple(
        nullptr(element, cutlass.AddressSpace.gmem, assumed_align=16)
        if kind == "pointer"
        else {"int32": cutlass.Int32, "int64": cutlass.Int64}[kind](0)
        for kind, _ in PARAMETERS
    )
    for block_m, block_n, stages in TILINGS:
        gemm = Gemm(element, block_m, block_n, stages)
        with tempfile.TemporaryDirectory() as folder:
            options = f"{OPTIONS} --dump-dir {folder}"
            compiled = cute.compile(gemm, cutlass.Int32(1), arguments, options=options)
        (entry,) = compiled.kernel_info
        yield Kernel(
            f"gemm-{block_m}x{block_n}",
            "gemm",
            dtype,
            compiled.__cubin__,
            entry,
            gemm.threads,
            gemm.shared_bytes,
            PARAMETERS,
            {"m": block_m, "n": block_n},
            REQUIRES,
        )


if __name__ == "__main__":
    produce("cute", "nvidia-cutlass-dsl", compile_all)
