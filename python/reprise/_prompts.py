"""Turns a prompt, or messages and tools, into token ids."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any

from ._chat_template import ChatTemplate, Message, special_tokens_in
from ._special_tokens import SpecialTokens
from ._tokenizer import MOST_CHARACTERS_PER_TOKEN, require_text
from ._tool_calls import Tool, ToolCall, tool_call, with_parsed_arguments, without_calls
from .errors import BadRequestError, UnsupportedError


def shared_length(one: Sequence[Any], other: Sequence[Any]) -> int:
    """Of the start that they have in common."""
    return len(list(takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False))))


def _for_template(message: Message) -> Message:
    if not isinstance(message, Mapping) or "role" not in message:
        raise TypeError(f"a message is a dict with a role and a content, not {message!r:.60}")
    if not message.get("tool_calls"):
        return message
    calls = list(map(with_parsed_arguments, message["tool_calls"]))
    return {**message, "content": message.get("content") or "", "tool_calls": calls}


class Prompts:
    def __init__(self, tokenizer: Any, folder: Path, max_length: int) -> None:
        self.folder = folder
        self._tokenizer = tokenizer
        self._most_characters = max_length * MOST_CHARACTERS_PER_TOKEN

    @cached_property
    def template(self) -> ChatTemplate:
        """The model's own."""
        return ChatTemplate(self.folder)

    @cached_property
    def _special_tokens(self) -> SpecialTokens:
        return SpecialTokens(self._tokenizer)

    def of_text(self, prompt: str) -> list[int]:
        """Special tokens count here, since the caller may have rendered a template."""
        require_text(prompt, "prompt")
        self._require_size(len(prompt))
        return list(self._tokenizer.encode(prompt).ids)

    def of_messages(
        self, template: ChatTemplate, messages: Sequence[Message], variables: Mapping[str, Any]
    ) -> list[int]:
        given = {"messages": list(map(_for_template, messages)), **variables}
        for key in given.keys() & {"messages", "tools", "documents"}:
            self._require_size(len(str(given[key])))
            given[key] = self._special_tokens.hide(given[key])
        shown = given.pop("messages")
        rendered = template.render(shown, **given)
        require_text(rendered, "message")
        for message in shown:
            for call in message.get("tool_calls") or ():
                if str(call["function"].get("name")) not in rendered:
                    raise UnsupportedError("the chat template leaves out a message's tool calls")
        return self._special_tokens.encode(rendered)

    @cached_property
    def end_of_turn(self) -> int | None:
        spelling = special_tokens_in(self.folder).get("eos_token", "")
        end: int | None = self._tokenizer.token_to_id(spelling)
        return end

    def require_tools(self, tools: Sequence[Tool], *, must_read_calls: bool) -> None:
        """The template must show the tools to the model, and write calls as we read them."""
        question = {"role": "user", "content": "?"}
        asked = self.template.render([question], tools=tools)
        if asked == self.template.render([question]):
            raise UnsupportedError("the model's chat template has no place for tools")
        if not must_read_calls:
            return
        name = tools[0]["function"]["name"]
        answer = _for_template({"role": "assistant", "tool_calls": [tool_call(name, '{"a": 1}')]})
        both = self.template.render([question, answer], tools=tools, add_generation_prompt=False)
        written = both[shared_length(asked, both) :]
        decoded = self._tokenizer.decode(self._tokenizer.encode(written, add_special_tokens=False))
        calls: list[ToolCall] = []
        list(without_calls((piece for piece in [decoded]), [name], calls))
        if not calls:
            raise UnsupportedError(
                "the model's chat template writes tool calls neither as bare JSON nor as JSON in "
                "<tool_call> tags, so tool_choice must be 'required' or name a function"
            )

    def _require_size(self, characters: int) -> None:
        if characters > self._most_characters:
            raise BadRequestError(
                f"the prompt does not fit: it has over {self._most_characters} characters"
            )
