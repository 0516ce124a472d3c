"""Python runs this at the start of each process under reprise.accelerate.

It imports Reprise only once the program imports onnxruntime, so other processes pay nothing.
"""

import atexit
import contextlib
import json
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType


class AfterOnnxRuntime:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target) if name == "onnxruntime" else None
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_patch(module: ModuleType) -> None:
            execute(module)
            try:
                import_module("reprise.accelerate._sessions")
            except ImportError as error:  # such as in another environment's Python
                print(
                    f"reprise: process {os.getpid()} is not accelerated: {error}", file=sys.stderr
                )

        spec.loader.exec_module = execute_and_patch  # type: ignore[method-assign]
        return spec


if settings := os.environ.get("REPRISE_ACCELERATE"):
    sys.meta_path.insert(0, AfterOnnxRuntime)
    if json.loads(settings)["owner"] == os.getpid():
        atexit.register(lambda: import_module("reprise.accelerate._report").finish())

# This file hides the environment's own.
sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
this = sys.modules.pop(__name__)
with contextlib.suppress(ModuleNotFoundError):
    import_module(__name__)
sys.modules.setdefault(__name__, this)
