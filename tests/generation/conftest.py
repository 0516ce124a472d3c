import pytest

from engine.binding import LogCallback, lib
from engine.conftest import device, kernel_cache  # noqa: F401

from .binding import Generator

INFO = 2


@pytest.fixture
def open_path(device, kernel_cache):  # noqa: F811
    """Loads a file or a folder. A test that uses this runs on each device."""

    def open_path(path, **options):
        usual = {"device": device, "cache_dir": kernel_cache, "self_check": True}
        return Generator(path, **usual | {"max_length": 128, "max_sequences": 4} | options)

    return open_path


@pytest.fixture(params=[False, True], ids=["usual", "stepwise"])
def load(request, open_path, tmp_path):
    """Loads a Decoder, to run as it usually would and then step by step."""

    def load(decoder, config=None, **options):
        folder = decoder.write(tmp_path / str(decoder), **config or {})
        return open_path(folder, stepwise=request.param, **options)

    return load


@pytest.fixture
def log():
    messages = []
    callback = LogCallback(lambda level, message, user: messages.append(message.decode()))
    lib.rp_set_log_callback(INFO, callback, None)
    yield messages
    lib.rp_set_log_callback(INFO, None, None)
