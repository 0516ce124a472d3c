import os
from functools import partial

import pytest

from .binding import Model
from .machine import DEVICES


@pytest.fixture(scope="session")
def kernel_cache(tmp_path_factory):
    """One folder for the whole run. Each xdist worker has its own below the run's."""
    folder = tmp_path_factory.getbasetemp()
    return (folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder) / "kernel-cache"


@pytest.fixture(params=DEVICES)
def device(request):
    return request.param


@pytest.fixture
def load_on(kernel_cache):
    def load(device, net, **options):
        defaults = {"device": device, "cache_dir": kernel_cache, "self_check": True}
        return Model(net.file(), **defaults | options)

    return load


@pytest.fixture
def load(load_on, device):
    """Loads a Net. A test that uses this runs on each device."""
    return partial(load_on, device)
