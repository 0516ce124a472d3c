"""Puts Reprise first in every ONNX Runtime session of a program. See docs/onnxruntime.md."""

import atexit

from . import _report, _settings

__all__ = ["install"]


def install(device: str = "auto", *, compare: bool = False, **options: str | int) -> bool:
    """Acts on the sessions that this process and its workers make from now on.

    `options` are the provider's. Returns False if it has changed nothing, for want of a GPU. In a
    worker, or under the launcher, the first call's arguments stay in force.
    """
    if _settings.inherited() is None:
        if not _settings.publish(device, compare, options):
            return False
        atexit.register(_report.finish)
    from . import _sessions  # noqa: F401 - importing it changes onnxruntime

    return True
