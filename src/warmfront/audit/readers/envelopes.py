"""Takes rows out of the JSON that exports and APIs wrap them in."""

from collections.abc import Callable, Iterator
from typing import Any

from warmfront.audit.readers.rows import embedded

_LISTS = (
    *("resourceSpans", "batches", "scopeSpans", "instrumentationLibrarySpans", "spans"),  # OpenTelemetry
    "interactions",  # VCR
    "samples",  # Inspect
    "observations",  # Langfuse
    "entries",  # HAR
    "data",  # Jaeger, and the listings of Langfuse and LiteLLM
)
_CLOUDWATCH = ("events", "logEvents")


def contents(value: Any) -> list[Any] | None:
    """What a value wraps, or None if it wraps nothing."""
    if isinstance(value, list):
        return value
    if not isinstance(value, dict):
        return None
    for wrapper in ("log", "trace"):
        if isinstance(value.get(wrapper), dict) and "observations" not in value:
            return contents(value[wrapper])
    for name in _LISTS:
        if isinstance(inner := value.get(name), list):
            return inner
    for name in _CLOUDWATCH:
        if isinstance(events := value.get(name), list):
            return [embedded(event.get("message")) for event in events if isinstance(event, dict)]
    return None


def leaves(value: Any, claimed: Callable[[Any], object]) -> Iterator[Any]:
    """The rows inside a value, in order. `claimed(row)` says that a row is not to be opened."""
    stack = [value]
    while stack:
        value = stack.pop()
        inner = None if isinstance(value, dict) and claimed(value) else contents(value)
        if inner is None:
            yield value
        else:
            stack += reversed(inner)
