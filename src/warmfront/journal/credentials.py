"""Takes credentials out of a request before its text is logged.

Gateways, tools and MCP servers all take credentials in the body, under names of their own. So they are
found by what a field is called and by what a value looks like, at any depth, and not from a list of places.
"""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from msgspec.json import encode

from warmfront.wire import Json

REDACTED = "[redacted]"

# What the model reads is logged as it is, since that is what the caller asked for. Only its links are not.
_PROMPT_FIELDS = frozenset(
    {"messages", "input", "contents", "system", "instructions", "systemInstruction", "system_instruction"}
)
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")  # of snake_case, kebab-case or camelCase
_SECRET_WORD = re.compile(
    r"\w*(key|secret|password|credential|cookie|header)s?|\w*token|o?auth(orization|entication)?"
    r"|bearer|jwt|passwd|passphrase|pwd|signature|sas|dsn|connection|env"
)
_NOT_SECRET = frozenset({"prompt_cache_key"})
_LINK_FIELD = re.compile(r"ur[li]$", re.IGNORECASE)
_KEY_TEXT = re.compile(
    r"\b(sk-|gsk_|xai-|hf_|gh[pousr]_|github_pat_|xox[a-z]-|AIza|ya29\.|eyJ|Bearer )[\w.+/=-]{16,}"
    r"|\bA[KS]IA[A-Z0-9]{16}|-----BEGIN [A-Z ]*PRIVATE KEY-----[^-]*"
)
_URL = re.compile(r"[a-zA-Z][\w+.-]{1,20}://")
_SECRET_IN_URL = re.compile(
    r"(?<=://)[^/?#]*(?=@)"  # a user and password
    r"|(?<==)[^&#]+"  # the value of a parameter
    r"|(?<=[?&#])[^=&#]+(?![^&#])"  # a parameter with no name
    r"|(?<=/)[\w=~%:-]{20,}(?![^/?#])"  # a long, opaque part of the path
)

Fingerprint = Callable[[str], str]


def without_credentials(body: Json, fingerprint: Fingerprint) -> Json:
    """A copy to be logged. A secret part of a URL becomes its `fingerprint`, so that a change still shows."""
    clean = {}
    for name, value in body.items():
        if name not in _PROMPT_FIELDS:
            clean[name] = _clean_field(name, value, fingerprint)
        elif isinstance(value, list):
            clean[name] = [
                _clean_links(item, fingerprint) if b"://" in encode(item) else item for item in value
            ]
        else:
            clean[name] = _clean_links(value, fingerprint)
    return clean


def _clean_links(value: Any, fingerprint: Fingerprint) -> Any:
    """Cleans each object that holds a link, such as an image at a signed URL or an MCP server."""
    if isinstance(value, list | tuple):
        return [_clean_links(item, fingerprint) for item in value]
    if not isinstance(value, dict):
        return value
    if any(isinstance(inner, str) and _LINK_FIELD.search(str(name)) for name, inner in value.items()):
        return _clean(value, fingerprint)
    return {name: _clean_links(inner, fingerprint) for name, inner in value.items()}


def _clean(value: Any, fingerprint: Fingerprint) -> Any:
    if isinstance(value, str):
        if _URL.match(value):
            return _SECRET_IN_URL.sub(lambda found: f"redacted-{fingerprint(found[0])}", value)
        return value if value.startswith("data:") else _KEY_TEXT.sub(REDACTED, value)
    if isinstance(value, list | tuple):
        return [_clean(item, fingerprint) for item in value]
    if isinstance(value, dict) and not _is_schema(value):
        return {name: _clean_field(name, inner, fingerprint) for name, inner in value.items()}
    return value


def _clean_field(name: str, value: Any, fingerprint: Fingerprint) -> Any:
    if isinstance(value, str | list | tuple | dict) and _is_secret_name(str(name)):
        return REDACTED
    return _clean(value, fingerprint)


def _is_schema(value: Json) -> bool:
    """A JSON schema may describe a parameter called `password`, but holds none."""
    return value.get("type") in ("object", "OBJECT") and isinstance(value.get("properties"), dict)


@lru_cache(maxsize=1024)
def _is_secret_name(name: str) -> bool:
    words = _WORD.findall(name)
    return name not in _NOT_SECRET and any(_SECRET_WORD.fullmatch(word.lower()) for word in words)
