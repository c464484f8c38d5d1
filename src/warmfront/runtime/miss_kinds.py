"""Sorts each cache miss into one of a few kinds as it happens. The audit finds the exact cause later.

first-use       nothing like it was sent before
expired         the same prefix was sent before, but longer ago than an entry lasts
prefix-changed  its conversation or its route was seen before, with another prefix
not-marked      the same prefix was sent lately, but with no marker that left an entry to read
provider        an entry should have been there
"""

import threading
from typing import NamedTuple

from warmfront.bounded import BoundedMap
from warmfront.engine import Plan
from warmfront.wire import Outline, Usage

COSTLY_TOKENS = 1024
_MAX_REMEMBERED = 10_000


class _PromptFamily(NamedTuple):
    """The calls of one conversation, or with no `opening` those of a whole route."""

    scope: str
    model: str
    route: str
    opening: bytes


class _LastPrefix(NamedTuple):
    segments: int
    digest: int
    size: int
    expiry: float


def is_costly(usage: Usage) -> bool:
    """Whether a call paid in full for a large part of its prompt."""
    return usage.cache_reported and usage.write + usage.fresh >= max(COSTLY_TOKENS, usage.read // 2)


class MissKinds:
    """Remembers one fingerprint for each recent conversation, and one for each route's head."""

    def __init__(self) -> None:
        self._last: BoundedMap[_PromptFamily, _LastPrefix] = BoundedMap(_MAX_REMEMBERED)
        self._lock = threading.Lock()

    def add(self, plan: Plan, sent: Outline, usage: Usage, now: float) -> str:
        """The kind of this call's miss, or "" if it read what it could."""
        outline = plan.outline
        if outline is None or plan.rules is None or len(outline.segments) <= (head := outline.head):
            return ""
        route = _PromptFamily(plan.scope, outline.model, plan.route, b"")
        conversation = route._replace(opening=outline.segments[head].atoms[-64:])
        kind = ""
        if is_costly(usage) and not plan.is_ping:
            kind = _kind(plan, outline, usage, self._last.get(conversation) or self._last.get(route), now)
        expiry = now + _lifetime(plan, sent)
        with self._lock:
            self._last[route] = _prefix(outline, head, expiry)
            if not plan.is_ping:
                self._last[conversation] = _prefix(outline, len(outline.segments), expiry)
            elif last := self._last.get(conversation):
                self._last[conversation] = last._replace(expiry=expiry)
        return kind


def _kind(plan: Plan, outline: Outline, usage: Usage, last: _LastPrefix | None, now: float) -> str:
    if last is None:
        return "" if usage.read else "first-use"
    sent_before = usage.prompt_tokens * min(1.0, last.size / max(1, outline.size))
    if sent_before - usage.read < COSTLY_TOKENS:
        return "" if usage.read else "first-use"
    if _prefix(outline, last.segments, 0).digest != last.digest:
        return "prefix-changed"
    if now > last.expiry:
        return "expired"
    needs_markers = plan.rules is not None and plan.rules.style in ("markers", "breakpoints")
    return "not-marked" if needs_markers and plan.expected_read - usage.read < COSTLY_TOKENS else "provider"


def _prefix(outline: Outline, count: int, expiry: float) -> _LastPrefix:
    segments = outline.segments[:count]
    digest = hash((outline.settings, *[segment.atoms for segment in segments]))
    return _LastPrefix(count, digest, sum([segment.size for segment in segments]), expiry)


def _lifetime(plan: Plan, sent: Outline) -> float:
    """That of the last marker, which is the first to run out."""
    marked = next((segment for segment in reversed(sent.segments) if segment.marked), None)
    markers = [block.marker for block in marked.blocks if block.marker] if marked else []
    marker = sent.tail_marker or (markers[-1] if markers else None)
    lifetime = plan.rules and plan.rules.lifetime((marker.ttl if marker else "") or sent.default_ttl)
    return lifetime.seconds if lifetime else 0.0
