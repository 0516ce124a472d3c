"""Finds a model's files, on disk or on the Hugging Face Hub."""

import importlib
import json
import os
import posixpath
import re
from collections.abc import Collection, Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from types import ModuleType
from typing import Any

from ._hub import Repository, beside
from .errors import FileError, InvalidArgumentError, InvalidModelError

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


def require_no_revision(revision: str | None) -> None:
    if revision is not None:
        raise InvalidArgumentError("only a Hub id has revisions, and this source is not one")


def repository_for(source: Source, revision: str | None) -> Repository | None:
    """None unless the source is a Hub id."""
    if is_hub_id(source):
        return Repository(import_extra("huggingface_hub", "hub"), str(source), revision)
    require_no_revision(revision)
    return None


def _first_in(repository: Repository, files: Iterable[str]) -> str | None:
    return next((file for file in map(posixpath.normpath, files) if file in repository.files), None)


def _model_names(file: str | None) -> list[str]:
    return [file] if file is not None else [f"{folder}model.onnx" for folder in _FOLDERS]


def _model_in(repository: Repository, file: str | None) -> str:
    return _first_in(repository, _model_names(file)) or _model_names(file)[0]


def find_model(source: Source, file: str | None = None, revision: str | None = None) -> Path:
    """`file` is a path inside a folder or a repository."""
    names = _model_names(file)
    if repository := repository_for(source, revision):
        return repository.fetch_model(_model_in(repository, file))
    if file is None and not os.path.isdir(source):
        return Path(source)
    for name in names:
        if Path(source, name).is_file():
            return Path(source, name)
    raise FileError(f"'{source}' has no {' or '.join(names)}")


def read_json(path: Path, kind: type = dict) -> Any:
    """A file of settings that is not there is empty."""
    if not path.exists():
        return kind()
    try:
        value = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InvalidModelError(f"{path} is not JSON: {error}") from None
    if not isinstance(value, kind):
        raise InvalidModelError(f"{path} is not a JSON {'object' if kind is dict else 'list'}")
    return value


def settings_folder(model: Path) -> Path:
    """Where the tokenizer is. On the Hub, a model is in onnx/ and its tokenizer above that."""
    folder = (model if model.is_dir() else model.parent).absolute()
    is_above = folder.name == "onnx" and not (folder / "tokenizer.json").is_file()
    return folder.parent if is_above else folder


def _fetch_settings(repository: Repository, homes: Collection[str], forms: list[str]) -> None:
    for file in repository.files:
        name = posixpath.basename(file)
        if beside(file, ".") in homes and any(fnmatchcase(name, form) for form in forms):
            repository.fetch(file)


def find_encoder(source: Source, file: str | None = None, revision: str | None = None) -> Path:
    """As find_model. From the Hub it also brings the tokenizer and sentence-transformers' files."""
    repository = repository_for(source, revision)
    if repository is None:
        return find_model(source, file)
    model = _model_in(repository, file)
    path = repository.fetch_model(model)
    homes = {beside(model, ".")}
    if path.parent.name == "onnx":
        homes.add(beside(model, ".."))
    _fetch_settings(repository, homes, [*_SETTINGS, "modules.json", "config_sentence_*.json"])
    # Modules are saved in folders such as 1_Pooling and 2_Dense.
    folders = {beside(other, ".") for other in repository.files}
    modules = {f for f in folders if beside(f, ".") in homes and re.search(r"\b\d+_\w+$", f)}
    _fetch_settings(repository, modules, ["config.json"])
    _fetch_settings(repository, {f for f in modules if f.endswith("_Dense")}, ["model.safetensors"])
    return path


def _companions(repository: Repository, decoder: str) -> Iterator[str]:
    """Optimum's encoder, embedding and first step, in the decoder's precision if there is one."""
    pattern = r"decoder_(model_merged|with_past_model|model)(.*)"
    if match := re.fullmatch(pattern, posixpath.basename(decoder)):
        first_step = ["decoder_model"] if match[1] == "with_past_model" else []
        for stem in ["encoder_model", "embed_tokens", *first_step]:
            names = [beside(decoder, stem + ending) for ending in (match[2], ".onnx")]
            if found := _first_in(repository, names):
                yield found


def _genai_models(repository: Repository, folder: str) -> tuple[list[str], list[str]]:
    """The decoder's files, and the others, that the folder's genai_config.json names."""
    config = _first_in(repository, [posixpath.join(folder, "genai_config.json")])
    if config is None:
        return [], []

    def files_in(part: object) -> Iterator[str]:
        if isinstance(part, dict):
            if isinstance(name := part.get("filename"), str) and name:
                yield beside(config, name)
            part = list(part.values())
        for inner in part if isinstance(part, list) else ():
            yield from files_in(inner)

    contents = repository.fetch(config).read_bytes()
    try:
        parts = dict(json.loads(contents).get("model") or {})
    except (AttributeError, TypeError, ValueError, RecursionError) as error:
        raise InvalidModelError(f"cannot read {config} of '{repository.name}': {error}") from None
    return list(files_in(parts.pop("decoder", None))), list(files_in(parts))


def _places_in(folder: str) -> list[str]:
    return [posixpath.normpath(posixpath.join(folder, inner)) for inner in _FOLDERS]


def _decoder_in(repository: Repository, folder: str) -> str:
    """The one that the library takes from such a folder on disk."""
    usual = _genai_models(repository, folder)[0]
    usual += [f"{place}/{stem}.onnx" for place in _places_in(folder) for stem in _DECODERS]
    return _first_in(repository, usual) or posixpath.normpath(usual[0])


def find_decoder(source: Source, file: str | None = None, revision: str | None = None) -> Path:
    """A file or a folder, as rp_generator_load takes it. Only one decoder is downloaded."""
    repository = repository_for(source, revision)
    if repository is None:
        return Path(source, file or "")
    given = posixpath.normpath(file or "")
    is_file = given in repository.files or given.endswith(".onnx")
    decoder = given if is_file else _decoder_in(repository, given)
    path = repository.fetch_model(decoder)

    # The settings and the tokenizer are in the model's folder, or above one named onnx.
    folder = beside(decoder, ".") if is_file else given
    homes = {folder, beside(decoder, ".")}
    if posixpath.basename(folder) == "onnx":
        homes.add(beside(folder, "."))
    _fetch_settings(repository, homes, _SETTINGS)
    models = set(_companions(repository, decoder))
    for home in homes:
        decoders, others = _genai_models(repository, home)
        models.update(others, decoders if decoder in decoders else ())
    for other in models - {decoder}:
        repository.fetch_model(other)
    # Only its folder leads to the settings of a decoder that genai_config.json puts elsewhere.
    snapshot = path.parents[decoder.count("/")]
    return path if is_file or beside(decoder, ".") in _places_in(given) else snapshot / given
