"""One replica's queue. Requests that are waiting together run together, where that is safe."""

import functools
import threading
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ..errors import DeviceLostError, Error
from ..model import Model
from .protocol import Arrays

# Each input's name, dtype and shape without its rows.
Form = tuple[tuple[str, np.dtype[Any], tuple[int, ...]], ...]


class UnavailableError(Error):
    """The request is not at fault, and may work if it is sent again."""


class Answer(NamedTuple):
    outputs: Arrays
    batch_requests: int  # how many the same run answered


@dataclass(eq=False)
class _Job:
    inputs: Arrays
    rows: int = 0
    form: Form | None = None  # None if it runs alone
    future: Future[Answer] = field(default_factory=Future)

    def __post_init__(self) -> None:
        counts = {len(array) if array.ndim > 0 else 0 for array in self.inputs.values()}
        if len(counts) == 1 and (rows := counts.pop()) > 0:
            self.rows = rows
            self.form = tuple((k, x.dtype, x.shape[1:]) for k, x in sorted(self.inputs.items()))


class Batcher:
    """No request waits for company: a batch is what came while the one before it ran."""

    def __init__(self, model: Model, most_rows: int, most_waiting: int) -> None:
        self.lost: DeviceLostError | None = None
        self._model = model
        self._most_rows = most_rows
        self._most_waiting = most_waiting
        self._can_stack = functools.lru_cache(maxsize=1024)(self._rows_are_independent)
        self._waiting: list[_Job] = []
        self._changed = threading.Condition()
        self._is_closed = False
        self._thread = threading.Thread(target=self._work, name="reprise-batcher", daemon=True)
        self._thread.start()

    def submit(self, inputs: Arrays) -> Future[Answer]:
        job = _Job(inputs)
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

    def _rows_are_independent(self, form: Form) -> bool:
        try:
            row = {name: np.zeros((1, *shape), dtype) for name, dtype, shape in form}
            return self._model.batching_obstacle(row, self._most_rows) is None
        except Exception:  # each request then meets the same error by itself
            return False

    def _answer(self, batch: list[_Job]) -> None:
        try:
            answers = self._run(batch)
        except Exception as error:
            if isinstance(error, DeviceLostError):
                self.lost = error
            if len(batch) == 1:
                batch[0].future.set_exception(error)
            else:  # halving finds the request at fault in few runs
                self._answer(batch[: len(batch) // 2])
                self._answer(batch[len(batch) // 2 :])
            return
        for job, answer in zip(batch, answers, strict=True):
            job.future.set_result(Answer(answer, len(batch)))

    def _run(self, batch: list[_Job]) -> list[Arrays]:
        if self.lost is not None:
            raise DeviceLostError(*self.lost.args)
        if len(batch) == 1:
            return [self._model.run(batch[0].inputs, as_numpy=True)]
        stacked = {k: np.concatenate([job.inputs[k] for job in batch]) for k in batch[0].inputs}
        results = self._model.run(stacked, as_numpy=True)
        ends = np.cumsum([job.rows for job in batch])
        return [
            {name: array[end - job.rows : end] for name, array in results.items()}
            for job, end in zip(batch, ends, strict=True)
        ]
