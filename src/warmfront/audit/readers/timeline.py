"""Puts calls in time order within bounded memory: sorted runs on disk, merged as they are read."""

import heapq
import math
from collections import Counter, deque
from collections.abc import Iterator
from operator import attrgetter

from msgspec import Struct

from warmfront.accounts.record import CallRecord, Source
from warmfront.audit.readers.files import open_private
from warmfront.audit.readers.pages import read_page, write_page

# A run is sorted in memory. Each call lists every message of its conversation, so a long one
# fills a run with fewer calls.
_RUN_CALLS, _RUN_SEGMENTS = 4_096, 2_000_000
# The calls of a page share the segments that they have in common, so large pages are cheaper. But
# one page of every run that spans the present is in memory, so shuffled logs get small ones.
_PAGE, _SHUFFLED_PAGE = 1_024, 64
REMEMBERED = 250_000  # a repeat is recognised at least this many calls after its original
_HELD = 32  # a repeat within this many calls takes its original's place if it holds more


class SortedRun(Struct):
    """Calls in time order, packed."""

    start: float
    pages: list[bytes]
    sizes: Counter[tuple[str, str]]  # how many calls have each scope and model


class _StoredRun(Struct):
    start: float
    pages: list[tuple[int, int]]  # offset and size in the timeline's file
    lines_before: int  # in the pieces of the same file that come before this run's


class RunBuilder:
    """Collects calls, and packs them whenever they are as many as should be held in memory."""

    def __init__(self) -> None:
        self._calls: list[CallRecord] = []
        self._segments = 0

    def add(self, call: CallRecord) -> SortedRun | None:
        self._calls.append(call)
        if call.outline:
            self._segments += len(call.outline.segments)
        return self.flush() if len(self._calls) >= _RUN_CALLS or self._segments >= _RUN_SEGMENTS else None

    def flush(self) -> SortedRun | None:
        calls, self._calls, self._segments = self._calls, [], 0
        return pack(calls) if calls else None


def pack(calls: list[CallRecord]) -> SortedRun:
    """Takes calls in the order of their files, and strips them of their outlines."""
    times = _sort_times(calls)
    quarter = len(times) // 4 + 1
    is_roughly_sorted = max(times[:quarter]) <= min(times[-quarter:])
    size = _PAGE if is_roughly_sorted else _SHUFFLED_PAGE
    order = sorted(range(len(times)), key=times.__getitem__)
    times, calls = sorted(times), [calls[index] for index in order]
    pages = [write_page(times[at : at + size], calls[at : at + size]) for at in range(0, len(times), size)]
    return SortedRun(times[0], pages, Counter(map(attrgetter("scope", "model"), calls)))


def _sort_times(calls: list[CallRecord]) -> list[float]:
    """A call with no time stays beside its neighbours. A file with no times comes after the others."""
    nearest = {call.source.file: call.time for call in reversed(calls) if call.time is not None}
    times = []
    for call in calls:
        if call.time is not None:
            nearest[call.source.file] = call.time
        times.append(nearest.get(call.source.file, math.inf))
    return times


class Timeline:
    """Each call once, in time order. It can be read again, also by another process on this machine."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._runs: list[_StoredRun] = []
        self.sizes: Counter[tuple[str, str]] = Counter()  # calls by scope and model, repeats included
        self.repeats: Counter[str] = Counter()  # by kind of log, as of the last complete reading

    def add(self, run: SortedRun, lines_before: int = 0) -> None:
        with open_private(self._path) as file:
            pages = [(file.tell(), file.write(page)) for page in run.pages]
        self._runs.append(_StoredRun(run.start, pages, lines_before))
        self.sizes.update(run.sizes)

    def __iter__(self) -> Iterator[CallRecord]:
        recent: set[int] = set()
        older: set[int] = set()
        repeats: Counter[str] = Counter()
        held: deque[CallRecord] = deque()
        for call in self._merged():
            if call.identity in recent or call.identity in older:
                repeats[_keep_the_fuller(held, call).kind] += 1
                continue
            if call.identity:
                recent.add(call.identity)
                if len(recent) >= REMEMBERED:
                    older, recent = recent, set()
            held.append(call)
            if len(held) > _HELD:
                yield held.popleft()
        self.repeats = repeats
        yield from held

    def _merged(self) -> Iterator[CallRecord]:
        # Unlike heapq.merge, this opens a run only when its time has come.
        readers = [self._read(run) for run in self._runs]
        heap: list[tuple[float, int, CallRecord | None]]
        heap = sorted((run.start, number, None) for number, run in enumerate(self._runs))
        while heap:
            _, number, call = heap[0]
            if call:
                yield call
            if following := next(readers[number], None):
                time, call = following
                heapq.heapreplace(heap, (time, number, call))
            else:
                heapq.heappop(heap)

    def _read(self, run: _StoredRun) -> Iterator[tuple[float, CallRecord]]:
        for offset, size in run.pages:
            with open(self._path, "rb") as file:
                file.seek(offset)
                page = file.read(size)
            for time, call in read_page(page):
                if run.lines_before:
                    call.source = moved(call.source, run.lines_before)
                yield time, call


def _keep_the_fuller(held: deque[CallRecord], repeat: CallRecord) -> CallRecord:
    """One record of a call may lack its prompt, or date from early in the stream. Returns the other."""
    for index, original in enumerate(held):
        if original.identity == repeat.identity and _fullness(repeat) > _fullness(original):
            repeat.time = original.time if original.time is not None else repeat.time
            held[index] = repeat
            return original
    return repeat


def _fullness(call: CallRecord) -> tuple[bool, int]:
    return call.outline is not None, call.usage.output if call.usage else 0


def moved(source: Source, lines: int) -> Source:
    return Source(source.file, source.line and source.line + lines, source.item, source.offset)
