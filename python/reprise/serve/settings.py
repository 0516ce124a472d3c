"""What the command's flags say."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any

from .messages import RefusalError


@dataclass(frozen=True)
class Limits:
    batch_rows: int | None = None  # each kind of model has its own default
    queue_length: int = 128
    request_bytes: int = 64 << 20

    def require_size(self, size: int) -> None:
        if size > self.request_bytes:
            cause = f"a request may have at most {self.request_bytes} bytes"
            raise RefusalError(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, cause)


@dataclass(frozen=True)
class Settings:
    """`source` is a Hub id, or a path that every node has. `prepare` holds inputs' shapes."""

    source: str
    name: str
    file: str | None = None
    revision: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    prepare: Sequence[Mapping[str, Sequence[int]]] = ()
    limits: Limits = field(default_factory=Limits)
    api_key: str | None = field(default=None, repr=False)
