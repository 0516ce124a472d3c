"""What the compiler made of the Hopper kernels, which needs no GPU to check."""

import re

import pytest

from .machine import needs_no_gpu, needs_nvrtc
from .machine_code import disassemble, early_uses
from .test_kernels import GPU_RUNS, forcing

LISTING = """
.L_x_0:
    /*00*/     HGMMA.64x16x16.F32 R24, gdesc[UR8], R24, gsb0 ;
    /*10*/     WARPGROUP.DEPBAR.LE gsb0, 0x1 ;
    /*20*/ @P0 BRA `(.L_x_0) ;
    /*30*/     MOV R4, R31 ;
    /*40*/     MOV R5, R32 ;
    /*50*/     WARPGROUP.DEPBAR.LE gsb0, 0x0 ;
    /*60*/     MOV R6, R24 ;
    /*70*/     EXIT ;
"""


def test_an_early_use_is_found():
    assert early_uses(LISTING) == ["MOV R4, R31"]


PROMOTING_RUNS = {
    "float32-long_k-narrow/64x48-split3",
    "float32-long_k-narrow/64x96-c2-split3",
    "float32-long_k-wide/128x192",
    "float32-long_k-wide/128x128-pair",
    "quantised-fp8-narrow/64x48-split3",
    "quantised-fp8-wide/128x192-pair",
    "quantised-fp8-wide/128x96-turns-pair",
    "quantised-int8-wide/128x160-turns-pair",
    "float32-head_64-flash_split/128",
}


def sample():
    """Each run that rounds its sums at once, and the first of each kind of kernel."""
    kinds = {"reprise/narrow", "reprise/wide/128x96-split2", "reprise/flash_wgmma"}
    kinds |= {"reprise/wide", "reprise/flash_long"}
    for run in GPU_RUNS:
        if "rounded_sums" in run.id or run.id in PROMOTING_RUNS or run.values[1] in kinds:
            kinds.discard(run.values[1])
            yield run
    assert not kinds


@needs_nvrtc
@needs_no_gpu
@pytest.mark.parametrize(("case", "kernel"), list(sample()))
def test_no_sum_is_used_before_its_wait(load_on, tmp_path, case, kernel):
    model = load_on("cpu", case.net, cache_dir=tmp_path, **forcing(case, kernel))
    model.plan(case.net.request(**case.sizes[0]), "sm_90", compile=True)
    listings = []
    for entry in (tmp_path / "kernels").glob("*.cubin"):
        _, _, cubin = entry.read_bytes().partition(b"\n")
        (tmp_path / "bare.cubin").write_bytes(cubin)
        listings += disassemble(tmp_path / "bare.cubin").split("\n.text.")  # one for each kernel
    assert any("GMMA" in listing for listing in listings)
    # Where ptxas cannot keep the sums in registers, it waits after each wgmma.
    assert any(re.search(r"GMMA(?!.*gsb0)", listing) for listing in listings)
    assert [use for listing in listings for use in early_uses(listing)] == []
