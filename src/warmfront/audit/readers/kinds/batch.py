"""Anthropic's and OpenAI's batch files: requests in one file, and their results in another."""

from collections import defaultdict, deque

from msgspec import Struct
from msgspec.json import encode
from msgspec.structs import replace

from warmfront.accounts.record import CallRecord, Source
from warmfront.audit.intake import Skip
from warmfront.audit.readers.kinds.http import HttpReader
from warmfront.audit.readers.reader import Found, identity
from warmfront.wire import Json


class _Result(Struct):
    type: str
    message: Json | None = None


class _Response(Struct):
    status_code: int = 200
    body: Json | None = None


class _Line(Struct):
    custom_id: str
    params: Json | None = None
    result: _Result | None = None
    url: str = ""
    body: Json | None = None
    response: _Response | None = None


_ANTHROPIC = "/v1/messages"


class BatchReader(HttpReader[_Line]):
    kind = "batch"
    shape = _Line
    caveat = "Batch files do not say when a request ran, and the provider may run them in any order."

    @staticmethod
    def claims(row: Json) -> bool:
        return "custom_id" in row

    def read(self, row: _Line, source: Source) -> Found:
        found: CallRecord | Skip
        if request := row.params or row.body:
            same = identity(row.custom_id, encode(request))
            found = self.call(source, _ANTHROPIC if row.params else row.url, request, None, identity=same)
        elif row.result and row.result.message:
            found = self.call(source, _ANTHROPIC, None, row.result.message)
        elif row.response and row.response.status_code == 200 and row.response.body:
            if row.response.body.get("object") == "list":
                yield Skip("unsupported", "/v1/embeddings", source)
                return
            found = self.call(source, "", None, row.response.body)
        else:
            status = row.response.status_code if row.response and row.response.status_code != 200 else 500
            format = "anthropic" if row.result else "chat"
            found = CallRecord(source=source, kind=self.kind, format=format, model="", status=status)
        if isinstance(found, CallRecord):
            found.batch_id = row.custom_id
            found.usage = found.usage and replace(found.usage, tier="batch")
        yield found


def paired(halves: list[CallRecord]) -> list[CallRecord]:
    """Join each request with its result. Where batches share ids, they pair up in the order of the files."""
    results: dict[tuple[bool, str], deque[CallRecord]] = defaultdict(deque)
    requests = []
    for half in halves:
        if half.outline:
            requests.append(half)
        else:
            results[half.format == "anthropic", half.batch_id].append(half)
    for request in requests:
        if waiting := results.get((request.format == "anthropic", request.batch_id)):
            result = waiting.popleft()
            request.usage, request.status, request.identity = result.usage, result.status, result.identity
    return requests + [result for waiting in results.values() for result in waiting]
