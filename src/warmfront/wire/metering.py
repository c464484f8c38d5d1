"""How an API reports what a call used, in a whole reply or across a stream's events."""

from abc import ABC, abstractmethod
from collections.abc import Iterable

from warmfront.wire.outline import Json, Outline
from warmfront.wire.usage import Usage


class UsageReader(ABC):
    """Each API has one. Its methods may raise on JSON of another shape: their callers expect that."""

    # Once the output has begun, only events that hold one of these are decoded.
    keywords: tuple[bytes, ...] = (b'"usage',)

    @abstractmethod
    def read(self, response: Json) -> Usage | None:
        """None where the reply reports no input count."""

    def corrected(self, usage: Usage, outline: Outline | None) -> Usage:
        """The usage without a host's known miscounts, some of which only the request can reveal."""
        return usage

    @abstractmethod
    def merge_event(self, response: Json, event: Json) -> bool:
        """Fold what `read` needs of a stream event into `response`. True once the counts are final."""

    @abstractmethod
    def is_output(self, event: Json) -> bool:
        """Whether a stream event carries something that the model generated."""

    def error_in(self, event: Json) -> object:
        """The error that a stream event reports, if any."""
        return event if event.get("type") == "error" else event.get("error")


def count(counts: Json | None, *names: str) -> int | None:
    """The first of these token counts that is reported."""
    if not counts:
        return None
    for name in names:
        value = counts.get(name)
        if type(value) is int and value >= 0:
            return value
        if value is None:
            continue
        if isinstance(value, str):  # as protobuf's JSON and some databases write 64-bit integers
            value = int(value)
        if value < 0 or value != int(value):
            raise ValueError(f"{name} is not a count")
        return int(value)
    return None


def copy_fields(response: Json, source: Json, names: Iterable[str]) -> None:
    response.update({name: source[name] for name in names if source.get(name) is not None})


def merge_counts(response: Json, source: Json, field: str = "usage") -> bool:
    """Counts are running totals: a later one replaces, and an absent one erases nothing. True if any came."""
    counts = {name: value for name, value in (source.get(field) or {}).items() if value is not None}
    if counts:
        response[field] = {**response.get(field, {}), **counts}
    return bool(counts)
