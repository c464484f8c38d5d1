"""Puts calls in time order within bounded memory: sorted runs, merged as they are read."""

import heapq
from collections import Counter, deque
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from warmfront.accounts.record import CallRecord, Source
from warmfront.audit.readers.files import open_private
from warmfront.audit.readers.pages import read_page
from warmfront.audit.readers.runs import PackedRun, Sizes, SortedRun

IN_MEMORY_BYTES = 100_000_000  # of runs that are kept as they are. Past it all go to disk, which takes time.
REMEMBERED = 250_000  # a repeat is recognised at least this many calls after its original
_HELD = 32  # a repeat within this many calls takes its original's place if it holds more


class _StoredRun(Struct):
    start: float
    pages: list[tuple[int, int]]  # offset and size in the timeline's file
    lines_before: int  # in the pieces of the same file that come before this run's


class Timeline:
    """Each call once, in time order. It can be read again, also by another process on this machine.

    A reading may give the same objects as the last, so do not change them.
    """

    def __init__(self, path: str) -> None:
        self._path = path
        self._runs: list[SortedRun | _StoredRun] = []
        self._memory = 0  # of the runs so far, until that passes the limit
        self.sizes: Sizes = Counter()  # repeats included
        self.repeats: Counter[str] = Counter()  # by kind of log, as of the last complete reading

    def add(self, run: SortedRun | PackedRun, lines_before: int = 0) -> None:
        self.sizes.update(run.sizes)
        if isinstance(run, SortedRun) and self._has_room_for(run):
            for call in run.calls if lines_before else ():
                call.source = moved(call.source, lines_before)
            self._runs.append(run)
        else:
            self._runs.append(self._stored(run, lines_before))
            self._store_all()  # the diagnosis of so large a log will need the room

    def _has_room_for(self, run: SortedRun) -> bool:
        if self._memory > IN_MEMORY_BYTES or run.has_long_conversations:
            return False
        self._memory += run.memory()
        return self._memory <= IN_MEMORY_BYTES

    def _stored(self, run: SortedRun | PackedRun, lines_before: int = 0) -> _StoredRun:
        pages = run.packed().pages if isinstance(run, SortedRun) else run.pages
        with open_private(self._path) as file:
            return _StoredRun(run.start, [(file.tell(), file.write(page)) for page in pages], lines_before)

    def _store_all(self) -> None:
        self._runs = [self._stored(run) if isinstance(run, SortedRun) else run for run in self._runs]

    def __getstate__(self) -> dict[str, Any]:
        """Another process reads every run from the file."""
        self._store_all()
        return vars(self)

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
        readers = [
            zip(run.times, run.calls, strict=True) if isinstance(run, SortedRun) else self._read(run)
            for run in self._runs
        ]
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
