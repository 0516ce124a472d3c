"""Where the execution provider for ONNX Runtime is. docs/onnxruntime.md is the guide."""

from pathlib import Path

from . import _core

_LIBRARY = "libreprise_ort_provider.so"


def get_library_path() -> str:
    """For `onnxruntime.register_execution_provider_library`."""
    path = Path(_core.__file__).with_name(_LIBRARY)
    if not path.exists():
        raise FileNotFoundError(
            f"this build of Reprise has no {_LIBRARY}: build it with ONNXRUNTIME_INCLUDE_DIR set "
            "to the folder of ONNX Runtime's headers"
        )
    return str(path)


def get_ep_name() -> str:
    return "RepriseExecutionProvider"


def get_ep_names() -> list[str]:
    return [get_ep_name()]
