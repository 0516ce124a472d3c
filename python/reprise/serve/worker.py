"""What a replica does: it holds the model, and turns a call into a response."""

import zlib
from http import HTTPStatus

from ..errors import BadRequestError, DeviceLostError, UnsupportedError
from ..model import Shape
from .loading import load
from .messages import Call, Emit, Headers, RefusalError, Response, as_json, failure
from .routes import path_of
from .settings import Settings
from .tensors import Tensors


class Worker:
    def __init__(self, settings: Settings, device: str) -> None:
        self._limits = settings.limits
        self._lost: DeviceLostError | None = None
        model, self._text = load(settings, device)
        for shapes in settings.prepare:
            model.prepare({name: Shape(shape) for name, shape in shapes.items()})
        self._tensors = Tensors(settings, model)

    def close(self) -> None:
        self._tensors.close()
        if not isinstance(self._text, str):
            self._text.close()

    async def answer(self, call: Call, emit: Emit) -> Response:
        try:
            if self._lost is not None:
                raise DeviceLostError(*self._lost.args)
            return await self._dispatch(call, emit)
        except Exception as error:
            if isinstance(error, DeviceLostError):
                self._lost = error
            return failure(error)

    async def _dispatch(self, call: Call, emit: Emit) -> Response:
        body = self._decompress(call.headers, call.body or b"")
        match call.operation:
            case "status":
                gauges = {} if isinstance(self._text, str) else self._text.status()
                return as_json({"workers_ready": 1, **gauges})
            case "metadata":
                return as_json(self._tensors.metadata)
            case "config":
                return as_json(self._tensors.config)
            case "infer":
                return await self._tensors.infer(call.headers, body)
        if isinstance(self._text, str):
            raise UnsupportedError(f"this model takes only tensors, under /v2: {self._text}")
        if call.operation not in self._text.operations:
            own = " and ".join(map(path_of, sorted(self._text.operations)))
            raise UnsupportedError(f"this model takes text only at {own}")
        return await self._text.answer(call.operation, body, emit)

    def _decompress(self, headers: Headers, body: bytes) -> bytes:
        encoding = headers.get("content-encoding", "identity").lower()
        if encoding == "identity":
            return body
        if encoding not in ("gzip", "deflate"):
            cause = "the content-encoding must be gzip or deflate"
            raise RefusalError(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, cause)
        either_header = 32 + zlib.MAX_WBITS
        stream = zlib.decompressobj(either_header)
        try:
            body = stream.decompress(body, self._limits.request_bytes + 1)
        except zlib.error as error:
            raise BadRequestError(f"the body is not {encoding}: {error}") from None
        self._limits.require_size(len(body))
        if not stream.eof:
            raise BadRequestError(f"the {encoding} body is cut short")
        return body
