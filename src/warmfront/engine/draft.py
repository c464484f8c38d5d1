"""One request on its way from the caller's body to the one that is sent."""

from msgspec import json as fast_json

from warmfront.cache import Placement, Prefix
from warmfront.cache.refusals import acceptable, refusal
from warmfront.engine import outgoing
from warmfront.engine.plan import Plan
from warmfront.planner.boundaries import Hints
from warmfront.planner.decision import Decision
from warmfront.rewrite import declared
from warmfront.rewrite.repair import Repairer
from warmfront.rules import Rules
from warmfront.wire import Format, Json, Outline, SegmentMemo
from warmfront.wire.editor import edit_body
from warmfront.wire.outline import SYSTEM


class Draft:
    """Each step replaces the plan's body with a copy, and keeps the outline in step with it."""

    __slots__ = ("_memo", "_restated", "_shared", "format", "outline", "plan", "rules", "takes_markers")

    def __init__(self, plan: Plan, format: Format, outline: Outline, rules: Rules, memo: SegmentMemo) -> None:
        self.plan, self.format, self.outline, self.rules, self._memo = plan, format, outline, rules, memo
        self.takes_markers = bool(rules.marker_field) and not outline.partial
        self._shared: list[tuple[int, int]] = []  # (segment, block) ends that are known to recur
        self._restated = False  # the caller's markers are taken out, and those that stay written anew
        plan.outline = outline

    def change(self, body: Json, note: str = "") -> None:
        plan = self.plan
        if body is not plan.body:
            plan.body = body
            plan.outline = self.outline = self.format.outline(body, self._memo, plan.url)
        if note:
            plan.notes.append(note)

    def repair(self, repairer: Repairer, refused: bool = False) -> None:
        plan = self.plan
        plan.repaired = repaired = repairer.repair(
            self.format,
            plan.body,
            self.outline,
            self.rules,
            plan.scope,
            plan.route,
            plan.time,
            refused=refused,
        )
        plan.repairs, self._shared = tuple(repaired.repairs), list(repaired.boundaries)
        self.change(repaired.body)

    def split(self, prefixes: tuple[str, ...]) -> None:
        if self.takes_markers:
            body, ends = declared.split(self.format, self.plan.body, self.outline, prefixes)
            # A split renumbers the blocks, so what was known of them before no longer holds.
            self._shared = self._shared + ends if body is self.plan.body else ends
            self.change(body)

    def prefix(self) -> Prefix:
        return Prefix(self.outline, self.rules, self.plan.scope)

    def own_markers(self, prefix: Prefix, override: bool) -> Placement:
        """The caller's markers, as they will be sent."""
        own = prefix.placement()
        if not (own.marks or own.doubled):
            return own
        markers = prefix.own_markers()
        if override and self.takes_markers:
            marks, note = [], "dropped the caller's markers, as override=True asks"
        elif reason := refusal(prefix, markers):
            marks, note = acceptable(prefix, markers), f"mended markers that would be refused: {reason}"
        else:
            return own
        self._restated = True
        self.plan.notes.append(note)
        return Placement(tuple(marks), implicit=own.implicit)

    def hints(self, prefix: Prefix, transient: int, splits: tuple[int, ...] | None, recurs: bool) -> Hints:
        system = self.outline.segments[SYSTEM].blocks
        return Hints(
            tuple([prefix.block_end(*place) for place in self._shared]) if self._shared else (),
            _transient_start(prefix, transient) if transient else 0,
            # Anthropic asks that a system prompt with Claude Code's billing line keep its blocks.
            not (system and system[0].kind == "attribution"),
            splits,
            str(self.plan.body.get("previous_response_id") or "") if self.outline.partial else "",
            recurs,
        )

    def write(self, decision: Decision) -> None:
        plan, format, prefix, placement = self.plan, self.format, decision.prefix, decision.choice.placement
        if decision.pinging:
            plan.snapshot = fast_json.encode(plan.body)
        own = () if self._restated else decision.own.marks
        marks = [mark for mark in placement.marks if mark not in own] if own else placement.marks
        plan.edits = outgoing.edits_for(prefix, marks, placement.splits)
        body = format.unmark(plan.body) if self._restated else plan.body
        outline = format.outline(body, self._memo, plan.url) if self._restated else self.outline
        marked = body = edit_body(format, body, outline, plan.edits)
        if plan.edits and self.rules.uniform_content:
            body = outgoing.uniform(format, body, prefix)
        if decision.own.implicit and not placement.implicit:
            body = outgoing.explicit(body)
        if self.rules.routing_key and not self.outline.partial:
            body = self._routed(body, prefix)
        plan.body, plan.only_marked = body, body is marked and not (self._restated or placement.splits)

    def _routed(self, body: Json, prefix: Prefix) -> Json:
        field = self.rules.routing_key
        if body.get(field) or not (key := outgoing.routing_key(prefix)):
            return body
        self.plan.notes.append(f"set {field}, so that requests with this opening reach the same cache")
        if not field.startswith("header:"):
            return {**body, field: key}
        self.plan.headers[field.removeprefix("header:")] = key
        return body


def _transient_start(prefix: Prefix, count: int) -> int:
    for number, (end, _, _) in enumerate(prefix.blocks_back(prefix.end)):
        if number == count:
            return end
    return 1
