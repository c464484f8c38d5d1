"""Warns, once per route and cause, of a costly miss that keeps coming back."""

import logging
import threading
from collections import deque
from typing import TYPE_CHECKING

from warmfront.clients.completed import Completed
from warmfront.engine import Engine

if TYPE_CHECKING:
    from warmfront.audit.report import Finding

logger = logging.getLogger("warmfront")

_WINDOW_CALLS, _WINDOW_BYTES = 48, 8_000_000
_COSTLY_TOKENS = 1024
_REPEATS = 3
_FIRST_LOOK = _REPEATS + 1  # a route's first call is a miss by nature
_LONGEST_PAUSE = 4096
_MAX_ROUTES = 1000


class MissWatch:
    """Counts calls that paid in full for most of a long prompt, and has the audit explain the latest.

    The audit runs at doubling intervals, so a route whose misses have no remedy costs next to nothing.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._watching = 0  # calls still to remember; in healthy traffic none is
        self._window: deque[tuple[Completed, int]] = deque()
        self._window_bytes = 0
        self._misses: dict[str, int] = {}
        self._warned: set[tuple[str, str]] = set()
        self._lock = threading.Lock()

    def add(self, done: Completed) -> None:
        plan, usage = done.plan, done.usage
        if usage is None or plan.outline is None or plan.rules is None or not usage.cache_reported:
            return
        missed = usage.write + usage.fresh >= max(_COSTLY_TOKENS, usage.read // 2)
        if not (missed or self._watching):
            return
        with self._lock:
            self._watching = _WINDOW_CALLS if missed else max(0, self._watching - 1)
            self._remember(done, plan.outline.size)
            if not missed or (plan.route not in self._misses and len(self._misses) >= _MAX_ROUTES):
                return
            count = self._misses[plan.route] = self._misses.get(plan.route, 0) + 1
            if count < _FIRST_LOOK or (count & (count - 1) and count % _LONGEST_PAUSE):
                return
            recent = [found for found, _ in self._window]
        for finding in self._explain(recent):
            key = (finding.route, finding.cause)
            with self._lock:
                new = (
                    finding.requests >= _REPEATS and finding.route in self._misses and key not in self._warned
                )
                if new:
                    self._warned.add(key)
            if new:
                _warn(finding)

    def _remember(self, done: Completed, size: int) -> None:
        self._window.append((done, size))
        self._window_bytes += size
        while len(self._window) > _WINDOW_CALLS or (
            self._window_bytes > _WINDOW_BYTES and len(self._window) > _FIRST_LOOK
        ):
            self._window_bytes -= self._window.popleft()[1]
        if not self._watching:
            self._window.clear()
            self._window_bytes = 0

    def _explain(self, recent: list[Completed]) -> "list[Finding]":
        from warmfront.audit.exchange import Exchange, Source
        from warmfront.audit.findings import diagnose

        exchanges, bodies = [], {}
        for number, done in enumerate(sorted(recent, key=lambda done: done.time), 1):
            plan, source = done.plan, Source("call", number)
            sent = done.sent or (self._engine.sent_outline(plan) if plan.body else None)
            if sent is not None and plan.rules is not None:
                exchanges.append(
                    Exchange(
                        source=source, kind="warmfront", format=sent.format, model=sent.model,
                        time=done.time, url=plan.url, provider=plan.rules.provider, scope=plan.scope,
                        route=plan.route, outline=sent, usage=done.usage, ttft=done.ttft,
                        duration=done.duration, is_ping=plan.is_ping,
                    )
                )  # fmt: skip
                if plan.body:
                    bodies[source] = plan.body
        return diagnose(exchanges, self._engine.rules, bodies)


def _warn(finding: "Finding") -> None:
    lost = f"{finding.lost_tokens:,} tokens" + (
        f", about ${finding.lost_usd:,.2f}" if finding.lost_usd else ""
    )
    logger.warning(
        "Route %r keeps missing the prompt cache: %s (%s). %d recent calls lost %s. %s",
        finding.route, finding.cause, finding.where, finding.requests, lost, finding.fix,
    )  # fmt: skip
