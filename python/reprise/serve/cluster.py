"""Starts Ray on this machine alone, or joins a cluster."""

import os
import site
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .. import InvalidArgumentError, gpu_count
from .._sources import import_extra


@contextmanager
def _private_home() -> Iterator[None]:
    """Ray asks the cloud's metadata service where it is, even with usage statistics off, unless it
    finds a cluster's configuration at home. So its processes get a home with an empty one."""
    home = Path.home()
    os.environ.setdefault("XDG_CACHE_HOME", str(home / ".cache"))
    os.environ.setdefault("PYTHONUSERBASE", site.getuserbase())
    with tempfile.TemporaryDirectory(prefix="reprise-ray-") as folder:
        Path(folder, "ray_bootstrap_config.yaml").write_text("{}")
        os.environ["HOME"] = folder
        try:
            yield
        finally:
            os.environ["HOME"] = str(home)


@contextmanager
def connect(address: str | None = None, **settings: Any) -> Iterator[Any]:
    """With no address, a cluster of one node that listens on loopback and calls nobody.

    Import Ray only inside this, since it chooses its interfaces as it is imported. The settings
    and the result are those of ray.init.
    """
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if address is not None:
        with import_extra("ray", "ray").init(address, **settings) as context:
            yield context
        return
    across_machines = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"  # despite its name, it holds on Linux
    if "ray" in sys.modules and os.environ.get(across_machines) != "0":
        raise InvalidArgumentError("Ray was imported too early to be kept on loopback")
    os.environ[across_machines] = "0"
    ray = import_extra("ray", "ray")
    usual = {"num_gpus": gpu_count(), "include_dashboard": False}
    with _private_home(), ray.init("local", **usual | settings) as context:
        yield context
