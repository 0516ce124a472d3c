"""What this machine and this build can do, as marks for tests."""

import ctypes
from functools import cache

import pytest

from .binding import BUILD


@cache
def cuda_driver():
    """libcuda, or None where there is no GPU."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    return driver if driver.cuInit(0) == 0 else None


BUILT_WITH_CUDA = b"libnvrtc" in (BUILD / "libreprise.so").read_bytes()
HAS_GPU = BUILT_WITH_CUDA and cuda_driver() is not None

needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="there is no GPU")
needs_no_gpu = pytest.mark.skipif(HAS_GPU, reason="there is a GPU")
needs_nvrtc = pytest.mark.skipif(not BUILT_WITH_CUDA, reason="this build has no CUDA device")

DEVICES = ["cpu", pytest.param("cuda", marks=needs_gpu)]
