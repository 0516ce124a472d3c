"""Finds out what kind of model a source holds, and loads it."""

import logging
import re
from pathlib import Path
from typing import Any

from .._sources import find_encoder, read_json, settings_folder
from ..encoder import TextEncoder
from ..errors import (
    BadRequestError,
    FileError,
    InvalidArgumentError,
    InvalidModelError,
    UnsupportedError,
)
from ..model import Model
from ..text import TextGenerator
from .completions import Completions
from .embeddings import Embeddings
from .settings import Settings

# The service of the model's /v1 routes, or why it has none.
Text = Completions | Embeddings | str


def _is_decoder(model: Model, folder: Path) -> bool:
    """One with no KV cache looks like a masked language model, but for its configuration."""
    inputs = " ".join(value.name for value in model.inputs)
    architectures = str(read_json(folder / "config.json").get("architectures"))
    return any(value.name == "logits" for value in model.outputs) and bool(
        re.search("past|cache|encoder_hidden_states", inputs)
        or re.search("ForCausalLM|LMHeadModel", architectures)
    )


def _completions(settings: Settings, device: str) -> tuple[Model, Completions]:
    rows = settings.limits.batch_rows
    options = {**({} if rows is None else {"max_sequences": rows}), **settings.options}
    text = TextGenerator(
        settings.source, device, file=settings.file, revision=settings.revision, **options
    )
    most = _number(options["max_sequences"]) if "max_sequences" in options else None
    return text.generator.decoder, Completions(settings, text, most)


def _embeddings(settings: Settings, path: Path, device: str) -> Embeddings:
    options: dict[str, Any] = dict(settings.options)
    if "max_length" in options:
        options["max_length"] = _number(options["max_length"])
    return Embeddings(settings, TextEncoder(path, device, **options))


def _number(option: int | str | list[str]) -> int:
    """The library has checked it, and takes the last of several."""
    return int(option[-1] if isinstance(option, list) else option)


def load(settings: Settings, device: str) -> tuple[Model, Text]:
    """The Model serves /v2 as its file is written. Its weights reach the device only if it runs."""
    try:
        path = find_encoder(settings.source, settings.file, settings.revision)
    except FileError as missing:  # a decoder's file may have other names
        try:
            return _completions(settings, device)
        except FileError as error:
            raise FileError(f"{missing}. As a decoder: {error}") from None
    model = Model(path, device, **settings.options)
    folder = settings_folder(path)
    if not (folder / "tokenizer.json").is_file():
        return model, "it has no tokenizer.json"
    try:
        if _is_decoder(model, folder):
            return model, _completions(settings, device)[1]
        return model, _embeddings(settings, path, device)
    except (BadRequestError, InvalidArgumentError, InvalidModelError, UnsupportedError) as error:
        logging.getLogger(__package__).warning("the model takes only tensors: %s", error)
        return model, str(error)
