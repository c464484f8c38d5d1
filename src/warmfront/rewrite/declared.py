"""Prefixes that the user has declared stable: splitting texts at them, and joining them again."""

from collections.abc import Iterable, Sequence

from warmfront.wire import Format, Json, Outline, SegmentMemo, guess_format
from warmfront.wire.editor import edit_body
from warmfront.wire.edits import Edit, Split
from warmfront.wire.outline import SYSTEM

_SPLIT_ROLES = ("system", "developer", "user")


def checked_prefixes(stable: Iterable[str]) -> tuple[str, ...]:
    if isinstance(stable, str):
        raise TypeError("stable= takes a list of texts, not one text: write stable=[text]")
    prefixes = list(stable)
    for prefix in prefixes:
        if not isinstance(prefix, str):
            raise TypeError(f"stable= takes texts, not {type(prefix).__name__}")
    return tuple(prefix for prefix in prefixes if prefix.strip())


def longest_prefix(text: str, prefixes: Sequence[str]) -> str | None:
    """The longest declared prefix that is the whole text, or leaves more than blanks behind it."""
    fitting = [p for p in prefixes if text.startswith(p) and (len(p) == len(text) or text[len(p) :].strip())]
    return max(fitting, key=len, default=None)


def split(
    format: Format, body: Json, outline: Outline, prefixes: Sequence[str]
) -> tuple[Json, list[tuple[int, int]]]:
    """The request with its texts split at declared prefixes, and the (segment, block) that ends each."""
    edits: list[Edit] = []
    ends: list[tuple[int, int]] = []
    shortest = min(map(len, prefixes))
    for index, segment in enumerate(outline.segments):
        if segment.role not in _SPLIT_ROLES or segment.size < shortest:
            continue
        added, follows_prefix = 0, False
        parts = None
        for number, block in enumerate(segment.blocks):
            prefix = None
            if block.kind == "text" and block.markable and block.size >= shortest:
                parts = parts or format.parts(body, index)
                text = parts[number]["text"]
                prefix = longest_prefix(text, prefixes)
            # What follows a declared prefix is its tail, even where it looks like another one.
            if prefix and (prefix == text or not follows_prefix):
                ends.append((index, number + added))
                if prefix != text:
                    edits.append(Split(index, number, len(prefix.encode())))
                    added += 1
            follows_prefix = prefix is not None and prefix == text
    return edit_body(format, body, outline, edits), ends


def strip(body: Json, stable: Iterable[str] = ()) -> Json:
    """A copy without markers, with declared prefixes joined to their tails, and lone texts as strings.

    Raises ValueError for a body that is no request of a known API.
    """
    prefixes, format = checked_prefixes(stable), guess_format(body)
    if format is None:
        raise ValueError("this is not a request of a known API: it has no messages, input or contents")
    outline = format.outline(body, SegmentMemo())
    body = format.unmark(body)
    if body.get("prompt_cache_options") == {"mode": "explicit"}:
        del body["prompt_cache_options"]  # without its breakpoints, this would switch caching off
    for index in range(SYSTEM, len(outline.segments) if prefixes else 0):
        if outline.segments[index].role in _SPLIT_ROLES:
            parts = format.parts(body, index)
            if len(joined := _joined(format, parts, prefixes)) < len(parts):
                body = format.with_parts(body, index, joined)
    return format.with_plain_texts(body)


def _joined(format: Format, parts: list[Json], prefixes: Sequence[str]) -> list[Json]:
    joined: list[Json] = []
    prefix = None
    for part in parts:
        text = part.get("text")
        if prefix and isinstance(text, str) and longest_prefix(prefix + text, prefixes) == prefix:
            joined[-1], prefix = {**part, "text": prefix + text}, None
        else:
            joined.append(part)
            prefix = text if text and text in prefixes and part == format.text_part(text) else None
    return joined
