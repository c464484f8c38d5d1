"""A set of logs, read once and then offered in time order."""

import builtins
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from pathlib import Path, PurePath
from tempfile import TemporaryDirectory
from time import thread_time
from typing import Any

from msgspec.json import Encoder

from warmfront.accounts.record import CallRecord, Source
from warmfront.audit.intake import Intake, UnreadableLog
from warmfront.audit.readers.checks import rename_model
from warmfront.audit.readers.chunks import (
    CHUNK_BYTES,
    ChunkSummary,
    FileChunk,
    SkipCounts,
    divide,
    read_chunk,
    stream_chunk,
)
from warmfront.audit.readers.files import InputFile, find_files, open_private
from warmfront.audit.readers.kinds.batch import paired
from warmfront.audit.readers.reader import ReadingContext
from warmfront.audit.readers.runs import PackedRun, SortedRun
from warmfront.audit.readers.scanner import FilePiece, Scanner, is_divisible
from warmfront.audit.readers.timeline import Timeline, moved
from warmfront.audit.workers import Map
from warmfront.wire import Json

PathName = str | os.PathLike[str]
Inputs = PathName | Iterable[PathName] | Iterable[Mapping[str, Any]]
ChunkParts = Iterable[SortedRun | PackedRun | ChunkSummary]
Progress = Callable[[int, int], object]

_REASONS_SHOWN = 5
_COMPRESSED, _COMPRESSION = (".gz", ".xz", ".zst", ".zstd"), 10  # and about how much they unpack to
_FASTEST_READING = 500_000_000  # bytes a second, which is assumed until some have been read


class Logs:
    """The logs of one audit. Get one from `open_logs`."""

    def __init__(self, files: list[InputFile], scratch: Path, model: str | None, chunk_bytes: int) -> None:
        self._files = {file.name: file for file in files}
        self.scratch = scratch
        self._model = model
        self._timeline: Timeline | None = None
        self._found = ChunkSummary(Counter(), SkipCounts(), {}, set(), [])  # in all chunks together
        self._batch_repeats = 0
        self.size = sum(file.size for file in files)
        self.chunks = divide(files, model, chunk_bytes)
        self.intake = Intake(files=len(files), size=self.size)

    def exchanges(self) -> Iterator[CallRecord]:
        """Each call once, in time order. `intake` is complete when the last has been taken."""
        yield from self.timeline()
        self.complete_intake()

    def complete_intake(self) -> Intake:
        """What was read and left out, once this process has been through the whole timeline."""
        timeline = self.timeline()
        self.intake.repeats = self._batch_repeats + timeline.repeats.total()
        self.intake.kinds = dict((self._found.kinds - timeline.repeats).most_common())
        return self.intake

    def timeline(self, map: Map = map, progress: Progress | None = None, patience: float = 0.0) -> Timeline:
        """Read the files, the first time only. `map` keeps its order, as an executor's does.

        It is given the rest of the work once that would take this process more than `patience` CPU seconds.
        """
        if self._timeline is None:
            timeline = self._read(self._read_chunks(map, patience), progress or (lambda done, total: None))
            self._add_batches(timeline)
            self.intake.skips = self._found.skips.most_common()
            caveats = self._found.caveats
            self.intake.caveats = self._rotation_caveat() + [caveats[topic] for topic in sorted(caveats)]
            if not self._found.kinds:
                raise UnreadableLog(self._why_nothing())
            self._timeline = timeline
        return self._timeline

    def bodies(self, sources: Iterable[Source]) -> dict[Source, Json]:
        """The requests at these places, read again. Those that the log has no text for are left out."""
        by_file: dict[str, list[Source]] = defaultdict(list)
        for source in set(sources):
            if source.file not in self._found.files_without_text:
                by_file[source.file].append(source)
        found: dict[Source, Json] = {}
        for name, wanted in by_file.items():
            file = self._files[name]
            if is_divisible(file):
                for source in wanted:
                    one_line = FilePiece(file, source.offset, source.offset + 1)
                    found |= _bodies(one_line, {(1, source.item): source})
            else:
                found |= _bodies(FilePiece(file), {(source.line, source.item): source for source in wanted})
        return found

    def transcript_requests(self, names: Iterable[str] | None = None) -> Iterator[CallRecord]:
        """The calls whose text the log has, read again, each with its `body` in its `format`.

        One rebuilt from a transcript lacks the tools, the markers and mostly the system prompt. Calls come
        file by file (those with these `names`, or all), each once. They share messages: do not change them.
        """
        seen: set[int] = set()
        for name in self._files if names is None else names:
            if name in self._found.files_without_text:
                continue
            for call in Scanner(FilePiece(self._files[name]), ReadingContext(histories=True)):
                if isinstance(call, CallRecord) and call.body and call.identity not in seen:
                    if call.identity:
                        seen.add(call.identity)
                    if self._model:
                        rename_model(call, self._model)
                    call.body = {**call.body, "model": call.model}
                    yield call

    def _read_chunks(self, map: Map, patience: float) -> Iterator[ChunkParts]:
        sizes = list(builtins.map(_unpacked_size, self.chunks))
        started, done, later = thread_time(), 0, sum(sizes)
        for number, chunk in enumerate(self.chunks):
            pace = (thread_time() - started) / done if done else 1 / _FASTEST_READING
            later -= sizes[number]  # only later chunks could be read at the same time as this one
            if map is not builtins.map and later * pace >= patience:
                yield from map(read_chunk, self.chunks[number:])
                return
            yield stream_chunk(chunk)  # in this process, a chunk's runs can go to disk one by one
            done += sizes[number]

    def _read(self, results: Iterable[ChunkParts], progress: Progress) -> Timeline:
        timeline = Timeline(str(self.scratch / "timeline"))
        done = lines_before = 0
        progress(done, self.size)
        for chunk, parts in zip(self.chunks, results, strict=True):
            if not chunk.pieces[0].start:
                lines_before = 0
            for part in parts:
                if isinstance(part, ChunkSummary):
                    self._add_summary(part, lines_before)
                    lines_before += part.lines
                else:
                    timeline.add(part, lines_before)
            done += chunk.size
            progress(done, self.size)
        return timeline

    def _add_summary(self, summary: ChunkSummary, lines_before: int) -> None:
        found = self._found
        found.kinds += summary.kinds
        found.skips.update(summary.skips, lines_before)
        found.caveats = summary.caveats | found.caveats
        found.earlier_files |= summary.earlier_files
        found.files_without_text |= summary.files_without_text
        for half in summary.halves:
            half.source = moved(half.source, lines_before)
            found.halves.append(half)

    def _add_batches(self, timeline: Timeline) -> None:
        halves, self._found.halves = self._found.halves, []
        unique: dict[object, CallRecord] = {}
        for half in halves:
            unique.setdefault((half.batch_id, half.identity) if half.identity else half.source, half)
        self._batch_repeats = len(halves) - len(unique)
        if calls := paired(list(unique.values())):
            self._found.kinds["batch"] += len(calls)
            timeline.add(SortedRun(calls))

    def _rotation_caveat(self) -> list[str]:
        names = {PurePath(name).name for name in self._files}
        names |= {PurePath(name).stem for name in names}  # a rotated file may have been compressed since
        missing = sorted(self._found.earlier_files - names)
        if not missing:
            return []
        return [
            f"Earlier calls are missing from these figures: the log was rotated to {missing[-1]}, which has "
            "been deleted or was not named. Name the log's folder to read all of its files that are left."
        ]

    def _why_nothing(self) -> str:
        if not self.intake.skips:
            names = next(iter(self._files)) if len(self._files) == 1 else f"{len(self._files)} files"
            return f"{names}: {'no calls to a model in it' if self.size else 'empty'}"
        prefixes = {"unsupported": "only calls that are not audited: ", "unknown": "rows of no known kind: "}
        return "\n".join(
            f"{skip.places[0]}: {prefixes.get(skip.kind, '')}{skip.reason}"
            + (f" (and {skip.count - 1:,} more)" if skip.count > 1 else "")
            for skip in self.intake.skips[:_REASONS_SHOWN]
        )


