from pathlib import Path

import pytest

from .support import BUILD, script


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))


@pytest.fixture(scope="session")
def hub_files():
    names = ["minilm", "minilm-fp16", "minilm-quantised", "minilm-tokenizer"]
    done = script("models/fetch.py", *names, status=None)
    if "LocalEntryNotFoundError" in done.stderr:
        pytest.skip("the Hugging Face Hub is out of reach, and MiniLM is not in its cache")
    assert done.returncode == 0, done.stderr
    return dict(zip(names, map(Path, done.stdout.splitlines()), strict=True))


@pytest.fixture(scope="session")
def needs_toolkit():
    if "/cuda/" not in (BUILD / "compile_commands.json").read_text():
        pytest.skip("this build has no CUDA device")
