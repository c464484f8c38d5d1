"""The markers that a provider answers with a 400, and what is left without them."""

from warmfront.cache.prefix import OwnMarker, Prefix
from warmfront.wire.outline import Marker


def refusal(prefix: Prefix, markers: list[OwnMarker] | None = None) -> str | None:
    """Why the provider would refuse the request's own markers, or None."""
    markers = prefix.own_markers() if markers is None else markers
    for own in markers:
        if reason := _misplaced(prefix, own):
            return reason
        if own.marker.nested and own.marker.field == "cachePoint":
            return "a cache point has no block before it"
        if own.marker.nested:
            return "a marker stands inside a tool result's content, not on the tool result"
        if not _known_ttl(prefix, own.marker):
            return f"this model has no lifetime {own.marker.ttl[:8]!r}"
    if prefix.rules.style != "markers":
        return None
    if len(markers) > 1 and markers[-1].top_level and markers[-1].position == markers[-2].position:
        if prefix.seconds(markers[-1].marker) != prefix.seconds(markers[-2].marker):
            return "the top-level marker and the last block's marker differ in lifetime"
        if len(markers) <= prefix.rules.max_markers:
            markers = markers[:-1]
    if len(markers) > prefix.rules.max_markers:
        return f"{len(markers)} markers, where {prefix.rules.max_markers} are allowed"
    lifetimes = [prefix.seconds(own.marker) for own in markers]
    if lifetimes != sorted(lifetimes, reverse=True):
        return "a longer lifetime follows a shorter one"
    return None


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


def _misplaced(prefix: Prefix, own: OwnMarker) -> str | None:
    rules, field = prefix.rules, own.marker.field
    # Anthropic's format refuses any field that it does not know; OpenAI's ignores a foreign marker.
    foreign = field != rules.marker_field and rules.marker_field and prefix.outline.format == "anthropic"
    if foreign or field in rules.refused_fields:
        return f"this host does not take {field}"
    if field != rules.marker_field:
        return None
    if own.marker.ttl and "ttl" in rules.refused_fields:
        return "this model takes no lifetime on a marker"
    if own.top_level:
        return None if rules.tail_marker else f"this host does not take a top-level {field}"
    block = prefix.segments[own.segment].blocks[own.block]
    if field == "cachePoint" and not prefix.takes_marker(own.segment, block):
        return "a cache point stands where Bedrock takes none"
    if block.kind in ("thinking", "deferred_tool"):
        return f"a marker stands on a {block.kind.replace('_', ' ')} block"
    if block.kind == "text" and not block.markable:
        return "a marker stands on a text that is blank or cannot take one"
    if rules.style == "breakpoints" and block.kind in ("tool", "tool_use"):
        return "a breakpoint stands on a tool or a tool call"
    return None


def _known_ttl(prefix: Prefix, marker: Marker) -> bool:
    rules = prefix.rules
    # Rules for an unknown model are a cautious guess, and no ground for overruling the caller.
    return marker.field != rules.marker_field or not rules.known or rules.lifetime(marker.ttl) is not None
