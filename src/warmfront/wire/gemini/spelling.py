"""Google's JSON may spell any field in camel case or in snake case, and may give a lone item for a list."""

import re
from functools import lru_cache
from typing import Any

from warmfront.wire.outline import Json


@lru_cache(maxsize=256)
def camel(name: str) -> str:
    return re.sub(r"_(\w)", lambda found: found[1].upper(), name)


def field(item: Json, name: str) -> Any:
    """The value of a field in either spelling. `name` is in camel case."""
    return item.get(name) or next((value for key, value in item.items() if camel(key) == name), None)


def listed(value: Any) -> list[Json]:
    if isinstance(value, str):
        raise TypeError("a string stands where an object or a list belongs")
    return [value] if isinstance(value, dict) else list(value or ())
