"""Marker policies that rest on what the developer knows, written without warmfront's help."""

from collections.abc import Iterable, Mapping

from benchmarks.prose import as_chat
from benchmarks.traffic import Call, Spot
from warmfront.wire import Json


def _blocks(content: str | list[Json], marks: dict[int, Json]) -> list[Json]:
    """`marks` maps an offset in a string to the fields for the block that ends there; 0 is the end."""
    if not isinstance(content, str):
        return [*content[:-1], content[-1] | marks[0]]
    ends = [*sorted(offset for offset in marks if offset), 0]
    return [
        {"type": "text", "text": content[start : end or None], **marks.get(end, {})}
        for start, end in zip([0, *ends], ends, strict=False)
    ]


def _marked(body: Json, marks: Iterable[tuple[Spot, Json]]) -> Json:
    by_message: dict[int | None, dict[int, Json]] = {}
    for spot, fields in marks:
        by_message.setdefault(spot.message, {})[spot.offset] = fields
    body = body | {"messages": list(body["messages"])}
    for index, inside in by_message.items():
        if index is None:
            body["system"] = _blocks(body["system"], inside)
        else:
            message = body["messages"][index]
            body["messages"][index] = message | {"content": _blocks(message["content"], inside)}
    return body


def _control(long: bool) -> Json:
    return {"cache_control": {"type": "ephemeral", "ttl": "1h" if long else "5m"}}


def marked_at(body: Json, lasts_an_hour: Mapping[Spot, bool]) -> Json:
    return _marked(body, [(spot, _control(long)) for spot, long in lasts_an_hour.items()])


def stable_prefixes(calls: Iterable[Call]) -> list[str]:
    """The prefixes that Hermes is told of, where they end inside a text."""
    found = {}
    for call in calls:
        if call.shared and (spot := call.shared[0]).offset:
            body = call.body
            text = body["system"] if spot.message is None else body["messages"][spot.message]["content"]
            found[text[: spot.offset]] = None
    return list(found)


def by_hand(call: Call, long: int) -> Json:
    """A marker wherever the prompt will recur. The first `long` of them last an hour."""
    spots = (*call.shared, *call.own)
    return _marked(call.body, [(spot, _control(number < long)) for number, spot in enumerate(spots)])


def hermes(call: Call) -> Json:
    """The last tool, the declared stable prefix and the last two turn ends; an hour for people."""
    control, messages = _control(call.person), call.body["messages"]
    turn_ends = [Spot(index) for index, message in enumerate(messages) if message["role"] == "user"]
    stable = call.shared[0] if call.shared else Spot()
    body = _marked(call.body, [(spot, control) for spot in (stable, *turn_ends[-2:])])
    if tools := body.get("tools"):
        body["tools"] = [*tools[:-1], tools[-1] | control]
    return body


def breakpoints_by_hand(call: Call, explicit: bool) -> Json:
    """For GPT-5.6 and later, where an entry is found only at a boundary that is still marked."""
    body = as_chat(call.body)
    spots = [Spot(0 if spot.message is None else spot.message + 1, spot.offset) for spot in call.shared]
    if explicit:
        body["prompt_cache_options"] = {"mode": "explicit"}
    if explicit and call.own:
        unshared = len(call.body["messages"]) - 1 - call.own[-1].message
        kept = body["messages"][: len(body["messages"]) - unshared]
        spots += [Spot(index) for index, message in enumerate(kept) if index and message["content"]]
    return _marked(body, [(spot, {"prompt_cache_breakpoint": {"mode": "explicit"}}) for spot in spots])


def for_an_hour(node: object) -> object:
    """The same request with every marker's lifetime set to an hour."""
    if isinstance(node, list):
        return [for_an_hour(item) for item in node]
    if isinstance(node, dict):
        changed = {key: for_an_hour(value) for key, value in node.items()}
        return changed | _control(long=True) if "cache_control" in node else changed
    return node
