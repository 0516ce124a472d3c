"""The server's Prometheus metrics."""

from http import HTTPStatus

import prometheus_client

from .responses import Response


class Metrics:
    def __init__(self, name: str) -> None:
        self._name = name
        self._registry = prometheus_client.CollectorRegistry()
        where = {"namespace": "reprise", "registry": self._registry}
        self._requests = prometheus_client.Counter(
            "requests", "Inference requests, by HTTP status.", ["model", "status"], **where
        )
        self._seconds = prometheus_client.Histogram(
            "request_seconds",
            "The time that a good request took.",
            ["model"],
            buckets=[step * 10.0**power for power in range(-3, 2) for step in (1, 2.5, 5)],
            **where,
        ).labels(name)
        self._batches = prometheus_client.Histogram(
            "batch_requests",
            "For each good request, how many the same run of the model answered.",
            ["model"],
            buckets=[2**power for power in range(9)],
            **where,
        ).labels(name)

    def count(self, response: Response, seconds: float) -> None:
        self._requests.labels(self._name, int(response.status)).inc()
        if response.status == HTTPStatus.OK:
            self._seconds.observe(seconds)
            self._batches.observe(response.batch_requests)

    def render(self) -> Response:
        text = prometheus_client.generate_latest(self._registry)
        return Response(text, headers={"content-type": prometheus_client.CONTENT_TYPE_LATEST})
