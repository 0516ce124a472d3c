"""Importing this changes onnxruntime.InferenceSession, in place, since programs subclass it."""

import functools
import json
import os
import threading
from collections.abc import Callable
from typing import Any

import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import EPFail

from .. import ort
from . import _compare, _settings
from ._report import Record

COMPARED_REQUESTS = 3
NAME = ort.get_ep_name()
GPU_PROVIDERS = CUDA, TENSORRT = "CUDAExecutionProvider", "TensorrtExecutionProvider"

Session = onnxruntime.InferenceSession
plain_init, plain_set_providers = Session.__init__, Session.set_providers
plain_get_providers = Session.get_providers
settings = _settings.inherited()
assert settings is not None
registering = threading.Lock()


def device_ids() -> dict[str, str]:
    """By label. This starts CUDA, so it waits for the first session."""

    def listed() -> dict[str, str]:
        ours = (device for device in onnxruntime.get_ep_devices() if device.ep_name == NAME)
        return {device.ep_metadata["device"]: device.ep_metadata["device_id"] for device in ours}

    with registering:
        if not listed():
            onnxruntime.register_execution_provider_library(__package__, ort.get_library_path())
        return listed()


def with_reprise(providers: Any, provider_options: Any, record: Record) -> list[tuple[str, Any]]:
    assert settings is not None
    if provider_options is not None and providers is not None:
        providers = list(zip(providers, provider_options, strict=True))
    named = dict((entry, {}) if isinstance(entry, str) else entry for entry in providers or [])
    cuda: dict[str, Any] = next(filter(None, map(named.get, GPU_PROVIDERS)), {})
    label = settings.device
    if label in {"auto", "cuda"}:
        label = f"cuda:{cuda.get('device_id', 0)}"
    if label not in (ids := device_ids()):
        raise RuntimeError(f"this process has no device {label}")
    options = settings.options | {"device_id": ids[label], "report": str(record.provider_report)}
    if "user_compute_stream" in cuda:
        options["user_compute_stream"] = str(int(str(cuda["user_compute_stream"]), 0))
    return [(NAME, options | named.pop(NAME, {})), *named.items()]


def open_as_best(opener: Callable[..., None], providers: list[tuple[str, Any]]) -> None:
    """onnxruntime-gpu lists TensorRT even where it is missing, and then falls back to CUDA."""
    try:
        opener(providers)
    except Exception:
        if TENSORRT not in dict(providers):
            raise
        fallback: dict[str, Any] = dict(
            (CUDA, {}) if entry[0] == TENSORRT else entry for entry in providers
        )
        opener(list(fallback.items()))


class Accelerated:
    """What a session needs in order to be made again without Reprise."""

    def __init__(self, model: Any, session_options: Any, keywords: dict[str, Any]) -> None:
        self.model = model if isinstance(model, bytes) else os.path.abspath(model)
        self.session_options, self.keywords = session_options, keywords

    def open(self, opener: Callable[..., None], providers: Any, provider_options: Any) -> bool:
        """Calls `opener` with Reprise in front. Returns whether that has worked."""
        assert settings is not None
        name = self.model if isinstance(self.model, str) else f"{len(self.model)} bytes in memory"
        self.record = Record.begin(name, settings.folder)
        self.providers = providers, provider_options
        self.process = os.getpid()
        self.to_compare = 0
        vars(self).pop("plain", None)
        try:
            open_as_best(opener, with_reprise(providers, provider_options, self.record))
        except Exception as error:
            self.record.update(failure=str(error))
            return False
        if self.record.provider_report.exists():
            self.record.update(**json.loads(self.record.provider_report.read_text()))
        else:
            self.record.update(failure=f"version {onnxruntime.__version__} offered Reprise no node")
        if self.record.draws_random_numbers:
            self.record.update(not_comparable="it draws random numbers")
        elif settings.compare and self.record.groups:
            self.to_compare = COMPARED_REQUESTS
        return True

    @functools.cached_property
    def plain(self) -> Any:
        session = Session.__new__(Session)
        plain_init(session, self.model, self.session_options, *self.providers, **self.keywords)
        return session

    def run(self, method: Callable[..., Any], session: Any, *args: Any, **keywords: Any) -> Any:
        if self.process != os.getpid() and self.record.device != "cpu":
            assert settings is not None
            self.process, self.record = (
                os.getpid(),
                Record.begin(self.record.model, settings.folder),
            )
            self.record.update(failure="a GPU's session does not survive fork()")
        if not self.record.failure:
            try:
                outputs = method(session, *args, **keywords)
            except EPFail as error:
                self.record.update(failure=f"from one request on: {error}")
            else:
                if self.to_compare > 0:
                    self.compare(outputs, lambda on: method(on, *args, **keywords), session)
                return outputs
        return method(self.plain, *args, **keywords)

    def compare(self, outputs: Any, run_on: Callable[[Any], Any], session: Any) -> None:
        self.to_compare -= 1
        try:
            error = _compare.error(outputs, run_on(self.plain))
            ours = _compare.seconds(lambda: run_on(session))
            theirs = _compare.seconds(lambda: run_on(self.plain))
            self.record.update(comparisons=[*self.record.comparisons, (error, ours, theirs)])
        except Exception as failure:
            self.to_compare = 0
            self.record.update(not_comparable=f"ONNX Runtime alone fails: {failure}")
        if self.to_compare <= 0:
            vars(self).pop("plain", None)


@functools.wraps(plain_init)
def init(
    self: Any,
    path_or_bytes: Any,
    sess_options: Any = None,
    providers: Any = None,
    provider_options: Any = None,
    **keywords: Any,
) -> None:
    # ONNX Runtime's own fallback prints to stdout, and forgets the program's providers.
    quietly = keywords | {"enable_fallback": False}
    opener = functools.partial(plain_init, self, path_or_bytes, sess_options, **quietly)
    if isinstance(path_or_bytes, str | bytes | os.PathLike):
        self._reprise = Accelerated(path_or_bytes, sess_options, keywords)
        if self._reprise.open(opener, providers, provider_options):
            return
        del self._reprise
    plain_init(self, path_or_bytes, sess_options, providers, provider_options, **keywords)


@functools.wraps(plain_set_providers)
def set_providers(self: Any, providers: Any = None, provider_options: Any = None) -> None:
    if state := vars(self).get("_reprise"):
        if state.open(functools.partial(plain_set_providers, self), providers, provider_options):
            return
        del self._reprise
    plain_set_providers(self, providers, provider_options)


@functools.wraps(plain_get_providers)
def get_providers(self: Any) -> list[str]:
    names: list[str] = plain_get_providers(self)
    # Programs such as Optimum put their tensors on the GPU only if the first name tells them to.
    if "_reprise" in vars(self) and names[1:] and names[1] in GPU_PROVIDERS:
        return [names[1], names[0], *names[2:]]
    return names


def watched(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def run(self: Any, *args: Any, **keywords: Any) -> Any:
        if state := vars(self).get("_reprise"):
            return state.run(method, self, *args, **keywords)
        return method(self, *args, **keywords)

    return run


def noted(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def io_binding(self: Any) -> Any:
        if (state := vars(self).get("_reprise")) and state.to_compare > 0:
            state.record.update(not_comparable="its requests use IO binding")
        return method(self)

    return io_binding


Session.__init__ = init
Session.set_providers = set_providers
Session.get_providers = get_providers
Session.run = watched(Session.run)
Session.run_with_ort_values = watched(Session.run_with_ort_values)
Session.io_binding = noted(Session.io_binding)
