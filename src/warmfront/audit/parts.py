"""Divides a log into parts that can be diagnosed and replayed apart.

Calls share entries only within one scope and model, so those make the parts. Models stay together where a
conversation goes from one to the other. The division depends on the log alone, and never on the number of
workers, so that the report is the same wherever it is made.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from operator import itemgetter
from typing import Any, NamedTuple

from warmfront.accounts.record import CallRecord
from warmfront.audit.diagnosis.logged import rules_for
from warmfront.audit.readers.files import open_private
from warmfront.audit.readers.pages import read_page, write_page
from warmfront.bounded import BoundedMap
from warmfront.rules import Rulebook

_SMALLEST_SHARE = 500  # calls; scopes are pooled until they have about as many
_MAX_POOLS, _MAX_MODELS = 32, 8
_LOPSIDED = 0.9  # with this share of the calls in one scope and model, dividing gains nothing
_SAMPLE = 200  # calls that show whether a log has prompts; token counts alone are not worth dividing
_PAGE_CALLS, _HELD_SEGMENTS = 512, 500_000
_TRACKED_MESSAGES, _RECENT_MESSAGES = 100_000, 8

Sizes = Mapping[tuple[str, str], int]  # calls by scope and model


class Share(NamedTuple):
    """The calls to one model from one pool of scopes."""

    pool: int
    model: int


class PagePlace(NamedTuple):
    offset: int
    size: int


class LogPart:
    """Calls in their order in the log. If it `travels`, a pickle holds them, and not just their file."""

    def __init__(self, path: str, shares: list[list[PagePlace]] | list[list[bytes]], travels: bool) -> None:
        self._path, self._shares, self._travels = path, shares, travels

    def __iter__(self) -> Iterator[CallRecord]:
        shares = [chain.from_iterable(map(read_page, map(self._load, pages))) for pages in self._shares]
        return map(itemgetter(1), heapq.merge(*shares, key=itemgetter(0)))

    def _load(self, page: PagePlace | bytes) -> bytes:
        if isinstance(page, bytes):
            return page
        with open(self._path, "rb") as file:
            file.seek(page.offset)
            return file.read(page.size)

    def __reduce__(self) -> tuple[Any, ...]:
        shares = [list(map(self._load, pages)) for pages in self._shares] if self._travels else self._shares
        return LogPart, (self._path, shares, False)


def is_worth_dividing(calls: Iterable[CallRecord], sizes: Sizes) -> bool:
    total = sum(sizes.values())
    if total < 2 * _SMALLEST_SHARE or max(sizes.values()) >= _LOPSIDED * total:
        return False
    return any(call.outline for call in islice(calls, _SAMPLE))


def whole(calls: Iterable[CallRecord], path: str, travels: bool) -> LogPart:
    """All the calls as one part, stored at `path`."""
    writer = ShareWriter(path)
    for call in calls:
        writer.add(Share(0, 0), call)
    return LogPart(path, list(writer.close().values()), travels)


def divide(
    calls: Iterable[CallRecord], sizes: Sizes, rulebook: Rulebook, path: str, travels: bool
) -> list[LogPart]:
    """The parts, stored at `path`."""
    pools, writer, switches = _pooled_scopes(sizes), ShareWriter(path), ModelSwitches()
    models: dict[str, int] = {}
    for call in calls:
        model = models.setdefault(rules_for(call, rulebook).model, min(len(models), _MAX_MODELS - 1))
        share = Share(pools[call.scope], model)
        switches.add(share, call)
        writer.add(share, call)
    parts: dict[Share, list[list[PagePlace]]] = defaultdict(list)
    for share, pages in sorted(writer.close().items()):
        parts[switches.leader(share)].append(pages)
    return [LogPart(path, shares, travels) for shares in parts.values()]


def _pooled_scopes(sizes: Sizes) -> dict[str, int]:
    """Puts the scopes in pools of about the same number of calls."""
    calls: Counter[str] = Counter()
    for (scope, _), count in sorted(sizes.items()):
        calls[scope] += count
    loads = [0] * min(_MAX_POOLS, max(1, calls.total() // _SMALLEST_SHARE))
    pools = {}
    for scope, count in calls.most_common():
        pools[scope] = loads.index(min(loads))
        loads[pools[scope]] += count
    return pools


class ModelSwitches:
    """Finds the shares that have a conversation in common, by its id or by one of its messages."""

    def __init__(self) -> None:
        self._last_seen_in: BoundedMap[tuple[str, str | bytes], Share] = BoundedMap(_TRACKED_MESSAGES)
        self._joined_to: dict[Share, Share] = {}

    def add(self, share: Share, call: CallRecord) -> None:
        messages = call.outline.segments[call.outline.head :] if call.outline else []
        signs: list[str | bytes] = [call.conversation] if call.conversation else []
        signs += [message.atoms for message in (*messages[:1], *messages[-1:])]
        for sign in (*signs, *[message.atoms for message in messages[-_RECENT_MESSAGES:-1]]):
            if (other := self._last_seen_in.get((call.scope, sign), share)) != share:
                self._join(self.leader(share), self.leader(other))
        for sign in signs:
            self._last_seen_in[call.scope, sign] = share

    def _join(self, one: Share, other: Share) -> None:
        if one != other:
            self._joined_to[one] = other

    def leader(self, share: Share) -> Share:
        """The same for all shares that must stay together."""
        while share in self._joined_to:
            share = self._joined_to[share]
        return share


class ShareWriter:
    """Writes the calls of all shares to one file, page by page, each with its number in the log."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._count = self._held_segments = 0
        self._held: dict[Share, dict[float, CallRecord]] = defaultdict(dict)
        self._pages: dict[Share, list[PagePlace]] = defaultdict(list)

    def add(self, share: Share, call: CallRecord) -> None:
        self._count += 1
        self._held[share][self._count] = call
        self._held_segments += _segments(call)
        if len(self._held[share]) >= _PAGE_CALLS:
            self._write(share)
        if self._held_segments >= _HELD_SEGMENTS:
            self.close()

    def close(self) -> dict[Share, list[PagePlace]]:
        """Write all that is held, and say where each share's pages are."""
        for share in list(self._held):
            self._write(share)
        return self._pages

    def _write(self, share: Share) -> None:
        calls = self._held.pop(share)
        self._held_segments -= sum(map(_segments, calls.values()))
        with open_private(self._path) as file:
            offset = file.tell()
            self._pages[share].append(
                PagePlace(offset, file.write(write_page(list(calls), list(calls.values()))))
            )


def _segments(call: CallRecord) -> int:
    return len(call.outline.segments) if call.outline else 0
