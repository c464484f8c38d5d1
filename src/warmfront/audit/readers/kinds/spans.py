"""What tracing formats share: nested instrumentations report one call several times."""

from collections.abc import Iterator
from typing import Any

from warmfront.accounts.record import CallRecord
from warmfront.audit.readers.reader import Found, Reader, ReadingContext, Shape
from warmfront.wire import Json, guess_format

OPEN_TRACES = 2_000  # a trace is complete once this many others have begun after it


class _SpanTree:
    """The spans of one trace."""

    def __init__(self) -> None:
        self.parents: dict[str, str] = {}
        self.calls: dict[str, CallRecord] = {}

    def ancestors(self, span: str) -> Iterator[str]:
        seen = {span}
        while (span := self.parents.get(span, "")) and span not in seen:
            seen.add(span)
            yield span

    def innermost(self) -> Iterator[CallRecord]:
        """Only the innermost span with counts has the cache's, and outer ones may sum several calls."""
        counted = {span for span, call in self.calls.items() if call.usage}
        outer = {
            ancestor
            for span in self.calls
            for ancestor in self.ancestors(span)
            if span in counted or ancestor not in counted
        }
        counted -= outer
        for span, call in self.calls.items():
            if span not in outer and (call.usage or counted.isdisjoint(self.ancestors(span))):
                yield call


def first_of(fields: Json, names: tuple[str, ...]) -> Any:
    """The value under the first of the names that instrumentations have for one thing."""
    return next((fields[name] for name in names if fields.get(name) is not None), None)


class SpanReader(Reader[Shape]):
    stateless = False
    caveat = (
        "Traces restate a prompt and may leave out its markers and tools, "
        "so causes found in them are less sure than in a log of the requests themselves."
    )

    def __init__(self, context: ReadingContext) -> None:
        super().__init__(context)
        self._traces: dict[str, _SpanTree] = {}

    def add(self, trace_id: str, span: str, parent: str, call: CallRecord | None) -> Found:
        trace = self._traces.get(trace_id) or self._traces.setdefault(trace_id, _SpanTree())
        trace.parents[span] = parent
        if call:
            trace.calls[span] = call
        if len(self._traces) > OPEN_TRACES:
            return self._traces.pop(next(iter(self._traces))).innermost()
        return ()

    def finish(self) -> Found:
        return (call for trace in self._traces.values() for call in trace.innermost())

    def with_messages(self, call: CallRecord, prompt: Any) -> CallRecord:
        """`prompt` is a request's body or its list of messages."""
        body: Json = prompt if isinstance(prompt, dict) else {"messages": prompt}
        body = {**body, "model": call.model}
        if prompt and (format := guess_format(body)):
            native, call.format = call.format, format.name
            if not self.with_prompt(call, body).outline:
                call.format = native
        return call
