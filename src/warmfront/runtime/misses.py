"""Warns, once for each route and cause, of a costly miss that keeps coming back. It keeps no prompt text."""

import threading
from collections import deque
from typing import TYPE_CHECKING

from msgspec.structs import replace

from warmfront.accounts.record import CallRecord, Source
from warmfront.engine import Engine
from warmfront.engine.faults import logger
from warmfront.runtime.counters import MAX_ROUTES
from warmfront.runtime.miss_kinds import COSTLY_TOKENS, is_costly
from warmfront.state.forks import without_forks
from warmfront.wire import Block, Outline, Usage
from warmfront.wire.outline import ATOM

if TYPE_CHECKING:
    from warmfront.audit.report import Finding

_WINDOW_CALLS = 48
_WINDOW_SIZE = 32_000_000  # of the prompts in the window, whose fingerprints take a fraction of that
_REPEATS = 3
_FEWEST_KEPT = _REPEATS + 1  # the misses, and the call that they part from
_MAX_KNOWN = 100_000
_LONGEST_PAUSE = 4096  # misses between two diagnoses of a route
_MARKER_CAUSES = ("misplaced-marker", "unread-writes", "expired")


class MissWatch:
    """Counts calls that paid in full for text that was sent before, and has the audit explain the latest.

    The audit runs at doubling intervals, so a route whose misses have no remedy costs next to nothing.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._watching = 0  # calls still to remember; in healthy traffic only the last costly one is
        self._window: deque[CallRecord] = deque()
        self._known: set[bytes | int] = set()  # the fingerprints in costly calls
        self._misses: dict[str, int] = {}
        self._warned: set[tuple[str, str]] = set()
        self._lock = threading.Lock()

    def wants(self, record: CallRecord) -> bool:
        usage = record.usage
        return usage is not None and usage.cache_reported and (is_costly(usage) or self._watching > 0)

    def add(self, record: CallRecord) -> None:
        if record.usage is None or record.outline is None:
            return
        with self._lock:
            missed = is_costly(record.usage) and self._could_have_read(record.outline, record.usage)
            self._watching = _WINDOW_CALLS if missed else max(0, self._watching - 1)
            self._remember(replace(record, body=None, sent_body=None))
            if not (missed and self._is_time_to_look(record.route)):
                return
            recent = list(self._window)
        for finding in self._explain(recent):
            if finding.requests >= _REPEATS and self._is_for_the_user(finding, recent):
                self._warn_once(finding)

    def _could_have_read(self, outline: Outline, usage: Usage) -> bool:
        """New text is paid for by nature. That is a fault only where the caller's marker buys nothing."""
        if len(self._known) > _MAX_KNOWN:
            self._known.clear()
        seen_before = sum(self._size_seen(block) for segment in outline.segments for block in segment.blocks)
        unread = usage.prompt_tokens * seen_before / max(1, outline.size) - usage.read
        return unread >= max(COSTLY_TOKENS / 2, usage.read / 4) or (not usage.read and _is_marked(outline))

    def _size_seen(self, block: Block) -> float:
        """How much of a block stood in earlier calls. It counts as seen from now on."""
        # A tool's name, or one end of a system text, outlasts a change inside it.
        names = {block.digest, block.likeness[:ATOM], block.likeness[ATOM:]} - {b""}
        share = 0.0 if self._known.isdisjoint(names) else 1.0
        if not share and (lines := memoryview(block.lines).cast("Q").tolist()):
            share = sum(line in self._known for line in lines) / len(lines)
            self._known.update(lines)
        self._known |= names
        return block.size * share

    def _remember(self, record: CallRecord) -> None:
        self._window.append(record)
        most = 1
        if self._watching and record.outline:
            most = max(_FEWEST_KEPT, min(_WINDOW_CALLS, _WINDOW_SIZE // max(1, record.outline.size)))
        while len(self._window) > most:
            self._window.popleft()

    def _is_time_to_look(self, route: str) -> bool:
        if route not in self._misses and len(self._misses) >= MAX_ROUTES:
            return False
        count = self._misses[route] = self._misses.get(route, 0) + 1
        has_doubled = (count + 1).bit_count() == 1
        return count >= _REPEATS and (has_doubled or count % _LONGEST_PAUSE == 0)

    def _explain(self, recent: list[CallRecord]) -> "list[Finding]":
        with without_forks():
            from warmfront.audit.findings import diagnose  # slow to load, and healthy traffic never needs it

        in_order = enumerate(sorted(recent, key=lambda record: record.time or 0), 1)
        records = [replace(record, source=Source("call", number)) for number, record in in_order]
        return diagnose(records, self._engine.rules)

    def _is_for_the_user(self, finding: "Finding", recent: list[CallRecord]) -> bool:
        """What the engine mends by itself, once it has learned the route, needs no warning."""
        if finding.switch not in ("defaults", "override=True") or self._engine.observe_only:
            return True
        outlines = [record.outline for record in recent if record.outline and record.route == finding.route]
        caller_marks = any(map(_is_marked, outlines))
        return finding.cause in _MARKER_CAUSES and caller_marks and not self._engine.override

    def _warn_once(self, finding: "Finding") -> None:
        with self._lock:
            if finding.route not in self._misses or (finding.route, finding.cause) in self._warned:
                return
            self._warned.add((finding.route, finding.cause))
        cost = f", about ${finding.lost_usd:,.2f}" if round(finding.lost_usd or 0, 2) else ""
        switch = f" Or have warmfront do it, with {finding.switch}." if "=" in finding.switch else ""
        loss = f"{finding.requests} recent calls lost {finding.lost_tokens:,} tokens{cost}"
        advice = f"{finding.cause} ({finding.where}). {loss}. {finding.fix}{switch}"
        logger.warning("Route %r keeps missing the prompt cache: %s", finding.route, advice)


def _is_marked(outline: Outline) -> bool:
    return outline.tail_marker is not None or any(segment.marked for segment in outline.segments)
