"""What the reader of each kind of log offers, and what they all share."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, ClassVar, Generic, TypeVar, cast

from msgspec import ValidationError, convert, json
from msgspec.msgpack import encode
from xxhash import xxh3_64_intdigest

from warmfront.accounts.record import CallRecord, Source
from warmfront.audit.intake import Skip
from warmfront.audit.readers.rows import BadRow, decode
from warmfront.audit.readers.times import Time, parse_time
from warmfront.wire import FORMATS, Json, SegmentMemo, UnreadableRequest, Usage, guess_format
from warmfront.wire.undecoded import Undecoded

Row = TypeVar("Row")
Found = Iterable[CallRecord | Skip]


class Context:
    """What the readers of one chunk have in common."""

    def __init__(self, wanted: Iterable[tuple[int, int]] = ()) -> None:
        self.memo = SegmentMemo()
        self.caveats: dict[str, str] = {}  # by topic, so that each is said once
        self.wanted = set(wanted)  # the line and item of each request whose text is to be kept
        self.bodies: dict[tuple[int, int], Json] = {}

    def keep(self, source: Source, body: Json) -> None:
        if self.wanted and (source.line, source.item) in self.wanted:
            self.bodies[source.line, source.item] = decode(json.encode(body))


class Reader(ABC, Generic[Row]):
    """One instance reads the rows of its kind in one file, in order."""

    kind: ClassVar[str]
    shape: ClassVar[type]  # what a row is checked against and converted to before `read`
    stateless: ClassVar[bool] = True  # each row stands alone, so a file can be read in pieces
    # Once a row of this kind is seen, the next is first tried as this type, which skips what it lacks.
    skim: ClassVar[type | None] = None
    caveat: ClassVar[str] = ""

    def __init__(self, context: Context) -> None:
        self.context = context

    @staticmethod
    @abstractmethod
    def claims(row: Json) -> bool: ...

    @abstractmethod
    def read(self, row: Row, source: Source) -> Found:
        """May raise `BadRow`."""

    def typed(self, row: Json) -> Row:
        try:
            return cast(Row, convert(row, self.shape, strict=False))
        except ValidationError as error:
            raise BadRow(f"not a valid {self.kind} row: {error}") from None

    def is_familiar(self, row: Row) -> bool:
        """For readers that skim: whether a row that happens to fit `skim` is really of this kind."""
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

    def with_prompt(self, exchange: CallRecord, body: Any) -> CallRecord:
        """Fingerprint the request. A call whose request is unreadable keeps its counters."""
        if not isinstance(body, dict) or not body:
            return exchange
        try:
            exchange.outline = FORMATS[exchange.format].outline(body, self.context.memo, exchange.url)
            exchange.sent = exchange.outline
        except UnreadableRequest:
            if Undecoded in map(type, body.values()):
                return self.with_prompt(exchange, decode(json.encode(body)))
            if exchange.usage and not exchange.approximate:
                self.context.caveats.setdefault(
                    "request",
                    f"Some requests in {exchange.source.file} do not have their API's shape, "
                    "so only their token counts are used.",
                )
        else:
            exchange.model = exchange.outline.model or exchange.model
            self.context.keep(exchange.source, body)
        return exchange


def identity(*parts: object) -> int:
    return xxh3_64_intdigest(encode(parts))


def elapsed(start: float | None, end: float | None) -> float | None:
    return end - start if start is not None and end is not None and end >= start else None


def native_format(model: str) -> str:
    """The API that a model is usually called through, for logs that do not say."""
    format = guess_format({"model": model, "messages": []})
    return format.name if format else "chat"


def inclusive_usage(total: Any, read: Any, write: Any, output: Any, model: str = "") -> Usage | None:
    """From counts in which the input includes what was read and written. None is not reported."""
    details = {"cached_tokens": read, "cache_write_tokens": write}
    counts = {"prompt_tokens": total, "completion_tokens": output, "prompt_tokens_details": details}
    return FORMATS["chat"].usage({"usage": counts, "model": model})
