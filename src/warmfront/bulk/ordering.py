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
    batch_line,
    detect_format,
    guess_format,
)
from warmfront.wire.blocks import digest_of, unmarked
from warmfront.wire.format import MISSHAPEN
from warmfront.wire.outline import ATOM, SYSTEM, TOOLS

logger = logging.getLogger("warmfront")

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
    for item in sort_by_prefix(_sort_keys(requests, url, rules or Rulebook.from_environment())):
        if item.atoms:
            indexes.append(item.number)
        else:
            unreadable.append(item.number)
    if unreadable:
        message = "order() could not read %d of the requests, from index %d on, and put them last"
        logger.warning(message, len(unreadable), unreadable[0])
    indexes += unreadable
    return indexes


def _sort_keys(requests: Iterable[Json], url: str, rulebook: Rulebook) -> Iterator[bytes]:
    """Empty for a request that cannot be read."""
    for index, request in enumerate(requests):
        if not isinstance(request, dict):
            raise TypeError(f"request {index} is a {type(request).__name__}, where a dict belongs")
        line = batch_line(request)
        address, body = (url or line.url, request[line.field]) if line else (url, request)
        format = detect_format(address) or guess_format(body)
        try:
            key = _sort_key(format, format.as_sent(body), address, rulebook) if format else b""
        except MISSHAPEN:
            key = b""
        yield key


def _sort_key(format: Format, body: Json, url: str, rulebook: Rulebook) -> bytes:
    """Fingerprints of the prompt in the order that the model reads it.

    An outline would do, but finding its lines takes ten times as long, and a cache can hit within a line.
    """
    outline = format.bare_outline(body, url)
    rules = rulebook.resolve(url, format.name, outline.model)
    settings = Prefix(outline, rules).atoms  # one atom for each of the three sections
    key = [settings[:ATOM], *_pieces(format.parts(body, TOOLS)), settings[ATOM : 2 * ATOM]]
    if not rules.instructions_last:
        key += _pieces(format.parts(body, SYSTEM))
    key.append(settings[2 * ATOM :])
    for message in format.messages(body):
        key += [digest_of(message.get("role")), *_pieces(format.message_parts(message))]
    return b"".join(key)


def _pieces(parts: list[Json]) -> Iterator[bytes]:
    for part in parts:
        if isinstance(part.get("text"), str):
            text = part["text"].encode(errors="surrogatepass")
            yield from [xxh3_64_digest(text[at : at + _PIECE]) for at in range(0, len(text), _PIECE)]
        else:
            yield digest_of(unmarked(part))
