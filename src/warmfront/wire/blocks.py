"""Turns content parts into blocks, in the ways that API formats have in common."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import accumulate
from typing import Any

from msgspec.json import Encoder
from xxhash import xxh3_64_digest

from warmfront.wire.outline import BYTES_PER_TOKEN, Block, Json, Marker, Section, Setting

CACHE_CONTROL, BREAKPOINT = "cache_control", "prompt_cache_breakpoint"
MARKER_FIELDS = (CACHE_CONTROL, BREAKPOINT)
# Media are billed by pixels, pages or seconds, which their encoded length says little about.
IMAGE_SIZE = 1_500 * BYTES_PER_TOKEN
_ENCODED_BYTES_PER_SIZE = 10
_ATTRIBUTION = "x-anthropic-billing-header:"
_END = 40

encode = Encoder().encode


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
    if CACHE_CONTROL in part or BREAKPOINT in part:
        return {key: value for key, value in part.items() if key not in MARKER_FIELDS}
    return part


def fields(part: Mapping[str, Any], *ignored: str) -> list[tuple[str, Any]]:
    """A part's content. Providers parse these keys, so their order and any nulls never reach the prompt."""
    skipped = MARKER_FIELDS + ignored
    return sorted([item for item in part.items() if item[1] is not None and item[0] not in skipped])


def header(message: Json, *content: str) -> bytes:
    """The digest of a message's fields, other than those that hold its content."""
    if len(message) == 2 and "content" in message and isinstance(role := message.get("role"), str):
        return _role_header(role)
    return digest_of(fields(message, *content))


@lru_cache(maxsize=16)
def _role_header(role: str) -> bytes:
    return digest_of([("role", role)])


def text_block(text: str, role: str, marker: Marker | None = None, markable: bool = True) -> Block:
    data = text.encode()
    # Seeded apart from lines, or a text of one line would pass for the first line of a longer one.
    digest, size = xxh3_64_digest(data, 1), len(data)
    markable = markable and bool(text) and not text.isspace()
    if role == "assistant":
        return Block("text", digest, size, markable, marker)
    if role == "tool":
        return Block("tool_result", digest, size, markable, marker)
    likeness = b""
    if role != "user":
        if text.startswith(_ATTRIBUTION) and "\n" not in text.rstrip():
            return Block("attribution", digest, size, False, marker)
        start, end = (piece.translate(None, b"0123456789") for piece in (data[: 2 * _END], data[-2 * _END :]))
        likeness = xxh3_64_digest(start[:_END]) + xxh3_64_digest(end[-_END:])
    lines = text.rstrip().encode().splitlines(keepends=True)[:-1]
    digests, ends = b"".join(map(xxh3_64_digest, lines)), tuple(accumulate(map(len, lines)))
    return Block("text", digest, size, markable, marker, digests, ends, likeness)


def data_block(kind: str, part: Json, markable: bool = True) -> Block:
    data = encode(fields(part))
    return Block(kind, xxh3_64_digest(data), len(data), markable, marker_of(part))


def media_block(kind: str, part: Json, markable: bool = True) -> Block:
    data = encode(fields(part))
    image = kind == "image"
    size = IMAGE_SIZE if image else max(IMAGE_SIZE, len(data) // _ENCODED_BYTES_PER_SIZE)
    return Block(kind, xxh3_64_digest(data), size, markable, marker_of(part), has_image=image)


def result_block(frame: Any, inner: list[Block], marker: Marker | None = None) -> Block:
    """A tool's result: the fields around its content, and the blocks inside."""
    data = encode(frame)
    size, has_image, digests = len(data), False, [data]
    for block in inner:
        digests.append(block.digest)
        size, has_image = size + block.size, has_image or block.has_image
    return Block("tool_result", xxh3_64_digest(b"".join(digests)), size, True, marker, has_image=has_image)


def tool_block(tool: Json, name: object, markable: bool = True) -> Block:
    if tool.get("defer_loading"):
        return Block("deferred_tool", b"", 0, False, marker_of(tool), likeness=digest_of(name))
    data = encode(unmarked(tool))
    return Block("tool", xxh3_64_digest(data), len(data), markable, marker_of(tool), likeness=digest_of(name))


def settings(values: Iterable[tuple[str, Section, Any]]) -> tuple[Setting, ...]:
    return tuple(
        [Setting(name, section, digest_of(value)) for name, section, value in values if value is not None]
    )
