"""One replica's queue. Requests that are waiting together run together, where that is safe."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Hashable
from concurrent.futures import Future
from dataclasses import dataclass, field
from itertools import accumulate, pairwise, starmap
from typing import Any, Generic, NamedTuple, TypeVar

from ..errors import DeviceLostError
from .messages import UnavailableError

Inputs = TypeVar("Inputs")
Outputs = TypeVar("Outputs")


class Answer(NamedTuple, Generic[Outputs]):
    outputs: Outputs
    batch_requests: int  # how many the same run answered


@dataclass(eq=False)
class _Job:
    inputs: Any
    rows: int
    form: Hashable | None
    future: Future[Any] = field(default_factory=Future)


class Batcher(ABC, Generic[Inputs, Outputs]):
    """No request waits for company: a batch is what came while the one before it ran."""

    def __init__(self, most_rows: int, most_waiting: int) -> None:
        self._most_rows = most_rows
        self._most_waiting = most_waiting
        self._waiting: list[_Job] = []
        self._changed = threading.Condition()
        self._is_closed = False
        self._thread = threading.Thread(target=self._work, name="reprise-batcher", daemon=True)
        self._thread.start()

    @abstractmethod
    def _measure(self, inputs: Inputs) -> tuple[int, Hashable | None]:
        """Its rows, and the form that its batch shares. With no form, it runs alone."""

    @abstractmethod
    def _can_stack(self, form: Hashable) -> bool: ...

    @abstractmethod
    def _run(self, requests: list[Inputs], parts: list[slice]) -> list[Outputs]:
        """`parts` are each one's rows of the batch."""

    def submit(self, inputs: Inputs) -> Future[Answer[Outputs]]:
        job = _Job(inputs, *self._measure(inputs))
        with self._changed:
            if len(self._waiting) >= self._most_waiting:
                raise UnavailableError(f"the queue is full, with {len(self._waiting)} requests")
            self._waiting.append(job)
            self._changed.notify()
        return job.future

    def close(self) -> None:
        """Answers what is waiting, and ends the thread."""
        with self._changed:
            self._is_closed = True
            self._changed.notify()
        self._thread.join()

    def _work(self) -> None:
        while batch := self._next_batch():
            # A client that has gone has cancelled its future.
            if wanted := [job for job in batch if job.future.set_running_or_notify_cancel()]:
                self._answer(wanted)

    def _next_batch(self) -> list[_Job]:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._is_closed)
            if not self._waiting:
                return []
            first, *others = self._waiting
        batch, room = [first], self._most_rows - first.rows
        for job in others:
            if first.form is not None and job.form == first.form and job.rows <= room:
                batch.append(job)
                room -= job.rows
        if len(batch) > 1 and not self._can_stack(first.form):
            batch = [first]
        with self._changed:
            self._waiting = [job for job in self._waiting if job not in batch]
        return batch

    def _answer(self, batch: list[_Job]) -> None:
        bounds = pairwise(accumulate((job.rows for job in batch), initial=0))
        try:
            answers = self._run([job.inputs for job in batch], list(starmap(slice, bounds)))
        except Exception as error:
            if len(batch) == 1 or isinstance(error, DeviceLostError):
                for job in batch:
                    job.future.set_exception(error)
            else:  # halving finds the request at fault in few runs
                self._answer(batch[: len(batch) // 2])
                self._answer(batch[len(batch) // 2 :])
            return
        for job, answer in zip(batch, answers, strict=True):
            job.future.set_result(Answer(answer, len(batch)))
