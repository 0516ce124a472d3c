"""The ASGI application. It outlives the workers, so it can say that one has died."""

import asyncio
import hmac
import time
from collections.abc import Awaitable, Callable, Mapping
from http import HTTPStatus
from typing import Any, Protocol

from .. import __version__
from .messages import (
    Call,
    Emit,
    Headers,
    RefusalError,
    Response,
    UnavailableError,
    as_event,
    as_json,
    failure,
    number_in,
)
from .metrics import Metrics
from .routes import error_body, operation_of
from .settings import Settings

Receive = Callable[[], Awaitable[Mapping[str, Any]]]
Send = Callable[[dict[str, Any]], Awaitable[None]]

_HUNG_UP = 499  # as in nginx's logs
_READY_SECONDS = 5
_EVENT_STREAM = {"content-type": "text/event-stream", "cache-control": "no-cache"}
_FOR_WORKERS = ("content-encoding", "inference-header-content-length")


class Workers(Protocol):
    """A Worker, or a Pool of them."""

    async def answer(self, call: Call, emit: Emit) -> Response: ...


class _Exchange:
    """One HTTP request and its response."""

    def __init__(self, scope: Mapping[str, Any], receive: Receive, send: Send) -> None:
        self.method: str = scope["method"]
        self.path: str = scope["path"].removeprefix(scope.get("root_path", "")).removesuffix("/")
        self.headers = {k.decode("latin-1"): v.decode("latin-1") for k, v in scope["headers"]}
        self._receive = receive
        self._send = send
        self._is_streaming = False

    async def read(self, require_size: Callable[[int], None]) -> bytes:
        require_size(number_in(self.headers, "content-length") or 0)
        parts, size = [], 0
        while (message := await self._receive())["type"] == "http.request":
            parts.append(message.get("body", b""))
            size += len(parts[-1])
            require_size(size)
            if not message.get("more_body"):
                return b"".join(parts)
        raise TimeoutError

    async def expire_on_hang_up(self, deadline: asyncio.Timeout) -> None:
        await self._receive()  # nothing else follows the body
        deadline.reschedule(0)

    async def emit(self, events: bytes) -> None:
        if not self._is_streaming:
            self._is_streaming = True
            await self._begin(200, _EVENT_STREAM)
        await self._send({"type": "http.response.body", "body": events, "more_body": True})

    async def finish(self, response: Response) -> None:
        body = response.body if response.error is None else error_body(self.path, response)
        if not self._is_streaming:
            headers = {**response.headers, "content-length": str(len(body))}
            if response.status == HTTPStatus.UNAUTHORIZED:
                headers["www-authenticate"] = "Bearer"
            await self._begin(response.status, headers)
        elif response.error is not None:
            body = as_event(body)
        await self._send({"type": "http.response.body", "body": body})

    async def _begin(self, status: int, headers: Headers) -> None:
        pairs = [(name.encode(), value.encode()) for name, value in headers.items()]
        await self._send({"type": "http.response.start", "status": status, "headers": pairs})


class Application:
    def __init__(self, settings: Settings, workers: Workers, metrics: Metrics) -> None:
        self._settings = settings
        self._workers = workers
        self._metrics = metrics
        self._created = int(time.time())

    async def __call__(self, scope: Mapping[str, Any], receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return
        started = time.perf_counter()
        exchange = _Exchange(scope, receive, send)
        response = Response(status=_HUNG_UP)
        try:
            response = await self._respond(exchange)
        except TimeoutError:
            return
        except Exception as error:
            response = failure(error)
        finally:
            if exchange.method == "POST":
                self._metrics.count(response, time.perf_counter() - started)
        await exchange.finish(response)

    async def _respond(self, exchange: _Exchange) -> Response:
        """Raises TimeoutError if the client hangs up."""
        if not exchange.path.startswith("/v2/health/"):
            self._require_key(exchange.headers)
        operation = operation_of(exchange.method, exchange.path, self._settings)
        if exchange.method == "GET":
            return await self._describe(operation, exchange.emit)
        body = await exchange.read(self._settings.limits.require_size)
        headers = {k: exchange.headers[k] for k in _FOR_WORKERS if k in exchange.headers}
        async with asyncio.timeout(None) as deadline:
            watcher = asyncio.create_task(exchange.expire_on_hang_up(deadline))
            try:
                return await self._workers.answer(Call(operation, headers, body), exchange.emit)
            finally:
                watcher.cancel()

    def _require_key(self, headers: Headers) -> None:
        if (key := self._settings.api_key) is None:
            return
        scheme, _, given = headers.get("authorization", "").partition(" ")
        is_right = hmac.compare_digest(given.strip().encode("latin-1"), key.encode())
        if scheme.lower() != "bearer" or not is_right:
            cause = "the API key is missing or wrong; send 'Authorization: Bearer KEY'"
            raise RefusalError(HTTPStatus.UNAUTHORIZED, cause)

    async def _describe(self, operation: str, emit: Emit) -> Response:
        name = self._settings.name
        model = {"id": name, "object": "model", "created": self._created, "owned_by": "reprise"}
        match operation:
            case "metrics":
                return await self._metrics.render()
            case "model":
                return as_json(model)
            case "models":
                return as_json({"object": "list", "data": [model]})
            case "server":
                about = {"name": "reprise", "version": __version__}
                return as_json({**about, "extensions": ["binary_tensor_data"]})
            case "live":
                return as_json({"live": True})
            case "ready" | "model_ready":
                if (status := await self._ask("status", emit)).error is not None:
                    return status
                return as_json(({} if operation == "ready" else {"name": name}) | {"ready": True})
        return await self._ask(operation, emit)

    async def _ask(self, operation: str, emit: Emit) -> Response:
        try:
            async with asyncio.timeout(_READY_SECONDS):
                return await self._workers.answer(Call(operation), emit)
        except TimeoutError:
            raise UnavailableError("no replica is ready") from None