def _unpacked_size(chunk: FileChunk) -> int:
    packed = sum(piece.file.size for piece in chunk.pieces if piece.file.name.endswith(_COMPRESSED))
    return chunk.size + packed * _COMPRESSION


def _bodies(piece: FilePiece, wanted: dict[tuple[int, int], Source]) -> dict[Source, Json]:
    context = ReadingContext(wanted)
    scanner, last_line = Scanner(piece, context), max(line for line, _ in wanted)
    for _ in scanner:
        if scanner.lines > last_line:
            break
    return {wanted[place]: body for place, body in context.bodies.items()}


@contextmanager
def open_logs(inputs: Inputs, model: str | None = None, chunk_bytes: int = CHUNK_BYTES) -> Iterator[Logs]:
    """Takes paths, folders, globs, URLs and "-", or the rows of a log as dicts.

    `model` replaces the model of every call.
    """
    items: Iterator[Any] = iter([inputs] if isinstance(inputs, str | os.PathLike) else inputs)
    first = next(items, None)
    if first is None:
        raise UnreadableLog("no logs were given")
    with TemporaryDirectory(prefix="warmfront-") as folder:
        scratch, items = Path(folder), chain([first], items)
        files = (
            [_written(items, scratch / "rows")] if isinstance(first, Mapping) else find_files(items, scratch)
        )
        yield Logs(files, scratch, model, chunk_bytes)


def _written(rows: Iterable[Mapping[str, Any]], path: Path) -> InputFile:
    encode = Encoder(enc_hook=_plain).encode
    with open_private(path) as file:
        file.writelines(encode(row) + b"\n" for row in rows)
    return InputFile("<rows>", str(path), path.stat().st_size)


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "model_dump"):  # an SDK's reply or content block
        return value.model_dump(mode="json", by_alias=True, exclude_none=True)
    raise TypeError(f"a log's row cannot hold a {type(value).__name__}")
