from functools import partial

import pytest

from engine.conftest import device, kernel_cache, load, load_on  # noqa: F401

from .values import Session


@pytest.fixture
def session(device, kernel_cache):  # noqa: F811
    """Opens a model, or a graph in ONNX's text form, on each device."""
    return partial(Session, device=device, cache_dir=kernel_cache)
