import ctypes as c
from enum import IntEnum

import numpy as np
import pytest

from engine.binding import ROOT
from engine.machine import needs_nvrtc

from .binding import device_named, refused, rp
from .conftest import SOURCE
from .graphs import Program

pytestmark = needs_nvrtc
Pch = IntEnum("Pch", "NOT_ATTEMPTED CREATED USED FAILED", start=0)
STORE = '#include "value.h"\nextern "C" __global__ void store(int* x) { *x = kValue; }'


def compiled(source=STORE, value=7, target="sm_90", **settings):
    program = Program(source, **settings)
    if value is not None:
        rp.program_add_header(program, b"value.h", f"constexpr int kValue = {value};".encode())
    rp.program_compile(program, target.encode())
    return program


def cubin(program):
    size = c.c_size_t()
    return c.string_at(rp.program_cubin(program, c.byref(size)), size.value)


def test_the_cache_serves_only_the_same_program(tmp_path):
    first, again = (compiled(cache_dir=tmp_path) for _ in range(2))
    assert (rp.program_was_cached(first), rp.program_was_cached(again)) == (0, 1)
    assert cubin(first) == cubin(again)
    assert cubin(first).startswith(b"\x7fELF")
    for change in ({"value": 8}, {"target": "sm_80"}, {"flag": "-DX"}, {"source": STORE + " "}):
        assert not rp.program_was_cached(compiled(cache_dir=tmp_path, **change))


def test_a_header_on_disk_that_changes_is_compiled_again(tmp_path):
    folder, cubins = tmp_path / "include", []
    folder.mkdir()
    for value in (1, 22):
        (folder / "value.h").write_text(f"constexpr int kValue = {value};")
        cubins.append(cubin(compiled(value=None, flag=f"-I{folder}", cache_dir=tmp_path / "cache")))
    assert cubins[0] != cubins[1]


def test_a_damaged_entry_costs_only_time(tmp_path):
    good = cubin(compiled(cache_dir=tmp_path))
    (entry,) = tmp_path.rglob("*.cubin")
    entry.write_bytes(entry.read_bytes()[:-9])
    assert cubin(compiled(cache_dir=tmp_path)) == good


def test_a_failure_gives_the_compilers_log():
    program = Program("__global__ void f() {\n  missing();\n}")
    with refused(r'own\.cu\(2\).*"missing" is undefined'):
        rp.program_compile(program, b"sm_90")
    assert b"missing" in rp.program_log(program)
    assert rp.program_cubin(program, None) is None


def test_precompiled_headers(tmp_path):
    file = tmp_path / "value.pch"
    programs = [
        compiled(cache_dir=""),
        compiled(cache_dir="", create_pch=file),
        compiled(cache_dir="", use_pch=file),
        compiled(cache_dir="", use_pch=tmp_path / "absent.pch"),
    ]
    assert [rp.program_pch_status(program) for program in programs] == list(Pch)
    assert file.stat().st_size > 0
    assert all(cubin(program).startswith(b"\x7fELF") for program in programs)


def test_a_precompiled_header_is_not_used_once_it_is_stale(tmp_path):
    file, expected = tmp_path / "value.pch", cubin(compiled(value=8, cache_dir=""))
    compiled(value=7, cache_dir="", create_pch=file)
    stale = compiled(value=8, cache_dir="", use_pch=file)
    assert (rp.program_pch_status(stale), cubin(stale)) == (Pch.FAILED, expected)
    compiled(value=8, cache_dir="", create_pch=file)
    compiled(value=7, cache_dir="", create_pch=file)
    assert cubin(compiled(value=8, cache_dir="", use_pch=file)) == expected


def test_a_failure_with_a_precompiled_header_still_gives_the_log(tmp_path):
    for setting in ("create_pch", "use_pch"):
        with refused('"missing" is undefined'):
            compiled(STORE + "int y = missing;", **{setting: tmp_path / "value.pch"})


def test_refusals():
    with refused("no setting 'colour'"):
        Program("", colour="red")
    for target in ("cpu", "sm_", "sm_9x", ""):
        with refused(f"not '{target}'"):
            compiled(target=target)
    with refused("--nonsense"):
        compiled(flag="--nonsense")
    with refused("a program needs a GPU"):
        compiled().kernel(device_named("cpu"), "store")


@pytest.mark.parametrize("flag", ["-DHALF", "-DFLOAT"])
def test_the_kernels_of_the_tests_and_examples_compile(flag):
    for source in [SOURCE, *(file.read_text() for file in (ROOT / "examples").glob("*.cu"))]:
        assert rp.program_log(compiled(source, flag=flag)) == b""


def test_a_kernel_outlives_its_program(gpu, memory, tmp_path):
    compiled(target="cuda:0", cache_dir="", create_pch=tmp_path / "value.pch")
    program = compiled(target="cuda:0", cache_dir="", use_pch=tmp_path / "value.pch")
    with refused("no kernel 'load'"):
        program.kernel(gpu, "load")
    store, x = program.kernel(gpu, "store"), memory.empty([1], np.int32)
    program.release()
    rp.kernel_launch(store(x), None)
    assert x.tolist() == [7]
