"""Prometheus metrics. Every label has a bounded set of values, whatever callers send."""

import os
import threading
from functools import cache
from http import HTTPStatus
from typing import NamedTuple

import prometheus_client as prometheus
from prometheus_client import multiprocess, values

from warmfront.accounts.record import CallRecord
from warmfront.accounts.totals import Totals
from warmfront.runtime.completed import Completed
from warmfront.runtime.interceptor import Interceptor

_FOLDER_VARIABLE = "WARMFRONT_WORKER_METRICS"
MAX_SERIES = 1000  # pairs of a route and a model

_MAX_LABEL_CHARACTERS = 200
_FIRST_TOKEN_BUCKETS = (0.1, 0.25, 0.5, 1, 2, 4, 8, 16, 32, 64)
_STATUSES = {*HTTPStatus, 529}


class _Series(NamedTuple):
    route: str
    model: str


class _Total(NamedTuple):
    """A metric that is the sum of some fields of `Totals`."""

    name: str
    fields: tuple[str, ...]
    meaning: str


_OTHER = _Series("(other)", "(other)")
_TOTALS = (
    _Total("requests", ("requests",), "Calls to models, failed ones and pings included."),
    _Total("pings", ("pings",), "Keep-alive requests."),
    _Total("partial_requests", ("partial",), "Calls that were cancelled or broke off."),
    _Total("unmetered_requests", ("no_usage", "no_cache_counts"), "Replies without cache counts."),
    _Total("unpriced_requests", ("unpriced",), "Calls in no dollar figure, since their price is unknown."),
    _Total("output_tokens", ("output",), "Output tokens, as reported."),
    _Total("input_usd", ("input_usd",), "The input bill at list prices, write premiums and pings included."),
    _Total("output_usd", ("output_usd",), "The output bill at list prices."),
    _Total("uncached_usd", ("uncached_usd",), "What the same input would cost without caching."),
)


