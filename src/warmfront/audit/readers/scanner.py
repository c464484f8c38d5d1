"""Reads one piece of one file: gives each row to the reader of its kind."""

import io
import re
from collections.abc import Iterator
from itertools import count
from typing import Any

import msgspec
from msgspec import Struct

from warmfront.accounts.record import CallRecord, Source
from warmfront.audit.intake import Skip
from warmfront.audit.readers import rows
from warmfront.audit.readers.envelopes import leaves
from warmfront.audit.readers.files import READ_ERRORS, LogFile, open_log
from warmfront.audit.readers.kinds import READERS
from warmfront.audit.readers.reader import Context, Found, Reader
from warmfront.audit.readers.rows import BadRow, NotALog
from warmfront.wire import Json, Usage

PATIENCE = 10_000  # rows of no known kind at a file's start, before the file is given up
MAX_TOKENS = 10**10
_STAMPED = re.compile(rb"\d{4}-\d\d-\d\dT[\d:.]+Z (?=\{)")  # how CloudWatch exports a line to S3


class Piece(Struct, frozen=True):
    """The rows of a file that begin from byte `start` up to `stop`."""

    file: LogFile
    start: int = 0
    stop: int | None = None


def reader_for(row: Json) -> type[Reader[Any]] | None:
    for reader in READERS:
        if reader.claims(row):
            return reader
    return None


def is_divisible(file: LogFile) -> bool:
    """Whether a file can be read from any line on, going by its first rows."""
    try:
        with open_log(file) as stream:
            if not stream.seekable() or not rows.is_lines(stream):
                return False
            for _, _, text in rows.lines(stream, stop=4 << 20):
                row = rows.embedded(text.decode("utf-8-sig", "replace")) if isinstance(text, bytes) else None
                if isinstance(row, dict) and (reader := reader_for(row)):
                    return reader.stateless
    except (NotALog, *READ_ERRORS):
        pass  # Reading the file reports it.
    return False


class Scanner:
    """Line numbers count from the piece's start. `lines` is how many it has passed."""

    def __init__(self, piece: Piece, context: Context) -> None:
        self.piece = piece
        self.lines = 0
        self._context = context
        self._readers: dict[type[Reader[Any]], Reader[Any]] = {}
        self._skimming: tuple[Reader[Any], Any] | None = None  # a reader and its decoder

    def __iter__(self) -> Iterator[CallRecord | Skip]:
        file = self.piece.file
        # Until a row is recognised, what looks like bad rows may be a file of another kind.
        doubts: list[Skip] | None = None if self.piece.start else []
        try:
            with open_log(file) as stream:
                for found in self._read(stream):
                    if doubts is not None:
                        if not self._readers and isinstance(found, Skip):
                            doubts.append(found)
                            if len(doubts) >= PATIENCE:
                                break
                            continue
                        yield from doubts
                        doubts = None
                    yield _checked(found)
        except NotALog as error:
            yield Skip("file", str(error), Source(file.name, 0))
            return
        except READ_ERRORS as error:
            problem = rows.CUT_OFF if isinstance(error, EOFError) else f"unreadable ({_why(error)})"
            yield Skip("file", problem, Source(file.name, self.lines and self.lines + 1))
        if doubts and not self._readers:
            yield _refusal(doubts)
        else:
            yield from doubts or ()
        for reader in self._readers.values():
            yield from map(_checked, reader.finish())

    def _read(self, stream: io.BufferedReader) -> Iterator[CallRecord | Skip]:
        name, start, stop = self.piece.file.name, self.piece.start, self.piece.stop
        is_lines = start > 0 or rows.is_lines(stream)
        # Where values can share a line, they are numbered through the file.
        items = None if is_lines else count(1)
        for line, offset, text in rows.lines(stream, start, stop) if is_lines else rows.values(stream):
            self.lines = line
            source = Source(name, line, 0, offset)
            try:
                if isinstance(text, BadRow):
                    raise text
                if self._skimming and is_lines:
                    reader, decode = self._skimming
                    try:
                        row = decode(text)
                    except (ValueError, RecursionError):
                        pass
                    else:
                        if reader.is_familiar(row):
                            yield from reader.read(row, source)
                            continue
                if text[:1] != b"{":
                    if not text.removeprefix(b"\xef\xbb\xbf").strip():
                        continue
                    text = text[stamp.end() :] if (stamp := _STAMPED.match(text)) else text
                yield from self._unwrap(rows.decode(text), source, items)
            except BadRow as error:
                yield Skip("bad", str(error), source)

    def _unwrap(self, value: Any, source: Source, items: Iterator[int] | None) -> Found:
        for row, item in zip(leaves(value, reader_for), items or count(1), strict=False):
            is_alone = row is value and not items
            place = source if is_alone else Source(source.file, source.line, item, source.offset)
            try:
                yield from self._route(row, place)
            except BadRow as error:
                yield Skip("bad", str(error), place)

    def _route(self, row: Any, source: Source) -> Found:
        if not isinstance(row, dict):
            raise BadRow("not a JSON object")
        kind = reader_for(row)
        if kind is None:
            keys = ", ".join(key[:24] for key in list(row)[:5]) + (", ..." if len(row) > 5 else "")
            return (Skip("unknown", f"keys {keys}" if keys else "an empty object", source),)
        reader = self._readers.get(kind)
        if reader is None:
            reader = self._readers[kind] = kind(self._context)
            if kind.caveat:
                self._context.caveats[kind.kind] = kind.caveat
        if not kind.skim:
            self._skimming = None
        elif not self._skimming or self._skimming[0] is not reader:
            self._skimming = reader, msgspec.json.Decoder(kind.skim, strict=False).decode
        return reader.read(reader.typed(row), source)


def _checked(found: CallRecord | Skip) -> CallRecord | Skip:
    """One absurd number would spoil every sum."""
    if isinstance(found, CallRecord):
        if found.usage and not _is_credible(found.usage):
            return Skip("bad", f"a token count is negative or over {MAX_TOKENS:,}", found.source)
        if not 0 <= found.status < 1000:
            return Skip("bad", "its status is no HTTP status", found.source)
        if found.ttft is not None and not 0 <= found.ttft < 1e6:
            found.ttft = None
        if found.duration is not None and not 0 <= found.duration < 1e6:
            found.duration = None
    return found


def _is_credible(usage: Usage) -> bool:
    counts = (usage.read, usage.write, usage.fresh, usage.output, usage.context or 0)
    for tokens in (*counts, *usage.write_by_ttl.values()):
        if not 0 <= tokens <= MAX_TOKENS:
            return False
    return not usage.passes or all(map(_is_credible, usage.passes))


def _refusal(doubts: list[Skip]) -> Skip:
    whole = Source(doubts[0].source.file, 0)
    if unknown := next((skip for skip in doubts if skip.kind == "unknown"), None):
        return Skip("file", f"JSON, but no log of model calls (it has {unknown.reason})", whole)
    if len(doubts) == 1 and doubts[0].reason != rows.NOT_JSON:
        return Skip("file", doubts[0].reason, doubts[0].source)
    return Skip("file", "not a log: it is text, such as CSV, with no line that is a JSON object", whole)


def _why(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
