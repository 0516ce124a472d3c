"""Runs unmodified ONNX files on NVIDIA GPUs, as replayed CUDA graphs."""

from typing import TYPE_CHECKING

from . import _core
from ._core import (
    Binding,
    Condition,
    Event,
    Executable,
    Graph,
    Kernel,
    Launch,
    Node,
    Pool,
    Program,
    Stream,
    Tensor,
    arange,
    as_tensor,
    empty,
    from_dlpack,
    full,
    gpu_count,
    ones,
    set_log_level,
    set_thread_count,
    thread_count,
    zeros,
)
from .errors import (
    BadRequestError,
    CancelledError,
    DeviceLostError,
    Error,
    FileError,
    InvalidArgumentError,
    InvalidModelError,
    NoDeviceError,
    NotPreparedError,
    OutOfMemoryError,
    UnsupportedError,
)
from .generation import Generator, Sampling, TokenLogprob, TokenSequence, UnknownKeywordError
from .model import Counters, Model, Shape, ValueInfo, devices, inspect
from .reply import Logprob, Reply, ReplyStream
from .session import (
    ExecutionMode,
    GraphOptimizationLevel,
    InferenceSession,
    ModelMetadata,
    NodeArg,
    RunOptions,
    SessionOptions,
    get_available_providers,
    get_device,
    set_default_logger_severity,
)
from .text import Chat, TextGenerator, TextSettings

if TYPE_CHECKING:
    from .encoder import TextEncoder
else:

    def __getattr__(name: str) -> type:
        """NumPy takes twice as long to import as all the rest, and `infer` starts from here."""
        if name != "TextEncoder":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from .encoder import TextEncoder

        return TextEncoder


__version__ = _core.version()
__all__ = [
    "BadRequestError",
    "Binding",
    "CancelledError",
    "Chat",
    "Condition",
    "Counters",
    "DeviceLostError",
    "Error",
    "Event",
    "Executable",
    "ExecutionMode",
    "FileError",
    "Generator",
    "Graph",
    "GraphOptimizationLevel",
    "InferenceSession",
    "InvalidArgumentError",
    "InvalidModelError",
    "Kernel",
    "Launch",
    "Logprob",
    "Model",
    "ModelMetadata",
    "NoDeviceError",
    "Node",
    "NodeArg",
    "NotPreparedError",
    "OutOfMemoryError",
    "Pool",
    "Program",
    "Reply",
    "ReplyStream",
    "RunOptions",
    "Sampling",
    "SessionOptions",
    "Shape",
    "Stream",
    "Tensor",
    "TextEncoder",
    "TextGenerator",
    "TextSettings",
    "TokenLogprob",
    "TokenSequence",
    "UnknownKeywordError",
    "UnsupportedError",
    "ValueInfo",
    "arange",
    "as_tensor",
    "devices",
    "empty",
    "from_dlpack",
    "full",
    "get_available_providers",
    "get_device",
    "gpu_count",
    "inspect",
    "ones",
    "set_default_logger_severity",
    "set_log_level",
    "set_thread_count",
    "thread_count",
    "zeros",
]
