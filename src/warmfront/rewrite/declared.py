"""Prefixes that the user has declared stable: splitting texts at them, and joining them again."""

from collections.abc import Iterable, Iterator, Sequence

from warmfront.rewrite.stage import UNCHANGED, Rewrite, StageInput
from warmfront.wire import Format, Json, SegmentMemo, guess_format
from warmfront.wire.edits import BlockPlace, Split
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


class DeclaredPrefixes:
    """Splits each text after the declared prefix that it begins with, so that the prefix can be marked."""

    def rewrite(self, request: StageInput) -> Rewrite:
        if not request.gets_markers:
            return UNCHANGED
        splits: list[Split] = []
        ends: list[BlockPlace] = []
        for index in range(SYSTEM, len(request.outline.segments)):
            added = 0
            for number, text, prefix in _declared_in(request, index):
                ends.append(BlockPlace(index, number + added))
                if prefix != text:
                    splits.append(Split(index, number, len(prefix.encode())))
                    added += 1
        return Rewrite(edits=tuple(splits), shared_ends=tuple(ends))


def _declared_in(request: StageInput, index: int) -> Iterator[tuple[int, str, str]]:
    """The number, the text and the declared prefix of each block of a segment that begins with one."""
    segment, shortest = request.outline.segments[index], min(map(len, request.stable))
    if request.body is None or segment.role not in _SPLIT_ROLES or segment.size < shortest:
        return
    candidates = [
        number
        for number, block in enumerate(segment.blocks)
        if block.text is not None and block.markable and block.size >= shortest
    ]
    parts = request.format.parts(request.body, index) if candidates else []
    tail = None  # what follows a declared prefix is its tail, even where it looks like another one
    for number in candidates:
        text = parts[number]["text"]
        prefix = longest_prefix(text, request.stable)
        if prefix == text:
            tail = number + 1
        if prefix and (prefix == text or number != tail):
            yield number, text, prefix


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
