"""What programs depend on is pinned, a fact to a line. An addition passes; a change fails.

After an addition, or a break that is meant: REPRISE_PIN=1 pytest tests/interface
"""

import os
from pathlib import Path

import pytest

from .c_facts import c_facts
from .command_facts import command_facts
from .python_facts import python_facts

SOURCES = {"c": c_facts, "python": lambda _: python_facts(), "infer": command_facts}


@pytest.mark.parametrize("name", SOURCES)
def test_nothing_pinned_has_changed(tmp_path, name):
    file, facts = Path(__file__).with_name(f"{name}.txt"), set(SOURCES[name](tmp_path))
    if os.environ.get("REPRISE_PIN"):
        file.write_text("".join(f"{fact}\n" for fact in sorted(facts)))
    pinned = set(file.read_text().splitlines())
    assert len(pinned) > 100
    assert sorted(pinned - facts) == [], f"no longer true; new facts are {sorted(facts - pinned)}"
