"""Adds up the metrics of a cluster's replicas. Its work does not grow with their requests."""

import time

from prometheus_client import Metric

from .messages import Response
from .metrics import exposition

_GONE_AFTER_SECONDS = 10


class Ledger:
    """A replica that has gone keeps its counts, and loses its gauges."""

    def __init__(self) -> None:
        self._latest: dict[str, tuple[float, list[Metric]]] = {}

    async def record(self, replica: str, families: list[Metric]) -> None:
        self._latest[replica] = time.monotonic(), families

    async def render(self, replica: str, families: list[Metric]) -> Response:
        await self.record(replica, families)
        sums: dict[str, dict[tuple[str, tuple[tuple[str, str], ...]], float]] = {}
        for recorded, theirs in self._latest.values():
            is_gone = time.monotonic() - recorded > _GONE_AFTER_SECONDS
            for family in theirs:
                values = sums.setdefault(family.name, {})
                for sample in () if is_gone and family.type == "gauge" else family.samples:
                    key = sample.name, tuple(sample.labels.items())
                    if sample.name.endswith("_created"):
                        values.setdefault(key, sample.value)
                    else:
                        values[key] = values.get(key, 0) + sample.value
        totals = [Metric(family.name, family.documentation, family.type) for family in families]
        for total in totals:
            for (name, labels), value in sums[total.name].items():
                total.add_sample(name, dict(labels), value)
        return exposition(totals)
