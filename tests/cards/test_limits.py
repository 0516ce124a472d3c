"""Each launch that a card other than Hopper would get is within that card's limits.

A fake driver plays the card and records the launches. NVRTC is real, and refuses wgmma for these
cards. REPRISE_CARD_TOUR=full takes every kernel case, workload and decoder.
"""

import json
import os
import re
import sys
from functools import cache
from importlib.metadata import files
from typing import NamedTuple

import pytest

from cli.support import BUILD, ROOT, execute
from engine.machine import needs_no_gpu, needs_nvrtc

pytestmark = [needs_nvrtc, needs_no_gpu]


class Card(NamedTuple):
    shared_kib: int  # for one block
    has_pdl: bool


# From NVIDIA's tuning guides for Ampere, Ada and Blackwell, and not from runtime/jit/arch.cpp.
CARDS = {
    80: Card(163, has_pdl=False),
    86: Card(99, has_pdl=False),
    89: Card(99, has_pdl=False),
    100: Card(227, has_pdl=True),
    120: Card(99, has_pdl=True),
}
MOST_THREADS, MOST_REGISTERS = 1024, 64 << 10
MOST_BLOCKS = (2**31 - 1, 65535, 65535)


def round_up(value, unit):
    return -(-value // unit) * unit


def registers_of_a_block(threads, registers):
    """A warp gets them in units of 256, from one of the multiprocessor's four quarters."""
    return round_up(threads, 4 * 32) // 32 * round_up(32 * registers, 256)


@cache
def resources(cubin, entry):
    (program,) = (file for file in files("nvidia-cuda-cuobjdump") if file.name == "cuobjdump")
    listing = execute(program.locate(), "--dump-resource-usage", cubin).stdout
    ((registers, shared),) = re.findall(rf"Function {entry}:\s+REG:(\d+).* SHARED:(\d+)", listing)
    return {"entry": entry, "registers": int(registers), "static_shared": int(shared)}


def read_launches(record, folder):
    launches, entries = [], {}
    for event in map(json.loads, record.splitlines()):
        if "model" in event:
            model = event
        elif "module" in event:
            entries[event["module"]] = event["entry"]
        elif "cubin" in event:
            number = event["cubin"]
            launches.append(model | event | resources(folder / f"{number}.cubin", entries[number]))
        else:
            launches[-1] |= event
    return launches


def excesses(launch, architecture):
    card = CARDS[architecture]
    # From sm_90 on, a cubin that has shared memory counts the 1 KiB that CUDA reserves as well.
    static = max(launch["static_shared"] - 1024 * (architecture >= 90), 0)
    fits = {
        "shared": launch["dynamic_shared"] + static <= card.shared_kib << 10,
        "threads": 0 < launch["threads"] <= MOST_THREADS,
        "registers": registers_of_a_block(launch["threads"], launch["registers"]) <= MOST_REGISTERS,
        "grid": all(0 < n <= most for n, most in zip(launch["grid"], MOST_BLOCKS, strict=True)),
        "cluster": "cluster" not in launch,  # Blackwell has them, but ours have not run there
        "pdl": card.has_pdl or "pdl" not in launch,
    }
    return [limit for limit, holds in fits.items() if not holds]


def needs_hopper(file):
    """Only the kernels that take tensor maps do."""
    return "const TensorMap&" in file.read_text()


def portable_kernel_files():
    found = (file for folder in ("ops", "runtime") for file in (ROOT / folder).rglob("*.cu"))
    return {str(file.relative_to(ROOT)) for file in found if not needs_hopper(file)}


@pytest.mark.parametrize("architecture", CARDS, ids="sm_{}".format)
def test_launches_fit(fake, tmp_path, monkeypatch, architecture):
    fake("libcublasLt.so.13", "libcudnn.so.9", sm=architecture, record=tmp_path)
    monkeypatch.setenv("PYTHONPATH", f"{BUILD / 'python'}:{ROOT / 'tests'}", prepend=os.pathsep)
    monkeypatch.setenv("REPRISE_CACHE_DIR", str(tmp_path / "cache"))
    tour = os.environ.get("REPRISE_CARD_TOUR", "quick")
    done = execute(sys.executable, "-m", "cards.tour", tour, seconds=3600)

    launches = read_launches(done.stdout, tmp_path)
    assert [(over, each) for each in launches if (over := excesses(each, architecture))] == []
    assert any("pdl" in launch for launch in launches) == CARDS[architecture].has_pdl
    compiled = set(re.findall(rf"compiling (\S+) for sm_{architecture}\b", done.stderr))
    assert portable_kernel_files() - compiled == set(), "cards/tour.py needs a model for these"
