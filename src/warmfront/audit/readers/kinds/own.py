"""warmfront's own log."""

from msgspec.json import encode

from warmfront.accounts.record import Source
from warmfront.audit.readers.reader import Found, Reader, ReadingContext
from warmfront.audit.readers.rows import BadRow
from warmfront.journal import VERSION, BadRecord, Decoder
from warmfront.journal.decoder import parse_line
from warmfront.journal.records import LogLine
from warmfront.wire import FORMATS, Json


class OwnReader(Reader[LogLine]):
    kind = "warmfront"
    shape = quick_shape = LogLine
    stateless = False
    may_hold_text = False  # only a recorded log does

    def __init__(self, context: ReadingContext) -> None:
        super().__init__(context)
        self._decoder = Decoder()
        self._decoder.earlier_files = context.earlier_files

    @staticmethod
    def claims(row: Json) -> bool:
        return "warmfront" in row

    def typed(self, row: Json) -> LogLine:
        try:
            return parse_line(encode({"warmfront": None, **row}))  # with the version first
        except BadRecord as error:
            raise BadRow(str(error)) from None

    def is_familiar(self, row: LogLine) -> bool:
        return 1 <= row.warmfront <= VERSION

    def read(self, row: LogLine, source: Source) -> Found:
        try:
            call = self._decoder.call(row)
        except BadRecord as error:
            raise BadRow(str(error)) from None
        if call.format not in FORMATS:
            raise BadRow(f"a call in the {call.format!r} format, which this warmfront does not know")
        if call.incomplete:
            self.context.caveats.setdefault(
                "incomplete",
                f"Some lines of {source.file} build on earlier ones that are missing or out of place, "
                "so only their token counts are used.",
            )
        if call.partial:
            self.context.caveats["partial"] = "Some replies broke off, so their token counts may be short."
        if body := call.body or call.sent_body:  # the caller's, whose texts warmfront has not split
            self.may_hold_text = True
            self.context.keep(source, body)
        call.source, call.time = source, self.time(call.time, source)
        call.body, call.sent_body = body if self.context.histories else None, None
        return (call,)
