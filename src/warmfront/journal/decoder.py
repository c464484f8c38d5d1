"""Turns the lines of a log, of any version, back into calls."""

import re
from codecs import BOM_UTF8
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import Any, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, replace
from xxhash import xxh3_64_intdigest

from warmfront.accounts.record import CallRecord
from warmfront.journal import records
from warmfront.journal.records import EMPTY_LIST, RUN_IDLE_SECONDS, VERSION, LogLine, StoredRequest
from warmfront.wire import Block, Json, Marker, Outline, Segment
from warmfront.wire.blocks import lined_block
from warmfront.wire.lines import ATOM, TextLines
from warmfront.wire.outline import FIRST_MESSAGE, pack_offsets, segment

_Piece = TypeVar("_Piece")
_START = re.compile(rb'(?:\xef\xbb\xbf)?\s*\{\s*"warmfront"\s*:\s*(\d{1,9})')
_decode = msgspec.json.Decoder(LogLine).decode
_FEW_RUNS = 16
_DAMAGE = (ValueError, msgspec.MsgspecError, RecursionError)


class BadRecord(ValueError):
    """A line that cannot be read. The message names the cause; later lines may still be good."""


class _LostPiece(Exception):
    """A number whose definition was in a line that is lost."""


def is_record(line: bytes) -> bool:
    """Whether a line, or its first bytes, comes from warmfront's own log."""
    return _START.match(line) is not None


def parse_line(line: bytes) -> LogLine:
    if (start := _START.match(line)) and not 1 <= int(start[1]) <= VERSION:
        raise BadRecord(f"log version {int(start[1])}, where this warmfront reads up to version {VERSION}")
    try:
        return _decode(line.removeprefix(BOM_UTF8))
    except _DAMAGE as error:
        raise _damaged(error) from error


def _damaged(error: Exception) -> BadRecord:
    return BadRecord(f"a damaged line of warmfront's log ({error})")


class Decoder:
    """Reads one file, or several in a row. Lines must come in the order in which they stand.

    The fingerprints that it gives are keyed: they compare only with those of calls of the same scope.
    """

    def __init__(self) -> None:
        self.earlier_files: set[str] = set()  # the names that the log says it was rotated to
        self._runs: dict[str, _RunDecoder] = {}

    def decode(self, line: bytes) -> CallRecord:
        return self.call(parse_line(line))

    def call(self, line: LogLine) -> CallRecord:
        if line.rotated:
            self.earlier_files.add(line.rotated)
        try:
            return self._run(line).call(line)
        except _DAMAGE as error:
            raise _damaged(error) from error

    def _run(self, line: LogLine) -> "_RunDecoder":
        if (run := self._runs.get(line.run)) is None:
            self._runs.pop(line.after, None)
            if len(self._runs) >= _FEW_RUNS:
                # Processes end without notice, and memory should follow those that still write.
                oldest = line.call.time - 2 * RUN_IDLE_SECONDS
                self._runs = {name: run for name, run in self._runs.items() if run.time > oldest}
            run = self._runs[line.run] = _RunDecoder()
        run.time = max(run.time, line.call.time)
        return run


class _SharedList(Struct, gc=False):
    """The list `start`, and then the first `length` of `tail`. Longer lists go on in the same `tail`."""

    start: "_SharedList | None"
    tail: list[Any]
    length: int
    of_segments: bool

    def plus(self, item: object) -> "_SharedList":
        of_segments = self.of_segments and isinstance(item, Segment)
        if not self.length or self.length < len(self.tail):  # another list has gone on from here
            return _SharedList(self, [item], 1, of_segments)
        self.tail.append(item)
        return _SharedList(self.start, self.tail, self.length + 1, of_segments)

    def items(self) -> list[Any]:
        stretches, current = [], self
        while current.start:
            stretches.append(current.tail[: current.length])
            current = current.start
        items = []
        for stretch in reversed(stretches):
            items += stretch
        return items


class _RecordedValue(Struct, gc=False):
    value: Any


