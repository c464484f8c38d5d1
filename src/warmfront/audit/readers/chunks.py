"""Divides logs into chunks of work that need nothing from each other, and reads one."""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

from msgspec import Struct
from msgspec.structs import replace

from warmfront.accounts.record import CallRecord, Source
from warmfront.audit.intake import Skip, SkipKind
from warmfront.audit.readers.files import LogFile
from warmfront.audit.readers.reader import Context
from warmfront.audit.readers.scanner import Piece, Scanner, is_divisible
from warmfront.audit.readers.timeline import Run, moved, pack

CHUNK_BYTES = 48 << 20
_RUN_CALLS = 4_096
_PLACES = 5
_REASONS = 50


class Chunk(Struct, frozen=True):
    """Several small files, one large one, or a piece of one."""

    pieces: tuple[Piece, ...]
    size: int
    model: str | None = None


class Tally:
    """Counts skipped rows by reason, and keeps the first few places of each."""

    def __init__(self) -> None:
        self.counts: Counter[tuple[SkipKind, str]] = Counter()
        self.places: dict[tuple[SkipKind, str], list[Source]] = {}

    def add(self, kind: SkipKind, reason: str, places: list[Source], count: int = 1) -> None:
        key = (kind, reason[:200])
        if key not in self.counts and len(self.counts) >= _REASONS:
            key = (kind, "other reasons")
        self.counts[key] += count
        kept = self.places.setdefault(key, [])
        kept += places[: _PLACES - len(kept)]

    def update(self, other: "Tally", lines_before: int) -> None:
        for key, count in other.counts.items():
            self.add(*key, [moved(place, lines_before) for place in other.places[key]], count)


class Summary(Struct):
    """The last thing that reading a chunk yields."""

    kinds: Counter[str]
    skips: Tally
    caveats: dict[str, str]
    halves: list[CallRecord]  # of batches, to be paired across files
    lines: int  # in the last piece


def divide(files: list[LogFile], model: str | None, size: int = CHUNK_BYTES) -> list[Chunk]:
    chunks: list[Chunk] = []
    group: list[Piece] = []
    grouped = 0
    for file in files:
        if group and grouped + file.size > size:
            chunks.append(Chunk(tuple(group), grouped, model))
            group, grouped = [], 0
        if file.size > size and is_divisible(file):
            count = -(-file.size // size)
            cuts = [file.size * number // count for number in range(count + 1)]
            chunks += [
                Chunk((Piece(file, start, stop),), stop - start, model) for start, stop in pairwise(cuts)
            ]
        else:
            group.append(Piece(file))
            grouped += file.size
    return [*chunks, Chunk(tuple(group), grouped, model)] if group else chunks


def stream_chunk(chunk: Chunk) -> Iterator[Run | Summary]:
    context = Context()
    summary = Summary(Counter(), Tally(), context.caveats, [], 0)
    calls: list[CallRecord] = []
    for piece in chunk.pieces:
        scanner = Scanner(piece, context)
        for found in scanner:
            if isinstance(found, Skip):
                summary.skips.add(found.kind, found.reason, [found.source])
                continue
            if chunk.model:
                _rename(found, chunk.model)
            if found.batch_id:
                summary.halves.append(found)
                continue
            summary.kinds[found.kind] += 1
            calls.append(found)
            if len(calls) == _RUN_CALLS:
                yield pack(calls)
                calls = []
        summary.lines = scanner.lines
    if calls:
        yield pack(calls)
    yield summary


def read_chunk(chunk: Chunk) -> list[Run | Summary]:
    """What a worker runs."""
    return list(stream_chunk(chunk))


def _rename(call: CallRecord, model: str) -> None:
    call.model = model
    for outline in (call.outline, call.sent):
        if outline:
            outline.model = model
    if call.usage:
        passes = tuple(replace(one, model=model) for one in call.usage.passes)
        call.usage = replace(call.usage, model=model, passes=passes)
