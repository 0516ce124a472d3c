"""/v1/completions and /v1/chat/completions."""

import secrets
import time
from contextlib import aclosing
from dataclasses import replace
from typing import Any, NamedTuple

from pydantic_core import to_json

from ..errors import InvalidModelError, UnsupportedError
from ..reply import Reply
from ..text import TextGenerator, TextSettings, _Request
from .choices import ChatChoices, TextChoices
from .messages import Emit, Response, as_event
from .openai_requests import ChatRequest, CompletionRequest, GenerationRequest
from .reader import Reader
from .sequences import Sequences
from .settings import Settings


class _Job(NamedTuple):
    request: GenerationRequest
    prompts: list[_Request]
    choices: ChatChoices | TextChoices


def _sampling(request: GenerationRequest) -> TextSettings:
    settings: TextSettings = {
        "max_new_tokens": request.max_tokens,
        "temperature": request.temperature,
        "top_k": request.top_k and max(request.top_k, 0),
        "top_p": request.top_p,
        "min_p": request.min_p,
        "presence_penalty": request.presence_penalty,
        "frequency_penalty": request.frequency_penalty,
        "logit_bias": request.logit_bias,
        "seed": request.seed,
        "stop_tokens": request.stop_token_ids,
        "ignore_eos": request.ignore_eos,
    }
    if request.repetition_penalty is not None:
        settings["repetition_penalty"] = request.repetition_penalty
    return settings


class Completions:
    def __init__(self, settings: Settings, text: TextGenerator, most_at_once: int | None) -> None:
        self.operations = {"chat", "completions"}
        self._settings = settings
        self._text = text
        text.generate("a", max_new_tokens=2)  # so that the first request does not wait for kernels
        self._reader = Reader(settings.limits)
        self._sequences = Sequences(text, most_at_once, settings.limits.queue_length)

    def close(self) -> None:
        self._sequences.close()

    def status(self) -> dict[str, int]:
        return self._sequences.status()

    async def answer(self, operation: str, body: bytes, emit: Emit) -> Response:
        arrived = time.perf_counter()
        read = self._read_chat if operation == "chat" else self._read_completion
        request, prompts, choices = await self._reader(read, body)
        head: dict[str, Any] = {
            "id": f"{choices.id_prefix}-{secrets.token_hex(12)}",
            "object": choices.chunk_object if request.stream else choices.whole_object,
            "created": int(time.time()),
            "model": self._settings.name,
        }
        if request.stream_options.include_usage:
            head["usage"] = None

        def event(**fields: Any) -> bytes:
            return as_event(to_json(head | fields))

        prompts = [replace(prompt, is_streamed=request.stream) for prompt in prompts]
        sequences = [copy for prompt in prompts for copy in prompt.repeated(request.n)]
        replies: dict[int, Reply] = {}
        timings = []
        async with aclosing(self._sequences.run(sequences, arrived)) as bursts:
            async for deltas in bursts:
                replies |= {one.choice: one.reply for one in deltas if one.reply is not None}
                timings += [one.timing for one in deltas if one.timing is not None]
                if request.stream:
                    await emit(b"".join(event(choices=[choices.chunk(one)]) for one in deltas))

        given = sum(len(prompt.tokens) for prompt in prompts)
        new = sum(reply.new_tokens for reply in replies.values())
        usage = {"prompt_tokens": given, "completion_tokens": new, "total_tokens": given + new}
        if request.stream:
            last = event(choices=[], usage=usage) if request.stream_options.include_usage else b""
            body = last + as_event(b"[DONE]")
        else:
            whole = [choices.whole(at, replies[at]) for at in range(len(sequences))]
            body = to_json(head | {"choices": whole, "usage": usage})
        return Response(body, prompt_tokens=given, timings=timings)

    def _read_completion(self, body: bytes) -> _Job:
        request = CompletionRequest.parse(body, self._settings)
        self._sequences.require_size(request.n * len(request.prompt))
        settings = _sampling(request) | {"logprobs": request.logprobs}
        prompts = [
            self._text._request(prompt, request.stop, settings)
            if isinstance(prompt, str)
            else self._text._checked(prompt, request.stop, settings)
            for prompt in request.prompt
        ]
        return _Job(request, prompts, TextChoices(request.logprobs is not None))

    def _read_chat(self, body: bytes) -> _Job:
        request = ChatRequest.parse(body, self._settings)
        self._sequences.require_size(request.n)
        settings = _sampling(request) | {
            "logprobs": request.top_logprobs if request.logprobs else None,
            "json_schema": request.response_format.wanted,
            "tools": [tool.model_dump(exclude_none=True) for tool in request.tools],
            "tool_choice": request.tool_choice,
            "template_variables": request.chat_template_kwargs,
        }
        messages = [message.model_dump(exclude_none=True) for message in request.messages]
        try:
            prompt = self._text._request(messages, request.stop, settings)
        except InvalidModelError as error:
            raise UnsupportedError(f"this model has only /v1/completions: {error}") from None
        return _Job(request, [prompt], ChatChoices(request.logprobs))