class _RunDecoder:
    """Holds the pieces that one run has defined."""

    def __init__(self) -> None:
        self.time = 0.0
        self._pieces: dict[int, object] = {EMPTY_LIST: _SharedList(None, [], 0, True)}

    def call(self, line: LogLine) -> CallRecord:
        for definition in line.define:
            try:
                self._define(definition)
            except _LostPiece:
                continue
        call = CallRecord(**asdict(line.call))
        call.identity = xxh3_64_intdigest(f"{line.run}-{line.serial}".encode())
        if line.request is None:
            return call
        try:
            outline = self._outline(line.request, call.format)
            sent = self._outline(line.sent, call.format) if line.sent else outline
            body = self._body(line.request)
            call.sent_body = (self._body(line.sent) if line.sent else None) or body
        except _LostPiece:
            call.incomplete = True
        else:
            call.outline, call.sent, call.body = outline, sent, body
        return call

    def _get(self, number: int, kind: type[_Piece]) -> _Piece:
        if (piece := self._pieces.get(number)) is None:
            raise _LostPiece
        if not isinstance(piece, kind):
            raise ValueError("a number names the wrong kind of piece")
        return piece

    def _define(self, new: records.AnyDefinition) -> None:
        pieces = self._pieces
        match new:
            case records.SegmentDefinition():
                blocks = [self._get(number, Block) for number in new.blocks]
                pieces[new.number] = segment(new.role, blocks, _fingerprint(new.header))
            case records.TextDefinition():
                pieces[new.number] = self._text(new)
            case records.BlockDefinition():
                pieces[new.number] = self._block(new)
            case records.ListDefinition():
                longer = self._get(new.start, _SharedList)
                for number, item in enumerate(new.items, new.number):
                    pieces[number] = longer = longer.plus(self._get(item, object))
            case records.SettingsDefinition():
                settings = asdict(new)
                del settings["number"]
                pieces[new.number] = Outline("", segments=[], **settings)
            case records.ValueDefinition():
                pieces[new.number] = _RecordedValue(msgspec.json.decode(new.json))
            case records.ObjectDefinition():
                pieces[new.number] = _RecordedValue(self._object(new.fields))

    def _text(self, new: records.TextDefinition) -> Block:
        text = TextLines(new.prints, new.sizes, new.traits, new.labels)
        if new.like:
            other = self._get(new.like.number, Block).text
            if other is None:
                raise ValueError("a text builds on a block that is none")
            text = other.with_middle(new.like.first, text, len(other.sizes) - new.like.last)
        lines = len(text.sizes)
        if not 0 < lines * ATOM == len(text.prints) == len(text.traits) * ATOM:
            raise ValueError("a text's sizes do not fit its fingerprints")
        block = lined_block(text, new.markable, None, new.likeness)
        return block if new.kind == block.kind else replace(block, kind=new.kind)

    def _block(self, new: records.BlockDefinition) -> Block:
        block = Block(
            new.kind,
            _fingerprint(new.digest),
            new.size,
            new.markable,
            likeness=new.likeness,
            has_image=new.has_image,
            identity=new.identity,
            cites=new.cites,
        )
        return self._with_version_1_lines(block, new) if new.lines or new.like or new.line_lengths else block

    def _with_version_1_lines(self, block: Block, new: records.BlockDefinition) -> Block:
        lines, lengths = new.lines, new.line_lengths
        if new.like:
            other = self._get(new.like.number, Block)
            old = tuple([end - start for start, end in pairwise((0, *other.line_ends))])
            first, rest = new.like.first, len(old) - new.like.last
            lines = other.lines[: first * ATOM] + lines + other.lines[rest * ATOM :]
            lengths = old[:first] + lengths + old[rest:]
        if len(lines) != len(lengths) * ATOM:
            raise ValueError("a block's sizes do not fit its fingerprints")
        return replace(block, lines=lines, packed_ends=pack_offsets(accumulate(lengths)))

    def _outline(self, stored: StoredRequest, format: str) -> Outline:
        messages = self._get(stored.messages, _SharedList)
        if len(stored.head) < FIRST_MESSAGE or not messages.of_segments:
            raise ValueError("a request is not made of segments")
        segments = [self._get(number, Segment) for number in stored.head] + messages.items()
        for placed in stored.markers:
            if not 0 <= placed.segment < len(segments):
                raise ValueError("a marker stands outside its request")
            segments[placed.segment] = _marked(segments[placed.segment], placed)
        settings = self._get(stored.settings, Outline)
        return replace(settings, format=format, segments=segments, tail_marker=stored.tail_marker)

    def _body(self, stored: StoredRequest) -> Json | None:
        return None if stored.body is None else self._object(stored.body)

    def _object(self, fields: dict[str, int]) -> Json:
        return {name: _json(self._get(number, object)) for name, number in fields.items()}


@lru_cache(maxsize=256)  # so that calls which mark the same head go on sharing it
def _marked(unmarked: Segment, placed: records.PlacedMarker) -> Segment:
    blocks = list(unmarked.blocks)
    if not 0 <= placed.block < len(blocks):
        raise ValueError("a marker stands outside its request")
    marker = Marker(placed.field, placed.ttl, placed.nested, placed.earlier)
    blocks[placed.block] = replace(blocks[placed.block], marker=marker)
    return replace(unmarked, blocks=tuple(blocks), marked=True)


def _fingerprint(data: bytes) -> bytes:
    if len(data) not in (0, ATOM):
        raise ValueError("a fingerprint has the wrong length")
    return data


def _json(piece: object) -> Any:
    if isinstance(piece, _RecordedValue):
        return piece.value
    if isinstance(piece, _SharedList):
        return list(map(_json, piece.items()))
    raise ValueError("a recorded request holds something other than JSON")
