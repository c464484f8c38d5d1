"""Warns, once per route and cause, of a costly miss that keeps coming back."""

import logging
import threading
from collections import deque
from typing import TYPE_CHECKING, Any, NamedTuple

from warmfront.engine import Engine
from warmfront.runtime.call import decode
from warmfront.runtime.completed import Completed
from warmfront.runtime.counters import MAX_ROUTES
from warmfront.wire import FORMATS, Json, Outline, SegmentMemo, Usage
from warmfront.wire.outline import ATOM

if TYPE_CHECKING:
    from warmfront.audit.report import Finding

logger = logging.getLogger("warmfront")

_WINDOW_CALLS, _WINDOW_BYTES = 48, 8_000_000
_COSTLY_TOKENS = 1024
_REPEATS = 3
_FEWEST_KEPT = _REPEATS + 1  # the misses, and the call that they part from
_MAX_KNOWN = 100_000
_LONGEST_PAUSE = 4096
_MARKER_CAUSES = ("misplaced-marker", "unread-writes", "expired")


class _Seen(NamedTuple):
    """A call without its plan. Parsed bodies that stay around would slow the garbage collector."""

    facts: dict[str, Any]  # the fields of an `CallRecord`
    outline: Outline
    sent: Outline | None
    body: bytes | Json


class MissWatch:
    """Counts calls that paid in full for text that was sent before, and has the audit explain the latest.

    The audit runs at doubling intervals, so a route whose misses have no remedy costs next to nothing.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._watching = 0  # calls still to remember; in healthy traffic only the last cold one is
        self._window: deque[tuple[_Seen, int]] = deque()
        self._window_bytes = 0
        self._known: set[bytes | int] = set()  # the fingerprints in calls that read little
        self._misses: dict[str, int] = {}
        self._warned: set[tuple[str, str]] = set()
        self._lock = threading.Lock()

    def add(self, done: Completed, content: bytes = b"") -> None:
        """`content` is the body that was sent, where it is at hand as bytes."""
        plan, usage = done.plan, done.usage
        if usage is None or plan.outline is None or not usage.cache_reported:
            return
        cold = usage.write + usage.fresh >= max(_COSTLY_TOKENS, usage.read // 2)
        if not (cold or self._watching):
            return
        facts = {
            "time": done.time, "url": plan.url, "scope": plan.scope, "route": plan.route, "usage": usage,
            "ttft": done.ttft, "duration": done.duration, "is_ping": plan.is_ping,
        }  # fmt: skip
        with self._lock:
            missed = cold and self._could_have_read(plan.outline, usage)
            self._watching = _WINDOW_CALLS if missed else max(0, self._watching - 1)
            self._remember(_Seen(facts, plan.outline, done.sent, content or plan.body))
            if not (missed and self._is_time_to_look(plan.route)):
                return
            recent = [found for found, _ in self._window]
        for finding in self._explain(recent):
            if finding.requests >= _REPEATS and self._is_for_the_user(finding, recent):
                self._warn_once(finding)

    def _could_have_read(self, outline: Outline, usage: Usage) -> bool:
        """New text is paid for by nature. That is a fault only where the caller's marker buys nothing."""
        if len(self._known) > _MAX_KNOWN:
            self._known.clear()
        known, size = self._known, 0.0
        for segment in outline.segments:
            for block in segment.blocks:
                # A tool's name, or one end of a system text, outlasts a change inside it.
                names = {block.digest, block.likeness[:ATOM], block.likeness[ATOM:]} - {b""}
                if not known.isdisjoint(names):
                    size += block.size
                elif lines := memoryview(block.lines).cast("Q").tolist():
                    size += block.size * sum(map(known.__contains__, lines)) / len(lines)
                    known.update(lines)
                known |= names
        unread = usage.prompt_tokens * size / max(1, outline.size) - usage.read
        return unread >= max(_COSTLY_TOKENS / 2, usage.read / 4) or (not usage.read and _is_marked(outline))

    def _remember(self, seen: _Seen) -> None:
        size = len(seen.body) if isinstance(seen.body, bytes) else seen.outline.size
        self._window.append((seen, size))
        self._window_bytes += size
        most, least = (_WINDOW_CALLS, _FEWEST_KEPT) if self._watching else (1, 1)
        while len(self._window) > (least if self._window_bytes > _WINDOW_BYTES else most):
            self._window_bytes -= self._window.popleft()[1]

    def _is_time_to_look(self, route: str) -> bool:
        if route not in self._misses and len(self._misses) >= MAX_ROUTES:
            return False
        count = self._misses[route] = self._misses.get(route, 0) + 1
        return count >= _REPEATS and ((count + 1).bit_count() == 1 or count % _LONGEST_PAUSE == 0)

    def _explain(self, recent: list[_Seen]) -> "list[Finding]":
        from warmfront.accounts.record import CallRecord, Source
        from warmfront.audit.findings import diagnose

        exchanges, bodies, memo = [], {}, SegmentMemo()
        for number, seen in enumerate(sorted(recent, key=lambda seen: seen.facts["time"]), 1):
            source, format, sent = Source("call", number), FORMATS[seen.outline.format], seen.sent
            if seen.body:
                bodies[source] = decode(seen.body) if isinstance(seen.body, bytes) else seen.body
                sent = sent or format.outline(bodies[source], memo, seen.facts["url"])
            exchanges.append(
                CallRecord(
                    source=source, kind="warmfront", format=format.name, model=seen.outline.model,
                    provider=self._engine.provider or "", outline=sent, **seen.facts,
                )
            )  # fmt: skip
        return diagnose(exchanges, self._engine.rules, bodies)

    def _is_for_the_user(self, finding: "Finding", recent: list[_Seen]) -> bool:
        """What the engine mends by itself, once it has learned the route, needs no warning."""
        if finding.switch not in ("defaults", "override=True") or self._engine.observe_only:
            return True
        outlines = [seen.outline for seen in recent if seen.facts["route"] == finding.route]
        caller_marks = any(map(_is_marked, outlines))
        return finding.cause in _MARKER_CAUSES and caller_marks and not self._engine.override

    def _warn_once(self, finding: "Finding") -> None:
        with self._lock:
            if finding.route not in self._misses or (finding.route, finding.cause) in self._warned:
                return
            self._warned.add((finding.route, finding.cause))
        cost = f", about ${finding.lost_usd:,.2f}" if (finding.lost_usd or 0) >= 0.005 else ""
        switch = f" Or have warmfront do it, with {finding.switch}." if "=" in finding.switch else ""
        logger.warning(
            "Route %r keeps missing the prompt cache: %s (%s). %d recent calls lost %s tokens%s. %s%s",
            finding.route, finding.cause, finding.where, finding.requests, f"{finding.lost_tokens:,}",
            cost, finding.fix, switch,
        )  # fmt: skip


def _is_marked(outline: Outline) -> bool:
    return outline.tail_marker is not None or any(segment.marked for segment in outline.segments)
