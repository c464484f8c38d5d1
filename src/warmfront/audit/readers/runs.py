"""Runs: as many calls as can be sorted in memory, in time order."""

import math
from collections import Counter
from itertools import chain
from operator import attrgetter

from msgspec import Struct

from warmfront.accounts.record import CallRecord
from warmfront.audit.readers.pages import write_page
from warmfront.wire import Segment

# Each call lists every message of its conversation, so a long one fills a run with fewer calls.
_RUN_CALLS, _RUN_SEGMENTS = 4_096, 1_000_000
# The calls of a page share the segments that they have in common, so large pages are cheaper. But
# one page of every run that spans the present is in memory, so shuffled logs get small ones.
_PAGE, _SHUFFLED_PAGE = 1_024, 64
_PAGE_ATOMS = 50_000  # fingerprints: where the calls are large and have little in common, a page holds fewer
# About what each takes in memory: a call, a place in an outline, a segment, and a fingerprint in it.
_CALL_BYTES, _PLACE_BYTES, _SEGMENT_BYTES, _ATOM_BYTES = 1_200, 8, 700, 80

Sizes = Counter[tuple[str, str]]  # how many calls have each scope and model


class PackedRun(Struct):
    """A run as compact pages, to be stored or sent to another process."""

    start: float
    pages: list[bytes]
    sizes: Sizes


class SortedRun:
    """Takes calls in the order of their files."""

    def __init__(self, calls: list[CallRecord]) -> None:
        times = _sort_times(calls)
        quarter = len(times) // 4 + 1
        self._was_shuffled = max(times[:quarter]) > min(times[-quarter:])
        self.calls = [calls[index] for index in sorted(range(len(times)), key=times.__getitem__)]
        self.times = sorted(times)
        self.start = self.times[0]
        self.sizes: Sizes = Counter(map(attrgetter("scope", "model"), calls))

    @property
    def has_long_conversations(self) -> bool:
        """Their outlines take memory with the square of their length, and next to none in a page."""
        return sum([len(call.outline.segments) for call in self.calls if call.outline]) >= _RUN_SEGMENTS

    def memory(self) -> int:
        """About how many bytes it holds."""
        lists = self._segment_lists()
        segments = set(chain.from_iterable(lists))
        return (
            len(self.calls) * _CALL_BYTES
            + sum(map(len, lists)) * _PLACE_BYTES
            + len(segments) * _SEGMENT_BYTES
            + sum([segment.atom_count for segment in segments]) * _ATOM_BYTES
        )

    def _segment_lists(self) -> list[list[Segment]]:
        outlines = [call.outline for call in self.calls] + [call.sent for call in self.calls if call.changed]
        return [outline.segments for outline in outlines if outline]

    def _page_calls(self) -> int:
        if self._was_shuffled:
            return _SHUFFLED_PAGE
        atoms = sum([segment.atom_count for segment in set(chain.from_iterable(self._segment_lists()))])
        fitting = len(self.calls) * _PAGE_ATOMS // max(atoms, 1)
        return min(_PAGE, max(_SHUFFLED_PAGE, fitting))

    def packed(self) -> PackedRun:
        size = self._page_calls()
        pages = [
            write_page(self.times[at : at + size], self.calls[at : at + size])
            for at in range(0, len(self.calls), size)
        ]
        return PackedRun(self.start, pages, self.sizes)


class RunBuilder:
    """Collects calls, and makes a run of them whenever they are as many as should be held in memory."""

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
        return SortedRun(calls) if calls else None


def _sort_times(calls: list[CallRecord]) -> list[float]:
    """A call with no time stays beside its neighbours. A file with no times comes after the others."""
    nearest = {call.source.file: call.time for call in reversed(calls) if call.time is not None}
    times = []
    for call in calls:
        if call.time is not None:
            nearest[call.source.file] = call.time
        times.append(nearest.get(call.source.file, math.inf))
    return times
