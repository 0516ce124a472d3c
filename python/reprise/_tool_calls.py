"""Finds calls of tools in a reply: JSON objects that begin it, or that follow <tool_call>."""

import json
import re
import secrets
from collections.abc import Collection, Generator, Mapping, Sequence
from contextlib import closing
from typing import Any

from .errors import BadRequestError

Tool = Mapping[str, Any]
ToolCall = dict[str, Any]
Pieces = Generator[str, None, None]

_TAG = "<tool_call>"
_BETWEEN = re.compile(r"(?:\s|;|</?tool_call>)*")


def functions_of(tools: Sequence[Tool]) -> dict[str, Mapping[str, Any]]:
    """The schema of each one's arguments, by its name."""
    try:
        functions = [tool["function"] for tool in tools]
        return {one["name"]: one.get("parameters") or {"type": "object"} for one in functions}
    except (AttributeError, KeyError, TypeError):
        form = '{"type": "function", "function": {"name": ..., "parameters": ...}}'
        raise BadRequestError(f"a tool has the form {form}") from None


def tool_call(name: str, arguments: str) -> ToolCall:
    identity = secrets.token_hex(5)[:9]  # Mistral's templates refuse any other length
    return {"id": identity, "type": "function", "function": {"name": name, "arguments": arguments}}


def with_parsed_arguments(call: Mapping[str, Any]) -> ToolCall:
    """OpenAI's arguments are a string of JSON, where templates expect an object."""
    try:
        arguments = call["function"]["arguments"]
        if isinstance(arguments, str):
            arguments = json.loads(arguments or "{}")
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise BadRequestError(f"a tool call has no function.arguments in JSON: {error}") from None
    return {**call, "function": {**call["function"], "arguments": arguments}}


def _as_call(value: object, names: Collection[str]) -> ToolCall | None:
    match value:
        case {"name": str(name), "arguments": dict(arguments)} if name in names:
            return tool_call(name, json.dumps(arguments, ensure_ascii=False))
        case {"name": str(name), "parameters": dict(arguments)}:
            return _as_call({"name": name, "arguments": arguments}, names)
    return None


def _parse(text: str, names: Collection[str]) -> tuple[list[ToolCall], str]:
    """The calls that begin the text, and the rest of it."""
    calls: list[ToolCall] = []
    while True:
        bare = _BETWEEN.sub("", text, count=1)
        try:
            value, end = json.JSONDecoder().raw_decode(bare)
        except (ValueError, RecursionError):
            return calls, text if bare or not calls else ""
        found = [_as_call(one, names) for one in (value if isinstance(value, list) else [value])]
        if not found or None in found:
            return calls, text
        calls += filter(None, found)
        text = bare[end:].lstrip().removeprefix("</tool_call>")


def _where_calls_may_start(text: str) -> int:
    if text.lstrip()[:1] in ("", "{", "["):
        return 0
    if _TAG not in text:
        begun = next(size for size in range(len(_TAG), -1, -1) if text.endswith(_TAG[:size]))
        text = text[: len(text) - begun]
    return len(text.partition(_TAG)[0].rstrip())


def without_calls(pieces: Pieces, names: Collection[str], calls: list[ToolCall]) -> Pieces:
    """Moves the calls to `calls`. What only looked like one stays text."""
    text, sent = "", 0
    with closing(pieces):
        for piece in pieces:
            text += piece
            if (sure := _where_calls_may_start(text)) > sent:
                yield text[sent:sure]
                sent = sure
    found, rest = _parse(text[sent:], names)
    calls += found
    if rest:
        yield rest
