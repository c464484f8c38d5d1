"""Divides logs into chunks of work that need nothing from each other, and reads one."""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from msgspec import Struct

from warmfront.accounts.record import CallRecord, Source
from warmfront.audit.intake import Skip, SkipKind, Skipped
from warmfront.audit.readers.checks import rename_model
from warmfront.audit.readers.files import InputFile
from warmfront.audit.readers.reader import ReadingContext
from warmfront.audit.readers.runs import PackedRun, RunBuilder, SortedRun
from warmfront.audit.readers.scanner import FilePiece, Scanner, is_divisible
from warmfront.audit.readers.timeline import moved

CHUNK_BYTES = 48 << 20
_PLACES = 5  # that are kept of each reason for a skip
_REASONS = 50
_REASON_LENGTH = 200


class FileChunk(Struct, frozen=True):
    """Several small files, one large one, or a piece of one."""

    pieces: tuple[FilePiece, ...]
    size: int
    model: str | None = None  # replaces that of every call


class _SkipReason(NamedTuple):
    kind: SkipKind
    text: str


class SkipCounts:
    """Counts skipped rows by reason, and keeps the first few places of each."""

    def __init__(self) -> None:
        self._counts: Counter[_SkipReason] = Counter()
        self._places: dict[_SkipReason, list[Source]] = {}

    def add(self, skip: Skip) -> None:
        self._add(_SkipReason(skip.kind, skip.reason[:_REASON_LENGTH]), [skip.source], 1)

    def update(self, other: "SkipCounts", lines_before: int) -> None:
        for reason, count in other._counts.items():
            self._add(reason, [moved(place, lines_before) for place in other._places[reason]], count)

    def most_common(self) -> list[Skipped]:
        return [
            Skipped(reason.kind, reason.text, count, list(map(str, self._places[reason])))
            for reason, count in self._counts.most_common()
        ]

    def _add(self, reason: _SkipReason, places: list[Source], count: int) -> None:
        if reason not in self._counts and len(self._counts) >= _REASONS:
            reason = _SkipReason(reason.kind, "other reasons")
        self._counts[reason] += count
        kept = self._places.setdefault(reason, [])
        kept += places[: _PLACES - len(kept)]


class ChunkSummary(Struct):
    """The last thing that reading a chunk yields."""

    kinds: Counter[str]
    skips: SkipCounts
    caveats: dict[str, str]
    earlier_files: set[str]
    halves: list[CallRecord]  # requests and results of batches, to be paired across files
    lines: int = 0  # in the last piece
    files_without_text: set[str] = set()


def divide(files: list[InputFile], model: str | None, size: int = CHUNK_BYTES) -> list[FileChunk]:
    chunks: list[FileChunk] = []
    group: list[FilePiece] = []
    grouped = 0
    for file in files:
        if group and grouped + file.size > size:
            chunks.append(FileChunk(tuple(group), grouped, model))
            group, grouped = [], 0
        if file.size > size and is_divisible(file):
            count = math.ceil(file.size / size)
            for start, stop in pairwise(file.size * number // count for number in range(count + 1)):
                chunks.append(FileChunk((FilePiece(file, start, stop),), stop - start, model))
        else:
            group.append(FilePiece(file))
            grouped += file.size
    return [*chunks, FileChunk(tuple(group), grouped, model)] if group else chunks


def stream_chunk(chunk: FileChunk) -> Iterator[SortedRun | ChunkSummary]:
    context, runs = ReadingContext(), RunBuilder()
    summary = ChunkSummary(Counter(), SkipCounts(), context.caveats, context.earlier_files, [])
    for piece in chunk.pieces:
        scanner = Scanner(piece, context)
        for found in scanner:
            if isinstance(found, Skip):
                summary.skips.add(found)
                continue
            if chunk.model:
                rename_model(found, chunk.model)
            if found.batch_id:
                summary.halves.append(found)
                continue
            summary.kinds[found.kind] += 1
            if run := runs.add(found):
                yield run
        summary.lines = scanner.lines
        if scanner.found_no_text:
            summary.files_without_text.add(piece.file.name)
    if run := runs.flush():
        yield run
    yield summary


def read_chunk(chunk: FileChunk) -> list[PackedRun | ChunkSummary]:
    """What a worker runs."""
    return [part.packed() if isinstance(part, SortedRun) else part for part in stream_chunk(chunk)]
