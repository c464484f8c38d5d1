"""Recognises values in a history that an application makes up anew for each request."""

import re
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any, NamedTuple

from warmfront.audit.diagnosis.changes import Change
from warmfront.audit.diagnosis.quotes import as_json
from warmfront.audit.diagnosis.texts import excerpts, only_times_differ
from warmfront.wire import Format, Json
from warmfront.wire.blocks import MARKER_FIELDS
from warmfront.wire.outline import FIRST_MESSAGE

_NAME_KEYS = ("name", "title", "filename", "display_name", "displayName")
_ID_KEY = re.compile(r"(?:^|_)id$|[a-z]Id$")
_QUERY = re.compile(r"(://[^\s\"'<>?]+)\?[^\s\"'<>)]*")
_RANDOM_ID = re.compile(
    r"(?<![0-9a-f])(?:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{16,})", re.IGNORECASE
)
_FILE_KEYS = {"source", "file_data", "file_id", "file_url", "data", "fileUri", "file_uri"}
_SHORT_VALUE = 60  # characters: it is shown whole, with its key


class RewrittenValue(NamedTuple):
    """What kind of value changed, and an excerpt of it from each request."""

    detail: str
    was: str
    now: str


class _Field(NamedTuple):
    key: str
    old: Any
    new: Any
    beside: Json  # the object that holds it


def rewritten_value(format: Format, change: Change, old: Json, new: Json) -> RewrittenValue | None:
    """If a changed message differs in nothing but a document's name, a URL's signature or an id."""
    if change.detail in ("added", "removed", "floating-note"):
        return None
    before = format.messages(old)[change.old.segment - FIRST_MESSAGE]
    after = format.messages(new)[change.new.segment - FIRST_MESSAGE]
    found = []
    for field in _differing_fields("", before, after, after):
        if not (kind := _kind(field)):
            return None
        found.append((kind, field))
    if not found:
        return None
    kind, field = found[0]
    if kind == "signed-url" or len(field.new) > _SHORT_VALUE:
        return RewrittenValue(kind, *excerpts(field.old, field.new))
    return RewrittenValue(
        kind, *excerpts(*[f'"{field.key}": {as_json(each)}' for each in (field.old, field.new)])
    )


def _differing_fields(key: str, old: Any, new: Any, beside: Json) -> Iterator[_Field]:
    if isinstance(old, dict) and isinstance(new, dict):
        for name in {**old, **new}:
            if name not in MARKER_FIELDS:
                yield from _differing_fields(name, old.get(name), new.get(name), new)
    elif isinstance(old, list) and isinstance(new, list):
        for was, now in zip_longest(_content(old), _content(new)):
            yield from _differing_fields(key, was, now, beside)
    elif old != new:
        yield _Field(key, old, new, beside)


def _content(parts: list[Any]) -> list[Any]:
    return [part for part in parts if not (isinstance(part, dict) and "cachePoint" in part)]


def _kind(field: _Field) -> str:
    old, new = field.old, field.new
    if not isinstance(old, str) or not isinstance(new, str):
        return ""
    if field.key in _NAME_KEYS and not _FILE_KEYS.isdisjoint(field.beside):
        return "document-name"
    if _QUERY.sub(r"\1", old) == _QUERY.sub(r"\1", new):
        return "signed-url"
    if _ID_KEY.search(field.key):
        return "id"
    same_but_ids = _RANDOM_ID.sub("", old) == _RANDOM_ID.sub("", new)
    return "id" if same_but_ids and not only_times_differ(old, new) else ""
