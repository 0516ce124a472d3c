"""The program that the pool starts. Its standard input is the channel, and it ends with that."""

import asyncio
import os
import socket

import uvloop

from .. import set_thread_count
from .channel import Channel
from .messages import Call
from .worker import Worker


async def _serve(channel: Channel, worker: Worker) -> None:
    tasks: dict[int, asyncio.Task[None]] = {}

    async def answer(number: int, call: Call) -> None:
        async def emit(events: bytes) -> None:
            channel.send((number, events))

        channel.send((number, await worker.answer(call, emit)))
        del tasks[number]

    async for number, call in channel:
        if call is not None:
            tasks[number] = asyncio.create_task(answer(number, call))
        elif number in tasks:
            tasks.pop(number).cancel()


async def _main() -> None:
    channel = await Channel.over(socket.socket(fileno=os.dup(0)))
    settings, device, threads = await anext(aiter(channel))
    set_thread_count(threads)
    try:
        worker = Worker(settings, device)
    except (RuntimeError, OSError, ModuleNotFoundError, ValueError, TypeError) as error:
        channel.send(str(error))
        await anext(aiter(channel), None)
    else:
        channel.send(None)
        await _serve(channel, worker)
    os._exit(0)  # nobody waits for the work in progress


if __name__ == "__main__":
    uvloop.run(_main())
