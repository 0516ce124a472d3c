"""Manifests for planning only, and the opt-in backends that this run was given."""

import json
import os
import struct
from pathlib import Path

import pytest

from engine.binding import BUILD
from engine.nets import F16, Input, Net, Weight, matrix

# A folder with triton/ and cute/, as the two scripts write them.
CUBINS = os.environ.get("REPRISE_CUBINS")
HAS_CUTLASS = (BUILD / "libreprise_cutlass.so").exists()
EM_CUDA = 190


def installing(backend):
    """The options that make a backend available, or a skip."""
    if backend == "cutlass":
        if not HAS_CUTLASS:
            pytest.skip("this build has no CUTLASS")
        return {}
    if not CUBINS:
        pytest.skip("REPRISE_CUBINS is not set")
    return {"manifest": Path(CUBINS, backend, "manifest.json")}


def hollow_cubin(entry="product", machine=EM_CUDA, code=bytes(16)):
    """An ELF file with the sections that name a kernel, and nothing that could run."""
    names = b"\0.text." + entry.encode() + b"\0"
    table = 64 + len(names) + len(code)
    header = struct.pack(
        "<16sHHIQQQIHHHHHH", b"\x7fELF\2\1\1", 2, machine, 1, 0, 0, table, 0, 64, 56, 0, 64, 3, 1
    )
    sections = [(0, 0, 0, 0), (0, 3, 64, len(names)), (1, 1, 64 + len(names), len(code))]
    return header + names + code + b"".join(struct.pack("<II16xQQ24x", *s) for s in sections)


def parameters(pointers, integers=""):
    return [{"type": "pointer", "value": name} for name in pointers.split()] + [
        {"type": "int32", "value": name} for name in integers.split()
    ]


def entry(**changes):
    """A change to None removes the key."""
    fields = {
        "name": "mine",
        "primitive": "gemm",
        "dtype": "float16",
        "architecture": 90,
        "cubin": "mine.cubin",
        "entry": "product",
        "threads": 128,
        "shared_bytes": 0,
        "parameters": parameters("a b out", "m n k"),
        "grid": [[{"size": "m", "per_block": 64}], [{"size": "n", "per_block": 64}]],
        "requires": {},
    }
    return {key: value for key, value in (fields | changes).items() if value is not None}


def write_manifest(folder, *entries, cubin=None, **changes):
    (folder / "mine.cubin").write_bytes(hollow_cubin() if cubin is None else cubin)
    manifest = {"format": "reprise-kernels", "version": 1, "backend": "external"}
    path = folder / "manifest.json"
    path.write_text(json.dumps(manifest | {"kernels": entries} | changes))
    return path


def linear(epilogue="y = Identity(p)", dtype=F16, k=72, n=40):
    return Net(
        f"p = MatMul(x, w) {epilogue}",
        x=Input(dtype, ("m", k)),
        w=matrix(dtype, k, n),
        bias=Weight(dtype, (n,)),
        **({"other": Input(dtype, ("m", n))} if "other" in epilogue else {}),
    )
