"""Generation in text, and chat. These need the extra `text`."""

from __future__ import annotations

import time
from collections.abc import Generator as Stream
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile
from typing import Any, Literal, Unpack, cast, overload

from ._chat_template import ChatTemplate, Message
from ._grammar import Follower, Grammars
from ._prompts import Prompts, shared_length
from ._sources import Source, import_extra
from ._tokenizer import find_tokenizer, load_tokenizer, require_text
from ._tool_calls import functions_of, without_calls
from .errors import BadRequestError, InvalidArgumentError, UnsupportedError
from .generation import (
    Generator,
    Sampling,
    TokenLogprob,
    TokenSequence,
    _require_known,
    _require_one_beam,
    _temperature,
)
from .model import Option
from .reply import Logprob, Reply, ReplyFinish, ReplyStream, _Progress

Pieces = Stream[str, None, None]
Stops = str | Sequence[str]

_MOST_PROMPTS_AT_ONCE = 256


class TextSettings(Sampling, total=False):
    """`tools` and `tool_choice` have OpenAI's form. They and `template_variables` need messages."""

    json_schema: Mapping[str, Any] | None
    tools: Sequence[Mapping[str, Any]] | None
    tool_choice: Literal["auto", "none", "required"] | Mapping[str, Any] | None
    template_variables: Mapping[str, Any] | None


_FOR_MESSAGES = {"tools", "tool_choice", "template_variables"}


@dataclass(frozen=True)
class _Request:
    """What has passed its checks, and can be generated any number of times."""

    tokens: list[int]
    sampling: Sampling
    stops: Sequence[str]
    matcher: Any
    tool_names: Sequence[str] = ()
    is_streamed: bool = False

    def repeated(self, count: int) -> list[_Request]:
        """Each with a seed of its own."""
        if (seed := self.sampling.get("seed")) is None:
            return [self] * count
        return [replace(self, sampling=self.sampling | {"seed": seed + at}) for at in range(count)]


def _stop_strings(stops: Stops | None) -> list[str]:
    listed = [stops] if isinstance(stops, str) else list(stops or ())
    if "" in listed:
        raise InvalidArgumentError("a stop string may not be empty")
    return listed


def _is_messages(prompt: object) -> bool:
    return isinstance(prompt, list | tuple) and any(isinstance(one, Mapping) for one in prompt)


def until(stops: str | Sequence[str], pieces: Pieces) -> Stream[str, None, bool]:
    """The text before the first of `stops`, whose possible start is held back. True if one came."""
    stops = _stop_strings(stops)
    held, found = "", []
    with closing(pieces):
        for piece in pieces:
            held += piece
            if found := [held.index(stop) for stop in stops if stop in held]:
                held = held[: min(found)]
                break
            sure = next(
                (at for at in range(len(held)) if any(s.startswith(held[at:]) for s in stops)),
                len(held),
            )
            if sure > 0:
                yield held[:sure]
                held = held[sure:]
    if held:
        yield held
    return bool(found)


