"""HTTP archives, as browsers, mitmproxy and Polly write them. Each entry comes as a row."""

import zlib
from base64 import b64decode

from msgspec import Struct

from warmfront.accounts.record import Source
from warmfront.audit.intake import Skip
from warmfront.audit.readers.kinds.http import HttpReader, Reply, reply_of
from warmfront.audit.readers.reader import Found
from warmfront.audit.readers.rows import MAX_ROW, embedded
from warmfront.audit.readers.times import Time
from warmfront.wire import Json


class _Content(Struct, frozen=True):
    text: str | None = None
    encoding: str | None = None


class _Request(Struct, rename="camel"):
    url: str
    method: str = "POST"
    post_data: _Content | None = None


class _Response(Struct, frozen=True):
    status: int = 0
    content: _Content = _Content()


class _Entry(Struct, rename="camel"):
    request: _Request
    response: _Response = _Response()
    started_date_time: Time = None
    time: float | None = None  # milliseconds


class HarReader(HttpReader[_Entry]):
    kind = "har"
    shape = _Entry

    @staticmethod
    def claims(row: Json) -> bool:
        return "startedDateTime" in row and "request" in row

    def read(self, row: _Entry, source: Source) -> Found:
        if row.request.method.upper() != "POST" or not row.request.post_data:
            yield Skip("unsupported", "requests that send no prompt (GET, OPTIONS and the like)", source)
            return
        yield self.call(
            source, row.request.url, _decoded(row.request.post_data), _decoded(row.response.content),
            time=self.time(row.started_date_time, source), status=row.response.status,
            duration=row.time / 1000 if row.time and row.time > 0 else None,
        )  # fmt: skip


def _decoded(content: _Content) -> Reply:
    if content.encoding != "base64" or not content.text:
        return reply_of(content.text)
    # Polly keeps the body as it travelled: a list of pieces, still compressed.
    pieces = embedded(content.text)
    try:
        data = b"".join(map(b64decode, pieces if isinstance(pieces, list) else [pieces]))
        if data.startswith(b"\x1f\x8b"):
            data = zlib.decompressobj(wbits=31).decompress(data, MAX_ROW)
    except (ValueError, TypeError, zlib.error):
        return None
    return reply_of(data.decode(errors="replace")) if data.lstrip()[:1] in (b"{", b"[") else data
