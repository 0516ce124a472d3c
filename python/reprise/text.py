"""Generation in text, and chat. These need the extra `text`."""

from __future__ import annotations

from collections.abc import Generator as Stream
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import takewhile
from pathlib import Path
from threading import Event
from typing import Any, Unpack, cast, overload

from ._chat_template import ChatTemplate, Message
from ._sources import Source, import_extra
from .errors import FileError, InvalidArgumentError
from .generation import Finish, Generator, Sampling, TokenSequence
from .model import Option

Pieces = Stream[str, None, None]

_MOST_PROMPTS_AT_ONCE = 256


def _require_text(text: object, name: str) -> None:
    if not isinstance(text, str):
        raise TypeError(f"a {name} is a str, not {type(text).__name__}")


def _find_tokenizer(path: Path) -> Path:
    """On the Hub, a model is in onnx/ and its tokenizer above that."""
    folder = (path if path.is_dir() else path.parent).absolute()
    for place in [folder, folder.parent] if folder.name == "onnx" else [folder]:
        if (place / "tokenizer.json").is_file():
            return place / "tokenizer.json"
    raise FileError(f"there is no tokenizer.json in {folder}; pass one as `tokenizer`")


def until(stops: str | Sequence[str], pieces: Pieces) -> Pieces:
    """The text before the first of `stops`. What may be the start of one is held back."""
    stops = [stops] if isinstance(stops, str) else stops
    if "" in stops:
        raise InvalidArgumentError("a stop string may not be empty")
    held = ""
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
        tokenizers = import_extra("tokenizers", "text")
        self.generator = Generator(source, device, file=file, revision=revision, **options)
        path = Path(tokenizer or self.generator.path)
        if tokenizer is None or path.is_dir():
            path = _find_tokenizer(path)
        self._folder = path.parent
        self.tokenizer = tokenizers.Tokenizer.from_file(path).compile()

    @overload
    def generate(
        self, prompt: str, *, stop: str | Sequence[str] = (), **sampling: Unpack[Sampling]
    ) -> str: ...

    @overload
    def generate(
        self,
        prompt: list[str] | tuple[str, ...],
        *,
        stop: str | Sequence[str] = (),
        **sampling: Unpack[Sampling],
    ) -> list[str]: ...

    def generate(
        self,
        prompt: str | Iterable[str],
        *,
        stop: str | Sequence[str] = (),
        **sampling: Unpack[Sampling],
    ) -> str | list[str]:
        """The text that follows the prompt, or an encoder-decoder model's answer to it.

        A list of prompts runs as a batch, and gives a list of replies.
        """
        if isinstance(prompt, str | bytes | Mapping):
            return "".join(self.stream(cast(str, prompt), stop=stop, **sampling))
        prompts = list(prompt)
        for one in prompts:
            _require_text(one, "prompt")
        sampling["stop_tokens"] = list(sampling.get("stop_tokens") or ())
        abandoned = Event()

        def reply(one: str) -> str:
            with closing(self.stream(one, stop=stop, **sampling)) as pieces:
                return "".join(takewhile(lambda _: not abandoned.is_set(), pieces))

        with ThreadPoolExecutor(_MOST_PROMPTS_AT_ONCE) as pool:
            try:
                return list(pool.map(reply, prompts))
            finally:
                abandoned.set()

    def stream(
        self, prompt: str, *, stop: str | Sequence[str] = (), **sampling: Unpack[Sampling]
    ) -> Pieces:
        """The same text, in pieces of whole characters as they come."""
        _require_text(prompt, "prompt")
        tokens = self._encode(prompt, add_special_tokens=True)
        if self.generator.encoder is None:
            sequence = self.generator.sequence(tokens)
        else:
            sequence = self.generator.sequence(encoder_inputs={"input_ids": [tokens]})
        return until(stop, self._decode(sequence, sampling))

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
        return Chat(self, ChatTemplate(self._folder, template), [*opening, *messages], variables)

    def _encode(self, text: str, *, add_special_tokens: bool) -> list[int]:
        settings = {"add_special_tokens": add_special_tokens, "padding": None, "truncation": None}
        return list(self.tokenizer.encode(text, **settings).ids)

    def _with_defaults(self, sampling: Sampling) -> Sampling:
        temperature, top_k, top_p, penalty = self.generator._loaded.sampling()
        defaults: Sampling = {"repetition_penalty": penalty}
        if temperature > 0:
            defaults |= {"temperature": temperature, "top_k": top_k, "top_p": top_p}
        given = {key: value for key, value in sampling.items() if value is not None}
        return defaults | cast(Sampling, given)

    def _decode(self, sequence: TokenSequence, sampling: Sampling) -> Pieces:
        decoder = self.tokenizer.decode_stream(sequence.tokens or None, skip_special_tokens=True)
        with closing(sequence.stream(**self._with_defaults(sampling))) as tokens:
            for token in tokens:
                if piece := decoder.step(token):
                    yield piece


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

    @property
    def finish(self) -> Finish | None:
        """Why the latest reply ended."""
        return self._sequence.finish

    def send(
        self, message: str, *, stop: str | Sequence[str] = (), **sampling: Unpack[Sampling]
    ) -> str:
        """The assistant's reply."""
        return "".join(self.stream(message, stop=stop, **sampling))

    def stream(
        self, message: str, *, stop: str | Sequence[str] = (), **sampling: Unpack[Sampling]
    ) -> Pieces:
        """The reply as it comes. A turn that fails before its first piece is not recorded."""
        _require_text(message, "message")
        question = {"role": "user", "content": message}
        self._set_prompt(self._template.render([*self.messages, question], **self._variables))
        end = self._text.tokenizer.token_to_id(self._template.special_tokens.get("eos_token", ""))
        if end is not None and not sampling.get("ignore_eos"):
            sampling["stop_tokens"] = [*sampling.get("stop_tokens", ()), end]
        reply = {"role": "assistant", "content": ""}
        with closing(until(stop, self._text._decode(self._sequence, sampling))) as pieces:
            piece = next(pieces, None)
            self.messages += [question, reply]
            while piece is not None:
                reply["content"] += piece
                yield piece
                piece = next(pieces, None)

    def _set_prompt(self, prompt: str) -> None:
        tokens = self._text._encode(prompt, add_special_tokens=False)
        pairs = zip(tokens[:-1], self._sequence.tokens, strict=False)
        shared = len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
        self._sequence.truncate(shared)
        self._sequence.extend(tokens[shared:])
