"""Clients that write prepared HTTP requests to a socket, and parse as little as they can."""

import asyncio
import itertools
import json
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, closing
from typing import Any, NamedTuple

Ask = Callable[[bytes], Awaitable[bytes]]


def request(path: str, **fields: Any) -> bytes:
    body = json.dumps(fields)
    head = f"POST {path} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {len(body)}\r\n\r\n"
    return (head + body).encode()


@asynccontextmanager
async def connection(port: int) -> AsyncIterator[Ask]:
    """Gives a function from a request to its response's body, whose chunks keep their frames."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port, limit=1 << 24)

    async def ask(prepared: bytes) -> bytes:
        writer.write(prepared)
        head = await reader.readuntil(b"\r\n\r\n")
        if length := re.search(rb"content-length: (\d+)", head):
            body = await reader.readexactly(int(length[1]))
        else:
            body = await reader.readuntil(b"\r\n0\r\n\r\n")
        if not head.startswith(b"HTTP/1.1 200"):
            raise RuntimeError(f"the server says: {body.decode()}")
        return body

    with closing(writer):
        yield ask


class Load(NamedTuple):
    per_second: float
    client_busy: float  # the share of one core that the clients took


async def load(
    port: int,
    clients: int,
    requests: Sequence[bytes],
    count: Callable[[bytes], int],
    seconds: float,
) -> Load:
    """Each client sends requests in turn, until the time is up. `count` gives a body's work."""
    turns = itertools.cycle(requests)

    async def client(deadline: float) -> int:
        async with connection(port) as ask:
            total = count(await ask(next(turns)))
            while time.perf_counter() < deadline:
                total += count(await ask(next(turns)))
        return total

    for _ in ("to warm up", "to measure"):
        start, busy = time.perf_counter(), time.process_time()
        totals = await asyncio.gather(*(client(start + seconds) for _ in range(clients)))
    elapsed = time.perf_counter() - start
    return Load(sum(totals) / elapsed, (time.process_time() - busy) / elapsed)
