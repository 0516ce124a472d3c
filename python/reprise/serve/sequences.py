"""A worker's generations: a thread for each that the engine has, and a queue before them."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from typing import NamedTuple

from ..errors import BadRequestError
from ..reply import Logprob, Reply, _Progress
from ..text import TextGenerator, _Request
from .messages import Timing, UnavailableError

# After a burst of tokens, a thread sleeps this long for each started sequence. That bounds the
# worker's wake-ups a second, and the more sequences there are, the more tokens an event holds.
_PAUSE_SECONDS = 200e-6
# Memory decides how many of these the engine runs. The bound is for their threads.
_USUAL_AT_ONCE = 256


class Delta(NamedTuple):
    """What a choice has gained. Its last one has the whole reply."""

    choice: int
    text: str
    logprobs: Sequence[Logprob]
    reply: Reply | None = None
    timing: Timing | None = None


class Sequences:
    def __init__(self, text: TextGenerator, most_at_once: int | None, most_waiting: int) -> None:
        at_once = most_at_once or _USUAL_AT_ONCE
        self._text = text
        self._room = at_once + most_waiting
        self._threads = ThreadPoolExecutor(at_once, "reprise-sequence")
        self._admitted: set[Future[None]] = set()
        self._started: dict[_Progress, int] = {}  # with the prompt's length

    def close(self) -> None:
        self._threads.shutdown()

    def status(self) -> dict[str, int]:
        """The engine does not say which sequences it runs, but their tokens show which it has."""
        started = self._started.copy().items()
        lengths = [given + one.new_tokens for one, given in started if one.new_tokens > 0]
        used, allocated = self._text.generator.kv_cache_bytes()
        return {
            "kv_cache_used_bytes": used,
            "kv_cache_bytes": allocated,
            "sequences_running": len(lengths),
            "sequences_waiting": max(len(self._admitted) - len(lengths), 0),
            "sequence_tokens": sum(lengths),
        }

    def require_size(self, count: int) -> None:
        if count > self._room:
            raise BadRequestError(f"a request may ask for {self._room} sequences, not {count}")

    async def run(
        self, requests: Sequence[_Request], arrived: float
    ) -> AsyncGenerator[list[Delta], None]:
        """The deltas that have come since the last ones. Closing it cancels the sequences."""
        if len(self._admitted) + len(requests) > self._room:
            raise UnavailableError(f"the queue is full, with {len(self._admitted)} sequences")
        loop = asyncio.get_running_loop()
        posted: asyncio.Queue[Delta | Exception] = asyncio.Queue()
        progresses = [_Progress() for _ in requests]

        def post(item: Delta | Exception) -> None:
            loop.call_soon_threadsafe(posted.put_nowait, item)

        futures = [
            self._threads.submit(self._generate, choice, request, progress, arrived, post)
            for choice, (request, progress) in enumerate(zip(requests, progresses, strict=True))
        ]
        self._admitted.update(futures)
        try:
            left = len(requests)
            while left > 0:
                deltas: list[Delta] = []
                while not (deltas and posted.empty()):
                    if isinstance(item := await posted.get(), Exception):
                        raise item
                    deltas.append(item)
                    if item.reply is not None:
                        self._admitted.remove(futures[item.choice])
                        left -= 1
                yield deltas
        finally:
            self._admitted.difference_update(futures)
            for future in futures:
                future.cancel()
            for progress in progresses:
                progress.cancel()

    def _generate(
        self,
        choice: int,
        request: _Request,
        progress: _Progress,
        arrived: float,
        post: Callable[[Delta | Exception], None],
    ) -> None:
        pieces: list[str] = []
        reported = 0

        def take() -> Delta:
            nonlocal reported
            delta = Delta(choice, "".join(pieces), progress.logprobs[reported:])
            reported += len(delta.logprobs)
            pieces.clear()
            return delta

        def before_waiting() -> None:
            if pieces:
                post(take())
            time.sleep(_PAUSE_SECONDS * len(self._started))  # the engine goes on meanwhile

        progress.before_waiting = before_waiting
        self._started[progress] = len(request.tokens)
        try:
            with closing(self._text._start(request, progress)) as stream:
                for piece in stream:
                    pieces.append(piece)
            now = time.perf_counter()
            first = progress.first_token_time or now
            timing = Timing(first - arrived, now - first, progress.new_tokens)
            post(take()._replace(reply=stream.reply, timing=timing))
        except Exception as error:
            post(error)
        finally:
            del self._started[progress]
