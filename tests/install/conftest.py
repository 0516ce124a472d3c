import pytest

from cli.conftest import hub_files  # noqa: F401
from cli.support import BUILD, execute


@pytest.fixture(scope="package")
def prefix(tmp_path_factory):
    """Moved after the install, so that no absolute path can help."""
    folder = tmp_path_factory.mktemp("installed")
    execute("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")
