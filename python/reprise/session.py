"""The calls that most ONNX Runtime programs make, so that `import reprise as ort` is enough."""

from __future__ import annotations

import enum
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from . import _core
from ._sources import Source
from .errors import BadRequestError, CancelledError, InvalidArgumentError, NoDeviceError
from .model import Inputs, Model, ValueInfo

Provider = str | tuple[str, Mapping[str, Any]]

_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_ON_A_GPU = {_CUDA, "TensorrtExecutionProvider", "NvTensorRTRTXExecutionProvider"}
_TYPE_NAMES = {"float32": "float", "float64": "double", "object": "string"}


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class SessionOptions:
    """ORT_DISABLE_ALL turns fusion off. The other settings are accepted, and change nothing."""

    def __init__(self) -> None:
        self.graph_optimization_level = GraphOptimizationLevel.ORT_ENABLE_ALL
        self.execution_mode = ExecutionMode.ORT_SEQUENTIAL
        self.intra_op_num_threads = self.inter_op_num_threads = 0
        self.log_severity_level = -1
        self.enable_cpu_mem_arena = self.enable_mem_pattern = self.enable_mem_reuse = True
        self._entries: dict[str, str] = {}

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return self._entries[key]


class RunOptions:
    """Its settings but `terminate` are accepted, and change nothing."""

    def __init__(self) -> None:
        self.log_severity_level = -1
        self._terminate = False
        self._runners: set[_core.Runner] = set()
        self._lock = threading.RLock()  # a signal's handler may set `terminate`

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy has the settings, but not the runs."""
        own = {key: value for key, value in vars(self).items() if key not in ("_runners", "_lock")}
        return type(self), (), own

    @property
    def terminate(self) -> bool:
        """While it is set, every run with these options raises CancelledError."""
        return self._terminate

    @terminate.setter
    def terminate(self, value: bool) -> None:
        with self._lock:
            self._terminate = bool(value)
            for runner in self._runners if value else ():
                runner.set_cancelled(True)

    @contextmanager
    def _controlling(self, runner: _core.Runner) -> Iterator[None]:
        try:
            with self._lock:
                self._runners.add(runner)
                if self._terminate:
                    runner.set_cancelled(True)
            yield
        finally:
            with self._lock:
                self._runners.discard(runner)
                runner.set_cancelled(False)


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


def get_available_providers() -> list[str]:
    return [_CUDA, _CPU] if _core.gpu_count() > 0 else [_CPU]


def get_device() -> str:
    return "GPU" if _core.gpu_count() > 0 else "CPU"


def set_default_logger_severity(severity: int) -> None:
    _core.set_log_level({0: "debug", 1: "info"}.get(severity, "warning"))


def _load_with(
    providers: Sequence[Provider],
    options: Sequence[Mapping[str, Any]] | None,
    load: Callable[[str], Model],
) -> Model:
    """On the device of the first provider that works, or else the CPU, as ONNX Runtime chooses."""
    if isinstance(providers, str) or (options is not None and len(options) != len(providers)):
        raise InvalidArgumentError(
            "providers is a list, and provider_options has an entry for each"
        )
    for index, provider in enumerate(providers):
        own = options[index] if options is not None else {}
        name, settings = (provider, own) if isinstance(provider, str) else provider
        if name == _CPU:
            break
        if name not in _ON_A_GPU:
            warnings.warn(f"{name} is not one of {get_available_providers()}", stacklevel=3)
            continue
        device = f"cuda:{int(settings.get('device_id', 0))}"
        try:
            if _core.gpu_count() == 0:
                _core.Stream(device)  # which says why, without reading the model
            return load(device)
        except NoDeviceError as error:
            warnings.warn(f"{name} is passed over: {error}", stacklevel=3)
    return load("cpu")


def _type_name(dtype: Any) -> str:
    name = "undefined" if dtype is None else str(dtype.name)
    return _TYPE_NAMES.get(name, name.replace("_", ""))


def _node_arg(value: ValueInfo) -> NodeArg:
    text = f"tensor({_type_name(value.dtype)})"
    if value.key_dtype is not None:
        text = f"map({_type_name(value.key_dtype)},{text})"
    if value.kind in ("sequence", "maps"):
        text = f"seq({text})"
    shape = list(value.shape or ()) if value.kind == "tensor" else []
    return NodeArg(value.name, f"optional({text})" if value.is_optional else text, shape)


class InferenceSession:
    """With no providers it uses a GPU if there is one. Further keywords are a Model's options."""

    def __init__(
        self,
        path_or_bytes: Source | bytes,
        sess_options: SessionOptions | None = None,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **options: Any,
    ) -> None:
        self._options = sess_options or SessionOptions()
        options.setdefault("fuse", int(self._options.graph_optimization_level) != 0)

        def load(device: str) -> Model:
            return Model(path_or_bytes, device, **options)

        self.model = _load_with(providers, provider_options, load) if providers else load("auto")

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Inputs,
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """NumPy arrays of the outputs named, or of all of them."""
        known = [value.name for value in self.model.outputs]
        for name in output_names or ():
            if name not in known:
                raise BadRequestError(f"there is no output {name!r}; there are {', '.join(known)}")
        if not isinstance(run_options, RunOptions):
            if getattr(run_options, "terminate", False):  # ONNX Runtime's own cannot tell us later
                raise CancelledError("the request was cancelled")
            results = self.model.run(input_feed, as_numpy=True)
        else:
            with self.model._runner() as runner, run_options._controlling(runner):
                results = runner.run(input_feed, None, True)
        return [results[name] for name in output_names or known]

    def get_inputs(self) -> list[NodeArg]:
        return list(map(_node_arg, self.model.inputs))

    def get_outputs(self) -> list[NodeArg]:
        return list(map(_node_arg, self.model.outputs))

    def get_overridable_initializers(self) -> list[NodeArg]:
        return list(map(_node_arg, self.model.overridable))

    def get_modelmeta(self) -> ModelMetadata:
        field = self.model.file_property
        return ModelMetadata(
            producer_name=field("producer_name"),
            graph_name=field("graph_name"),
            domain=field("domain"),
            description=field("doc_string"),
            graph_description=field("graph_doc_string"),
            version=int(field("model_version") or 0),
            custom_metadata_map=dict(self.model.metadata),
        )

    def get_providers(self) -> list[str]:
        return [_CPU] if self.model.device == "cpu" else [_CUDA, _CPU]

    def get_session_options(self) -> SessionOptions:
        return self._options
