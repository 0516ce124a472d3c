"""Pickled messages over a socket pair, which only the server and its own child hold."""

import asyncio
import pickle
import socket
import struct
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any, Self

_LENGTH = struct.Struct("<Q")


class Channel:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer

    @classmethod
    async def over(cls, end: socket.socket) -> Self:
        return cls(*await asyncio.open_unix_connection(sock=end, limit=1 << 22))

    def send(self, message: object) -> None:
        """If the other end has gone, it is the reader that finds out."""
        if not self._writer.is_closing():
            data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
            self._writer.writelines([_LENGTH.pack(len(data)), data])

    async def __aiter__(self) -> AsyncIterator[Any]:
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                (size,) = _LENGTH.unpack(await self._reader.readexactly(_LENGTH.size))
                yield pickle.loads(await self._reader.readexactly(size))

    def close(self) -> None:
        self._writer.close()
