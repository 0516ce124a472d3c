"""What a program and its workers share, through their environment."""

import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

from .. import ort
from ..errors import InvalidArgumentError, InvalidModelError
from ..model import Model

VARIABLE = "REPRISE_ACCELERATE"  # _startup/sitecustomize.py reads it too


@dataclass(frozen=True)
class Settings:
    device: str
    compare: bool
    options: dict[str, str]
    folder: str  # with a record of each session
    owner: int  # the process that reports


def inherited() -> Settings | None:
    text = os.environ.get(VARIABLE)
    return Settings(**json.loads(text)) if text else None


def say(message: str) -> None:
    print(f"reprise: {message}", file=sys.stderr)


def _gpu_count() -> int:
    # A process that has started CUDA cannot give it to the workers that it forks.
    script = "import reprise; print(reprise.gpu_count())"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    return int(subprocess.check_output([sys.executable, "-c", script], env=environment))


def publish(device: str, compare: bool, options: Mapping[str, str | int]) -> bool:
    """Puts the settings into the environment, unless there is no GPU for `auto`."""
    chosen = re.fullmatch(r"auto|cpu|cuda(?::(\d+))?", device)
    if not chosen:
        raise InvalidArgumentError(f"a device is auto, cpu, cuda or cuda:N, not {device!r}")
    with contextlib.suppress(InvalidModelError):  # the options are checked before the file
        Model(b"", "cpu", **options)  # type: ignore[arg-type]
    ort.get_library_path()
    if device != "cpu" and _gpu_count() <= int(chosen[1] or 0):
        gpu = device if chosen[1] else "GPU"
        say(f"there is no {gpu}, so nothing is changed; --device cpu runs Reprise on the CPU")
        return False
    texts = {key: str(value) for key, value in options.items()}
    settings = Settings(device, compare, texts, tempfile.mkdtemp(prefix="reprise-"), os.getpid())
    os.environ[VARIABLE] = json.dumps(asdict(settings))
    paths = [str(Path(__file__).with_name("_startup")), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    return True
