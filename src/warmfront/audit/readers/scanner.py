"""Reads one piece of one file: gives each row to the reader of its kind."""

import io
import re
from codecs import BOM_UTF8
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from itertools import chain, count
from typing import Any

import msgspec
from msgspec import Struct

from warmfront.accounts.record import CallRecord, Source
from warmfront.audit.intake import Skip
from warmfront.audit.readers import archives, rows, tables
from warmfront.audit.readers.checks import checked
from warmfront.audit.readers.envelopes import leaves
from warmfront.audit.readers.files import BUFFER, READ_ERRORS, InputFile, open_log
from warmfront.audit.readers.kinds import reader_for
from warmfront.audit.readers.reader import Found, Reader, ReadingContext
from warmfront.audit.readers.rows import BadRow, NotALog
from warmfront.wire import Json

PATIENCE = 10_000  # rows of no known kind at a file's start, before the file is given up
_OPENING_BYTES = 4 << 20  # where the first known row is looked for, to decide whether a file can be divided
_SMALL_BUFFER = 1 << 15
_STAMPED = re.compile(rb"\d{4}-\d\d-\d\dT[\d:.]+Z (?=\{)")  # how CloudWatch exports a line to S3


class FilePiece(Struct, frozen=True):
    """The rows of a file that begin from byte `start` up to `stop`."""

    file: InputFile
    start: int = 0
    stop: int | None = None

    @property
    def buffer(self) -> int:
        """How many bytes to read at a time. A file's kind is told from its first helping."""
        is_short = self.start and self.stop and self.stop - self.start < BUFFER
        return _SMALL_BUFFER if is_short else BUFFER


def is_divisible(file: InputFile) -> bool:
    """Whether a file can be read from any line on, going by its first rows."""
    with suppress(NotALog, *READ_ERRORS), open_log(file) as stream:  # reading the file will report these
        if stream.seekable() and _whole_file_layout(stream) is None:
            for _, _, text in rows.lines(stream, stop=_OPENING_BYTES):
                row = rows.embedded(text.decode("utf-8-sig", "replace")) if isinstance(text, bytes) else None
                if isinstance(row, dict) and (reader := reader_for(row)):
                    return reader.stateless
    return False


def _whole_file_layout(stream: io.BufferedReader) -> Callable[[io.BufferedReader], Iterator[rows.Row]] | None:
    """How to take a file apart into rows, going by its first bytes. None for JSON Lines."""
    head = stream.peek().removeprefix(BOM_UTF8)
    if archives.is_eval_archive(head):
        return archives.eval_rows
    rows.refuse_other_files(head)
    if not rows.starts_as_json(head):
        if tables.is_cassette(head):
            return tables.cassette_rows
        if tables.is_csv(head):
            return tables.csv_rows
    return None if rows.is_json_lines(head) else rows.values


