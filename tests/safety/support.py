"""Running `infer` under the system's limits."""

import os
import resource
import subprocess

import pytest

from cli.support import INFER

IS_SANITIZED = b"san_init" in INFER.read_bytes()
needs_plain_build = pytest.mark.skipif(IS_SANITIZED, reason="a sanitizer has its own allocator")


def as_bytes(model):
    return model if isinstance(model, bytes) else model.SerializeToString()


def confined_infer(*arguments, data_bytes=512 << 20, cpu_seconds=10, file_bytes=None):
    """A runaway is killed, so it fails the test on any machine, however busy."""
    limits = {resource.RLIMIT_CPU: cpu_seconds, resource.RLIMIT_FSIZE: file_bytes}
    if IS_SANITIZED:  # it reserves terabytes, and is many times slower
        limits[resource.RLIMIT_CPU] *= 10
    else:
        limits[resource.RLIMIT_DATA] = data_bytes

    def confine():
        for kind, most in limits.items():
            if most is not None:
                resource.setrlimit(kind, (most, most))

    return subprocess.run(
        [INFER, *map(str, arguments), "--threads", "1"],
        capture_output=True,
        text=True,
        errors="replace",
        preexec_fn=confine,
        restore_signals=False,  # Python ignores SIGXFSZ, so a write past the limit just fails
        env=os.environ | {"REPRISE_CACHE_DIR": ""},
    )
