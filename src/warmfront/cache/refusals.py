"""The markers that a provider answers with a 400, and what is left without them."""

from warmfront.cache.prefix import OwnMarker, Prefix
from warmfront.rules import Rules
from warmfront.wire import FORMATS, Block
from warmfront.wire.converse.request import CACHE_POINT


def refusal(prefix: Prefix, markers: list[OwnMarker] | None = None) -> str | None:
    """Why the provider would refuse the request's own markers, or None."""
    markers = prefix.own_markers() if markers is None else markers
    for own in markers:
        if reason := _wrong_field(prefix, own) or _wrong_place(prefix, own):
            return reason
    return _wrong_together(prefix, markers) if prefix.rules.style == "markers" else None


def acceptable(prefix: Prefix, markers: list[OwnMarker]) -> list[tuple[int, int]]:
    """(position, lifetime) of block markers that come as close to the caller's as the provider allows."""
    rules = prefix.rules
    if not rules.marker_field:
        return []
    wanted: dict[int, int] = {}
    for own in markers:
        if position := prefix.markable_before(own.position):
            wanted[position] = max(prefix.seconds(own.marker), wanted.get(position, 0))
    marks = sorted(wanted.items())
    if rules.style != "markers":
        return marks
    while len(marks) > rules.max_markers:
        # The least useful marker is the one that adds least to the marker before it.
        sizes = [0, *(prefix.size_at(position) for position, _ in marks)]
        del marks[min(range(len(marks) - 1), key=lambda number: sizes[number + 1] - sizes[number])]
    # The caller wanted the longer lifetime for all that stands ahead of it, too.
    return [(position, max(s for _, s in marks[number:])) for number, (position, _) in enumerate(marks)]


def _wrong_field(prefix: Prefix, own: OwnMarker) -> str | None:
    rules, marker = prefix.rules, own.marker
    if marker.field in rules.refused_fields:
        return f"this host does not take {marker.field}"
    if marker.field != rules.marker_field:
        strict = rules.marker_field and FORMATS[prefix.outline.format].refuses_unknown_fields
        return f"this host does not take {marker.field}" if strict else None
    if marker.ttl and "ttl" in rules.refused_fields:
        return "this model takes no lifetime on a marker"
    if own.top_level and not rules.tail_marker:
        return f"this host does not take a top-level {marker.field}"
    # Rules for an unknown model are a cautious guess, and no ground for overruling the caller.
    if rules.known and rules.lifetime(marker.ttl) is None:
        return f"this model has no lifetime {marker.ttl[:8]!r}"
    return None


def _wrong_place(prefix: Prefix, own: OwnMarker) -> str | None:
    if own.marker.field == CACHE_POINT and own.marker.nested:
        return "a cache point has no block before it"
    if own.top_level or own.marker.field != prefix.rules.marker_field:
        return None
    block = prefix.segments[own.segment].blocks[own.block]
    if own.marker.field == CACHE_POINT and not prefix.takes_marker(own.segment, block):
        return "a cache point stands where Bedrock takes none"
    return _takes_no_marker(block, prefix.rules)


def _takes_no_marker(block: Block, rules: Rules) -> str | None:
    if block.kind in ("thinking", "deferred_tool"):
        return f"a marker stands on a {block.kind.replace('_', ' ')} block"
    if block.kind == "text" and not block.markable:
        return "a marker stands on a text that is blank or cannot take one"
    if block.kind in ("tool_use", "tool_result") and not block.digest:
        return "a marker stands on a tool call that code execution made, or on its result"
    if rules.style == "breakpoints" and block.kind in ("tool", "tool_use"):
        return "a breakpoint stands on a tool or a tool call"
    if rules.style == "breakpoints" and not block.markable:
        return "a breakpoint stands on something that is no part of a message's or a result's content"
    return None


def _wrong_together(prefix: Prefix, markers: list[OwnMarker]) -> str | None:
    lifetimes = [prefix.seconds(own.marker) for own in markers]
    match markers:
        case [*_, last, top] if top.top_level and top.position == last.position and not last.marker.nested:
            if lifetimes[-1] != lifetimes[-2]:
                return "the top-level marker and the last block's marker differ in lifetime"
    if len(markers) > prefix.rules.max_markers:
        return f"{len(markers)} markers, where {prefix.rules.max_markers} are allowed"
    if lifetimes != sorted(lifetimes, reverse=True):
        return "a longer lifetime follows a shorter one"
    return None
