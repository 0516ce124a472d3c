"""What programs depend on is pinned, a fact to a line. An addition passes; a change fails.

After an addition, or a break that is meant: REPRISE_PIN=1 pytest tests/interface
"""

import os
import re
from pathlib import Path

import pytest

from cli.support import ROOT
from engine.machine import needs_gpu

from .c_facts import c_facts
from .command_facts import command_facts, tune_facts
from .option_facts import option_facts
from .python_facts import python_facts
from .server_facts import server_facts

HERE = Path(__file__).parent


@pytest.mark.parametrize(
    ("name", "find_facts"),
    [
        ("c", c_facts),
        ("options", option_facts),
        ("python", python_facts),
        ("infer", command_facts),
        ("server", server_facts),
        pytest.param("tune", tune_facts, marks=needs_gpu),
    ],
)
def test_nothing_pinned_has_changed(tmp_path, name, find_facts):
    file, facts = HERE / f"{name}.txt", set(find_facts(tmp_path))
    if os.environ.get("REPRISE_PIN"):
        file.write_text("".join(f"{fact}\n" for fact in sorted(facts)))
    pinned = set(file.read_text().splitlines())
    assert len(pinned) > 20
    assert sorted(pinned - facts) == [], f"no longer true; new facts are {sorted(facts - pinned)}"


def test_the_source_still_names_each_field_of_tune():
    """Tuning needs a GPU. This much can be checked anywhere."""
    fields = set(re.findall(r"\.(\w+)", (HERE / "tune.txt").read_text()))
    source = (ROOT / "engine/tools/reports.cpp").read_text()
    assert fields - set(re.findall(r'"(\w+)"', source)) == set()
