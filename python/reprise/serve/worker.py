"""What a replica does: it turns the body of a request into a response."""

import asyncio
import zlib
from http import HTTPStatus

from ..errors import BadRequestError
from ..model import Model
from . import protocol
from .batcher import Batcher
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

JSON_LENGTH = "inference-header-content-length"


class Worker:
    def __init__(self, name: str, model: Model, limits: Limits) -> None:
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
        self.batcher = Batcher(model, limits.batch_rows, limits.queue_length)

    async def describe(self) -> Response:
        """The model's metadata, if it is ready."""
        return as_json(self._metadata) if self.batcher.lost is None else failure(self.batcher.lost)

    async def infer(self, headers: Headers, body: bytes) -> Response:
        try:
            body = self._decompress(headers, body)
            request = protocol.decode_request(body, number_in(headers, JSON_LENGTH), self._outputs)
            answer = await asyncio.wrap_future(self.batcher.submit(request.inputs))
            about = {"model_name": self._name, "model_version": MODEL_VERSION}
            body, json_length = protocol.encode_response(about, request, answer.outputs)
        except Exception as error:
            return failure(error)
        layout = {"content-type": "application/json"}
        if json_length is not None:
            layout = {"content-type": "application/octet-stream", JSON_LENGTH: str(json_length)}
        return Response(body, HTTPStatus.OK, layout, answer.batch_requests)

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
