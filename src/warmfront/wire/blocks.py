"""Turns content parts into blocks, in the ways that API formats have in common."""

from collections.abc import Iterable, Mapping
from itertools import accumulate, pairwise
from typing import Any

from msgspec.json import Encoder
from msgspec.structs import replace
from xxhash import xxh3_64_digest

from warmfront.wire.lines import ATOM, TextLines, Trait, read_lines, read_system_lines
from warmfront.wire.outline import (
    BYTES_PER_TOKEN,
    Block,
    Json,
    Marker,
    Section,
    Setting,
    pack_offsets,
    role_header,
)

CACHE_CONTROL, BREAKPOINT = "cache_control", "prompt_cache_breakpoint"
MARKER_FIELDS = (CACHE_CONTROL, BREAKPOINT)
# Only these are searched for markers: a tool's input or schema may have a field of a marker's name.
_HOLD_PARTS = frozenset({"content", "output", "source", "tool", "definition", "tool_references"})
# Media are billed by pixels, pages or seconds, which their encoded length says little about.
IMAGE_SIZE = 1_500 * BYTES_PER_TOKEN
_ENCODED_BYTES_PER_SIZE = 10
_ATTRIBUTION = "x-anthropic-billing-header:"
_END = 40  # bytes at each end of a system text by which it is recognised
_BLANK = bytes([Trait.BLANK])
# Seeded apart from lines, or a text of one line would pass for the first line of a longer one.
_WHOLE_TEXT_SEED = 1

encode = Encoder().encode
_encode_sorted = Encoder(order="sorted").encode


def digest_of(value: Any) -> bytes:
    return xxh3_64_digest(encode(value))


def marker_of(part: Mapping[str, Any]) -> Marker | None:
    if CACHE_CONTROL in part or BREAKPOINT in part:
        for field in MARKER_FIELDS:
            if value := part.get(field):
                return Marker(field, value.get("ttl") or "")
    return None


def marked(part: Json, marker: Marker) -> Json:
    value = {"type": "ephemeral"} if marker.field == CACHE_CONTROL else {"mode": "explicit"}
    return {**part, marker.field: {**value, "ttl": marker.ttl} if marker.ttl else value}


def unmarked(part: Json) -> Json:
    """The part without its own marker, and without those of the parts inside it."""
    return {
        name: _unmarked_within(value) if name in _HOLD_PARTS else value
        for name, value in part.items()
        if name not in MARKER_FIELDS
    }


def _unmarked_within(value: Any) -> Any:
    if isinstance(value, list):
        return [_unmarked_within(item) for item in value]
    return unmarked(value) if isinstance(value, dict) else value


def markers_in(value: Any) -> list[Marker]:
    """The markers of the parts inside a part, in order, and then its own."""
    if isinstance(value, list):
        return [marker for item in value for marker in markers_in(item)]
    if not isinstance(value, dict):
        return []
    found = []
    for name, held in value.items():
        if name in _HOLD_PARTS and not isinstance(held, str):
            found += markers_in(held)
    return [*found, own] if (own := marker_of(value)) else found


def for_call(block: Block, call_id: object) -> Block:
    """A tool call's block, or its result's, with the identity that pairs the two."""
    return block if call_id is None else replace(block, identity=digest_of(call_id))


def fields(part: Mapping[str, Any], *ignored: str) -> list[tuple[str, Any]]:
    """A part's content. Providers parse these keys, so their order and any nulls never reach the prompt."""
    skipped = MARKER_FIELDS + ignored
    found = [item for item in part.items() if item[1] is not None and item[0] not in skipped]
    found.sort()
    return found


def header(message: Json, *content: str) -> bytes:
    """The digest of a message's fields, other than those that hold its content."""
    if len(message) == 2 and "content" in message and isinstance(role := message.get("role"), str):
        return role_header(role)
    return digest_of(fields(message, *content))


