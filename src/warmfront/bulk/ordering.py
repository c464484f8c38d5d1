"""The order of sending that lets requests read each other's entries before they expire."""

import logging
from collections.abc import Iterable, Iterator

from xxhash import xxh3_64_digest

from warmfront.bulk.sorting import sort_by_prefix
from warmfront.cache import Prefix
from warmfront.rules import Rulebook
from warmfront.wire import (
    Format,
    Json,
    SegmentMemo,
    UnreadableRequest,
    batch_line,
    detect_format,
    guess_format,
)
from warmfront.wire.outline import ATOM

logger = logging.getLogger("warmfront")

_MEMO_BYTES = 16_000_000
_PIECE = 256  # bytes of a text that get one fingerprint


def order(requests: Iterable[Json], *, url: str = "", rules: Rulebook | None = None) -> list[int]:
    """The indexes of the requests, in an order that groups them by shared prefix.

    `requests` are request bodies, or the decoded lines of a batch file. They are read once and not
    kept, so a generator will do. A request comes before any that extends it, and equal ones keep
    their order. Those that cannot be read come last. `url` tells the API where their shape does not.
    """
    if isinstance(requests, dict | str | bytes):
        raise TypeError(f"order() takes a list of request bodies, not one {type(requests).__name__}")
    indexes, unreadable = [], []
    for item in sort_by_prefix(_fingerprints(requests, url, rules or Rulebook.from_environment())):
        if item.atoms:
            indexes.append(item.number)
        else:
            unreadable.append(item.number)
    if unreadable:
        message = "order() could not read %d of the requests, from index %d on, and put them last"
        logger.warning(message, len(unreadable), unreadable[0])
    indexes += unreadable
    return indexes


def _fingerprints(requests: Iterable[Json], url: str, rulebook: Rulebook) -> Iterator[bytes]:
    memo = SegmentMemo(_MEMO_BYTES)
    for index, request in enumerate(requests):
        if not isinstance(request, dict):
            raise TypeError(f"request {index} is a {type(request).__name__}, where a dict belongs")
        line = batch_line(request)
        address, body = (url or line.url, request[line.field]) if line else (url, request)
        format = detect_format(address) or guess_format(body)
        try:
            outline = format.outline(body, memo, address) if format else None
        except UnreadableRequest:
            outline = None
        if format and outline:
            prefix = Prefix(outline, rulebook.resolve(address, format.name, outline.model))
            yield _sort_key(prefix, format, body)
        else:
            yield b""


def _sort_key(prefix: Prefix, format: Format, body: Json) -> bytes:
    """The prefix's atoms, with texts in equal pieces and not in lines: a cache can hit within a line."""
    key, done = [], 0
    for index, segment in enumerate(prefix.segments):
        texts = [
            n for n, block in enumerate(segment.blocks) if block.text is not None and block.size > _PIECE
        ]
        parts = format.parts(body, index) if texts else []
        for number in texts:
            text = parts[number]["text"].encode()
            lines_end = (prefix.block_end(index, number) - 1) * ATOM
            key.append(prefix.atoms[done : lines_end - len(segment.blocks[number].lines)])
            key += [xxh3_64_digest(text[at : at + _PIECE]) for at in range(0, len(text), _PIECE)]
            done = lines_end
    return b"".join([*key, prefix.atoms[done:]])
