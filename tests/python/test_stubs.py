import sys
from pathlib import Path

from cli.support import ROOT, execute


def test_the_stubs_are_those_of_the_module():
    flags = ["-m", "reprise._core", "-p", ROOT / "python/stubs.patterns", "-o", "fresh.pyi"]
    execute(sys.executable, "-m", "nanobind.stubgen", *flags)
    committed = (ROOT / "python/reprise/_core.pyi").read_text()
    assert committed == Path("fresh.pyi").read_text(), "build the target `stubs`"
