"""Claude's settings that are part of the prefix. Stating a model's default is the same as leaving it out."""

import re

from warmfront.wire.outline import Json

# From each model's page at https://platform.claude.com/docs/en/models. Other models have no known default.
_THINKS_BY_DEFAULT = re.compile(r"claude-[a-z]+-[5-9](?!\d)")
_DEFAULT_EFFORTS = {
    "medium": re.compile(r"claude-(opus|haiku)-5[-.]5"),
    "high": re.compile(r"claude-((fable|mythos|sonnet)-5|[a-z]+-4[-.][5-8]|opus-5(?![-.]\d(?!\d)))"),
}


def thinking(model: str, stated: Json | None) -> Json | None:
    if stated is None:
        return None
    default = "adaptive" if _THINKS_BY_DEFAULT.search(model) else "disabled"
    return None if stated == {"type": default} else stated


def effort(model: str, stated: object) -> object:
    pattern = _DEFAULT_EFFORTS.get(str(stated))
    return None if pattern and pattern.search(model) else stated


def thinking_is_off(stated: Json | None) -> bool:
    return stated is not None and stated.get("type") == "disabled"
