"""A choice of a completion or of a chat's, whole or as a chunk, in OpenAI's form."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from ..reply import Logprob, Reply
from .sequences import Delta

Json = dict[str, Any]

_REASONS = {"max_new_tokens": "length", "max_length": "length", "tool_calls": "tool_calls"}
_IMPOSSIBLE = -9999.0  # OpenAI's stand-in for minus infinity


def _finish_reason(reply: Reply | None) -> str | None:
    return None if reply is None else _REASONS.get(str(reply.finish), "stop")


def _number(entry: Logprob) -> float:
    return max(entry.logprob, _IMPOSSIBLE)


class TextChoices:
    id_prefix, whole_object, chunk_object = "cmpl", "text_completion", "text_completion"

    def __init__(self, has_logprobs: bool) -> None:
        self._has_logprobs = has_logprobs
        self._offsets: dict[int, int] = {}

    def chunk(self, delta: Delta) -> Json:
        return {
            "index": delta.choice,
            "text": delta.text,
            "logprobs": self._logprobs(delta.choice, delta.logprobs),
            "finish_reason": _finish_reason(delta.reply),
        }

    def whole(self, choice: int, reply: Reply) -> Json:
        return self.chunk(Delta(choice, str(reply), reply.logprobs, reply))

    def _logprobs(self, choice: int, entries: Sequence[Logprob]) -> Json | None:
        if not self._has_logprobs:
            return None
        lengths = (len(entry.text) for entry in entries)
        *offsets, self._offsets[choice] = accumulate(lengths, initial=self._offsets.get(choice, 0))
        return {
            "tokens": [entry.text for entry in entries],
            "token_logprobs": list(map(_number, entries)),
            "top_logprobs": [_by_text(entry) for entry in entries],
            "text_offset": offsets,
        }


def _by_text(entry: Logprob) -> dict[str, float]:
    """Of tokens that read alike, the likeliest stays."""
    numbers: dict[str, float] = {}
    for one in (*entry.top, entry):
        numbers.setdefault(one.text, _number(one))
    return numbers


def _token(entry: Logprob) -> Json:
    is_whole = "\N{REPLACEMENT CHARACTER}" not in entry.text
    spelled = list(entry.text.encode()) if is_whole else None
    return {"token": entry.text, "logprob": _number(entry), "bytes": spelled}


class ChatChoices:
    id_prefix, whole_object, chunk_object = "chatcmpl", "chat.completion", "chat.completion.chunk"

    def __init__(self, has_logprobs: bool) -> None:
        self._has_logprobs = has_logprobs
        self._begun: set[int] = set()

    def chunk(self, delta: Delta) -> Json:
        gained: Json = {} if delta.choice in self._begun else {"role": "assistant"}
        self._begun.add(delta.choice)
        calls = [] if delta.reply is None else delta.reply.tool_calls
        if delta.text or not calls:
            gained["content"] = delta.text
        if calls:
            gained["tool_calls"] = [{"index": at, **call} for at, call in enumerate(calls)]
        return {"delta": gained} | self._about(delta.choice, delta.logprobs, delta.reply)

    def whole(self, choice: int, reply: Reply) -> Json:
        message = reply.message | ({"content": None} if reply.tool_calls and not reply else {})
        return {"message": message} | self._about(choice, reply.logprobs, reply)

    def _about(self, choice: int, entries: Sequence[Logprob], reply: Reply | None) -> Json:
        content = [_token(one) | {"top_logprobs": list(map(_token, one.top))} for one in entries]
        return {
            "index": choice,
            "logprobs": {"content": content} if self._has_logprobs else None,
            "finish_reason": _finish_reason(reply),
        }
