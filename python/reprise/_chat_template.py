"""A model's chat template, rendered in the dialect of Jinja that Hugging Face's models expect."""

import json
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, NoReturn

from ._sources import import_extra, read_json
from .errors import BadRequestError, InvalidModelError

Message = Mapping[str, Any]


def _require_own(file: Path) -> None:
    """Any text is a template, and a model can repeat its prompt, so a link could leak any file."""
    real, folder = file.resolve(), file.parent.resolve()
    # The Hugging Face cache keeps blobs for each repository, and some for all of them.
    repositories = [above.parent for above in folder.parents if above.name == "snapshots"]
    homes = [folder, *(home / "blobs" for own in repositories for home in (own, own.parent))]
    if real.name != file.name and not any(map(real.is_relative_to, homes)):
        raise InvalidModelError(f"{file} is not inside the model's folder: a link leads to {real}")


def _source_in(folder: Path) -> str:
    if (file := folder / "chat_template.jinja").exists():
        _require_own(file)
        return file.read_text(encoding="utf-8-sig")
    source = (read_json(folder / "chat_template.json") | _settings_in(folder)).get("chat_template")
    if isinstance(source, list):
        source = {entry["name"]: entry["template"] for entry in source}.get("default")
    if not isinstance(source, str):
        raise InvalidModelError(
            f"there is no chat template in {folder}; add a chat_template.jinja, or give "
            "TextGenerator.chat a `template`"
        )
    return source


def _refuse(message: str) -> NoReturn:
    raise BadRequestError(f"the chat template refuses these messages: {message}")


def _to_json(value: Any, ensure_ascii: bool = False, **layout: Any) -> str:
    """Jinja's own filter escapes for HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **layout)


def _settings_in(folder: Path) -> dict[str, Any]:
    older = read_json(folder / "special_tokens_map.json")
    return dict(older | read_json(folder / "tokenizer_config.json"))


def special_tokens_in(folder: Path) -> dict[str, str]:
    return {
        key: value["content"] if isinstance(value, dict) else value
        for key, value in _settings_in(folder).items()
        if key.endswith("_token") and isinstance(value, str | dict)
    }


class ChatTemplate:
    def __init__(self, folder: Path, source: str | None = None) -> None:
        self._special_tokens = special_tokens_in(folder)
        # A template comes with a download, so it gets no way into Python.
        environment = import_extra("jinja2.sandbox", "text").ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.filters["tojson"] = _to_json
        environment.globals["raise_exception"] = _refuse
        environment.globals["strftime_now"] = lambda layout: datetime.now().strftime(layout)
        # This block only marks text for training.
        source = re.sub(
            r"(\{%[-+]?\s*)(end)?generation(?=\s*[-+]?%\})",
            lambda match: match[1] + ("endif" if match[2] else "if true"),
            _source_in(folder) if source is None else source,
        )
        try:
            self._template = environment.from_string(source)
        except import_extra("jinja2", "text").TemplateSyntaxError as error:
            raise InvalidModelError(f"line {error.lineno} of the chat template: {error}") from None

    def render(self, messages: Sequence[Message], /, **variables: Any) -> str:
        """The text that the assistant's next message continues."""
        usual = {"add_generation_prompt": True, "tools": None, "documents": None}
        context = self._special_tokens | usual | variables
        try:
            return str(self._template.render(context, messages=messages))
        except (import_extra("jinja2", "text").TemplateError, TypeError) as error:
            _refuse(str(error))
