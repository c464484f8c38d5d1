"""Turns the lines of a log back into entries."""

import re
from codecs import BOM_UTF8
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec.structs import asdict, replace
from xxhash import xxh3_64_intdigest

from warmfront.accounts.record import CallRecord
from warmfront.journal import records
from warmfront.journal.records import EMPTY_LIST, RUN_IDLE_SECONDS, VERSION, Record, Shape
from warmfront.wire import Block, Json, Marker, Outline, Segment
from warmfront.wire.outline import ATOM, FIRST_MESSAGE, segment

_Piece = TypeVar("_Piece")
_START = re.compile(rb'(?:\xef\xbb\xbf)?\s*\{\s*"warmfront"\s*:\s*(\d{1,9})')
_decode = msgspec.json.Decoder(Record).decode
_FEW_RUNS = 16


class BadRecord(ValueError):
    """A line that cannot be read. The message names the cause; later lines may still be good."""


class _Missing(Exception):
    """A number whose definition was in a line that is lost."""


def is_record(line: bytes | memoryview) -> bool:
    """Whether a line, or its first bytes, comes from warmfront's own log."""
    return _START.match(line) is not None


class Decoder:
    """Reads one file, or several in a row. Lines must come in the order in which they stand."""

    def __init__(self) -> None:
        self.earlier_files: set[str] = set()  # the names that the log says it was rotated to
        self._runs: dict[str, _Run] = {}

    def decode(self, line: bytes) -> CallRecord:
        if (start := _START.match(line)) and int(start[1]) != VERSION:
            raise BadRecord(f"log version {int(start[1])}, where this warmfront reads version {VERSION}")
        try:
            record = _decode(line.removeprefix(BOM_UTF8))
            if record.rotated:
                self.earlier_files.add(record.rotated)
            return self._run(record).entry(record)
        except (ValueError, msgspec.MsgspecError, RecursionError) as error:
            raise BadRecord(f"a damaged line of warmfront's log ({error})") from error

    def _run(self, record: Record) -> "_Run":
        if (run := self._runs.get(record.run)) is None:
            self._runs.pop(record.after, None)
            if len(self._runs) >= _FEW_RUNS:
                # Processes end without notice, and memory should follow those that still write.
                oldest = record.call.time - 2 * RUN_IDLE_SECONDS
                self._runs = {name: run for name, run in self._runs.items() if run.time > oldest}
            run = self._runs[record.run] = _Run()
        run.time = max(run.time, record.call.time)
        return run


class _Link(NamedTuple):
    start: "_Link | None"
    item: Any


class _Value(NamedTuple):
    value: Any


class _Run:
    def __init__(self) -> None:
        self.time = 0.0
        self._pieces: dict[int, object] = {}

    def entry(self, record: Record) -> CallRecord:
        for definition in record.define:
            try:
                self._define(definition)
            except _Missing:
                continue
        entry = CallRecord(**asdict(record.call))
        entry.identity = xxh3_64_intdigest(f"{record.run}-{record.serial}".encode()) or 1
        if record.request is None:
            return entry
        try:
            outline = self._outline(record.request, entry.format)
            sent = self._outline(record.sent, entry.format) if record.sent else outline
            body = self._body(record.request)
            sent_body = (self._body(record.sent) if record.sent else None) or body
        except _Missing:
            return replace(entry, incomplete=True)
        return replace(entry, outline=outline, sent=sent, body=body, sent_body=sent_body)

    def _get(self, number: int, kind: type[_Piece]) -> _Piece:
        if (piece := self._pieces.get(number)) is None:
            raise _Missing
        if not isinstance(piece, kind):
            raise ValueError("a number names the wrong kind of piece")
        return piece

    def _link(self, number: int) -> _Link | None:
        return None if number == EMPTY_LIST else self._get(number, _Link)

    def _define(self, new: records.AnyDefinition) -> None:
        pieces = self._pieces
        match new:
            case records.BlockDefinition():
                pieces[new.number] = self._block(new)
            case records.SegmentDefinition():
                blocks = [self._get(number, Block) for number in new.blocks]
                pieces[new.number] = segment(new.role, blocks, _atoms(new.header))
            case records.ListDefinition():
                link = self._link(new.start)
                for number, item in enumerate(new.items, new.number):
                    pieces[number] = link = _Link(link, self._get(item, object))
            case records.SettingsDefinition():
                pieces[new.number] = new
            case records.ValueDefinition():
                pieces[new.number] = _Value(msgspec.json.decode(new.json))
            case records.ObjectDefinition():
                pieces[new.number] = _Value(self._object(new.fields))

    def _block(self, new: records.BlockDefinition) -> Block:
        lines, lengths = new.lines, new.line_lengths
        if new.like:
            like, first, last = self._get(new.like[0], Block), new.like[1], new.like[2]
            old = tuple([end - start for start, end in pairwise((0, *like.line_ends))])
            rest = len(old) - last
            lines = like.lines[: first * ATOM] + lines + like.lines[rest * ATOM :]
            lengths = old[:first] + lengths + old[rest:]
        if len(lines) != len(lengths) * ATOM:
            raise ValueError("a block's sizes do not fit its fingerprints")
        return Block(
            new.kind, _atoms(new.digest), new.size, new.markable, None,
            lines, tuple(accumulate(lengths)), new.likeness, new.has_image,
        )  # fmt: skip

    def _outline(self, shape: Shape, format: str) -> Outline:
        segments = [self._get(number, Segment) for number in shape.head] + _items(self._link(shape.messages))
        if len(shape.head) < FIRST_MESSAGE or set(map(type, segments)) != {Segment}:
            raise ValueError("a request is not made of segments")
        for placed in shape.markers:
            if not (0 <= placed.segment < len(segments)):
                raise ValueError("a marker stands outside its request")
            old = segments[placed.segment]
            marker = Marker(placed.field, placed.ttl, placed.nested)
            blocks = [replace(b, marker=marker) if i == placed.block else b for i, b in enumerate(old.blocks)]
            segments[placed.segment] = segment(old.role, blocks, old.header)
        settings = asdict(self._get(shape.settings, records.SettingsDefinition))
        del settings["number"]
        return Outline(format, segments=segments, tail_marker=shape.tail_marker, **settings)

    def _body(self, shape: Shape) -> Json | None:
        return None if shape.body is None else self._object(shape.body)

    def _object(self, fields: dict[str, int]) -> Json:
        return {name: _json(self._get(number, object)) for name, number in fields.items()}


def _atoms(data: bytes) -> bytes:
    if len(data) not in (0, ATOM):
        raise ValueError("a fingerprint has the wrong length")
    return data


def _items(link: _Link | None) -> list[Any]:
    items = []
    while link is not None:
        link, item = link
        items.append(item)
    items.reverse()
    return items


def _json(piece: object) -> Any:
    if isinstance(piece, _Value):
        return piece.value
    if isinstance(piece, _Link):
        return list(map(_json, _items(piece)))
    raise ValueError("a recorded request holds something other than JSON")
