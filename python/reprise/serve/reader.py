"""Parses and tokenises requests on other threads, so that a large one holds up no stream."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from .messages import UnavailableError
from .settings import Limits

T = TypeVar("T")

# Beyond the queue's length, for a burst that the model itself has room for.
_SPARE_REQUESTS = 1024


class Reader:
    def __init__(self, limits: Limits) -> None:
        self._room = limits.queue_length + _SPARE_REQUESTS

    async def __call__(self, read: Callable[[bytes], T], body: bytes) -> T:
        if self._room == 0:
            raise UnavailableError("the queue is full, with requests that wait to be read")
        self._room -= 1
        try:
            return await asyncio.to_thread(read, body)
        finally:
            self._room += 1
