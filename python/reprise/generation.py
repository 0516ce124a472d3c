"""Generation in token ids. All the sequences that are generating run as one batch."""

from __future__ import annotations

import collections.abc
import operator
import os
import random
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from typing import Literal, TypedDict, Unpack

from . import _core
from ._sources import Source, find_decoder
from .errors import BadRequestError, Error, InvalidArgumentError
from .model import Inputs, Model, Option, encode_options

Finish = Literal["stop_token", "max_new_tokens", "max_length", "cancelled", "failed"]
_FINISHES: tuple[Finish | None, ...] = (
    None,
    "stop_token",
    "max_new_tokens",
    "max_length",
    "cancelled",
    "failed",
)


class Sampling(TypedDict, total=False):
    """With none of these, generation is greedy, until the end of the text or of the room.

    With `top_k`, `top_p` or `seed`, the default temperature is 1. `language` and `task` are
    Whisper's, for a sequence that is still empty.
    """

    max_new_tokens: int | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    repetition_penalty: float
    seed: int | None
    stop_tokens: Iterable[int]
    ignore_eos: bool
    language: str | None
    task: str | None


class UnknownKeywordError(InvalidArgumentError, TypeError):
    """A generation was given a setting that does not exist."""


def _require_known(keywords: Iterable[str], known: Collection[str]) -> None:
    for keyword in keywords:
        if keyword not in known:
            raise UnknownKeywordError(
                f"there is no keyword {keyword!r}; there are {', '.join(sorted(known))}"
            )


def _temperature(sampling: Sampling) -> float:
    if (temperature := sampling.get("temperature")) is not None:
        return temperature
    return 0 if all(sampling.get(key) is None for key in ("top_k", "top_p", "seed")) else 1


def _token_ids(tokens: Iterable[int]) -> list[int]:
    ids = list(tokens)
    for at, token in enumerate(ids):
        try:
            ids[at] = operator.index(token)
        except TypeError:
            raise TypeError(
                f"token ids are a flat list of integers, but one is {token!r}"
            ) from None
        if abs(ids[at]) >= 2**31:
            raise BadRequestError(f"the token id {token} is out of range")
    return ids


class Generator:
    """A decoder and its KV caches. Any number of threads may share one.

    `source` is a decoder's file, an exporter's folder or a Hub id, and `file` picks a decoder from
    the last two. The options are a model's, and `max_sequences`, `max_length`,
    `default_max_new_tokens` and `stepwise`.
    """

    def __init__(
        self,
        source: Source,
        device: str = "auto",
        *,
        file: str | None = None,
        revision: str | None = None,
        **options: Option,
    ) -> None:
        self.path = find_decoder(source, file, revision)
        settings = encode_options({"device": str(device)} | options)
        self._loaded = _core.LoadedGenerator(os.fsencode(self.path), settings)
        encoder = self._loaded.encoder()
        self.decoder = Model._around(self._loaded.decoder())
        self.encoder = None if encoder is None else Model._around(encoder)
        self.vocabulary_size = self._loaded.vocabulary_size()
        self.max_length = self._loaded.max_length()
        self.is_in_place = self._loaded.is_in_place()

    def sequence(
        self,
        tokens: Iterable[int] = (),
        *,
        encoder_inputs: Inputs | None = None,
        language: str | None = None,
        task: str | None = None,
    ) -> TokenSequence:
        """If the model has an encoder, this runs it on `encoder_inputs`, a batch of one.

        In place of `tokens`, Whisper takes a `language`, such as "fr" or "french", and the `task`
        "transcribe" or "translate". By default it detects the language, and transcribes.
        """
        sequence = TokenSequence(_core.LiveSequence(self._loaded, encoder_inputs or {}))
        sequence._set_task(language, task)
        sequence.extend(tokens)
        return sequence

    def logits(self, sequences: Iterable[TokenSequence]) -> _core.Tensor:
        """For a sampler of your own: a row on the CPU for each sequence's next token."""
        return self._loaded.logits([sequence._live for sequence in sequences])


class TokenSequence:
    """A list of token ids that grows, and whose KV cache is kept between generations."""

    def __init__(self, live: _core.LiveSequence) -> None:
        self._live = live
        self._changes = 0  # a stream that was left behind must not touch what came after it

    @property
    def tokens(self) -> list[int]:
        return self._live.tokens()

    @property
    def finish(self) -> Finish | None:
        """Why the latest generation ended."""
        return _FINISHES[self._live.finish()]

    def extend(self, tokens: Iterable[int]) -> None:
        self._live.append(_token_ids(tokens))
        self._changes += 1

    def truncate(self, length: int) -> None:
        self._live.truncate(length)
        self._changes += 1

    def cancel(self) -> None:
        """From any thread: the generation in progress ends with the tokens that it has."""
        self._live.cancel()

    def generate(self, **sampling: Unpack[Sampling]) -> list[int]:
        """The new tokens."""
        return list(self.stream(**sampling))

    def stream(self, **sampling: Unpack[Sampling]) -> collections.abc.Generator[int, None, None]:
        """Each new token as it comes. If the caller stops early, those it has not had are cut."""
        return self._stream(sampling)

    def _stream(
        self, sampling: Sampling, before_waiting: Callable[[], None] | None = None
    ) -> collections.abc.Generator[int, None, None]:
        """`before_waiting` is called when the caller has had all the tokens so far."""
        _require_known(sampling, Sampling.__optional_keys__)
        self._start(sampling)
        self._changes = own = self._changes + 1
        unread: collections.deque[int] = collections.deque()
        try:
            while self._changes == own:
                if unread:
                    yield unread.popleft()
                    if before_waiting and not unread and self.finish is None:
                        before_waiting()
                elif (tokens := self._live.take()) is not None:
                    unread.extend(tokens)
                else:
                    break
        finally:
            if self._changes == own:
                self._stop(len(unread))

    def _set_task(self, language: str | None, task: str | None) -> None:
        self._live.set_task(str.encode(language or ""), str.encode(task or ""))

    def _stop(self, unread: int) -> None:
        self._live.cancel()
        with suppress(Error):  # it was raised already, or came after all that the caller wanted
            while (tokens := self._live.take()) is not None:
                unread += len(tokens)
        if unread > 0:
            self.truncate(len(self.tokens) - unread)

    def _start(self, sampling: Sampling) -> None:
        self._set_task(sampling.get("language"), sampling.get("task"))
        most, top_p, seed = (
            sampling.get("max_new_tokens"),
            sampling.get("top_p"),
            sampling.get("seed"),
        )
        self._live.start(
            2**63 - 1 if most is None else most,
            _temperature(sampling),
            sampling.get("top_k") or 0,
            1 if top_p is None else top_p,
            sampling.get("repetition_penalty", 1),
            random.getrandbits(64) if seed is None else operator.index(seed) % 2**64,
            _token_ids(sampling.get("stop_tokens", ())),
            sampling.get("ignore_eos", False),
        )
