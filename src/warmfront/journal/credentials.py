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

# What the model reads is logged as it is, since that is what the caller asked for. Its links are not, nor
# are tools that it defines, which can hold the same settings as any others.
_PROMPT_FIELDS = frozenset(
    {"messages", "input", "contents", "system", "instructions", "systemInstruction", "system_instruction"}
)
_TOOL_FIELDS = ("tools", "tool")
_TEXT_FIELDS = ("text", "content", "output")
_PROSE_FIELDS = ("description", *_TEXT_FIELDS)  # in these, "key: ..." is only a way of speaking
_SIGNS_OF_MORE_THAN_TEXT = (b"://", *(f'"{name}":'.encode() for name in _TOOL_FIELDS))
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
_URL = re.compile(r"[a-zA-Z][\w+.-]{1,20}://[^\s\"]*")
# As in `password=`, `Authorization:` and `"api_key":`. What follows it in a link has been cleaned already.
_NAME_OF_VALUE = re.compile(r"""(?<![\w-])([\w-]{1,64}+)[\\"']*+\s*+[=:](?!redacted-|//)""")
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
                item if _is_only_text(item) else _clean_prompt(item, fingerprint) for item in value
            ]
        else:
            clean[name] = _clean_prompt(value, fingerprint)
    return clean


def _is_only_text(message: Any) -> bool:
    """Most of a history is, and this is far quicker than going through it."""
    encoded = encode(message)
    return not any(sign in encoded for sign in _SIGNS_OF_MORE_THAN_TEXT)


def _clean_prompt(value: Any, fingerprint: Fingerprint) -> Any:
    if isinstance(value, list | tuple):
        return [_clean_prompt(item, fingerprint) for item in value]
    if not isinstance(value, dict):
        return value
    # Such as an image at a signed URL, or an MCP server, whose link may have a credential beside it.
    is_linked = any(isinstance(inner, str) and _LINK_FIELD.search(str(name)) for name, inner in value.items())
    if is_linked:
        return _clean(value, fingerprint)
    return {name: _clean_prompt_field(name, inner, fingerprint) for name, inner in value.items()}


def _clean_prompt_field(name: str, value: Any, fingerprint: Fingerprint) -> Any:
    is_link = isinstance(value, str) and name not in _TEXT_FIELDS and _URL.fullmatch(value)
    clean = _clean if is_link or name in _TOOL_FIELDS else _clean_prompt
    return clean(value, fingerprint)


def _clean(value: Any, fingerprint: Fingerprint) -> Any:
    if isinstance(value, str):
        is_media = value.startswith("data:")
        return value if is_media else _up_to_named_secret(_clean_prose(value, fingerprint))
    if isinstance(value, list | tuple):
        return [_clean(item, fingerprint) for item in value]
    if isinstance(value, dict) and not _is_schema(value):
        return {name: _clean_field(name, inner, fingerprint) for name, inner in value.items()}
    return value


def _clean_field(name: str, value: Any, fingerprint: Fingerprint) -> Any:
    if isinstance(value, str | list | tuple | dict) and _is_secret_name(str(name)):
        return REDACTED
    if isinstance(value, str) and name in _PROSE_FIELDS:
        return _clean_prose(value, fingerprint)
    return _clean(value, fingerprint)


def _clean_prose(text: str, fingerprint: Fingerprint) -> str:
    """Takes out what is a secret by its look: parts of links, and well-known keys."""

    def clean_link(link: str) -> str:
        return _SECRET_IN_URL.sub(lambda found: f"redacted-{fingerprint(found[0])}", link)

    if "://" in text:
        text = _URL.sub(lambda found: clean_link(found[0]), text)
    return _KEY_TEXT.sub(REDACTED, text)


def _up_to_named_secret(text: str) -> str:
    """Settings can be packed in a string. Where a value ends depends on the syntax, so all the rest goes."""
    for found in _NAME_OF_VALUE.finditer(text) if "=" in text or ":" in text else ():
        if _is_secret_name(found[1]):
            return text[: found.end()] + REDACTED
    return text


def _is_schema(value: Json) -> bool:
    """A JSON schema may describe a parameter called `password`, but holds none."""
    return value.get("type") in ("object", "OBJECT") and isinstance(value.get("properties"), dict)


@lru_cache(maxsize=1024)
def _is_secret_name(name: str) -> bool:
    words = _WORD.findall(name)
    return name not in _NOT_SECRET and any(_SECRET_WORD.fullmatch(word.lower()) for word in words)
