import functools
import json

import onnxruntime
import pytest

from cli.support import parse
from engine.conftest import device, kernel_cache  # noqa: F401
from python.conftest import scratch_folder  # noqa: F401
from safety.conftest import python  # noqa: F401
from safety.fake_cuda import fake, fake_library  # noqa: F401

from .support import NAME


@functools.cache
def ep_devices():
    from reprise import ort

    onnxruntime.register_execution_provider_library("reprise", ort.get_library_path())
    ours = (entry for entry in onnxruntime.get_ep_devices() if entry.ep_name == NAME)
    return {entry.ep_metadata["device"]: entry for entry in ours}


@pytest.fixture
def session(device, tmp_path):  # noqa: F811
    """Opens a path, a model or a graph's text with the provider. `.report` is the provider's."""

    def session(model, settings=None, **options):
        if isinstance(model, str):
            model = parse(model)
        report = tmp_path / "report.json"
        report.unlink(missing_ok=True)
        settings = settings or onnxruntime.SessionOptions()
        settings.log_severity_level = 4
        chosen = ep_devices()["cpu" if device == "cpu" else "cuda:0"]
        texts = {key: str(value) for key, value in (options | {"report": report}).items()}
        settings.add_provider_for_devices([chosen], texts)
        source = model.SerializeToString() if hasattr(model, "graph") else model
        made = onnxruntime.InferenceSession(source, settings, enable_fallback=False)
        made.report = json.loads(report.read_text()) if report.exists() else None
        return made

    return session