class Scanner:
    """Yields the calls in a piece, and what it has to skip. Lines are counted from the piece's start."""

    def __init__(self, piece: FilePiece, context: ReadingContext) -> None:
        self.lines = 0  # how many it has passed
        self._piece = piece
        self._context = context
        self._readers: dict[type[Reader[Any]], Reader[Any]] = {}
        self._quick_reader: Reader[Any] | None = None  # that of the last row, if it has a `quick_shape`
        self._quick_decode: Callable[[bytes], Any] = msgspec.json.decode

    def __iter__(self) -> Iterator[CallRecord | Skip]:
        with closing(self._read_file()) as found:
            yield from map(checked, found if self._piece.start else self._unless_foreign(found))
        for reader in self._readers.values():
            yield from map(checked, reader.finish())

    @property
    def found_no_text(self) -> bool:
        """Whether it has been through a whole file, which is not worth reading again for a prompt's text."""
        return self._piece.stop is None and not any(reader.may_hold_text for reader in self._readers.values())

    def _unless_foreign(self, found: Iterator[CallRecord | Skip]) -> Found:
        """A file in which no row is recognised is refused as a whole, and not row by row."""
        unread: list[Skip] = []
        for item in found:
            if isinstance(item, CallRecord) or self._readers or item.kind == "file":
                return chain(unread, [item], found)
            unread.append(item)
            if len(unread) >= PATIENCE:
                break
        return [_refusal(unread)] if unread and not self._readers else unread

    def _read_file(self) -> Generator[CallRecord | Skip, None, None]:
        name = self._piece.file.name
        try:
            with open_log(self._piece.file, self._piece.buffer) as stream:
                layout = None if self._piece.start else _whole_file_layout(stream)
                yield from self._read_lines(stream) if layout is None else self._read_values(layout(stream))
        except NotALog as error:
            yield Skip("file", str(error), Source(name, 0))
        except READ_ERRORS as error:
            cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
            problem = rows.CUT_OFF if isinstance(error, EOFError) else f"unreadable ({cause})"
            yield Skip("file", problem, Source(name, self.lines and self.lines + 1))

    def _read_lines(self, stream: io.BufferedReader) -> Found:
        name = self._piece.file.name
        for self.lines, offset, text in rows.lines(stream, self._piece.start, self._piece.stop):  # noqa: B020
            source = Source(name, self.lines, 0, offset)
            try:
                if isinstance(text, BadRow):
                    raise text
                yield from self._read_line(text, source)
            except BadRow as error:
                yield Skip("bad", str(error), source)

    def _read_line(self, text: bytes, source: Source) -> Found:
        if reader := self._quick_reader:
            try:
                row = self._quick_decode(text)
            except (ValueError, RecursionError):
                row = None
            if row is not None and reader.is_familiar(row):
                return reader.read(row, source)
        if stamp := _STAMPED.match(text):
            text = text[stamp.end() :]
        if not text.removeprefix(BOM_UTF8).strip():
            return ()
        return self._unwrap(rows.decode(text), source, count(1), is_line=True)

    def _read_values(self, values: Iterator[rows.Row]) -> Found:
        items = count(1)  # values can share a line, so they are numbered through the file
        for self.lines, _, value in values:
            source = Source(self._piece.file.name, self.lines)
            if isinstance(value, BadRow):
                yield Skip("bad", str(value), source)
            else:
                is_line = isinstance(value, dict) and tables.COLUMNS in value
                yield from self._unwrap(value, source, items, is_line)

    def _unwrap(self, value: Any, source: Source, items: Iterator[int], is_line: bool) -> Found:
        """Read the rows in a value. Each gets a number within the line, unless it is the line itself."""
        for leaf in leaves(value, reader_for):
            reader = self._reader(leaf) if isinstance(leaf, dict) else None
            parts = reader.parts(leaf) if reader else None
            for row in [leaf] if parts is None else parts:
                item = 0 if is_line and row is value else next(items)
                place = Source(source.file, source.line, item, source.offset)
                try:
                    yield from self._read_row(reader, row, place) if reader else [_unknown(row, place)]
                except BadRow as error:
                    yield Skip("bad", str(error), place)

    def _reader(self, row: Json) -> Reader[Any] | None:
        kind = reader_for(row)
        if kind and kind not in self._readers:
            self._readers[kind] = kind(self._context)
            if kind.caveat:
                self._context.caveats[kind.kind] = kind.caveat
        return self._readers[kind] if kind else None

    def _read_row(self, reader: Reader[Any], row: Json, source: Source) -> Found:
        found = reader.read(reader.typed(row), source)
        if reader.quick_shape is None:
            self._quick_reader = None
        elif reader is not self._quick_reader:
            self._quick_reader = reader
            self._quick_decode = msgspec.json.Decoder(reader.quick_shape, strict=False).decode
        return found


def _unknown(row: Any, source: Source) -> Skip:
    if not isinstance(row, dict):
        return Skip("bad", "not a JSON object", source)
    keys = ", ".join(str(key)[:24] for key in list(row)[:5]) + (", ..." if len(row) > 5 else "")
    return Skip("unknown", f"keys {keys}" if keys else "an empty object", source)


def _refusal(unread: list[Skip]) -> Skip:
    whole = Source(unread[0].source.file, 0)
    if unknown := next((skip for skip in unread if skip.kind == "unknown"), None):
        return Skip("file", f"JSON, but no log of model calls (it has {unknown.reason})", whole)
    if len(unread) == 1 and unread[0].reason != rows.NOT_JSON:
        return Skip("file", unread[0].reason, unread[0].source)
    return Skip("file", "not a log: it is text, with no JSON object and no CSV columns that are known", whole)
