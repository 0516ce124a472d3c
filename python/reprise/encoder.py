"""Embeddings of texts, and a cross-encoder's scores. These need the extra `text`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ._encoder_config import EncoderConfig, Vectors, normalise
from ._pooling import Pooling
from ._sources import Source, find_encoder, import_extra, settings_folder
from ._tokenizer import MOST_CHARACTERS_PER_TOKEN, find_tokenizer, load_tokenizer, require_text
from .errors import BadRequestError, InvalidArgumentError, UnsupportedError
from .model import Model, Option, ValueInfo

_INPUTS = {"input_ids", "attention_mask", "token_type_ids", "position_ids"}
# Of one run, padding included. It bounds the memory that the tokens' vectors take.
_MOST_POSITIONS = 32768


class _Row(NamedTuple):
    """One text, or one pair."""

    ids: list[int]
    type_ids: list[int]
    unpooled: int  # how many of the first tokens pooling leaves out


def _output_of(model: Model, config: EncoderConfig) -> ValueInfo:
    inputs = {value.name for value in model.inputs}
    if not {"input_ids", "attention_mask"} <= inputs <= _INPUTS:
        raise UnsupportedError(
            "a text encoder takes input_ids and attention_mask, and perhaps token_type_ids and "
            f"position_ids, but this model takes {', '.join(sorted(inputs)[:8])}"
        )
    outputs = {value.name: value for value in model.outputs}
    of_tokens = ["last_hidden_state", "token_embeddings"]
    # What the file has pooled is better than a guess.
    for name in [*of_tokens * config.has_modules, "sentence_embedding", *of_tokens]:
        if name in outputs:
            return outputs[name]
    if "logits" in outputs and (outputs["logits"].shape or ())[1:] == (1,):
        return outputs["logits"]
    raise UnsupportedError(
        "a text encoder gives last_hidden_state, token_embeddings, sentence_embedding, or logits "
        f"with one column, but this model gives {', '.join(list(outputs)[:8])}"
    )


def _runs(rows: Sequence[_Row]) -> Iterator[list[int]]:
    """The rows' places, longest first, so that those of one run are alike."""
    order = sorted(range(len(rows)), key=lambda at: -len(rows[at].ids))
    start = 0
    while start < len(order):
        count = max(_MOST_POSITIONS // len(rows[order[start]].ids), 1)
        yield order[start : start + count]
        start += count


class TextEncoder:
    """An embedding model or a cross-encoder, with its tokenizer. Threads may share one.

    `source` and the options are a Model's. `max_length` replaces the model's limit on tokens.
    """

    def __init__(
        self,
        source: Source,
        device: str = "auto",
        *,
        file: str | None = None,
        revision: str | None = None,
        tokenizer: Source | None = None,
        max_length: int | None = None,
        **options: Option,
    ) -> None:
        path = find_encoder(source, file, revision)
        settings: dict[str, Any] = {"skip_padding": True} | options
        self.model = Model(path, device, **settings)
        tokenizer_file = find_tokenizer(path, tokenizer)
        self.tokenizer = load_tokenizer(tokenizer_file)
        folder = settings_folder(path)
        self._config = EncoderConfig(
            folder if (folder / "config.json").exists() else tokenizer_file.parent
        )
        self.prompts = self._config.prompts
        self._output = _output_of(self.model, self._config)
        self.task: Literal["embed", "rerank"] = "embed"
        self._pooling = None
        self._layers = []
        if self._output.name == "logits":
            self.task = "rerank"
            self._layers = [self._config.score_activation()]
        elif self._output.name != "sentence_embedding":
            dtype = self._output.dtype or np.dtype(np.float32)
            self._pooling = Pooling(self._config.pooling, dtype, self.model.device)
            self._layers = self._config.layers

        max_length = self._config.max_length if max_length is None else max_length
        if max_length is None:
            raise InvalidArgumentError("the model's files give no limit; pass one as `max_length`")
        if max_length <= len(self.tokenizer.encode(("", "") if self.task == "rerank" else "")):
            raise InvalidArgumentError(f"a max_length of {max_length} leaves no room for text")
        self.max_length = max_length
        self._truncation = import_extra("tokenizers", "text").Truncation(max_length)

    def embed(
        self,
        texts: str | Iterable[str],
        *,
        prompt_name: str | None = None,
        truncate: bool = False,
        dimensions: int | None = None,
    ) -> NDArray[np.float32]:
        """A row for each text, or one vector for a str. `prompt_name` is a key of `prompts`.

        `dimensions` keeps the first so many, which a model that normalises then normalises again.
        """
        listed = [texts] if isinstance(texts, str | bytes) else list(texts)
        vectors = self._run(self._tokenise(None, listed, prompt_name, truncate))
        vectors = self._shorten(vectors, dimensions)
        return vectors[0] if isinstance(texts, str) else vectors

    def rerank(
        self, query: str, texts: Iterable[str], *, truncate: bool = False
    ) -> NDArray[np.float32]:
        """A score for each text, in their order. The higher, the better it answers the query."""
        require_text(query, "query")
        if isinstance(texts, str):
            raise TypeError("the texts are a list of str, not one str")
        return self._run(self._tokenise(query, list(texts), None, truncate)).ravel()

    def _tokenise(
        self, query: str | None, texts: Sequence[str], prompt_name: str | None, truncate: bool
    ) -> list[_Row]:
        if (query is None) != (self.task == "embed"):
            kind = "an embedding model" if self.task == "embed" else "a cross-encoder"
            raise UnsupportedError(f"this is {kind}, so it can only {self.task}")
        prompt = self._prompt(prompt_name)
        inputs: list[str] | list[tuple[str, str]]
        if query is None:
            inputs = [self._checked(prompt, text, truncate) for text in texts]
        else:
            query = self._checked(prompt, query, truncate)
            inputs = [(query, self._checked("", text, truncate)) for text in texts]
        encodings = self.tokenizer.encode_batch(
            inputs, encode_special_tokens=True, truncation=self._truncation if truncate else None
        )
        for at, encoding in enumerate(encodings):
            if not 0 < len(encoding) <= self.max_length:
                raise BadRequestError(
                    f"text {at}{'' if query is None else ' with the query'} has {len(encoding)} "
                    f"tokens, and the model takes 1 to {self.max_length}; `truncate` cuts long text"
                )
        unpooled = self._unpooled(prompt)
        return [_Row(encoding.ids, encoding.type_ids, unpooled) for encoding in encodings]

    def _prompt(self, name: str | None) -> str:
        name = self._config.default_prompt_name if name is None else name
        if name is None:
            return ""
        if name not in self.prompts:
            known = ", ".join(self.prompts) or "none"
            raise BadRequestError(f"the model has no prompt {name!r}; it has {known}")
        prompt = self.prompts[name]
        if self.tokenizer.encode(prompt) != self.tokenizer.encode(
            prompt, encode_special_tokens=True
        ):
            raise UnsupportedError(f"the model's prompt {name!r} holds a special token")
        return prompt

    def _checked(self, prompt: str, text: str, truncate: bool) -> str:
        require_text(text, "text")
        most = self.max_length * MOST_CHARACTERS_PER_TOKEN
        if len(text) > most and not truncate:
            raise BadRequestError(
                f"a text has {len(text)} characters, and the model takes {self.max_length} tokens "
                f"and {most} characters at most; `truncate` cuts long text"
            )
        text = prompt + text[:most]
        return text.lower() if self._config.lowers_case else text

    def _unpooled(self, prompt: str) -> int:
        if self._config.pools_prompt or not prompt:
            return 0
        ids = self.tokenizer.encode(self._checked("", prompt, truncate=True)).ids
        last = self.tokenizer.added_tokens.get(ids[-1])
        return len(ids) - (last is not None and last.special)

    def _run(self, rows: Sequence[_Row]) -> Vectors:
        if not rows:  # only a run tells the width
            return self._run_together([_Row([self._config.pad_token], [0], 0)])[:0]
        runs = list(_runs(rows))
        if len(runs) == 1:
            return self._run_together(rows)
        results = np.concatenate([self._run_together([rows[at] for at in run]) for run in runs])
        return np.asarray(results[np.argsort(np.concatenate(runs))])

    def _run_together(self, rows: Sequence[_Row]) -> Vectors:
        lengths = [len(row.ids) for row in rows]
        places = np.arange(max(lengths))
        mask = places < np.array(lengths)[:, None]

        def values(name: str) -> NDArray[Any]:
            if name in ("attention_mask", "position_ids"):
                return mask if name == "attention_mask" else places * mask
            is_ids = name == "input_ids"
            array = np.full(mask.shape, self._config.pad_token if is_ids else 0)
            lists = (row.ids if is_ids else row.type_ids for row in rows)
            array[mask] = np.fromiter(chain.from_iterable(lists), np.int64)
            return array

        inputs = {port.name: values(port.name).astype(port.dtype) for port in self.model.inputs}
        output = self.model.run(inputs)[self._output.name]
        if self._pooling is None:
            vectors = np.asarray(output).astype(np.float32)
        else:
            if not self._config.pools_prompt:
                mask = mask & (places >= np.array([[row.unpooled] for row in rows]))
            vectors = self._pooling(output, mask)
        for layer in self._layers:
            vectors = layer(vectors)
        return vectors

    def _shorten(self, vectors: Vectors, dimensions: int | None) -> Vectors:
        if dimensions is None:
            return vectors[:, : self._config.dimensions]
        if not 0 < dimensions <= vectors.shape[1]:
            raise BadRequestError(f"dimensions must be 1 to {vectors.shape[1]}, not {dimensions}")
        vectors = vectors[:, :dimensions]
        return normalise(vectors) if self._config.layers[-1:] == [normalise] else vectors
