"""Running `infer` under the system's limits, and catching a call at work."""

import os
import resource
import subprocess
from contextlib import contextmanager

import pytest

from cli.support import INFER
from engine.binding import LogCallback, lib

IS_SANITIZED = b"san_init" in INFER.read_bytes()
needs_plain_build = pytest.mark.skipif(IS_SANITIZED, reason="a sanitizer has its own allocator")

# It counts down to 0, so it is endless from a negative start.
ENDLESS = """countdown (int64 x) => (int64 y) <bool yes = {1}, int64 one = {1}> {
    y = Loop("", yes, x) <body = step (int64 i, bool c, int64 s) => (bool go, int64 t) {
        t = Sub(s, one)
        go = Cast <to = 9> (t)
    }>
}"""


@contextmanager
def on_log(start, action):
    """Does `action` at a certain point of a call: when it logs a message that starts so."""
    debug, info = 0, 2
    callback = LogCallback(lambda level, message, user: message.startswith(start) and action())
    lib.rp_set_log_callback(debug, callback, None)
    try:
        yield
    finally:
        lib.rp_set_log_callback(info, None, None)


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
