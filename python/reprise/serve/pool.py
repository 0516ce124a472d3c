"""A worker's process for each device. One that dies, hangs or loses its device is replaced."""

import asyncio
import itertools
import json
import logging
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress

from ..errors import Error
from .channel import Channel
from .messages import Call, Emit, Response, UnavailableError, failure
from .metrics import Metrics
from .settings import Settings

STATUS_SECONDS = 0.5
_SILENT_SECONDS = 60
_LONGEST_RETRY_SECONDS = 30

_log = logging.getLogger(__package__)


async def _no_events(events: bytes) -> None:
    raise AssertionError(events)


class _Process:
    """Messages are pairs. A number with a Call starts it, and with None cancels it. The same number
    comes back with events, and then a Response."""

    def __init__(self, channel: Channel) -> None:
        self.load = 0
        self.latest_turn = -1
        self._calls: dict[int, asyncio.Queue[bytes | Response]] = {}
        self.status: Mapping[str, int] = {}
        self.end: Response | None = None  # what its calls are told
        self._channel = channel
        self._numbers = itertools.count()

    async def answer(self, call: Call, emit: Emit) -> Response:
        if self.end is not None:
            return self.end
        number = next(self._numbers)
        parts = self._calls[number] = asyncio.Queue()
        self._channel.send((number, call))
        try:
            while not isinstance(part := await parts.get(), Response):
                await emit(part)
            return part
        except BaseException:
            self._channel.send((number, None))
            raise
        finally:
            del self._calls[number]

    async def listen(self) -> None:
        async for number, part in self._channel:
            if number in self._calls:
                self._calls[number].put_nowait(part)
            if isinstance(part, Response) and part.is_device_lost:
                self.give_up(part)
        self.give_up(failure(UnavailableError("the replica died during the request")))

    def give_up(self, end: Response) -> None:
        """Nothing is sent twice: a request that killed one worker would kill the next."""
        if self.end is None:
            self.end = end
            self._channel.close()
            for parts in self._calls.values():
                parts.put_nowait(end)


class Pool:
    """`threads` is for each worker on a CPU, where 0 is every core."""

    def __init__(
        self, settings: Settings, devices: Sequence[str], threads: int, metrics: Metrics
    ) -> None:
        self._settings = settings
        self._devices = devices
        self._threads = threads
        self._metrics = metrics
        self._processes: list[_Process] = []
        self._failures: dict[int, str] = {}  # of the places whose latest worker did not load
        self._changed = asyncio.Condition()
        self._waiting = 0
        self._turns = itertools.count()
        self._keepers: list[asyncio.Task[None]] = []

    async def start(self) -> None:
        """Returns when every worker is ready, and raises why if one cannot load the model."""
        self._keepers = [asyncio.create_task(self._keep(at)) for at in range(len(self._devices))]
        try:
            async with self._changed:
                await self._changed.wait_for(
                    lambda: self._failures or len(self._processes) == len(self._devices)
                )
            if self._failures:
                raise Error(min(self._failures.values()))
        except BaseException:
            await self.close()
            raise

    async def close(self) -> None:
        for keeper in self._keepers:
            keeper.cancel()
        await asyncio.gather(*self._keepers, return_exceptions=True)

    def require_hope(self) -> None:
        if len(self._failures) == len(self._devices):
            raise UnavailableError(f"no replica can load the model: {min(self._failures.values())}")

    async def answer(self, call: Call, emit: Emit) -> Response:
        while not (ready := self._ready()):
            self.require_hope()
            if call.body is None:
                raise UnavailableError("no replica is ready")
            if self._waiting >= self._settings.limits.queue_length:
                raise UnavailableError("the queue is full, and no replica is ready")
            self._waiting += 1
            try:
                async with self._changed:
                    await self._changed.wait()
            finally:
                self._waiting -= 1
        process = min(ready, key=lambda process: (process.load, process.latest_turn))
        process.latest_turn = next(self._turns)
        process.load += 1
        try:
            return await process.answer(call, emit)
        finally:
            process.load -= 1

    def _ready(self) -> list[_Process]:
        return [process for process in self._processes if process.end is None]

    async def _announce(self) -> None:
        self._metrics.set_gauges([process.status for process in self._ready()])
        async with self._changed:
            self._changed.notify_all()

    async def _keep(self, place: int) -> None:
        delay = 0
        while True:
            try:
                cause = await self._run_a_worker(place)
                delay = 0
            except (Error, OSError) as error:
                cause = self._failures[place] = str(error)
                delay = min(2 * delay + 1, _LONGEST_RETRY_SECONDS)
            self._metrics.worker_failures.inc()
            await self._announce()
            await asyncio.sleep(delay)
            _log.warning("replacing the worker on %s: %s", self._devices[place], cause)

    async def _run_a_worker(self, place: int) -> str:
        """Says why it ended, or raises why it did not start."""
        ours, theirs = socket.socketpair()
        channel = await Channel.over(ours)
        try:
            with theirs:
                # In a session of its own, Ctrl-C does not reach it before its requests have ended.
                child = subprocess.Popen(
                    [sys.executable, "-m", f"{__package__}.worker_process"],
                    stdin=theirs.fileno(),
                    start_new_session=True,
                )
            try:
                channel.send((self._settings, self._devices[place], self._threads))
                cause = await anext(aiter(channel), "the worker died as it loaded the model")
                if cause is not None:
                    raise Error(cause)
                self._failures.pop(place, None)
                return await self._watch(_Process(channel))
            finally:
                child.kill()
                await asyncio.to_thread(child.wait)  # so that its device's memory is free
        finally:
            channel.close()

    async def _watch(self, process: _Process) -> str:
        listening = asyncio.create_task(process.listen())
        self._processes.append(process)
        try:
            with suppress(TimeoutError):
                while process.end is None:
                    async with asyncio.timeout(_SILENT_SECONDS):
                        response = await process.answer(Call("status"), _no_events)
                    process.status = json.loads(response.body or b"{}")
                    await self._announce()
                    await asyncio.wait([listening], timeout=STATUS_SECONDS)
        finally:
            process.give_up(failure(UnavailableError("the replica stopped during the request")))
            self._processes.remove(process)
            listening.cancel()
        return str(process.end and process.end.error)
