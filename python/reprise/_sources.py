"""Finds a model's files, on disk or on the Hugging Face Hub."""

import glob
import importlib
import os
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from types import ModuleType

from .errors import FileError

Source = str | os.PathLike[str]

_FOLDERS = ["", "onnx/"]
_SETTINGS = ["*config.json", "tokenizer.json", "special_tokens_map.json", "chat_template.*"]
# Optimum's names, in the library's order of preference.
_DECODERS = ["decoder_model_merged", "decoder_with_past_model", "model", "decoder_model"]


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{error}; it comes with: pip install 'reprise-runtime[{extra}]'", name=error.name
        ) from None


def is_hub_id(source: Source) -> bool:
    """What looks like a mistyped path is not sent anywhere."""
    return (
        isinstance(source, str)
        and re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", source) is not None
        and not source.endswith(".onnx")
        and not os.path.exists(os.path.dirname(source))
    )


class _Repository:
    """Where the Hub is out of reach, it holds what the cache does."""

    def __init__(self, name: str) -> None:
        self._hub = import_extra("huggingface_hub", "hub")
        self._name = name
        try:
            self.files: list[str] = self._hub.list_repo_files(name)
        except Exception as error:  # each HTTP library has its own
            self.files = self._cached_files()
            if not self.files:
                raise FileError(f"'{name}' is not a path, and the Hub says: {error}") from error

    def _cached_files(self) -> list[str]:
        try:
            cached = {"local_files_only": True, "allow_patterns": []}
            folder = Path(self._hub.snapshot_download(self._name, **cached))
        except (OSError, ValueError):
            return []
        return [str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()]

    def first_of(self, files: Sequence[str]) -> str:
        for file in files:
            if file in self.files:
                return file
        others = ", ".join(file for file in self.files if file.endswith(".onnx")) or "no ONNX file"
        raise FileError(f"'{self._name}' has no {files[0]}; it has {others}")

    def fetch(self, file: str, patterns: Sequence[str] = ()) -> Path:
        for other in self.files:
            if other != file and any(fnmatchcase(other, p) for p in [_with_data(file), *patterns]):
                self._hub.hf_hub_download(self._name, other)
        return Path(self._hub.hf_hub_download(self._name, file))


def _with_data(file: str) -> str:
    """Exporters name external data after its file: model.onnx_data, model.onnx.data."""
    return glob.escape(file) + "*"


def _companions(file: str) -> list[str]:
    """A decoder's encoder and its file for the first step, in the same precision."""
    match = re.fullmatch(r"(.*)decoder_(model_merged|with_past_model|model)(.*)", file)
    if match is None:
        return []
    stems = ["encoder_model", *(["decoder_model"] if match[2] == "with_past_model" else [])]
    return [f"{match[1]}{stem}{match[3]}" for stem in stems]


def find_model(source: Source, file: str | None = None) -> Path:
    """`file` is a path inside a folder or a repository."""
    names = [file] if file is not None else [f"{folder}model.onnx" for folder in _FOLDERS]
    if is_hub_id(source):
        repository = _Repository(str(source))
        return repository.fetch(repository.first_of(names))
    if file is None and not os.path.isdir(source):
        return Path(source)
    for name in names:
        if Path(source, name).is_file():
            return Path(source, name)
    raise FileError(f"'{source}' has no {' or '.join(names)}")


def find_decoder(source: Source, file: str | None = None) -> Path:
    """A file or a folder, as rp_generator_load takes it. Only one decoder is downloaded."""
    if not is_hub_id(source):
        return Path(source, file or "")
    usual = [f"{folder}{stem}.onnx" for folder in _FOLDERS for stem in _DECODERS]
    repository = _Repository(str(source))
    name = repository.first_of([file] if file is not None else usual)
    return repository.fetch(name, [*_SETTINGS, *map(_with_data, _companions(name))])
