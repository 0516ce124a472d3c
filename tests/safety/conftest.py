import os
import sys

import pytest

from cli.support import BUILD, execute
from engine.conftest import device, kernel_cache, load, load_on  # noqa: F401

from .fake_cuda import fake, fake_library  # noqa: F401
from .support import IS_SANITIZED


@pytest.fixture
def python(tmp_path, kernel_cache, monkeypatch):  # noqa: F811
    """Runs a program that uses the package, in the test's folder."""
    if IS_SANITIZED:
        pytest.skip("a sanitized build has no Python package")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("REPRISE_CACHE_DIR", str(kernel_cache))
    monkeypatch.setenv("PYTHONPATH", str(BUILD / "python"), prepend=os.pathsep)

    def python(program, *arguments, status=0):
        program = "import os, sys, numpy as np, reprise\n" + program
        return execute(sys.executable, "-c", program, *arguments, status=status, seconds=120)

    return python
