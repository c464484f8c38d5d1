"""Turns calls into the lines of one run, defining each piece of a prompt once."""

import secrets
from operator import attrgetter
from typing import Any

from msgspec import Raw
from msgspec.json import encode
from xxhash import xxh3_128_digest

from warmfront.accounts.record import CallRecord
from warmfront.journal.credentials import without_credentials
from warmfront.journal.keys import Keying
from warmfront.journal.outlines import OutlineEncoder
from warmfront.journal.pieces import KnownLists, Pieces
from warmfront.journal.records import (
    VERSION,
    Facts,
    LogLine,
    ObjectDefinition,
    StoredRequest,
    ValueDefinition,
)
from warmfront.wire import Json

_WHOLE_VALUE_BYTES = 64  # a shorter value is not worth taking apart
_facts = attrgetter(*Facts.__struct_fields__)


class RunEncoder:
    """Not for several threads. After an error, or a line that was not stored, start another run."""

    def __init__(self, after: str = "") -> None:
        self.run = secrets.token_hex(6)
        self.pieces = Pieces()
        self._after = after
        self._serial = 0
        self._outlines: dict[str, OutlineEncoder] = {}  # by scope and format
        self._values: dict[bytes, int] = {}  # by the digest of their JSON
        self._lists = KnownLists()

    def encode(self, call: CallRecord, keying: Keying, rotated: str = "") -> bytes:
        self._serial += 1
        facts = Facts(*_facts(call))
        facts.scope, facts.time = keying.scope, call.time or 0.0
        line = LogLine(warmfront=VERSION, run=self.run, serial=self._serial, call=facts, rotated=rotated)
        line.after, self._after = self._after, ""
        line.request, line.sent = self._requests(call, keying)
        line.define = self.pieces.take_new()
        return encode(line) + b"\n"

    def _requests(
        self, call: CallRecord, keying: Keying
    ) -> tuple[StoredRequest | None, StoredRequest | None]:
        """The request as the caller wrote it and, if it was changed, as it was sent."""
        if call.outline is None:
            return None, None
        space = f"{keying.scope} {call.outline.format}"
        if space not in self._outlines:
            self._outlines[space] = OutlineEncoder(self.pieces, keying)
        request = self._outlines[space].encode(call.outline)
        request.body = self._body(call.body, keying)
        if call.sent is None or not call.changed:
            return request, None
        sent = self._outlines[space].encode_sent(call.sent, call.outline, request)
        if (sent.head, sent.messages) != (request.head, request.messages):  # more than markers differ
            sent.body = self._body(call.sent_body, keying)
        return request, sent

    def _body(self, body: Json | None, keying: Keying) -> dict[str, int] | None:
        return None if body is None else self._fields(without_credentials(body, keying.of_text))

    def _fields(self, value: Json) -> dict[str, int]:
        return {name: self._value(field) for name, field in value.items()}

    def _value(self, value: Any) -> int:
        if isinstance(value, list | tuple) and value:
            items = list(map(self._value, value))
            return self._lists.number_of(items, items.__getitem__, self.pieces)
        data = encode(value)
        digest = xxh3_128_digest(data)
        if digest in self._values:
            return self._values[digest]
        if len(data) > _WHOLE_VALUE_BYTES and isinstance(value, dict):
            self._values[digest] = self.pieces.define(ObjectDefinition(0, self._fields(value)))
        else:
            self.pieces.content_bytes += len(data)
            self._values[digest] = self.pieces.define(ValueDefinition(0, Raw(data)))
        return self._values[digest]
