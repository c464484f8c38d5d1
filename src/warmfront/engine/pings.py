"""Makes the request of a ping from that of the call which it keeps warm."""

from dataclasses import replace

from warmfront.cache import Placement, Prefix
from warmfront.engine.outgoing import edits_for, explicit
from warmfront.engine.plan import Plan
from warmfront.planner.decision import Decision
from warmfront.planner.ping_extent import last_pinged_segment, needs_sequel
from warmfront.wire import Format, Json, SegmentMemo, decode_body
from warmfront.wire.editor import edit_body
from warmfront.wire.outline import FIRST_MESSAGE

_PLACEHOLDER = "."  # a request must end with something that the user said


def ping_plan(source: Plan, ping: Decision) -> Plan | None:
    if source.format is None:
        return None
    shortened = up_to_last_mark(source.format, decode_body(source.snapshot), ping.prefix, ping.placement)
    request = source.format.ping(shortened, ping.prefix.rules.ping_tokens or 0)
    if request is None:
        return None
    plan = replace(source, body=request, original=request, time=ping.time, decision=ping, snapshot=b"")
    plan.is_ping, plan.source, plan.edits, plan.figures = True, source, [], {}
    plan.notes = ["keeps an idle prefix warm, which is expected to pay"]
    return plan


def up_to_last_mark(format: Format, body: Json, prefix: Prefix, placement: Placement) -> Json:
    """The shortest valid request that holds the marked prefix."""
    last = last_pinged_segment(prefix, placement.marks[-1][0])
    body = format.unmark(body)
    outline = format.outline(body, SegmentMemo())
    body = edit_body(format, body, outline, edits_for(prefix, placement.marks, placement.splits))
    messages = format.messages(body)[: last + 1 - FIRST_MESSAGE]
    if prefix.segments[last].role not in ("user", "tool") and not needs_sequel(prefix, last):
        messages.append(format.new_message("user", [format.text_part(_PLACEHOLDER)]))
    body = {**body, format.messages_field: messages}
    return explicit(body) if prefix.rules.style == "breakpoints" else body
