"""The text behind a change, and the name of its place."""

import json
from typing import Any, NamedTuple

from warmfront.audit.diagnosis.call import Evidence
from warmfront.audit.diagnosis.changes import Change
from warmfront.audit.diagnosis.lines import PARAMETERS, Place
from warmfront.audit.diagnosis.texts import visible
from warmfront.wire import FORMATS, Format, Json
from warmfront.wire.blocks import unmarked
from warmfront.wire.outline import FIRST_MESSAGE, SYSTEM, TOOLS

WHOLE_MESSAGE = ("added", "removed", "fields", "tool-results")  # details of changes that have no line
_CONTEXT = 200  # characters
_NAME = 60


class Quote(NamedTuple):
    """One side of a change."""

    text: str = ""  # the lines that differ
    before: str = ""  # a little of what leads up to them
    after: str = ""  # and of what follows
    whole: str = ""  # all of the segments that they stand in


def quote(format: Format, body: Json, start: Place, stop: Place, empty: bool, by_line: bool) -> Quote:
    """`empty`: this side has no lines of its own at the place. `by_line`: its fingerprints have lines."""
    if start.segment < 0:
        return Quote()
    stop = max(start, stop)
    lines: list[str] = []
    first = end = 0  # of the lines that differ, as indexes into `lines`
    for segment in range(start.segment, stop.segment + 1):
        for block, part in enumerate(format.parts(body, segment)):
            own = [line.decode(errors="replace") for line in _lines(part, by_line)]
            own[0] = "\n" * (block > 0) + own[0]
            first += _lines_ahead(start, Place(segment, block), len(own))
            end += _lines_ahead(stop._replace(line=stop.line + 1), Place(segment, block), len(own))
            lines += own
    if empty:
        end = first
    return Quote(
        "".join(lines[first:end]).removeprefix("\n" * (start.block > 0 and not start.line)),
        "".join(lines[:first])[-_CONTEXT:],
        "".join(lines[end:])[:_CONTEXT],
        "".join(lines),
    )


def _lines_ahead(place: Place, block: Place, count: int) -> int:
    """How many of a block's `count` lines stand ahead of a place."""
    if (block.segment, block.block) == (place.segment, place.block):
        return min(place.line, count)
    return count if block < place else 0


def _lines(part: Json, by_line: bool) -> list[bytes]:
    """The lines as the block model counts them: blank ones at the end belong to the last."""
    data = text_of(part).encode(errors="replace")
    if not by_line or not isinstance(part.get("text"), str):
        return [data]
    lines = data.rstrip().splitlines(keepends=True)[:-1]
    return [*lines, data[sum(map(len, lines)) :]]


def text_of(part: Any) -> str:
    if isinstance(part, list):
        return "\n".join(map(text_of, part))
    if not isinstance(part, dict):
        return str(part)
    if isinstance(part.get("text"), str):
        return str(part["text"])
    if part.get("type") == "tool_result" and part.get("content"):
        return text_of(part["content"])
    return as_json(unmarked(part))


def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def tool_name(tool: Json) -> str:
    nested = next((value for value in tool.values() if isinstance(value, dict) and "name" in value), {})
    return visible(str(tool.get("name") or nested.get("name") or tool.get("type") or "")[:_NAME])


def differing_field(old: Any, new: Any) -> tuple[list[str], Any, Any]:
    """The path to the innermost value that holds all of the first difference, and that value in each."""
    if isinstance(old, dict) and isinstance(new, dict) and list(old) == list(new):
        for key in old:
            if as_json(old[key]) != as_json(new[key]):
                path, was, now = differing_field(old[key], new[key])
                return [visible(key[:_NAME]), *path], was, now
    return [], old, new


def setting(body: Json, name: str) -> str:
    value: Any = body
    for key in name.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return "" if value is None else as_json(value)


def place_name(evidence: Evidence, place: Place, line: bool = True) -> str:
    """Such as 'system, line 3' or 'messages[4] (user), block 2'. Lines and blocks count from 1."""
    format = FORMATS[evidence.format]
    if place.segment == TOOLS:
        return f"tools[{max(place.block, 0)}]"
    if place.segment == SYSTEM:
        name = format.system_field or "system"
    else:
        name = f"{format.messages_field}[{place.segment - FIRST_MESSAGE}] ({visible(evidence.role[:_NAME])})"
    block = f", block {place.block + 1}" if place.block > 0 else ""
    return name + block + (f", line {place.line + 1}" if line else "")


def has_lines(evidence: Evidence) -> bool:
    return evidence.role not in ("assistant", "tool")


def change_place(evidence: Evidence, change: Change) -> str:
    if change.old == change.new == PARAMETERS:
        return change.detail
    if change.new == PARAMETERS:
        return "tools" if change.old.segment == TOOLS else "system"
    by_line = has_lines(evidence) and change.detail not in WHOLE_MESSAGE
    opens_message = change.new.segment >= evidence.head and not change.new.line
    return place_name(evidence, change.new, line=by_line and not opens_message)
