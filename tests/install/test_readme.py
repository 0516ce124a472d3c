"""The README's quick starts, as they are written, against an installed tree."""

import os
import re
import sys
from pathlib import Path

import onnxruntime
import pytest

from cli.support import BUILD, ROOT, execute


def snippets(heading):
    section = (ROOT / "README.md").read_text().split(f"\n### {heading}\n")[1].split("\n##")[0]
    return re.findall(r"^```\w+\n(.*?)^```", section, re.MULTILINE | re.DOTALL)


@pytest.fixture(autouse=True)
def installed(prefix, tmp_path, monkeypatch):
    libraries = next(prefix.rglob("libreprise.so")).parent
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("REPRISE_CACHE_DIR", str(prefix.parent / "cache"))
    for name, value in {
        "PATH": f"{prefix / 'bin'}:{Path(sys.executable).parent}",
        "PKG_CONFIG_PATH": libraries / "pkgconfig",
        "LD_LIBRARY_PATH": libraries,
        "PYTHONPATH": BUILD / "python",
    }.items():
        monkeypatch.setenv(name, str(value), prepend=os.pathsep)


@pytest.fixture(scope="module")
def expected(hub_files):
    feed = {
        "input_ids": [[101, 7592, 102]],
        "attention_mask": [[1, 1, 1]],
        "token_type_ids": [[0, 0, 0]],
    }
    first = onnxruntime.InferenceSession(hub_files["minilm"]).run(None, feed)[0][0, 0, 0]
    return pytest.approx(first, abs=1e-4)


def test_the_command_and_then_c(expected):
    (commands,) = snippets("The command")
    printed = execute("bash", "-ec", commands).stdout
    assert "last_hidden_state" in printed and "p50" in printed
    source, commands = snippets("C")
    Path("hello.c").write_text(source)
    assert float(execute("bash", "-ec", commands).stdout) == expected


def test_python(expected):
    (source,) = snippets("Python")
    assert float(execute(sys.executable, "-c", source).stdout) == expected
