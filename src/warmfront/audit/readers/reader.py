"""What the reader of each kind of log offers, and what they all share."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, ClassVar, Generic, TypeVar, cast

from msgspec import ValidationError, convert, json, msgpack
from xxhash import xxh3_64_intdigest

from warmfront.accounts.record import CallRecord, Source
from warmfront.audit.intake import Skip
from warmfront.audit.readers.rows import BadRow, decode
from warmfront.audit.readers.times import Time, parse_time
from warmfront.wire import FORMATS, Json, SegmentMemo, UnreadableRequest
from warmfront.wire.undecoded import Undecoded

Shape = TypeVar("Shape")
Found = Iterable[CallRecord | Skip]
Label = str | int | None


class ReadingContext:
    """What the readers of one chunk have in common."""

    def __init__(self, wanted: Iterable[tuple[int, int]] = (), *, histories: bool = False) -> None:
        self.memo = SegmentMemo()
        self.caveats: dict[str, str] = {}  # by topic, so that each is said once
        self.earlier_files: set[str] = set()  # the names that warmfront's log says it was rotated to
        self.wanted = set(wanted)  # the line and item of each request whose text is to be kept
        self.bodies: dict[tuple[int, int], Json] = {}
        self.histories = histories  # calls get their `body`; from a transcript, it is rebuilt

    def keep(self, source: Source, body: Json) -> None:
        if self.wanted and (source.line, source.item) in self.wanted:
            self.bodies[source.line, source.item] = _decoded(body) if _has_undecoded(body) else body


class Reader(ABC, Generic[Shape]):
    """Turns the rows of one kind of log into calls. One instance reads one file, in order."""

    kind: ClassVar[str]
    shape: ClassVar[type]  # what a row is checked against and converted to before `read`
    stateless: ClassVar[bool] = True  # each row stands alone, so a file can be read in pieces
    # Once a row of this kind is read, the next line is decoded straight into this type. That is several
    # times faster than decoding it whole, since the fields that the type lacks are passed over.
    quick_shape: ClassVar[type | None] = None
    caveat: ClassVar[str] = ""
    may_hold_text = True  # False while none of the rows read so far could give the text of a prompt

    def __init__(self, context: ReadingContext) -> None:
        self.context = context

    @staticmethod
    @abstractmethod
    def claims(row: Json) -> bool:
        """Whether a row is of this kind."""

    @abstractmethod
    def read(self, row: Shape, source: Source) -> Found:
        """May raise `BadRow`."""

    def parts(self, row: Json) -> Iterable[Json] | None:
        """For a document that holds many calls: the rows to read in its place."""
        return None

    def typed(self, row: Json) -> Shape:
        try:
            if self.quick_shape is self.shape:  # it may keep fields as JSON text, which `convert` cannot
                return cast(Shape, json.decode(json.encode(row), type=self.shape, strict=False))
            return cast(Shape, convert(row, self.shape, strict=False))
        except ValidationError as error:
            raise BadRow(f"not a valid {self.kind} row: {error}") from None

    def is_familiar(self, row: Shape) -> bool:
        """Whether a line that happens to fit `quick_shape` is really of this kind."""
        return False

    def finish(self) -> Found:
        """The calls that were held back for later rows."""
        return ()

    def time(self, value: Time, source: Source) -> float | None:
        if value is None or value == "":
            return None
        try:
            return parse_time(value)
        except ValueError as error:
            self.context.caveats.setdefault(
                "time",
                f"In {source.file}, {str(value)[:40]!r} {error}, so calls like it are read without a time "
                "and cannot show expiry. Write times as ISO 8601 or epoch seconds.",
            )
            return None

    def with_prompt(self, call: CallRecord, body: Any) -> CallRecord:
        """Fingerprint the request. A call whose request is unreadable keeps its token counts."""
        if not isinstance(body, dict) or not body:
            return call
        if self.context.wanted:  # the log is being read again for some texts alone
            self.context.keep(call.source, body)
            return call
        try:
            outline = FORMATS[call.format].outline(body, self.context.memo, call.url)
        except UnreadableRequest:
            if _has_undecoded(body):  # `decode` mends what a strict decoder refuses
                return self.with_prompt(call, _decoded(body))
            if call.usage and not call.approximate:
                self.context.caveats.setdefault(
                    "request",
                    f"Some requests in {call.source.file} do not have their API's shape, "
                    "so only their token counts are used.",
                )
            return call
        call.outline = call.sent = outline
        call.usage = call.usage and FORMATS[call.format].usage_reader.corrected(call.usage, outline)
        if call.usage and call.usage.inconsistent:
            self.context.caveats.setdefault(
                "overlap",
                f"Some replies in {call.source.file} have token counts that overlap or do not add up. "
                "No token is counted twice, and their cost is an estimate.",
            )
        call.model = outline.model or call.model
        call.body = body if self.context.histories else None
        return call


def _has_undecoded(body: Json) -> bool:
    return Undecoded in map(type, body.values())


def _decoded(body: Json) -> Any:
    return decode(json.encode(body))


def identity(*parts: object) -> int:
    """A number for `CallRecord.identity`, from what tells a call from all others."""
    return xxh3_64_intdigest(msgpack.encode(parts))


def elapsed(start: float | None, end: float | None) -> float | None:
    return end - start if start is not None and end is not None and end >= start else None


def label(value: Label) -> str:
    return "" if value is None else str(value)


def labels(**values: Label) -> dict[str, str]:
    """Tags or clues, without those that the log leaves empty."""
    return {name: str(value) for name, value in values.items() if value not in (None, "")}
