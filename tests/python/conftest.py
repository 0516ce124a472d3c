import os
import sys

import pytest

from cli.conftest import hub_files  # noqa: F401
from cli.support import BUILD, parse
from engine.conftest import device, kernel_cache  # noqa: F401

PACKAGE_PATH = str(BUILD / "python")
sys.path.insert(0, PACKAGE_PATH)


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, kernel_cache, monkeypatch):  # noqa: F811
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("REPRISE_CACHE_DIR", str(kernel_cache))
    monkeypatch.setenv("PYTHONPATH", PACKAGE_PATH, prepend=os.pathsep)


@pytest.fixture
def load(device):  # noqa: F811
    """Loads a model, or a graph in ONNX's text format. A test with this runs on each device."""
    import reprise

    def load(model, **options):
        proto = parse(model) if isinstance(model, str) else model
        return reprise.Model(proto.SerializeToString(), device, **options)

    return load