def text_block(text: str, role: str, marker: Marker | None = None, markable: bool = True) -> Block:
    data = text.encode()
    markable = markable and bool(text) and not text.isspace()
    if role in ("assistant", "tool"):
        kind = "text" if role == "assistant" else "tool_result"
        return Block(kind, xxh3_64_digest(data, _WHOLE_TEXT_SEED), len(data), markable, marker)
    if role == "user":
        return lined_block(read_lines(data), markable, marker)
    if text.startswith(_ATTRIBUTION) and "\n" not in text.rstrip():
        return replace(lined_block(read_system_lines(data), False, marker), kind="attribution")
    start, end = (piece.translate(None, b"0123456789") for piece in (data[: 2 * _END], data[-2 * _END :]))
    likeness = xxh3_64_digest(start[:_END]) + xxh3_64_digest(end[-_END:])
    return lined_block(read_system_lines(data), markable, marker, likeness)


def lined_block(
    text: TextLines, markable: bool, marker: Marker | None = None, likeness: bytes = b""
) -> Block:
    """A system or user text. Its digest follows from its lines, so that edits need not read it again."""
    whole = text.whole_lines()
    # No split may leave a blank block, so the last line that has words is the last to start one.
    inner = max(0, len(whole.traits.rstrip(_BLANK)) - 1)
    ends = pack_offsets(accumulate([size + 1 for size in whole.sizes[:inner]])) if inner else b""
    digest = xxh3_64_digest(whole.prints, _WHOLE_TEXT_SEED)
    size = sum(whole.sizes) + len(whole.sizes) - 1
    lines = whole.prints[: inner * ATOM]
    return Block("text", digest, size, markable, marker, lines, ends, likeness, text=text)


def lines_of(block: Block) -> TextLines:
    """A text block's lines. A version 1 log has no traits, and no fingerprint of the last line."""
    if block.text is not None:
        return block.text
    sizes = [end - start - 1 for start, end in pairwise((0, *block.line_ends, block.size + 1))]
    # The digest changes with any line, while the likeness of the text's end changes only with the last.
    last = digest_of([block.likeness[ATOM:], sizes[-1]]) if block.lines and block.likeness else block.digest
    return TextLines(block.lines + last, tuple(sizes), bytes([not size for size in sizes]))


def data_block(kind: str, part: Json, markable: bool = True) -> Block:
    data = encode(fields(part))
    return Block(kind, xxh3_64_digest(data), len(data), markable, marker_of(part))


def media_block(kind: str, part: Json, markable: bool = True) -> Block:
    data = encode(fields(part))
    image = kind == "image"
    size = IMAGE_SIZE if image else max(IMAGE_SIZE, len(data) // _ENCODED_BYTES_PER_SIZE)
    return Block(kind, xxh3_64_digest(data), size, markable, marker_of(part), has_image=image)


def result_block(frame: Any, inner: list[Block]) -> Block:
    """A tool's result: the fields around its content, and the blocks inside."""
    data = encode(frame)
    size, has_image, cites = len(data), False, False
    for block in inner:
        size += block.size
        has_image |= block.has_image
        cites |= block.cites
    digest = xxh3_64_digest(data + b"".join([block.digest for block in inner]))
    return Block("tool_result", digest, size, markable=True, has_image=has_image, cites=cites)


def tool_block(tool: Json, name: object, markable: bool = True, deferred: bool = False) -> Block:
    """A deferred tool stays out of the prompt until a search finds it."""
    if deferred or tool.get("defer_loading"):
        return Block("deferred_tool", b"", 0, False, marker_of(tool), likeness=digest_of(name))
    bare = unmarked(tool)
    data = encode(bare)
    digest, identity = xxh3_64_digest(data), xxh3_64_digest(_encode_sorted(bare))
    return Block(
        "tool", digest, len(data), markable, marker_of(tool), likeness=digest_of(name), identity=identity
    )


def settings(values: Iterable[tuple[str, Section, Any]]) -> tuple[Setting, ...]:
    return tuple(
        [Setting(name, section, digest_of(value)) for name, section, value in values if value is not None]
    )
