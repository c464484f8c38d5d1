"""The caller's markers, which belong to a place in the prompt and not to what a repair moves."""

from warmfront.wire.blocks import MARKER_FIELDS
from warmfront.wire.converse.request import CACHE_POINT
from warmfront.wire.outline import Json

_FIELDS = frozenset({*MARKER_FIELDS, CACHE_POINT})


def markers_of(part: Json) -> Json:
    return {key: value for key, value in part.items() if key in _FIELDS and value}


def without_markers(part: Json) -> Json:
    return part if _FIELDS.isdisjoint(part) else {k: v for k, v in part.items() if k not in _FIELDS}