class TextGenerator:
    """A Generator with its tokenizer. Any number of threads may share one, and run as one batch.

    What a call leaves unset comes from the model's own sampling settings.
    """

    def __init__(
        self,
        source: Source,
        device: str = "auto",
        *,
        file: str | None = None,
        revision: str | None = None,
        tokenizer: Source | None = None,
        **options: Option,
    ) -> None:
        import_extra("tokenizers", "text")  # before a long download
        self.generator = Generator(source, device, file=file, revision=revision, **options)
        path = find_tokenizer(self.generator.path, tokenizer)
        self.tokenizer = load_tokenizer(path)
        self._prompts = Prompts(self.tokenizer, path.parent, self.generator.max_length)
        self._grammars = Grammars(path, self.generator.vocabulary_size, self._prompts)

    @overload
    def generate(  # type: ignore[overload-overlap]  # a str is also an Iterable[str]
        self,
        prompt: str | Sequence[Message],
        *,
        stop: Stops = (),
        n: None = None,
        **settings: Unpack[TextSettings],
    ) -> Reply: ...

    @overload
    def generate(
        self,
        prompt: str | Sequence[Message] | Iterable[str | Sequence[Message]],
        *,
        stop: Stops = (),
        n: int | None = None,
        **settings: Unpack[TextSettings],
    ) -> list[Reply]: ...

    def generate(
        self,
        prompt: Any,
        *,
        stop: Stops = (),
        n: int | None = None,
        **settings: Unpack[TextSettings],
    ) -> Reply | list[Reply]:
        """The text that follows a prompt, or the assistant's reply to a list of messages.

        A list of either runs as a batch, and gives a list of replies, with `n` for each in turn.
        """
        is_single = isinstance(prompt, str | bytes | Mapping) or _is_messages(prompt)
        if is_single and n is None:
            return self._start(self._request(prompt, stop, settings), _Progress())._whole()
        if n is not None and n < 1:
            raise InvalidArgumentError(f"n must be at least 1, not {n}")
        settings["stop_tokens"] = list(settings.get("stop_tokens") or ())
        checked = [
            self._request(one, stop, settings) for one in ([prompt] if is_single else prompt)
        ]
        requests = [copy for request in checked for copy in request.repeated(n or 1)]
        progresses = [_Progress() for _ in requests]

        def reply(request: _Request, progress: _Progress) -> Reply:
            return self._start(request, progress)._whole()

        with ThreadPoolExecutor(_MOST_PROMPTS_AT_ONCE) as pool:
            try:
                return list(pool.map(reply, requests, progresses))
            finally:
                for progress in progresses:
                    progress.cancel()

    def stream(
        self, prompt: str | Sequence[Message], *, stop: Stops = (), **settings: Unpack[TextSettings]
    ) -> ReplyStream:
        """The same text, in pieces of whole characters as they come."""
        _require_one_beam(settings)
        request = replace(self._request(prompt, stop, settings), is_streamed=True)
        return self._start(request, _Progress())

    def chat(
        self,
        system: str | None = None,
        *,
        messages: Iterable[Message] = (),
        template: str | None = None,
        **variables: Any,
    ) -> Chat:
        """Starts a conversation, or goes on from `messages`. The template gets `variables`."""
        opening = [] if system is None else [{"role": "system", "content": system}]
        own = ChatTemplate(self._prompts.folder, template)
        return Chat(self, own, [*opening, *messages], variables)

    def _request(self, prompt: Any, stop: Stops, settings: TextSettings) -> _Request:
        _require_known(settings, {"stop", *TextSettings.__optional_keys__})
        if _is_messages(prompt):
            return self._request_for_messages(prompt, stop, settings)
        for key in _FOR_MESSAGES:
            if settings.get(key) is not None:
                raise InvalidArgumentError(f"{key} needs a list of messages, not a prompt")
        return self._checked(self._prompts.of_text(prompt), stop, settings)

    def _request_for_messages(
        self, messages: Sequence[Message], stop: Stops, settings: TextSettings
    ) -> _Request:
        tools, choice = settings.get("tools") or [], settings.get("tool_choice") or "auto"
        functions = functions_of(tools)
        match choice:
            case "auto":
                pass
            case "none":
                functions = {}
            case "required" if functions:
                pass
            case {"function": {"name": str(name)}} if name in functions:
                functions = {name: functions[name]}
            case _:
                raise BadRequestError(f"tool_choice is {choice!r}, which fits none of the tools")
        variables = dict(settings.get("template_variables") or {})
        if "messages" in variables or "tools" in variables:
            raise InvalidArgumentError("the template's variables may not be messages or tools")
        if functions:
            if settings.get("json_schema") is not None:
                raise UnsupportedError("a JSON schema and tools cannot be used together")
            self._prompts.require_tools(tools, must_read_calls=choice == "auto")
            variables["tools"] = tools
        tokens = self._prompts.of_messages(self._prompts.template, messages, variables)
        matcher = self._grammars.for_a_call(functions) if functions and choice != "auto" else None
        request = self._checked(tokens, stop, settings, is_chat=True, matcher=matcher)
        return replace(request, tool_names=list(functions))

    def _checked(
        self,
        tokens: list[int],
        stop: Stops,
        settings: TextSettings,
        *,
        is_chat: bool = False,
        matcher: Any = None,
    ) -> _Request:
        if self.generator.encoder is None and len(tokens) >= self.generator.max_length:
            raise BadRequestError(
                f"the prompt does not fit: it has {len(tokens)} tokens, and the limit of "
                f"{self.generator.max_length} must leave room for a new one"
            )
        sampling = self._with_defaults(settings)
        end = self._prompts.end_of_turn if is_chat else None
        if end is not None and not sampling.get("ignore_eos"):
            sampling["stop_tokens"] = [*sampling["stop_tokens"], end]
        if (schema := settings.get("json_schema")) is not None:
            matcher = self._grammars.for_value(schema)
        if matcher is not None and "allowed_tokens" in sampling:
            raise UnsupportedError("allowed_tokens cannot be used with a schema or a required call")
        return _Request(tokens, sampling, _stop_strings(stop), matcher)

    def _with_defaults(self, settings: TextSettings) -> Sampling:
        temperature, top_k, top_p, min_p, penalty = self.generator._loaded.sampling()
        sampling: Sampling = {"repetition_penalty": penalty}
        if temperature > 0:
            sampling |= {"temperature": temperature, "top_k": top_k, "top_p": top_p, "min_p": min_p}
        given = {key: settings.get(key) for key in Sampling.__optional_keys__}
        sampling |= cast(Sampling, {k: value for k, value in given.items() if value is not None})
        sampling["temperature"] = _temperature(sampling)
        sampling["stop_tokens"] = list(sampling.get("stop_tokens", ()))
        return sampling

    def _start(
        self,
        request: _Request,
        progress: _Progress,
        sequence: TokenSequence | None = None,
    ) -> ReplyStream:
        """A sequence that is given holds the request's tokens."""
        if sequence is None and self.generator.encoder is None:
            sequence = self.generator.sequence(request.tokens)
        elif sequence is None:
            sequence = self.generator.sequence(encoder_inputs={"input_ids": [request.tokens]})
        pieces = self._decode(sequence, self._tokens(sequence, request, progress), progress)
        return ReplyStream(_to_the_end(request, pieces, progress), len(request.tokens), progress)

    def _tokens(
        self, sequence: TokenSequence, request: _Request, progress: _Progress
    ) -> Stream[int, None, None]:
        """Sets the progress's logprobs and finish."""
        sampling, follower, new = request.sampling, None, []
        if request.matcher is not None:
            follower = Follower(request.matcher, sequence.cancel)
            sampling = sampling | {"allowed_tokens": follower.allowed_tokens}
        beams = 1 if request.is_streamed or request.stops else self.generator.num_beams
        with closing(sequence._stream(sampling, beams, progress.before_waiting)) as tokens:
            for token in tokens:
                if sequence.logprobs:
                    progress.logprobs.append(self._with_text(sequence.logprobs[-1]))
                new.append(token)
                yield token
        progress.finish = follower.finish(new, sequence.finish) if follower else sequence.finish

    def _with_text(self, entry: TokenLogprob) -> Logprob:
        top = tuple(Logprob(token, self._text_of(token), logprob) for token, logprob in entry.top)
        return Logprob(entry.token, self._text_of(entry.token), entry.logprob, top)

    @cached_property
    def _anchor(self) -> list[int]:
        """Alone, a token may lose its leading space."""
        return list(self.tokenizer.encode("a", add_special_tokens=False).ids)

    def _text_of(self, token: int) -> str:
        before, after = (
            self.tokenizer.decode(self._anchor + more, skip_special_tokens=False)
            for more in ([], [token])
        )
        return str(after[len(before) :])

    def _decode(
        self, sequence: TokenSequence, tokens: Stream[int, None, None], progress: _Progress
    ) -> Pieces:
        decoder = self.tokenizer.decode_stream(sequence.tokens or None, skip_special_tokens=True)
        undecoded: list[int] = []
        progress.sequence = sequence
        try:
            with closing(tokens):
                for token in takewhile(lambda _: not progress.is_cancelled, tokens):
                    progress.first_token_time = progress.first_token_time or time.perf_counter()
                    progress.new_tokens += 1
                    undecoded.append(token)
                    if piece := decoder.step(token):
                        undecoded.clear()
                        yield piece
            if progress.is_cancelled:
                progress.finish = "cancelled"
            elif piece := self.tokenizer.decode(undecoded, skip_special_tokens=True):
                yield piece  # the reply ends inside a character
        except BaseException as error:
            progress.finish = "failed" if isinstance(error, Exception) else "cancelled"
            raise
        finally:
            progress.sequence = None  # so that its KV cache is freed


