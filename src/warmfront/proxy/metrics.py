"""Prometheus metrics. Every label has a bounded set of values, whatever callers send."""

from collections.abc import Callable, Iterator
from http import HTTPStatus

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)
from prometheus_client.core import CounterMetricFamily, Metric

from warmfront.runtime.completed import Completed
from warmfront.runtime.counters import RouteStats
from warmfront.runtime.interceptor import Interceptor

_TTFT_BUCKETS = (0.1, 0.25, 0.5, 1, 2, 4, 8, 16, 32, 64)
_STATUSES = {*HTTPStatus, 529}
_PER_ROUTE: dict[str, tuple[str, Callable[[RouteStats], float | None]]] = {
    "requests": ("Calls to models, failed ones and pings included.", lambda s: s.requests),
    "pings": ("Keep-alive requests.", lambda s: s.pings),
    "partial_requests": ("Calls that were cancelled or cut off.", lambda s: s.partial),
    "unmetered_requests": ("Replies without cache counts.", lambda s: s.no_usage + s.no_cache_counts),
    "unpriced_requests": ("Calls in no dollar figure, since their price is unknown.", lambda s: s.unpriced),
    "output_tokens": ("Output tokens, as reported.", lambda s: s.output),
    "input_usd": ("The input bill at list prices, write premiums and pings included.", lambda s: s.input_usd),
    "uncached_usd": ("What the same input would cost without caching.", lambda s: s.uncached_usd),
}


class Metrics:
    def __init__(self, interceptor: Interceptor) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._interceptor = interceptor
        self._registry = registry = CollectorRegistry()
        self._replies = Counter("warmfront_replies", "Calls by reply status.", ["status"], registry=registry)
        self._passed = Counter(
            "warmfront_passed_through", "Requests forwarded unmetered.", ["reason"], registry=registry
        )
        self._failures = Counter(
            "warmfront_upstream_failures", "Requests that got no reply.", ["upstream"], registry=registry
        )
        self._held = Counter("warmfront_held_seconds", "Time that fan-out held calls for.", registry=registry)
        self._ttft = Histogram(
            "warmfront_first_token_seconds",
            "Time to a stream's first token, by whether most of its input was read from the cache.",
            ["cache"],
            buckets=_TTFT_BUCKETS,
            registry=registry,
        )
        self.open_requests = 0
        open_requests = Gauge("warmfront_open_requests", "Requests being relayed now.", registry=registry)
        open_requests.set_function(lambda: self.open_requests)
        ProcessCollector(registry=registry)
        registry.register(self)

    def completed(self, done: Completed) -> None:
        self._replies.labels(
            done.status if done.status in _STATUSES else "other" if done.status else "none"
        ).inc()
        if done.waited:
            self._held.inc(done.waited)
        if done.ttft is not None:
            rate = done.usage.hit_rate if done.usage else None
            self._ttft.labels("unknown" if rate is None else "hit" if rate >= 0.5 else "miss").observe(
                done.ttft
            )

    def passed_through(self, reason: str) -> None:
        self._passed.labels(reason).inc()

    def upstream_failed(self, upstream: str) -> None:
        self._failures.labels(upstream).inc()

    def render(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        """The interceptor's own totals, which it keeps for a bounded number of routes."""
        stats = self._interceptor.stats()
        for name, (meaning, value_of) in _PER_ROUTE.items():
            family = CounterMetricFamily(f"warmfront_{name}", meaning, labels=["route"])
            for route, totals in stats.items():
                if (value := value_of(totals)) is not None:
                    family.add_metric([route], value)
            yield family
        tokens = CounterMetricFamily(
            "warmfront_input_tokens", "Input tokens, as reported.", labels=["route", "kind"]
        )
        for route, totals in stats.items():
            for kind, count in (("read", totals.read), ("write", totals.write), ("fresh", totals.fresh)):
                tokens.add_metric([route, kind], count)
        yield tokens
        journal = self._interceptor.journal
        yield CounterMetricFamily(
            "warmfront_unlogged_requests",
            "Calls that the log could not take.",
            journal.dropped if journal else 0,
        )
