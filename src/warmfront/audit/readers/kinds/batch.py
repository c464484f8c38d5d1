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

_ANTHROPIC = "/v1/messages"


class _BatchOutcome(Struct):
    status_code: int = 200
    message: Json | None = None  # Anthropic's reply
    body: Json | None = None  # OpenAI's


class _BatchLine(Struct):
    """Anthropic's fields, then OpenAI's."""

    custom_id: str
    params: Json | None = None
    result: _BatchOutcome | None = None
    url: str = ""
    body: Json | None = None
    response: _BatchOutcome | None = None


class BatchReader(HttpReader[_BatchLine]):
    kind = "batch"
    shape = _BatchLine
    caveat = "Batch files do not say when a request ran, and the provider may run them in any order."

    @staticmethod
    def claims(row: Json) -> bool:
        return "custom_id" in row

    def read(self, row: _BatchLine, source: Source) -> Found:
        is_anthropic = bool(row.params or row.result)
        url = _ANTHROPIC if is_anthropic else row.url
        if request := row.params or row.body:
            found = self.call(source, url, request, None, identity=identity(row.custom_id, encode(request)))
        else:
            found = self._result(row.result or row.response or _BatchOutcome(), url, source)
        if isinstance(found, CallRecord):
            found.batch_id = f"{'anthropic' if is_anthropic else 'openai'}:{row.custom_id}"
            found.usage = found.usage and replace(found.usage, tier="batch")
        return (found,)

    def _result(self, outcome: _BatchOutcome, url: str, source: Source) -> CallRecord | Skip:
        reply = outcome.message or outcome.body
        if not reply or outcome.status_code != 200:
            status = 500 if outcome.status_code == 200 else outcome.status_code
            format = "anthropic" if url == _ANTHROPIC else "chat"
            return CallRecord(source=source, kind=self.kind, format=format, status=status)
        if reply.get("object") == "list":
            return Skip("unsupported", "/v1/embeddings", source)
        return self.call(source, url, None, reply)


def paired(halves: list[CallRecord]) -> list[CallRecord]:
    """Join each request with its result. Where batches share ids, they pair up in the order of the files."""
    results: dict[str, deque[CallRecord]] = defaultdict(deque)
    requests = []
    for half in halves:
        half.identity = 0  # its repeats are gone already
        if half.outline:
            requests.append(half)
        else:
            results[half.batch_id].append(half)
    for request in requests:
        if waiting := results.get(request.batch_id):
            result = waiting.popleft()
            request.usage, request.status = result.usage, result.status
    return requests + [result for waiting in results.values() for result in waiting]
