"""warmfront's own part in a replay: the engine's real stages and planner, run on fingerprints."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from warmfront.audit.diagnosis.lines import Place
from warmfront.audit.replay.calls import PromptCall, unmarked
from warmfront.cache import Placement, Prefix
from warmfront.engine import Plan
from warmfront.engine.draft import Draft
from warmfront.engine.outgoing import edits_for
from warmfront.planner.decision import Decision
from warmfront.planner.planner import Planner
from warmfront.rewrite.pipeline import Pipeline, RewriteOptions, Rewritten
from warmfront.rewrite.stage import StageInput
from warmfront.state.store import MemoryStore
from warmfront.wire import FORMATS, Outline, SegmentMemo
from warmfront.wire.editor import edit_outline
from warmfront.wire.edits import BlockPlace, Split
from warmfront.wire.usage import Usage

_PLANNER_MEMORY = 64_000_000


class PlannedCall(NamedTuple):
    """What warmfront would have sent."""

    prefix: Prefix
    placement: Placement
    decision: Decision | None = None  # None where there was nothing to plan


class ReplayedEngine:
    """Does to an outline what one `Engine` with these options does to a request."""

    def __init__(self, options: frozenset[str]) -> None:
        self._override, self._keep_alive = "override" in options, "keep_alive" in options
        self._stable = "stable" in options or "policy" in options
        self._pipeline = Pipeline(RewriteOptions(repair="repair" in options), MemoryStore())
        self._planner = Planner(self._keep_alive, _PLANNER_MEMORY)
        self._memo = SegmentMemo()

    def plan(
        self, call: PromptCall, prefix: Prefix, markers: Placement, declared: Place | None
    ) -> PlannedCall:
        """`markers` are the caller's, and `declared` is the last line of a declared prefix."""
        rules, record = prefix.rules, call.record
        outline = prefix.outline if markers == prefix.placement() else _with_markers(prefix, markers)
        request = StageInput(
            format=FORMATS[outline.format],
            outline=outline,
            rules=rules,
            now=call.now,
            scope=record.scope,
            route=call.route,
            url=record.url,
            warm_part=lambda candidate: self._planner.warm_part(
                Prefix(candidate, rules, record.scope), call.now
            ),
            gets_markers=bool(rules.marker_field),
        )
        rewritten = self._pipeline.run(request)
        if declared and request.gets_markers:
            _declare(rewritten, declared)
        elif self._stable and request.binds_thinking:
            # The log does not say which prefixes were declared, so the planner is left to find them.
            rewritten.outline = replace(rewritten.outline, may_think=False)
        if rewritten.outline is not prefix.outline:
            prefix = Prefix(rewritten.outline, rules, record.scope)
        if not rules.marker_field and not rules.lifetime_field and rules.style != "breakpoints":
            return PlannedCall(prefix, prefix.placement())
        return self._place_markers(call, request, rewritten, prefix)

    def _place_markers(
        self, call: PromptCall, request: StageInput, rewritten: Rewritten, prefix: Prefix
    ) -> PlannedCall:
        hints = replace(rewritten.hints(prefix), override=self._override)
        without_text = Plan(request.url, {}, {}, call.now, request.scope, call.route)
        draft = Draft(without_text, request.format, prefix.outline, prefix.rules, self._memo)
        own = draft.own_markers(prefix, self._override, moved_from=hints.limit)
        places = call.places if prefix is call.asked else None
        decision = self._planner.plan(prefix, call.now, call.route, own, hints, places=places)
        decision.attachment = call if self._keep_alive else None
        if decision.lifetime:  # of an automatic cache, which a field of the request chooses
            outline = replace(prefix.outline, default_ttl=decision.lifetime.name, tail_marker=None)
            prefix = Prefix(outline, prefix.rules, request.scope)
        return PlannedCall(prefix, decision.placement, decision)

    def observe(self, planned: PlannedCall, usage: Usage) -> None:
        if planned.decision:
            self._planner.observe(planned.decision, usage)

    def pings(self, until: float) -> Iterator[tuple[Decision, PromptCall]]:
        """The pings that are due before `until`, each with the call that it keeps warm."""
        while (due := self._planner.next_due()) is not None and due < until:
            for ping in self._planner.due(due):
                yield ping, (ping.source or ping).attachment

    def observe_ping(self, ping: Decision, usage: Usage) -> None:
        self._planner.observe(ping, usage)


def _with_markers(prefix: Prefix, markers: Placement) -> Outline:
    """The outline with these markers in place of its own."""
    bare = replace(prefix.outline, segments=list(map(unmarked, prefix.outline.segments)), tail_marker=None)
    edits = edits_for(prefix, markers.marks, ()) if prefix.rules.marker_field else []
    return edit_outline(FORMATS[bare.format], bare, edits)


def _declare(rewritten: Rewritten, last_line: Place) -> None:
    """Stands in for the stage of declared prefixes, which needs their text."""
    outline, (index, number, line) = rewritten.outline, last_line
    blocks = outline.segments[index].blocks if index < len(outline.segments) else ()
    if number >= len(blocks) or line >= len(blocks[number].line_ends) or blocks[number].text is None:
        return
    split = Split(index, number, blocks[number].line_ends[line])
    rewritten.outline = outline = edit_outline(FORMATS[outline.format], outline, [split])
    rewritten.shared_ends[BlockPlace(index, number)] = outline.segments[index].blocks[number].digest
