"""Compiles JSON schemas with llguidance, whose matchers say which tokens may come next."""

import json
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from ._prompts import Prompts
from ._sources import import_extra
from .errors import BadRequestError, UnsupportedError
from .reply import ReplyFinish

Schema = Mapping[str, Any]

# With free whitespace, a small model may write nothing else.
_LAYOUT = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


def _rule(schema: Schema) -> str:
    if not isinstance(schema, Mapping):
        raise TypeError(f"a JSON schema is a dict, not {type(schema).__name__}")
    return "%json " + json.dumps({**schema, "x-guidance": _LAYOUT})


class Grammars:
    def __init__(self, tokenizer: Path, vocabulary_size: int, prompts: Prompts) -> None:
        self._file = tokenizer
        self._prompts = prompts
        self._vocabulary_size = vocabulary_size

    @cached_property
    def _tokenizer(self) -> Any:
        text = self._file.read_text(encoding="utf-8")
        # Left to guess the end of the text, llguidance may take a token that is text.
        size, end = self._vocabulary_size, self._prompts.end_of_turn
        if end is None:
            raise UnsupportedError("a JSON schema needs an eos_token in tokenizer_config.json")
        try:
            return import_extra("llguidance", "text").LLTokenizer(text, size, end)
        except ValueError as error:
            raise UnsupportedError(f"llguidance cannot use this tokenizer: {error}") from None

    def for_value(self, schema: Schema) -> Any:
        return self._matcher(f"start: {_rule(schema)}")

    def for_a_call(self, functions: Mapping[str, Schema]) -> Any:
        """Each schema is a rule of its own, so that its references keep their root."""
        heads = (f'{{"name": {json.dumps(name)}, "arguments": ' for name in functions)
        calls = " | ".join(f'{json.dumps(head)} f{at} "}}"' for at, head in enumerate(heads))
        rules = (f"f{at}: {_rule(schema)}" for at, schema in enumerate(functions.values()))
        return self._matcher("\n".join([f"start: {calls}", *rules]))

    def _matcher(self, lark: str) -> Any:
        matcher = import_extra("llguidance", "text").LLMatcher(self._tokenizer, lark, log_level=0)
        _require_no_error(matcher)
        return matcher


class Follower:
    """One reply's way through a grammar. It calls `stop` once nothing more may come."""

    def __init__(self, matcher: Any, stop: Callable[[], None]) -> None:
        self._matcher = matcher.deep_copy()
        self._stop = stop
        self._count = 0
        self._was_forced = False

    def allowed_tokens(self, new: list[int]) -> bytes:
        self._catch_up(new)
        if self._matcher.is_stopped():
            self._stop()
        bits = self._matcher.compute_bitmask()
        _require_no_error(self._matcher)
        return bytes(bits)

    def finish(self, new: list[int], own: ReplyFinish | None) -> ReplyFinish | None:
        """Why the reply ended, given why its generation did."""
        self._catch_up(new)
        if own == "stop_token":
            is_cut = self._was_forced and not self._matcher.is_accepting()
            return "max_new_tokens" if is_cut else own
        return "end_of_json" if self._matcher.is_stopped() else own

    def _catch_up(self, new: list[int]) -> None:
        """A start or an end that the model's rules force comes whatever the mask says."""
        for token in new[self._count :]:
            self._was_forced = not self._matcher.try_consume_tokens([token])
        self._count = len(new)
        _require_no_error(self._matcher)


def _require_no_error(matcher: Any) -> None:
    if matcher.is_error():
        cause = matcher.get_error().splitlines()[0]
        raise BadRequestError(f"the JSON schema cannot be followed: {cause}")
