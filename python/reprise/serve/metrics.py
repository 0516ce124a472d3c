"""The server's Prometheus metrics."""

from collections.abc import Iterable, Mapping
from http import HTTPStatus
from types import SimpleNamespace
from typing import Any

import prometheus_client
from prometheus_client import Counter, Gauge, Histogram, Metric

from .messages import Response

_SECONDS = [step * 10.0**power for power in range(-3, 2) for step in (1, 2.5, 5)]
_GAUGES = {
    "workers_ready": "Workers that take requests.",
    "sequences_running": "Sequences that have had their first token, and have not ended.",
    "sequences_waiting": "Sequences that wait for their first token.",
    "sequence_tokens": "Tokens of the running sequences, with their prompts.",
    "kv_cache_bytes": "The size of the paged KV cache, which grows with use.",
    "kv_cache_used_bytes": "The part of it that the running sequences hold.",
}


def exposition(families: Iterable[Metric]) -> Response:
    text = prometheus_client.generate_latest(SimpleNamespace(collect=lambda: families))
    return Response(text, headers={"content-type": prometheus_client.CONTENT_TYPE_LATEST})


class Metrics:
    def __init__(self, name: str) -> None:
        self._name = name
        self.registry = prometheus_client.CollectorRegistry()
        where: dict[str, Any] = {"namespace": "reprise", "registry": self.registry}

        def series(kind: Any, title: str, meaning: str, **options: Any) -> Any:
            return kind(title, meaning, ["model"], **where, **options).labels(name)

        self._requests = Counter(
            "requests", "Inference requests, by HTTP status.", ["model", "status"], **where
        )
        self._seconds = series(
            Histogram, "request_seconds", "The time that a good request took.", buckets=_SECONDS
        )
        self._batches = series(
            Histogram,
            "batch_requests",
            "For each good request, how many the same run of the model answered.",
            buckets=[2**power for power in range(9)],
        )
        self._first_token = series(
            Histogram,
            "time_to_first_token_seconds",
            "For each sequence, from its request's arrival at a worker.",
            buckets=_SECONDS,
        )
        self._between_tokens = series(
            Histogram,
            "time_between_tokens_seconds",
            "For each sequence, the mean after its first token.",
            buckets=[seconds / 10 for seconds in _SECONDS],
        )
        self._prompt_tokens = series(Counter, "prompt_tokens", "Tokens in good requests.")
        self._new_tokens = series(Counter, "generated_tokens", "Tokens in their replies.")
        self.worker_failures = series(Counter, "worker_failures", "Workers that were given up.")
        self._gauges = {title: series(Gauge, title, meaning) for title, meaning in _GAUGES.items()}

    def count(self, response: Response, seconds: float) -> None:
        self._requests.labels(self._name, response.status).inc()
        if response.status != HTTPStatus.OK:
            return
        self._seconds.observe(seconds)
        self._prompt_tokens.inc(response.prompt_tokens)
        if response.batch_requests > 0:
            self._batches.observe(response.batch_requests)
        for timing in response.timings:
            self._new_tokens.inc(timing.new_tokens)
            self._first_token.observe(timing.first_token_seconds)
            if timing.new_tokens > 1:
                self._between_tokens.observe(timing.later_seconds / (timing.new_tokens - 1))

    def set_gauges(self, statuses: list[Mapping[str, int]]) -> None:
        """To their sums over the workers."""
        for title, gauge in self._gauges.items():
            gauge.set(sum(status.get(title, 0) for status in statuses))

    async def render(self) -> Response:
        return exposition(self.registry.collect())