class Metrics:
    """Counts what one proxy does. With several workers, each reports the sum of them all."""

    def __init__(self, interceptor: Interceptor) -> None:
        prometheus.disable_created_metrics()  # type: ignore[no-untyped-call]
        shared_folder = os.environ.get(_FOLDER_VARIABLE)
        if shared_folder is None:
            # A PROMETHEUS_MULTIPROC_DIR that is set anyway belongs to the application.
            values.ValueClass = values.MutexValue
        self._interceptor = interceptor
        self._registry = registry = prometheus.CollectorRegistry()
        self._series: set[_Series] = set()
        self._labelled = cache(prometheus.Counter.labels)  # labels are bounded, and checking them is slow
        self._unlogged_so_far = 0
        self._unlogged_lock = threading.Lock()

        def counter(name: str, meaning: str, *labels: str) -> prometheus.Counter:
            return prometheus.Counter(f"warmfront_{name}", meaning, labels, registry=registry)

        by_series = _Series._fields
        self._totals = {total: counter(total.name, total.meaning, *by_series) for total in _TOTALS}
        self._input = counter("input_tokens", "Input tokens, as reported.", *by_series, "kind")
        self._misses = counter("misses", "Calls that missed the cache, by cause.", *by_series, "cause")
        self._figures = counter("figures", "What trimming and repairs report.", *by_series, "figure", "sign")
        self._replies = counter("replies", "Calls by reply status.", "status")
        self._retries = counter("retries", "Calls sent again because a host refused warmfront's changes.")
        self._held = counter("held_seconds", "Time that calls were held behind a parallel one.")
        self._unlogged = counter("unlogged_requests", "Calls that the log could not take.")
        self._passed = counter("passed_through", "Requests forwarded unmetered.", "reason")
        self._failures = counter("upstream_failures", "Requests that got no reply.", "upstream")
        self._refused = counter("refused", "Requests that the proxy itself turned away.", "status")
        self._first_token = prometheus.Histogram(
            "warmfront_first_token_seconds",
            "Time to a stream's first token, by whether most of its input was read from the cache.",
            ["cache"],
            buckets=_FIRST_TOKEN_BUCKETS,
            registry=registry,
        )
        self.open_requests = prometheus.Gauge(
            "warmfront_open_requests",
            "Requests being relayed.",
            registry=registry,
            multiprocess_mode="livesum",
        )
        counter("worker_starts", "Processes started, replacements included.").inc()
        if shared_folder:
            self._registry = prometheus.CollectorRegistry()
            multiprocess.MultiProcessCollector(self._registry)  # type: ignore[no-untyped-call]
        else:
            prometheus.ProcessCollector(registry=registry)

    def completed(self, done: Completed) -> None:
        call = done.record
        series = self._series_of(call)
        totals = Totals()
        totals.add(call, done.cost)
        for total, counter in self._totals.items():
            amounts = [getattr(totals, field) for field in total.fields]
            if None not in amounts:  # an unknown price is not zero, so it has no series
                self._add(sum(amounts), counter, *series)
        self._count_input(series, call)
        if done.miss:
            self._add(1, self._misses, *series, done.miss)
        for name, value in call.figures.items():
            # A counter cannot fall, and a saving is negative at first, so there is one for each sign.
            self._add(max(value, 0), self._figures, *series, name, "plus")
            self._add(max(-value, 0), self._figures, *series, name, "minus")
        self._add(1, self._replies, _status_label(call.status))
        if done.plan.is_retry:
            self._retries.inc()
        if call.waited:
            self._held.inc(call.waited)
        if call.ttft is not None:
            self._first_token.labels(_cache_label(totals.hit_rate)).observe(call.ttft)
        self._count_unlogged()

    def _add(self, amount: float, counter: prometheus.Counter, *labels: str) -> None:
        """An amount of zero still makes the series."""
        labelled = self._labelled(counter, *labels)
        if amount:
            labelled.inc(amount)

    def _series_of(self, call: CallRecord) -> _Series:
        series = _Series(call.route, call.model[:_MAX_LABEL_CHARACTERS])
        if len(self._series) < MAX_SERIES:
            self._series.add(series)
        return series if series in self._series else _OTHER

    def _count_input(self, series: _Series, call: CallRecord) -> None:
        if (usage := call.usage) is None:
            return
        if not usage.cache_reported:
            self._add(usage.input, self._input, *series, "unknown")
            return
        for kind in ("read", "write", "fresh"):
            self._add(getattr(usage, kind), self._input, *series, kind)

    def _count_unlogged(self) -> None:
        """The log is written in another thread, so its latest failure may show only at the next look."""
        journal = self._interceptor.journal
        with self._unlogged_lock:
            dropped = journal.dropped if journal else 0
            if dropped > self._unlogged_so_far:
                self._unlogged.inc(dropped - self._unlogged_so_far)
                self._unlogged_so_far = dropped

    def passed_through(self, reason: str) -> None:
        self._passed.labels(reason).inc()

    def upstream_failed(self, upstream: str) -> None:
        self._failures.labels(upstream).inc()

    def refused(self, status: int) -> None:
        self._refused.labels(status).inc()

    def render(self) -> bytes:
        self._interceptor.services.books.wait_for_recorders()
        self._count_unlogged()
        return prometheus.generate_latest(self._registry)

    def health(self) -> dict[str, int]:
        self._count_unlogged()
        found = {family.name: family.samples for family in self._registry.collect()}
        names = ("open_requests", "unlogged_requests")
        return {name: int(sum(sample.value for sample in found[f"warmfront_{name}"])) for name in names}


def sharing_environment(folder: str) -> dict[str, str]:
    """Workers that start with these variables keep their metrics in `folder`, and report the sum there."""
    return {_FOLDER_VARIABLE: folder, "PROMETHEUS_MULTIPROC_DIR": folder}


def forget_worker(process: int, folder: str) -> None:
    """A dead worker's counts stay in the sums, and its open requests leave them."""
    multiprocess.mark_process_dead(process, folder)  # type: ignore[no-untyped-call]


def _status_label(status: int) -> str:
    if status in _STATUSES:
        return str(status)
    return "other" if status else "none"


def _cache_label(hit_rate: float | None) -> str:
    if hit_rate is None:
        return "unknown"
    return "hit" if hit_rate >= 0.5 else "miss"
