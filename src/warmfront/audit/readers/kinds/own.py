"""warmfront's own log."""

from msgspec import Raw
from msgspec.json import encode

from warmfront.accounts.record import Source
from warmfront.audit.readers.reader import Context, Found, Reader
from warmfront.audit.readers.rows import BadRow
from warmfront.journal import BadRecord, Decoder, is_record
from warmfront.wire import FORMATS, Json


class OwnReader(Reader[Raw]):
    kind = "warmfront"
    shape = Raw
    stateless = False
    skim = Raw

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._decoder = Decoder()

    @staticmethod
    def claims(row: Json) -> bool:
        return "warmfront" in row

    def typed(self, row: Json) -> Raw:
        return Raw(encode({"warmfront": None, **row}))

    def is_familiar(self, row: Raw) -> bool:
        return is_record(bytes(memoryview(row)[:64]))

    def read(self, row: Raw, source: Source) -> Found:
        try:
            entry = self._decoder.decode(bytes(row))
        except BadRecord as error:
            raise BadRow(str(error)) from None
        if entry.format not in FORMATS:
            raise BadRow(f"a call in the {entry.format!r} format, which this warmfront does not know")
        if entry.incomplete:
            self.context.caveats.setdefault(
                "incomplete",
                f"Some lines of {source.file} build on earlier ones that are missing or out of place, "
                "so only their token counts are used.",
            )
        if entry.partial:
            self.context.caveats["partial"] = "Some replies were cut off, so their token counts may be short."
        if entry.sent_body:
            self.context.keep(source, entry.sent_body)
        entry.source, entry.time = source, self.time(entry.time, source)
        entry.body = entry.sent_body = None
        yield entry
