"""hearth-ai, driven so that it shows its best.

Version 0.1.0 opens no connection of its own. It writes traces and a ledger under the home folder, which is a
scratch folder in the sandbox.
"""

from collections.abc import Iterator, Sequence

from hearth.guard import PrefixGuard
from hearth.planner import get_ttl_optimizer, plan_breakpoints
from hearth.segments import segment_request

from benchmarks import policies
from benchmarks.traffic import SYSTEM, Call, Spot
from warmfront import strip
from warmfront.wire import FORMATS, Json

_SESSION = "default"  # the one that its `wrap` uses
_HOUR = 3600
_PROMPT_FIELDS = {"tools", "system", "messages"}


def with_planned_markers(calls: Sequence[Call]) -> Iterator[Json]:
    """Its `wrap` plans markers and then leaves them out of the request. Here they are put in."""
    lifetimes = get_ttl_optimizer()
    lifetimes.clear()
    for call in calls:
        lifetimes.record_call(_SESSION, call.time)
        segments = segment_request(call.body["system"], call.body.get("tools"), call.body["messages"])
        planned = plan_breakpoints("anthropic", segments, session_id=_SESSION).breakpoints
        lasts_an_hour = {
            Spot(marker.segment_index) if marker.segment_kind == "message" else SYSTEM: (
                marker.ttl_seconds == _HOUR
            )
            for marker in planned
        }
        yield policies.marked_at(call.body, lasts_an_hour)


def causes(records: Sequence[Json], conversations: Sequence[int]) -> set[str]:
    """What its guard reports, when told each call's conversation, time and cached tokens.

    Its `wrap` tells it none of these. Markers are taken out first, or each that moved would count as an edit.
    """
    guards = {name: PrefixGuard(min_prefix_tokens=1024, ttl_seconds=300) for name in set(conversations)}
    found = set()
    for record, conversation in zip(records, conversations, strict=True):
        body = strip(record["request"])
        usage = FORMATS["anthropic" if record["url"].endswith("/messages") else "chat"].usage(
            record["response"]
        )
        instructions = [message for message in body["messages"] if message["role"] == "system"]
        event = guards[conversation].evaluate_call(
            curr_params={name: body[name] for name in body.keys() - _PROMPT_FIELDS},
            curr_tools=body.get("tools", []),
            curr_system=str(body.get("system", instructions)),
            curr_messages=[
                _in_blocks(message) for message in body["messages"] if message["role"] != "system"
            ],
            total_tokens=usage.input,
            ts=record["time"],
            provider_read_tokens=usage.read,
        )
        if event is not None:
            found.add(event.cause)
    return found


def _in_blocks(message: Json) -> Json:
    """A string becomes a block when it is marked. That is no edit either."""
    if isinstance(message["content"], str):
        return message | {"content": [{"type": "text", "text": message["content"]}]}
    return message
