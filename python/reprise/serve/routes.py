"""The KServe v2 routes, in front of the workers. Ray Serve brings the HTTP server."""

import re
from collections.abc import AsyncIterable
from http import HTTPStatus
from typing import Protocol

from .. import __version__
from .responses import (
    MODEL_VERSION,
    Headers,
    Limits,
    RefusalError,
    Response,
    as_json,
    failure,
    number_in,
)

_MODEL_ROUTE = re.compile(r"/v2/models/([^/]+)(?:/versions/([^/]+))?(/ready|/infer)?")


class Workers(Protocol):
    """A Worker, or what picks one for each call."""

    async def describe(self) -> Response: ...
    async def infer(self, headers: Headers, body: bytes) -> Response: ...


class Routes:
    def __init__(self, name: str, workers: Workers, limits: Limits) -> None:
        self._name = name
        self._workers = workers
        self._limits = limits

    async def handle(
        self, method: str, path: str, headers: Headers, body: AsyncIterable[bytes]
    ) -> Response:
        try:
            route = self._find(path)
            if method != (wanted := "POST" if route == "/infer" else "GET"):
                raise RefusalError(HTTPStatus.METHOD_NOT_ALLOWED, f"this route takes {wanted}")
            if route == "/infer":
                return await self._workers.infer(headers, await self._read(headers, body))
            return await self._describe(route)
        except Exception as error:
            return failure(error)

    def _find(self, path: str) -> str:
        """A server's route, or what follows the model in one of its own."""
        path = path.removesuffix("/")
        if path in ("/v2", "/v2/health/live", "/v2/health/ready"):
            return path
        match = _MODEL_ROUTE.fullmatch(path)
        if match is None:
            raise RefusalError(HTTPStatus.NOT_FOUND, f"there is no route {path}")
        if match[1] != self._name or match[2] not in (None, MODEL_VERSION):
            cause = f"this server has only the model '{self._name}', in version {MODEL_VERSION}"
            raise RefusalError(HTTPStatus.NOT_FOUND, cause)
        return match[3] or ""

    async def _describe(self, route: str) -> Response:
        if route == "/v2":
            about = {"name": "reprise", "version": __version__}
            return as_json({**about, "extensions": ["binary_tensor_data"]})
        if route == "/v2/health/live":
            return as_json({"live": True})
        metadata = await self._workers.describe()
        if route == "" or metadata.status != HTTPStatus.OK:
            return metadata
        return as_json(
            {"name": self._name, "ready": True} if route == "/ready" else {"ready": True}
        )

    async def _read(self, headers: Headers, chunks: AsyncIterable[bytes]) -> bytes:
        self._limits.require_size(number_in(headers, "content-length") or 0)
        parts, size = [], 0
        async for chunk in chunks:
            size += len(chunk)
            self._limits.require_size(size)
            parts.append(chunk)
        return b"".join(parts)
