"""Generation in token ids. All the sequences that are generating run as one batch."""

from __future__ import annotations

import collections.abc
import operator
import os
import random
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from typing import Literal, NamedTuple, TypedDict, Unpack

from . import _core
from ._sources import Source, find_decoder
from ._token_mask import AllowedTokens, TokenMask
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

    With `top_k`, `top_p`, `min_p` or `seed`, the default temperature is 1. `logprobs` is how many
    of the likeliest tokens to report beside each new one. `allowed_tokens` takes the new tokens so
    far, and gives the ids that may come next, or bytes with a bit for each. `language` and `task`
    are Whisper's, for a sequence that is still empty.
    """

    max_new_tokens: int | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    repetition_penalty: float
    presence_penalty: float | None
    frequency_penalty: float | None
    logit_bias: Mapping[int, float] | None
    allowed_tokens: AllowedTokens | None
    num_beams: int | None
    logprobs: int | None
    seed: int | None
    stop_tokens: Iterable[int]
    ignore_eos: bool
    language: str | None
    task: str | None


class TokenLogprob(NamedTuple):
    """Of the model's own distribution. `top` has the likeliest tokens' ids and theirs, in order."""

    token: int
    logprob: float
    top: list[tuple[int, float]]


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
    draws = any(sampling.get(key) is not None for key in ("top_k", "top_p", "min_p", "seed"))
    return 1 if draws else 0


def _require_one_beam(sampling: Sampling) -> None:
    if (count := sampling.get("num_beams")) not in (None, 1):
        raise InvalidArgumentError(f"a stream has one beam, but num_beams is {count}")


def _beams(sampling: Sampling, usual: int) -> int:
    if (count := sampling.get("num_beams")) is None:
        is_watched = any(sampling.get(key) is not None for key in ("logprobs", "allowed_tokens"))
        return 1 if is_watched or _temperature(sampling) != 0 else usual
    if not 1 <= operator.index(count) < 2**31:
        raise InvalidArgumentError(f"num_beams must be at least 1 and fit 32 bits, not {count}")
    return count


def _top_count(sampling: Sampling, vocabulary: int) -> int | None:
    if (count := sampling.get("logprobs")) is None:
        return None
    if count < 0:
        raise InvalidArgumentError(f"logprobs must be at least 0, not {count}")
    return min(operator.index(count), vocabulary)


def _biases(sampling: Sampling) -> list[tuple[int, float]]:
    if (biases := sampling.get("logit_bias")) is None:
        return []
    if not isinstance(biases, Mapping):
        raise TypeError(f"logit_bias maps token ids to numbers, but is a {type(biases).__name__}")
    return list(zip(_token_ids(biases), map(float, biases.values()), strict=True))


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
    """A decoder and its KV cache. Any number of threads may share one.

    `source` is a decoder's file, an exporter's folder or a Hub id, and `file` picks a decoder from
    the last two. The options are a model's, and `max_sequences`, `max_length`,
    `share_prefixes`, `speculate`, `default_max_new_tokens` and `stepwise`.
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
        self.num_beams = self._loaded.num_beams()
        self.is_in_place = self._loaded.is_in_place()

    def kv_cache_bytes(self) -> tuple[int, int]:
        """What the running sequences hold of the paged KV cache, and its size."""
        return self._loaded.kv_cache_bytes()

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
        sequence = TokenSequence(_core.LiveSequence(self._loaded, encoder_inputs or {}), self)
        sequence._set_task(language, task)
        sequence.extend(tokens)
        return sequence

    def logits(self, sequences: Iterable[TokenSequence]) -> _core.Tensor:
        """For a sampler of your own: a row on the CPU for each sequence's next token."""
        return self._loaded.logits([sequence._live for sequence in sequences])


