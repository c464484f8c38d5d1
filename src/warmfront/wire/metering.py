"""How an API reports what a call used, in a whole reply or across a stream's events."""

from abc import ABC, abstractmethod
from collections.abc import Iterable

from warmfront.wire.outline import Json, Outline
from warmfront.wire.usage import Usage

_MESSAGE_FIELDS = ("msg", "message", "detail", "errors")
_ANSWER_FIELDS = ("content", "choices", "output", "outputs", "steps", "candidates")
_NEGLIGIBLE_PROMPT_BYTES = 256  # its input costs next to nothing, so zero is near enough


class UsageReader(ABC):
    """Each API has one. Its methods may raise on JSON of another shape: their callers expect that."""

    # Once the output has begun, only events that hold one of these are decoded.
    keywords: tuple[bytes, ...] = (b'"usage',)

    @abstractmethod
    def read(self, response: Json) -> Usage | None:
        """None where the reply reports no input count."""

    def corrected(self, usage: Usage, outline: Outline | None) -> Usage | None:
        """The usage without a host's known miscounts, some of which only the request can reveal.

        None where it claims that a prompt took no tokens: a host that does not count fills in zeros.
        """
        is_placeholder = not usage.input and outline is not None and outline.size > _NEGLIGIBLE_PROMPT_BYTES
        return None if is_placeholder else usage

    @abstractmethod
    def merge_event(self, response: Json, event: Json) -> bool:
        """Fold what `read` needs of a stream event into `response`. True once the counts are final."""

    @abstractmethod
    def is_output(self, event: Json) -> bool:
        """Whether a stream event carries something that the model generated."""

    def error_in(self, event: Json) -> object:
        """The error that a stream event reports, if any."""
        return event if event.get("type") == "error" else event.get("error")

    def error_in_reply(self, response: Json) -> object:
        """The error that a whole reply reports, in the API's own way or in a gateway's."""
        if error := response.get("error"):
            return error
        has_message = any(response.get(name) for name in _MESSAGE_FIELDS)
        return response if has_message and not _holds_answer(response) else None


def _holds_answer(reply: Json) -> bool:
    """Also one level down, since some gateways put each reply in an envelope that says "ok"."""
    holders = [reply, *(value for value in reply.values() if isinstance(value, dict))]
    return any(holder.get(name) for holder in holders for name in _ANSWER_FIELDS)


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


def merge_counts(response: Json, source: Json, field: str = "usage", parts: tuple[str, ...] = ()) -> bool:
    """Counts are running totals: a later one replaces, but none or zero erases nothing. True if any came.

    `parts` name counts that divide one total between them. One of those can truly fall to zero.
    """
    counts = {name: value for name, value in (source.get(field) or {}).items() if value is not None}
    if counts:
        earlier = response.get(field, {})
        response[field] = _merged(earlier, counts) | _emptied(earlier, counts, parts)
    return bool(counts)


def _merged(earlier: Json, later: Json) -> Json:
    merged = dict(earlier)
    for name, value in later.items():
        if isinstance(value, dict) and isinstance(earlier.get(name), dict):
            merged[name] = _merged(earlier[name], value)
        elif value or earlier.get(name) is None:
            merged[name] = value
    return merged


def _emptied(earlier: Json, later: Json, parts: tuple[str, ...]) -> Json:
    """The parts whose tokens have moved to another, as when a gateway learns late that all was cached."""
    zeros = {name: 0 for name in parts if later.get(name) == 0 and earlier.get(name)}
    if not zeros:
        return zeros
    gained = sum(max(0, (count(later, name) or 0) - (count(earlier, name) or 0)) for name in parts)
    # Half is enough, since the first count may have been an estimate.
    return zeros if 2 * gained >= sum(count(earlier, name) or 0 for name in zeros) else {}
