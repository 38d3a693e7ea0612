"""A hub's statistics for Prometheus. Anyone may read them, so they name no topic."""

from collections import Counter
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Metric, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from ...server import Hub

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class Metrics(Collector):
    def __init__(self, hub: Hub) -> None:
        self.refusals = Counter[int]()  # By status.
        self._hub = hub
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    def render(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        now = self._hub.statistics()
        for name, meaning, value in [
            ("connected", "1 unless Redis cannot be reached.", int(now.connected)),
            ("topics", "Topics that have a subscriber.", len(now.subscribers)),
            ("subscriptions", "Open streams, once for each topic.", sum(now.subscribers.values())),
        ]:
            yield GaugeMetricFamily(f"trio_sse_{name}", meaning, value)
        for name, meaning, value in [
            ("events_published", "Events that this process stored.", now.events_published),
            ("events_delivered", "Events queued, once for each subscriber.", now.events_delivered),
            ("gaps", "Times that the history did not reach back far enough.", now.gaps),
            (
                "subscribers_dropped",
                "Subscribers that fell too far behind.",
                now.subscribers_dropped,
            ),
        ]:
            yield CounterMetricFamily(f"trio_sse_{name}", meaning, value)
        refusals = CounterMetricFamily("trio_sse_refusals", "Refused requests.", labels=["status"])
        for status, count in sorted(self.refusals.items()):
            refusals.add_metric([str(status)], count)
        yield refusals
