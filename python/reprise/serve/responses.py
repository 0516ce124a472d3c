"""What the front and the workers both know of HTTP."""

import json
import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any

from .. import errors
from .batcher import UnavailableError

MODEL_VERSION = "1"
# The first that fits.
_STATUSES = [
    ((UnavailableError, errors.DeviceLostError, MemoryError), HTTPStatus.SERVICE_UNAVAILABLE),
    (
        (errors.BadRequestError, errors.InvalidArgumentError, errors.UnsupportedError),
        HTTPStatus.BAD_REQUEST,
    ),
]

Headers = Mapping[str, str]  # whose names are in lower case


class RefusalError(Exception):
    def __init__(self, status: HTTPStatus, cause: str) -> None:
        super().__init__(cause)
        self.status = status


@dataclass(frozen=True)
class Limits:
    batch_rows: int = 32
    queue_length: int = 128
    request_bytes: int = 64 << 20

    def require_size(self, size: int) -> None:
        if size > self.request_bytes:
            cause = f"a request may have at most {self.request_bytes} bytes"
            raise RefusalError(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, cause)


@dataclass(frozen=True)
class Response:
    body: bytes
    status: HTTPStatus = HTTPStatus.OK
    headers: Headers = field(default_factory=lambda: {"content-type": "application/json"})
    batch_requests: int = 0  # for the metrics


def as_json(value: Any, status: HTTPStatus = HTTPStatus.OK) -> Response:
    return Response(json.dumps(value).encode(), status)


def failure(error: Exception) -> Response:
    if isinstance(error, RefusalError):
        return as_json({"error": str(error)}, error.status)
    status = next((code for kinds, code in _STATUSES if isinstance(error, kinds)), None)
    if status is None:
        logging.getLogger("ray.serve").error("a request failed", exc_info=error)
    return as_json({"error": str(error)}, status or HTTPStatus.INTERNAL_SERVER_ERROR)


def number_in(headers: Headers, name: str) -> int | None:
    if name not in headers:
        return None
    if not re.fullmatch(r"[0-9]{1,18}", headers[name]):
        raise errors.BadRequestError(f"the header {name} must be a whole number")
    return int(headers[name])
