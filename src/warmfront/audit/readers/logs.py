"""A set of logs, read once and then offered in time order."""

import builtins
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from msgspec.json import Encoder

from warmfront.accounts.record import CallRecord, Source
from warmfront.audit.intake import Intake, Skipped, UnreadableLog
from warmfront.audit.readers.chunks import CHUNK_BYTES, Tally, divide, read_chunk, stream_chunk
from warmfront.audit.readers.files import LogFile, find_files
from warmfront.audit.readers.kinds.batch import paired
from warmfront.audit.readers.reader import Context
from warmfront.audit.readers.scanner import Piece, Scanner, is_divisible
from warmfront.audit.readers.timeline import Run, Timeline, moved, pack
from warmfront.audit.workers import Map
from warmfront.wire import Json

PathName = str | os.PathLike[str]
Inputs = PathName | Iterable[PathName] | Iterable[Mapping[str, Any]]
Progress = Callable[[int, int], object]


class Logs:
    def __init__(self, files: list[LogFile], scratch: Path, model: str | None, chunk_bytes: int) -> None:
        self._files = {file.name: file for file in files}
        self._scratch = scratch
        self._timeline: Timeline | None = None
        self._kinds: Counter[str] = Counter()
        self._batch_repeats = 0
        self.size = sum(file.size for file in files)
        self.chunks = divide(files, model, chunk_bytes)
        self.intake = Intake(files=len(files), size=self.size)

    def exchanges(self) -> Iterator[CallRecord]:
        """Each call once, in time order. `intake` is complete when the last has been taken."""
        timeline = self.timeline()
        yield from timeline
        self.intake.repeats = self._batch_repeats + sum(timeline.repeats.values())
        self.intake.kinds = dict((self._kinds - Counter(timeline.repeats)).most_common())

    def timeline(self, map: Map = map, progress: Progress | None = None) -> Timeline:
        """Read the files, the first time only. `map` keeps its order, as an executor's does."""
        if self._timeline is None:
            self._timeline = self._read(map, progress or (lambda done, total: None))
        return self._timeline

    def _read(self, map: Map, progress: Progress) -> Timeline:
        timeline, skips = Timeline(str(self._scratch / "timeline")), Tally()
        caveats: dict[str, str] = {}
        halves: list[CallRecord] = []
        done = lines = 0
        progress(done, self.size)
        # In this process, a chunk's runs can go to disk one by one.
        results = map(stream_chunk if map is builtins.map else read_chunk, self.chunks)
        for chunk, parts in zip(self.chunks, results, strict=True):
            lines = lines if chunk.pieces[0].start else 0
            for part in parts:
                if isinstance(part, Run):
                    timeline.add(part, lines)
                    continue
                self._kinds += part.kinds
                skips.update(part.skips, lines)
                caveats = part.caveats | caveats
                for half in part.halves:
                    half.source = moved(half.source, lines)
                halves += part.halves
                lines += part.lines
            done += chunk.size
            progress(done, self.size)
        self._add_batches(timeline, halves)
        self.intake.caveats = [caveats[topic] for topic in sorted(caveats)]
        self.intake.skips = [
            Skipped(kind, reason, count, [str(place) for place in skips.places[kind, reason]])
            for (kind, reason), count in skips.counts.most_common()
        ]
        if not self._kinds:
            raise UnreadableLog(self._why_nothing())
        return timeline

    def _add_batches(self, timeline: Timeline, halves: list[CallRecord]) -> None:
        unique: dict[object, CallRecord] = {}
        for half in halves:
            unique.setdefault((half.batch_id, half.identity) if half.identity else half.source, half)
        self._batch_repeats = len(halves) - len(unique)
        if calls := paired(list(unique.values())):
            for call in calls:
                call.identity = 0
            self._kinds["batch"] += len(calls)
            timeline.add(pack(calls))

    def _why_nothing(self) -> str:
        if not self.intake.skips:
            names = next(iter(self._files)) if len(self._files) == 1 else f"{len(self._files)} files"
            return f"{names}: {'no calls to a model in it' if self.size else 'empty'}"
        prefixes = {"unsupported": "only calls that are not audited: ", "unknown": "rows of no known kind: "}
        return "\n".join(
            f"{skip.places[0]}: {prefixes.get(skip.kind, '')}{skip.reason}"
            + (f" (and {skip.count - 1:,} more)" if skip.count > 1 else "")
            for skip in self.intake.skips[:5]
        )

    def bodies(self, sources: Iterable[Source]) -> dict[Source, Json]:
        """The requests at these places, read again. Those that the log has no text for are left out."""
        by_file: dict[str, list[Source]] = defaultdict(list)
        for source in set(sources):
            by_file[source.file].append(source)
        found: dict[Source, Json] = {}
        for name, wanted in by_file.items():
            file = self._files[name]
            if is_divisible(file):
                for source in wanted:
                    piece = Piece(file, source.offset, source.offset + 1)
                    found |= _bodies(piece, {(1, source.item): source})
            else:
                found |= _bodies(Piece(file), {(source.line, source.item): source for source in wanted})
        return found


def _bodies(piece: Piece, wanted: dict[tuple[int, int], Source]) -> dict[Source, Json]:
    context = Context(wanted)
    scanner, last = Scanner(piece, context), max(wanted)[0]
    for _ in scanner:
        if scanner.lines > last:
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


def _written(rows: Iterable[Mapping[str, Any]], path: Path) -> LogFile:
    encode = Encoder(enc_hook=_plain).encode
    with path.open("wb") as file:
        file.writelines(encode(row) + b"\n" for row in rows)
    return LogFile("<rows>", str(path), path.stat().st_size)


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "model_dump"):  # an SDK's reply or content block
        return value.model_dump(mode="json", by_alias=True, exclude_none=True)
    raise TypeError(f"a log's row cannot hold a {type(value).__name__}")
