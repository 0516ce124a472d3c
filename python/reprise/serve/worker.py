"""What a replica does: it holds the model, and turns a call into a response."""

import zlib
from http import HTTPStatus
from typing import Any

from ..errors import BadRequestError, DeviceLostError
from ..model import Model, Shape
from .messages import Call, Emit, Headers, RefusalError, Response, as_json, failure
from .settings import Settings
from .tensors import Tensors


class Worker:
    def __init__(self, settings: Settings, device: str) -> None:
        self._limits = settings.limits
        self._lost: DeviceLostError | None = None
        where: dict[str, Any] = {"file": settings.file, "revision": settings.revision}
        model = Model(settings.source, device, **where, **settings.options)
        for shapes in settings.prepare:
            model.prepare({name: Shape(shape) for name, shape in shapes.items()})
        self._tensors = Tensors(settings, model)

    def close(self) -> None:
        self._tensors.close()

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
                return as_json({"workers_ready": 1})
            case "metadata":
                return as_json(self._tensors.metadata)
            case "config":
                return as_json(self._tensors.config)
            case "infer":
                return await self._tensors.infer(call.headers, body)
        raise RefusalError(HTTPStatus.NOT_FOUND, "this model takes only tensors")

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
