"""What passes between the application and a worker."""

import json
import logging
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any, NamedTuple

from .. import errors

MODEL_VERSION = "1"
JSON = {"content-type": "application/json"}

Headers = Mapping[str, str]  # whose names are in lower case
Emit = Callable[[bytes], Awaitable[None]]  # sends server-sent events ahead of the response


class RefusalError(Exception):
    def __init__(self, status: HTTPStatus, cause: str, param: str | None = None) -> None:
        super().__init__(cause)
        self.status = status
        self.param = param


class UnavailableError(errors.Error):
    """The request is not at fault, and may work if it is sent again."""


# The first that fits.
_STATUSES = [
    ((UnavailableError, errors.DeviceLostError, MemoryError), HTTPStatus.SERVICE_UNAVAILABLE),
    (
        (errors.BadRequestError, errors.InvalidArgumentError, errors.UnsupportedError),
        HTTPStatus.BAD_REQUEST,
    ),
]


class Call(NamedTuple):
    """One with no body is a question about the worker, and does not wait for one to start."""

    operation: str
    headers: Headers = {}  # noqa: RUF012
    body: bytes | None = None


class Timing(NamedTuple):
    """Of one generated sequence."""

    first_token_seconds: float
    later_seconds: float
    new_tokens: int


@dataclass
class Response:
    """After events, the body holds the last of them. An error's form is left to the route."""

    body: bytes = b""
    status: int = 200
    headers: Headers = field(default_factory=JSON.copy)
    error: str | None = None
    param: str | None = None  # the field at fault
    is_device_lost: bool = False
    # For the metrics:
    batch_requests: int = 0
    prompt_tokens: int = 0
    timings: Sequence[Timing] = ()


def as_json(value: Any) -> Response:
    return Response(json.dumps(value).encode())


def as_event(data: bytes) -> bytes:
    return b"data: %b\n\n" % data


def failure(error: Exception) -> Response:
    if isinstance(error, RefusalError):
        return Response(status=int(error.status), error=str(error), param=error.param)
    status = next((code for kinds, code in _STATUSES if isinstance(error, kinds)), None)
    if status is None:
        logging.getLogger(__package__).error("a request failed", exc_info=error)
    return Response(
        status=int(status or HTTPStatus.INTERNAL_SERVER_ERROR),
        error=str(error),
        is_device_lost=isinstance(error, errors.DeviceLostError),
    )


def number_in(headers: Headers, name: str) -> int | None:
    if name not in headers:
        return None
    if not re.fullmatch(r"[0-9]{1,18}", headers[name]):
        raise errors.BadRequestError(f"the header {name} must be a whole number")
    return int(headers[name])
