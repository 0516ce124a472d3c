"""What a TextGenerator gives: text, with what it took and why it ended."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from .generation import Finish, TokenSequence

ReplyFinish = Finish | Literal["stop_string", "end_of_json", "tool_calls"]


class Logprob(NamedTuple):
    """Of the model's own distribution, before any setting or rule. `top` are the likeliest."""

    token: int
    text: str
    logprob: float
    top: tuple[Logprob, ...] = ()


class Reply(str):
    """`tool_calls` have OpenAI's form. `finish` is None while the reply is still growing."""

    prompt_tokens: int
    new_tokens: int
    finish: ReplyFinish | None
    logprobs: list[Logprob]
    tool_calls: list[dict[str, Any]]

    @property
    def message(self) -> dict[str, Any]:
        """To append to a list of messages."""
        calls = {"tool_calls": self.tool_calls} if self.tool_calls else {}
        return {"role": "assistant", "content": str(self), **calls}


@dataclass(eq=False)
class _Progress:
    """The thread that generates writes this. Any thread may read it, or cancel."""

    before_waiting: Callable[[], None] | None = None  # for more tokens
    new_tokens: int = 0
    first_token_time: float | None = None
    finish: ReplyFinish | None = None
    logprobs: list[Logprob] = field(default_factory=list)
    tool_calls: list[dict[str, Any]] = field(default_factory=list)
    sequence: TokenSequence | None = None
    is_cancelled: bool = False

    def cancel(self) -> None:
        self.is_cancelled = True
        if (sequence := self.sequence) is not None:
            sequence.cancel()


class ReplyStream(Iterator[str]):
    """Pieces of whole characters, as they come. Closing or dropping it cancels the generation."""

    def __init__(
        self, pieces: Generator[str, None, None], prompt_tokens: int, progress: _Progress
    ) -> None:
        self._pieces = pieces
        self._prompt_tokens = prompt_tokens
        self._progress = progress
        self._read: list[str] = []

    def __next__(self) -> str:
        self._read.append(next(self._pieces))
        return self._read[-1]

    def close(self) -> None:
        self._pieces.close()

    @property
    def reply(self) -> Reply:
        """What has been read so far."""
        reply = Reply("".join(self._read))
        reply.prompt_tokens = self._prompt_tokens
        reply.new_tokens = self._progress.new_tokens
        reply.finish = self._progress.finish
        reply.logprobs = list(self._progress.logprobs)
        reply.tool_calls = list(self._progress.tool_calls)
        return reply

    def _whole(self) -> Reply:
        try:
            self._read += self._pieces
        finally:
            self.close()
        return self.reply
