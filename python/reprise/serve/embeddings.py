"""/v1/embeddings and /v1/rerank. Texts of different requests run as one batch."""

import asyncio
import base64
from collections.abc import Hashable
from itertools import chain
from typing import Any

import numpy as np
from pydantic_core import to_json

from .._encoder_config import Vectors
from ..encoder import TextEncoder, _Row
from .batcher import Batcher
from .messages import Emit, Response
from .openai_requests import EmbeddingRequest, RerankRequest
from .reader import Reader
from .settings import Settings

_USUAL_TEXTS = 256
# Up to here, tokenising costs about as much as a trip to another thread.
_SMALL_BODY = 16 << 10


class TextBatcher(Batcher[list[_Row], Vectors]):
    def __init__(self, encoder: TextEncoder, most_rows: int, most_waiting: int) -> None:
        self._encoder = encoder
        super().__init__(most_rows, most_waiting)

    def _measure(self, inputs: list[_Row]) -> tuple[int, Hashable]:
        return len(inputs), "texts"

    def _can_stack(self, form: Hashable) -> bool:
        return True

    def _run(self, requests: list[list[_Row]], parts: list[slice]) -> list[Vectors]:
        vectors = self._encoder._run(list(chain.from_iterable(requests)))
        return [vectors[part] for part in parts]


class Embeddings:
    def __init__(self, settings: Settings, encoder: TextEncoder) -> None:
        self.operations = {"embeddings" if encoder.task == "embed" else "rerank"}
        self._settings = settings
        self._encoder = encoder
        encoder._run([])  # so that the first request does not wait for kernels
        limits = settings.limits
        self._reader = Reader(limits)
        self._batcher = TextBatcher(encoder, limits.batch_rows or _USUAL_TEXTS, limits.queue_length)

    def close(self) -> None:
        self._batcher.close()

    def status(self) -> dict[str, int]:
        return {}

    async def answer(self, operation: str, body: bytes, emit: Emit) -> Response:
        is_small = len(body) <= _SMALL_BODY
        request, rows = self._read(body) if is_small else await self._reader(self._read, body)
        vectors, company = await asyncio.wrap_future(self._batcher.submit(rows))
        if isinstance(request, RerankRequest):
            result = {"results": _ranking(request, vectors.ravel())}
        else:
            result = {"data": _data(request, self._encoder._shorten(vectors, request.dimensions))}
        tokens = sum(len(row.ids) for row in rows)
        usage = {"prompt_tokens": tokens, "total_tokens": tokens}
        body = to_json({"object": "list", "model": self._settings.name, **result, "usage": usage})
        return Response(body, batch_requests=company, prompt_tokens=tokens)

    def _read(self, body: bytes) -> tuple[EmbeddingRequest | RerankRequest, list[_Row]]:
        tokenise = self._encoder._tokenise
        if self._encoder.task == "rerank":
            pairs = RerankRequest.parse(body, self._settings)
            return pairs, tokenise(pairs.query, pairs.documents, None, pairs.truncate)
        texts = EmbeddingRequest.parse(body, self._settings)
        return texts, tokenise(None, texts.input, texts.prompt_name, texts.truncate)


def _data(request: EmbeddingRequest, vectors: Vectors) -> list[dict[str, Any]]:
    if request.encoding_format == "base64":
        rows = [base64.b64encode(row).decode() for row in np.ascontiguousarray(vectors, "<f4")]
    else:
        rows = vectors.tolist()
    return [{"object": "embedding", "index": at, "embedding": row} for at, row in enumerate(rows)]


def _ranking(request: RerankRequest, scores: Vectors) -> list[dict[str, Any]]:
    return [
        {"index": at, "relevance_score": float(scores[at])}
        | ({"document": {"text": request.documents[at]}} if request.return_documents else {})
        for at in np.argsort(-scores, kind="stable")[: request.top_n].tolist()
    ]
