"""One request on its way from the rewrite stages to the body that is sent."""

from msgspec import json as fast_json

from warmfront.cache import Placement, Prefix
from warmfront.cache.refusals import acceptable, refusal
from warmfront.engine import outgoing
from warmfront.engine.plan import Plan
from warmfront.planner.decision import Decision
from warmfront.rules import Rules
from warmfront.wire import Format, Json, Outline, SegmentMemo
from warmfront.wire.editor import edit_body


class Draft:
    """Writes markers into a plan. Each step replaces the plan's body with a copy, and updates its outline."""

    def __init__(self, plan: Plan, format: Format, outline: Outline, rules: Rules, memo: SegmentMemo) -> None:
        self.plan, self.format, self.outline, self.rules, self._memo = plan, format, outline, rules, memo
        self.takes_markers = bool(rules.marker_field) and not outline.partial
        self.restates_markers = False  # the caller's markers are taken out, and those that stay written anew
        plan.outline = outline

    def change(self, body: Json, note: str = "") -> None:
        plan = self.plan
        if body is not plan.body:
            plan.body = body
            plan.outline = self.outline = self.format.outline(body, self._memo, plan.url)
        if note:
            plan.notes.append(note)

    def prefix(self) -> Prefix:
        return Prefix(self.outline, self.rules, self.plan.scope)

    def own_markers(self, prefix: Prefix, override: bool, moved_from: int = 0) -> Placement:
        """The caller's markers, as they will be sent. `moved_from` is where a stage has put per-call text."""
        own = prefix.placement()
        if not (own.marks or own.doubled):
            return own
        markers = prefix.own_markers()
        if override and self.takes_markers:
            marks, note = [], "dropped the caller's markers, as override=True asks"
        elif reason := refusal(prefix, markers):
            marks, note = acceptable(prefix, markers), f"mended markers that would be refused: {reason}"
        elif moved_from and own.marks and own.marks[-1][0] > moved_from and self.takes_markers:
            marks = _up_to(own, prefix.markable_before(moved_from))
            note = "kept the caller's last marker ahead of the moved lines"
        else:
            return own
        self.restates_markers = True
        self.plan.notes.append(note)
        return Placement(tuple(marks), implicit=own.implicit)

    def write(self, decision: Decision) -> None:
        if decision.pinging:
            self.plan.snapshot = fast_json.encode(self.plan.body)
        self.write_markers(decision.prefix, decision.own, decision.placement)
        if self.rules.lifetime_field and not self.outline.partial:
            self.change(*outgoing.with_lifetime(self.plan.body, decision.prefix, decision.lifetime))
        if self.rules.routing_key and not self.outline.partial:
            self._add_routing_key(decision.prefix)

    def write_markers(self, prefix: Prefix, own: Placement, placement: Placement) -> None:
        """`own` holds the caller's markers, and `placement` all that are to be sent."""
        plan, format, body, outline = self.plan, self.format, self.plan.body, self.outline
        marks = [mark for mark in placement.marks if self.restates_markers or mark not in own.marks]
        if self.restates_markers:
            body = format.unmark(body)
            outline = format.outline(body, self._memo, plan.url)
        plan.edits = outgoing.edits_for(prefix, marks, placement.splits)
        body = edited = edit_body(format, body, outline, plan.edits)
        if plan.edits and self.rules.uniform_content:
            body = outgoing.uniform(format, body, prefix)
        if own.implicit and not placement.implicit:
            body = outgoing.explicit(body)
        plan.body = body
        plan.only_marked = body is edited and not (self.restates_markers or placement.splits)

    def _add_routing_key(self, prefix: Prefix) -> None:
        plan, field = self.plan, self.rules.routing_key
        if outgoing.routes_itself(plan.body, field) or not (key := outgoing.routing_key(prefix)):
            return
        plan.notes.append(f"set {field}, so that requests with this opening reach the same cache")
        if field.startswith("header:"):
            plan.headers[field.removeprefix("header:")] = key
        else:
            plan.body, plan.only_marked = {**plan.body, field: key}, False


def _up_to(own: Placement, last: int) -> list[tuple[int, int]]:
    """The marks, with those past `last` brought back to it. Where two meet, the earlier one stays."""
    marks: dict[int, int] = {}
    for position, seconds in own.marks:
        marks.setdefault(min(position, last), seconds)
    return [mark for mark in marks.items() if mark[0]]
