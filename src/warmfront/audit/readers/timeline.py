"""Puts calls in time order within bounded memory: sorted runs on disk, merged as they are read."""

import heapq
import math
from collections.abc import Iterator
from itertools import chain

from msgspec import Struct

from warmfront.accounts.record import CallRecord, Source
from warmfront.audit.readers.pages import read_page, write_page

# The calls of a page share the segments that they have in common, so large pages are cheaper. But
# one page of every run that spans the present is in memory, so shuffled logs get small ones.
_PAGE, _SHUFFLED_PAGE = 1_024, 64
REMEMBERED = 250_000  # a repeat is recognised at least this many calls after its original


class Run(Struct):
    """Calls in time order, packed."""

    start: float
    pages: list[bytes]


class StoredRun(Struct):
    start: float
    pages: list[tuple[int, int]]  # offset and size in the timeline's file
    lines_before: int  # in the pieces of the same file that come before this run's


def pack(exchanges: list[CallRecord]) -> Run:
    """Takes calls in the order of their files, and strips them of their outlines."""
    keys = _sort_keys(exchanges)
    quarter = len(keys) // 4 + 1
    size = _PAGE if max(keys[:quarter]) <= min(keys[-quarter:]) else _SHUFFLED_PAGE
    order = sorted(range(len(keys)), key=keys.__getitem__)
    keys, calls = sorted(keys), list(map(exchanges.__getitem__, order))
    pages = [write_page(keys[at : at + size], calls[at : at + size]) for at in range(0, len(keys), size)]
    return Run(keys[0], pages)


def _sort_keys(exchanges: list[CallRecord]) -> list[float]:
    """A call with no time stays beside its neighbours. A file with no times comes after the others."""
    first: dict[str, float] = {}
    for call in exchanges:
        if call.time is not None:
            first.setdefault(call.source.file, call.time)
    keys = []
    for call in exchanges:
        if call.time is not None:
            first[call.source.file] = call.time
        keys.append(first.get(call.source.file, math.inf))
    return keys


class Timeline:
    """Each call once, in time order. It can be read again, also by another process on this machine."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._runs: list[StoredRun] = []
        self.repeats: dict[str, int] = {}  # by kind of log, as of the last complete reading

    def add(self, run: Run, lines_before: int = 0) -> None:
        with open(self._path, "ab") as file:
            pages = [(file.tell(), file.write(page)) for page in run.pages]
        self._runs.append(StoredRun(run.start, pages, lines_before))

    def __iter__(self) -> Iterator[CallRecord]:
        recent: set[int] = set()
        older: set[int] = set()
        repeats: dict[str, int] = {}
        held = None
        for call in self._merged():
            if same := call.identity:
                if same in recent or same in older:
                    repeats[call.kind] = repeats.get(call.kind, 0) + 1
                    if held and held.identity == same and call.outline and not held.outline:
                        held = call
                    continue
                recent.add(same)
                if len(recent) >= REMEMBERED:
                    older, recent = recent, set()
            if held:
                yield held
            held = call
        self.repeats = repeats
        if held:
            yield held

    def _merged(self) -> Iterator[CallRecord]:
        # Unlike heapq.merge, this opens a run only when its time has come.
        heap: list[tuple[float, int, CallRecord | None, Iterator[tuple[float, CallRecord]]]]
        heap = [
            (run.start, number, None, chain.from_iterable(self._pages(run)))
            for number, run in enumerate(self._runs)
        ]
        heapq.heapify(heap)
        while heap:
            _, number, call, rest = heap[0]
            if call:
                yield call
            if following := next(rest, None):
                heapq.heapreplace(heap, (following[0], number, following[1], rest))
            else:
                heapq.heappop(heap)

    def _pages(self, run: StoredRun) -> Iterator[Iterator[tuple[float, CallRecord]]]:
        for offset, size in run.pages:
            with open(self._path, "rb") as file:
                file.seek(offset)
                keys, calls = read_page(file.read(size))
            if run.lines_before:
                for call in calls:
                    call.source = moved(call.source, run.lines_before)
            yield zip(keys, calls, strict=True)


def moved(source: Source, lines: int) -> Source:
    return Source(source.file, source.line and source.line + lines, source.item, source.offset)
