"""One commit of a repository on the Hugging Face Hub."""

import json
import os
import posixpath
from pathlib import Path
from types import ModuleType
from typing import Any

from . import _core
from .errors import FileError


class Repository:
    """Where the Hub is out of reach, it holds what the cache does."""

    def __init__(self, hub: ModuleType, name: str, revision: str | None) -> None:
        self._hub = hub
        self.name = name
        self._is_offline = False
        try:
            self.commit: str = self._hub.resolve_revision(name, revision=revision).resolved
            # With no network, list_repo_files would go on trying for 20 seconds.
            about = self._hub.model_info(name, revision=self.commit)
            self.files: list[str] = [file.rfilename for file in about.siblings]
        except Exception as error:  # each HTTP library has its own
            try:
                self._open_cache(revision)
            except (OSError, ValueError):
                raise FileError(f"'{name}' is not a path, and the Hub says: {error}") from error

    def _open_cache(self, revision: str | None) -> None:
        cached: dict[str, Any] = {"local_files_only": True, "allow_patterns": []}
        folder = Path(self._hub.snapshot_download(self.name, revision=revision, **cached))
        self._is_offline = True
        self.commit = folder.name
        self.files = [str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()]

    def fetch(self, file: str) -> Path:
        if file not in self.files:
            raise self.lacks(file)
        try:
            return Path(self._hub.hf_hub_download(self.name, file, revision=self.commit))
        except Exception as error:
            raise FileError(f"cannot fetch {file} of '{self.name}': {error}") from error

    def fetch_model(self, file: str) -> Path:
        """An ONNX file, with the external data that it names."""
        path = self.fetch(file)
        for location in json.loads(_core.external_files_json(os.fsencode(path))):
            self.fetch(beside(file, location))
        return path

    def lacks(self, file: str) -> FileError:
        place = f"'{self.name}'"
        if self._is_offline:
            place = f"the Hub is out of reach, and the cache of {place}"
        others = ", ".join(file for file in self.files if file.endswith(".onnx")) or "no ONNX file"
        return FileError(f"{place} has no {file}; it has {others}")


def beside(file: str, name: str) -> str:
    """The path in a repository of what `file` calls `name`."""
    return posixpath.normpath(posixpath.join(posixpath.dirname(file), name))