class TokenSequence:
    """A list of token ids that grows, and whose KV cache is kept between generations.

    `logprobs` are those of the latest generation's tokens so far, if it asked for them.
    """

    def __init__(self, live: _core.LiveSequence, generator: Generator) -> None:
        self.logprobs: list[TokenLogprob] = []
        self._live = live
        self._generator = generator
        self._has_failed = False  # in its mask, which the engine takes for a cancellation
        self._changes = 0  # a stream that was left behind must not touch what came after it

    @property
    def tokens(self) -> list[int]:
        return self._live.tokens()

    @property
    def finish(self) -> Finish | None:
        """Why the latest generation ended."""
        return "failed" if self._has_failed else _FINISHES[self._live.finish()]

    def fork(self) -> TokenSequence:
        """A sequence with the same tokens. The two share what has been computed."""
        return TokenSequence(self._live.fork(), self._generator)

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
        """The new tokens. Greedy decoding takes the model's own beams, where it can."""
        return list(self._stream(sampling, self._generator.num_beams))

    def stream(self, **sampling: Unpack[Sampling]) -> collections.abc.Generator[int, None, None]:
        """Each new token as it comes. If the caller stops early, those it has not had are cut."""
        _require_one_beam(sampling)
        return self._stream(sampling, 1)

    def _stream(
        self, sampling: Sampling, usual_beams: int, before_waiting: Callable[[], None] | None = None
    ) -> collections.abc.Generator[int, None, None]:
        """`before_waiting` is called when the caller has had all the tokens so far."""
        _require_known(sampling, Sampling.__optional_keys__)
        mask = self._start(sampling, usual_beams)
        self._changes = own = self._changes + 1
        self._has_failed, self.logprobs = False, []
        unread: collections.deque[int] = collections.deque()
        rows: collections.deque[list[tuple[int, float]]] = collections.deque()
        try:
            while self._changes == own:
                if unread:
                    if rows:
                        chosen, *top = rows.popleft()
                        self.logprobs.append(TokenLogprob(*chosen, top))
                    yield unread.popleft()
                    if before_waiting and not unread and self.finish is None:
                        before_waiting()
                elif (news := self._live.take()) is not None:
                    unread.extend(news[0])
                    rows.extend(news[1])
                elif mask is not None and mask.failure is not None:
                    self._has_failed = True
                    raise mask.failure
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
            while (news := self._live.take()) is not None:
                unread += len(news[0])
        # It has not ended if a mask closed this stream, as the garbage collector may in one.
        if unread > 0 and self.finish is not None:
            self.truncate(len(self.tokens) - unread)

    def _start(self, sampling: Sampling, usual_beams: int) -> TokenMask | None:
        """The generation lasts only while the caller keeps the mask."""
        allowed, vocabulary = sampling.get("allowed_tokens"), self._generator.vocabulary_size
        mask = None if allowed is None else TokenMask(allowed, self._live, vocabulary)
        self._set_task(sampling.get("language"), sampling.get("task"))
        most, top_p, seed = (
            sampling.get("max_new_tokens"),
            sampling.get("top_p"),
            sampling.get("seed"),
        )
        self._live.start(
            max_new_tokens=2**63 - 1 if most is None else most,
            temperature=_temperature(sampling),
            top_k=sampling.get("top_k") or 0,
            top_p=1 if top_p is None else top_p,
            min_p=sampling.get("min_p") or 0,
            repetition_penalty=sampling.get("repetition_penalty", 1),
            presence_penalty=sampling.get("presence_penalty") or 0,
            frequency_penalty=sampling.get("frequency_penalty") or 0,
            logit_bias=_biases(sampling),
            seed=random.getrandbits(64) if seed is None else operator.index(seed) % 2**64,
            stop_tokens=_token_ids(sampling.get("stop_tokens", ())),
            ignore_eos=sampling.get("ignore_eos", False),
            num_beams=_beams(sampling, usual_beams),
            logprobs=_top_count(sampling, vocabulary),
            mask=mask,
        )
        return mask
