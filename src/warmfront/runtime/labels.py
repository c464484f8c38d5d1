"""What a caller can say about single calls, in a `with` block or a header: their route, and tags."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from itertools import islice

ROUTE_HEADER = "x-warmfront-route"
TAG_HEADER = "x-warmfront-tag-"  # followed by the tag's name
MAX_LABEL = 200
MAX_TAGS = 16

_route: ContextVar[str | None] = ContextVar("warmfront_route", default=None)
_tags: ContextVar[dict[str, str] | None] = ContextVar("warmfront_tags", default=None)


@contextmanager
def route(name: str) -> Iterator[None]:
    """Name the route of the calls that this thread or task starts inside the `with` block."""
    token = _route.set(checked_label(name))
    try:
        yield
    finally:
        _route.reset(token)


@contextmanager
def tags(**values: str | int) -> Iterator[None]:
    """Tag the calls that this thread or task starts inside the `with` block, as in `tags(tenant="acme")`.

    Tags go into the log, where `warmfront audit --by tenant` groups by them. Inner blocks add to outer ones.
    """
    merged = dict(_tags.get() or {})
    for name, value in values.items():
        text = str(value) if isinstance(value, int) else value
        merged[checked_label(name, "A tag's name")] = checked_label(text, f"The tag {name!r}")
    if len(merged) > MAX_TAGS:
        raise ValueError(f"A call takes at most {MAX_TAGS} tags, not {len(merged)}.")
    token = _tags.set(merged)
    try:
        yield
    finally:
        _tags.reset(token)


def checked_label(text: str, what: str = "A route's name") -> str:
    if not isinstance(text, str) or not 0 < len(text) <= MAX_LABEL or not text.isprintable():
        raise ValueError(f"{what} must be a printable string of 1 to {MAX_LABEL} characters.")
    return text


def is_own_header(name: str) -> bool:
    """Whether a header is meant for warmfront, and so is not sent on."""
    return name.lower().startswith((ROUTE_HEADER, TAG_HEADER))


@lru_cache(maxsize=64)
def own_headers(names: tuple[str, ...]) -> list[str]:
    """A client sends the same names with nearly every call."""
    return list(filter(is_own_header, names))


def route_of(headers: Mapping[str, str]) -> str | None:
    """`headers` has lower-case names. A header counts for more than a `with` block."""
    return (ROUTE_HEADER in headers and _cleaned(headers[ROUTE_HEADER])) or _route.get()


def tags_of(headers: Mapping[str, str]) -> dict[str, str]:
    found = dict(_tags.get() or {})
    for header in own_headers(tuple(headers)):
        if header.startswith(TAG_HEADER):
            name, value = _cleaned(header.removeprefix(TAG_HEADER)), _cleaned(headers[header])
            if name and value:
                found[name] = value
    return found if len(found) <= MAX_TAGS else dict(islice(found.items(), MAX_TAGS))


def _cleaned(text: str) -> str:
    """A bad label in a header is no reason to refuse the call that carries it."""
    return "".join(filter(str.isprintable, text[:MAX_LABEL])).strip()
