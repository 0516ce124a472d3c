"""One replica's routes. Ray Serve brings the HTTP server."""

import asyncio
import json
import logging
import re
import time
import zlib
from collections.abc import AsyncIterable, Mapping
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any

from .. import __version__, errors
from ..model import Model
from . import protocol
from .batcher import Batcher, QueueFullError

JSON_LENGTH = "inference-header-content-length"
MODEL_VERSION = "1"
_MODEL_ROUTE = re.compile(r"/v2/models/([^/]+)(?:/versions/([^/]+))?(/ready|/infer)?")
# The first that fits.
_STATUSES = [
    ((QueueFullError, errors.DeviceLostError, MemoryError), HTTPStatus.SERVICE_UNAVAILABLE),
    (
        (errors.BadRequestError, errors.InvalidArgumentError, errors.UnsupportedError),
        HTTPStatus.BAD_REQUEST,
    ),
]


@dataclass(frozen=True)
class Limits:
    batch_rows: int = 32
    queue_length: int = 128
    request_bytes: int = 64 << 20


@dataclass(frozen=True)
class Response:
    body: bytes
    status: HTTPStatus = HTTPStatus.OK
    headers: Mapping[str, str] = field(default_factory=lambda: {"content-type": "application/json"})


class _Refusal(Exception):
    def __init__(self, status: HTTPStatus, cause: str) -> None:
        super().__init__(cause)
        self.status = status


def _json(value: Any, status: HTTPStatus = HTTPStatus.OK) -> Response:
    return Response(json.dumps(value).encode(), status)


def _failure(error: Exception) -> Response:
    if isinstance(error, _Refusal):
        return _json({"error": str(error)}, error.status)
    status = next((code for kinds, code in _STATUSES if isinstance(error, kinds)), None)
    if status is None:
        logging.getLogger("ray.serve").error("a request failed", exc_info=error)
    return _json({"error": str(error)}, status or HTTPStatus.INTERNAL_SERVER_ERROR)


def _number(headers: Mapping[str, str], name: str) -> int | None:
    if name not in headers:
        return None
    if not re.fullmatch(r"[0-9]{1,18}", headers[name]):
        raise errors.BadRequestError(f"the header {name} must be a whole number")
    return int(headers[name])


def _require_method(method: str, wanted: str) -> None:
    if method != wanted:
        raise _Refusal(HTTPStatus.METHOD_NOT_ALLOWED, f"this route takes {wanted}, not {method}")


class Service:
    """`requests` gains each inference's status and seconds, and `runs` each run's requests."""

    def __init__(self, name: str, model: Model, limits: Limits) -> None:
        self.requests: list[tuple[int, float]] = []
        self.runs: list[int] = []
        self._name = name
        self._limits = limits
        self._outputs = [value.name for value in model.outputs]
        self._metadata = {
            "name": name,
            "versions": [MODEL_VERSION],
            "platform": "onnx_onnxv1",
            "inputs": list(map(protocol.describe, model.inputs)),
            "outputs": list(map(protocol.describe, model.outputs)),
        }
        self.batcher = Batcher(model, limits.batch_rows, limits.queue_length, self.runs.append)

    async def handle(
        self, method: str, path: str, headers: Mapping[str, str], body: AsyncIterable[bytes]
    ) -> Response:
        """The headers' names are in lower case."""
        started = time.perf_counter()
        try:
            route = self._route(path)
            _require_method(method, "POST" if route == "/infer" else "GET")
            if route != "/infer":
                return self._describe(route)
        except _Refusal as refusal:
            return _failure(refusal)
        try:
            response = await self._infer(headers, body)
        except Exception as error:
            response = _failure(error)
        self.requests.append((int(response.status), time.perf_counter() - started))
        return response

    def _route(self, path: str) -> str:
        """A server's route, or what follows the model in one of its own."""
        path = path.removesuffix("/")
        if path in ("/v2", "/v2/health/live", "/v2/health/ready"):
            return path
        match = _MODEL_ROUTE.fullmatch(path)
        if match is None:
            raise _Refusal(HTTPStatus.NOT_FOUND, f"there is no route {path}")
        if match[1] != self._name or match[2] not in (None, MODEL_VERSION):
            cause = f"this server has only the model '{self._name}', in version {MODEL_VERSION}"
            raise _Refusal(HTTPStatus.NOT_FOUND, cause)
        return match[3] or ""

    def _describe(self, route: str) -> Response:
        if route == "":
            return _json(self._metadata)
        if route == "/v2":
            about = {"name": "reprise", "version": __version__}
            return _json({**about, "extensions": ["binary_tensor_data"]})
        if route == "/v2/health/live":
            return _json({"live": True})
        if self.batcher.lost is not None:
            return _failure(self.batcher.lost)
        return _json({"name": self._name, "ready": True} if route == "/ready" else {"ready": True})

    async def _infer(self, headers: Mapping[str, str], chunks: AsyncIterable[bytes]) -> Response:
        body = self._decompress(await self._read(headers, chunks), headers)
        request = protocol.decode_request(body, _number(headers, JSON_LENGTH), self._outputs)
        results = await asyncio.wrap_future(self.batcher.submit(request.inputs))
        about = {"model_name": self._name, "model_version": MODEL_VERSION}
        body, json_length = protocol.encode_response(about, request, results)
        if json_length is None:
            return Response(body)
        layout = {"content-type": "application/octet-stream", JSON_LENGTH: str(json_length)}
        return Response(body, headers=layout)

    def _require_size(self, size: int) -> None:
        if size > self._limits.request_bytes:
            cause = f"a request may have at most {self._limits.request_bytes} bytes"
            raise _Refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, cause)

    async def _read(self, headers: Mapping[str, str], chunks: AsyncIterable[bytes]) -> bytes:
        self._require_size(_number(headers, "content-length") or 0)
        parts, size = [], 0
        async for chunk in chunks:
            size += len(chunk)
            self._require_size(size)
            parts.append(chunk)
        return b"".join(parts)

    def _decompress(self, body: bytes, headers: Mapping[str, str]) -> bytes:
        encoding = headers.get("content-encoding", "identity").lower()
        if encoding == "identity":
            return body
        if encoding not in ("gzip", "deflate"):
            cause = "the content-encoding must be gzip or deflate"
            raise _Refusal(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, cause)
        either_header = 32 + zlib.MAX_WBITS
        stream = zlib.decompressobj(either_header)
        try:
            body = stream.decompress(body, self._limits.request_bytes + 1)
        except zlib.error as error:
            raise errors.BadRequestError(f"the body is not {encoding}: {error}") from None
        self._require_size(len(body))
        if not stream.eof:
            raise errors.BadRequestError(f"the {encoding} body is cut short")
        return body