def _to_the_end(request: _Request, pieces: Pieces, progress: _Progress) -> Pieces:
    """Applies the stop strings, and takes the tool calls out."""

    def stopped(whole: Pieces) -> Pieces:
        if (yield from until(request.stops, whole)):
            progress.finish = "stop_string"

    if request.stops:
        pieces = stopped(pieces)
    if request.tool_names:
        pieces = without_calls(pieces, request.tool_names, progress.tool_calls)
    yield from pieces
    if progress.tool_calls and progress.finish not in ("max_new_tokens", "max_length"):
        progress.finish = "tool_calls"


class Chat:
    """One conversation. A turn prefills only what follows the text that is in the KV cache.

    `messages` is the history, which may be edited between turns.
    """

    def __init__(
        self,
        text: TextGenerator,
        template: ChatTemplate,
        messages: list[Message],
        variables: dict[str, Any],
    ) -> None:
        self.messages = messages
        self._text = text
        self._template = template
        self._variables = variables
        self._sequence = text.generator.sequence()
        self._progress = _Progress()

    @property
    def finish(self) -> ReplyFinish | None:
        """Why the latest reply ended."""
        return self._progress.finish

    def send(self, message: str, *, stop: Stops = (), **settings: Unpack[TextSettings]) -> Reply:
        """The assistant's reply."""
        return self._ask(message, stop, settings, is_streamed=False)._whole()

    def stream(
        self, message: str, *, stop: Stops = (), **settings: Unpack[TextSettings]
    ) -> ReplyStream:
        """The reply as it comes. A turn that fails before its first piece is not recorded."""
        _require_one_beam(settings)
        return self._ask(message, stop, settings, is_streamed=True)

    def _ask(
        self, message: str, stop: Stops, settings: TextSettings, *, is_streamed: bool
    ) -> ReplyStream:
        require_text(message, "message")
        _require_known(settings, {"stop", *TextSettings.__optional_keys__} - _FOR_MESSAGES)
        question = {"role": "user", "content": message}
        messages = [*self.messages, question]
        tokens = self._text._prompts.of_messages(self._template, messages, self._variables)
        request = self._text._checked(tokens, stop, settings, is_chat=True)
        request, progress = replace(request, is_streamed=is_streamed), _Progress()
        return ReplyStream(self._turn(question, request, progress), len(tokens), progress)

    def _turn(self, question: Message, request: _Request, progress: _Progress) -> Pieces:
        shared = shared_length(request.tokens[:-1], self._sequence.tokens)
        self._sequence.truncate(shared)
        self._sequence.extend(request.tokens[shared:])
        self._progress = progress
        reply = {"role": "assistant", "content": ""}
        with closing(self._text._start(request, progress, self._sequence)) as pieces:
            piece = next(pieces, None)
            self.messages += [question, reply]
            while piece is not None:
                reply["content"] += piece
                yield piece
                piece = next(pieces, None)
