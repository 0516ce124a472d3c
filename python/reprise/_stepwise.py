"""Generation one token at a time, for log-probabilities and grammars.

The engine still samples. Only a token that the grammar forbids is sampled again on the host.
"""

from collections.abc import Generator as Stream
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._grammar import require_no_error
from ._sources import read_json, settings_folder
from .errors import UnsupportedError
from .generation import Generator, Sampling, TokenSequence
from .reply import Logprob, _Progress

Logits = NDArray[np.float64]

_FEATURES = "log-probabilities, JSON schemas and required tool calls"
_RULES = [
    "bad_words_ids",
    "begin_suppress_tokens",
    "min_length",
    "min_new_tokens",
    "no_repeat_ngram_size",
    "sequence_bias",
    "suppress_tokens",
]


def _resample(logits: Logits, seen: list[int], sampling: Sampling) -> int:
    """As docs/generation.md orders the settings. Forbidden tokens are at minus infinity."""
    penalty = sampling.get("repetition_penalty", 1)
    logits[seen] *= np.where(logits[seen] > 0, 1 / penalty, penalty)
    if not (temperature := sampling.get("temperature")):
        return int(logits.argmax())
    allowed = np.flatnonzero(np.isfinite(logits))
    order = allowed[np.argsort(-logits[allowed], kind="stable")][: sampling.get("top_k") or None]
    sums = np.cumsum(np.exp((logits[order] - logits[order[0]]) / temperature))
    kept = sums[np.searchsorted(sums, (sampling.get("top_p") or 1) * sums[-1])]
    seed = sampling.get("seed")
    dice = np.random.default_rng(None if seed is None else [seed % 2**64, len(seen)])
    return int(order[np.searchsorted(sums, dice.random() * kept)])


class Stepper:
    def __init__(self, generator: Generator, tokenizer: Any, default_limit: int | None) -> None:
        self._default_limit = default_limit
        self._generator = generator
        self._tokenizer = tokenizer

    def tokens(
        self,
        sequence: TokenSequence,
        sampling: Sampling,
        progress: _Progress,
        top_count: int | None,
        matcher: Any,
    ) -> Stream[int, None, None]:
        """Sets the progress's finish and logprobs."""
        length = len(sequence.tokens)
        if (limit := sampling.get("max_new_tokens")) is None:
            limit = self._default_limit
        end = min(self._generator.max_length, np.inf if limit is None else length + limit)
        one_token = sampling | {"max_new_tokens": 1}
        while length < end and progress.finish is None:
            logits = None if top_count is None else self._logits(sequence)
            if not (new := sequence.generate(**one_token)):
                return  # it was cancelled
            token, is_last = new[0], sequence.finish == "stop_token"
            if matcher is not None:
                if not (matcher.is_accepting() if is_last else matcher.try_consume_tokens(new)):
                    sequence.truncate(length)
                    token, is_last = self._allowed_token(sequence, sampling, matcher)
                if matcher.is_stopped() and not is_last:
                    progress.finish = "end_of_json"
            if is_last:
                progress.finish = "stop_token"
            if logits is not None:
                progress.logprobs.append(self._logprob(logits, token, top_count or 0))
            length += 1
            yield token
            if progress.before_waiting:
                progress.before_waiting()
        is_full = length == self._generator.max_length
        progress.finish = progress.finish or ("max_length" if is_full else "max_new_tokens")

    def require_support(self, *, has_grammar: bool) -> None:
        """Each step is a generation of its own, and sampling on the host knows no rules."""
        if self._generator.encoder is not None:
            raise UnsupportedError(f"{_FEATURES} need a model with no encoder")
        for rule in ["forced_eos_token_id", *_RULES * has_grammar]:
            if self._rules.get(rule):
                raise UnsupportedError(f"{_FEATURES} cannot follow the model's rule {rule}")

    @cached_property
    def _rules(self) -> dict[str, Any]:
        folder = settings_folder(self._generator.path)
        rules = read_json(folder / "generation_config.json") or read_json(folder / "config.json")
        return {**rules, **read_json(folder / "genai_config.json").get("search", {})}

    @cached_property
    def _anchor(self) -> list[int]:
        """Alone, a token may lose its leading space."""
        return list(self._tokenizer.encode("a", add_special_tokens=False).ids)

    def _logits(self, sequence: TokenSequence) -> Logits:
        return np.array(self._generator.logits([sequence]).numpy()[0], np.float64)

    def _allowed_token(
        self, sequence: TokenSequence, sampling: Sampling, matcher: Any
    ) -> tuple[int, bool]:
        """Appends it. Also says whether it ends the text."""
        logits = self._logits(sequence)
        logits[np.frombuffer(matcher.compute_logit_bias(), np.uint8)[: len(logits)] == 0] = -np.inf
        require_no_error(matcher)
        token = _resample(logits, sequence.tokens, sampling)
        matcher.consume_token(token)
        require_no_error(matcher)
        sequence.extend([token])
        return token, matcher.stop_reason() == "EndOfSentence"

    def _logprob(self, logits: Logits, token: int, top_count: int) -> Logprob:
        logprobs = logits - logits.max()
        logprobs -= np.log(np.exp(logprobs).sum())
        top = np.argpartition(-logprobs, min(top_count, len(logits) - 1))[:top_count]
        entries = [
            Logprob(int(one), self._text_of(int(one)), float(logprobs[one]))
            for one in [token, *sorted(top, key=lambda one: (-logprobs[one], one))]
        ]
        return entries[0]._replace(top=tuple(entries[1:]))

    def _text_of(self, token: int) -> str:
        before, after = (
            self._tokenizer.decode(self._anchor + more, skip_special_tokens=False)
            for more in ([], [token])
        )
        return str(after[len(before) :])
