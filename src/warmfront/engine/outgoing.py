"""Writes a decision into a copy of the request."""

from collections.abc import Iterable
from functools import lru_cache

from xxhash import xxh3_64_hexdigest

from warmfront.cache import Prefix
from warmfront.rules import Rules
from warmfront.rules.model import Lifetime
from warmfront.wire import Format, Json, Marker
from warmfront.wire.blocks import CACHE_CONTROL, marked
from warmfront.wire.edits import Edit, Mark, Split
from warmfront.wire.outline import ATOM, BYTES_PER_TOKEN, FIRST_MESSAGE, SYSTEM


def edits_for(prefix: Prefix, marks: Iterable[tuple[int, int]], splits: Iterable[int]) -> list[Edit]:
    markers = _markers(prefix.rules, prefix.outline.default_ttl)
    places: dict[int, Marker | None] = dict.fromkeys(splits)
    for position, seconds in marks:
        places[position] = markers[seconds]
    edits: list[Edit] = []
    for position in sorted(places):
        index, block, lines = prefix.locate(position)
        marker = places[position]
        if lines:
            edits.append(
                Split(index, block, prefix.segments[index].blocks[block].line_ends[lines - 1], marker)
            )
        elif marker:
            edits.append(Mark(index, block, marker))
    return edits


@lru_cache(maxsize=256)
def _markers(rules: Rules, default_ttl: str) -> dict[int, Marker]:
    """By lifetime. The default one goes unnamed, since some hosts refuse any `ttl`."""
    default = rules.lifetime(default_ttl) or rules.lifetimes[0]
    return {
        life.seconds: Marker(rules.marker_field, "" if life == default else life.name)
        for life in rules.lifetimes
    }


def explicit(body: Json) -> Json:
    return {**body, "prompt_cache_options": {**(body.get("prompt_cache_options") or {}), "mode": "explicit"}}


def with_lifetime(body: Json, prefix: Prefix, long: Lifetime | None) -> tuple[Json, str]:
    """For an automatic cache whose lifetime is a top-level field: the body to send, and any note."""
    field = prefix.rules.lifetime_field
    if body.get(field) or prefix.size < prefix.rules.minimum * BYTES_PER_TOKEN:
        return body, ""
    if field == CACHE_CONTROL:  # in this format the marker may be what turns caching on
        note = "added the top-level marker, the only kind that this host reads"
        return marked(body, Marker(field, long.name if long else "")), note
    return ({**body, field: {"mode": "implicit", "ttl": long.name}} if long else body), ""


def uniform(format: Format, body: Json, prefix: Prefix) -> Json:
    """Every text that could carry a marker as a block, so that none changes form when a marker moves on."""
    messages = format.messages(body)
    for number, message in enumerate(messages):
        blocks = prefix.segments[FIRST_MESSAGE + number].blocks
        if (
            isinstance(message.get("content"), str)
            and blocks
            and prefix.takes_marker(FIRST_MESSAGE + number, blocks[0])
        ):
            messages[number] = format.message_with(message, format.message_parts(message))
    body = {**body, format.messages_field: messages}
    if isinstance(format.system(body), str) and prefix.markable_before(prefix.segment_end(SYSTEM)):
        body = {**body, format.system_field: format.parts(body, SYSTEM)}
    return body


def routes_itself(body: Json, field: str) -> bool:
    """OpenAI spreads a busy prefix over its machines by `user`, which a cache key would replace."""
    return bool(body.get(field) or (field == "prompt_cache_key" and body.get("user")))


def routing_key(prefix: Prefix) -> str:
    """The same, in any process, for requests that could share a cached prefix. Empty if none could."""
    shortest = prefix.rules.minimum * BYTES_PER_TOKEN
    if prefix.size < shortest * 3 // 4:
        return ""
    head = [segment for segment in prefix.segments[: prefix.head] if segment.blocks]
    opening, size = [], 0
    for segment in head or prefix.segments[FIRST_MESSAGE : FIRST_MESSAGE + 1]:
        for block in segment.blocks:
            lines = next((n for n, end in enumerate(block.line_ends, 1) if size + end >= shortest), 0)
            opening.append(block.lines[: lines * ATOM] if lines else block.digest)
            size += block.size
            if size >= shortest:
                return _key(opening)
    return _key(opening)


def _key(opening: list[bytes]) -> str:
    return f"warmfront-{xxh3_64_hexdigest(b''.join(opening))}"
