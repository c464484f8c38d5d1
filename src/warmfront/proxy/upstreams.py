"""Decides where a request goes. Nothing in a request can name a host that was not configured."""

import re
from collections.abc import Iterable, Mapping
from urllib.parse import urlsplit

VENDORS = {
    "anthropic": "https://api.anthropic.com",
    "openai": "https://api.openai.com",
    "gemini": "https://generativelanguage.googleapis.com",
}
MOUNT = "/_to/"
DEFAULT = "default"

_NAMED = re.compile(r"([a-z][a-z0-9_-]*)=(.*)", re.DOTALL)
_MOUNTED = re.compile(re.escape(MOUNT) + r"([^/?]*)(.*)", re.DOTALL)
_ANTHROPIC_PATH = re.compile(r"/v1/messages\b")
_GEMINI_PATH = re.compile(r"(/upload)?/v1(alpha|beta)/|/v1/models/[^/?:]+:\w+(Content|Tokens)|/v1/.*[?&]key=")


class NoUpstream(LookupError):
    """The request belongs to none of the configured upstreams."""


class Upstreams:
    """Base URLs by name. One named "default" takes whatever no other is named for."""

    def __init__(self, named: Mapping[str, str] | None = None) -> None:
        given = {name: base_url(url) for name, url in (named or {}).items()}
        self.bases = given if DEFAULT in given else VENDORS | given
        self.hosts = frozenset(urlsplit(base).hostname or "" for base in self.bases.values())

    def locate(self, target: str, headers: Mapping[str, str]) -> tuple[str, str]:
        """The upstream's name and the full URL, for a path with its query. Header names are in lower case."""
        if not target.startswith("/"):
            raise NoUpstream("this is a reverse proxy: give it to the SDK as a base URL, not as HTTP_PROXY.")
        if mounted := _MOUNTED.match(target):
            name, target = mounted.groups()
            if name not in self.bases:
                raise NoUpstream(f"no upstream is named {name!r}. There are: {', '.join(self.bases)}.")
        else:
            vendor = _vendor(target, headers)
            name = vendor if vendor in self.bases else DEFAULT
            if name not in self.bases:
                raise NoUpstream(
                    "cannot tell which vendor this request is for. Start the proxy with --upstream URL, or "
                    f"put {MOUNT}NAME before the path, where NAME is one of: {', '.join(self.bases)}."
                )
        base = self.bases[name]
        # OpenAI-style base URLs end in /v1, so it is often given on both sides.
        return name, (base.removesuffix("/v1") if target.startswith("/v1/") else base) + target


def parse_upstreams(options: Iterable[str]) -> dict[str, str]:
    """Each option is `URL` or `NAME=URL`."""
    named: dict[str, str] = {}
    for option in options:
        found = _NAMED.fullmatch(option)
        name, url = found.groups() if found else (DEFAULT, option)
        if name in named:
            raise ValueError(f"The upstream {name!r} is given twice. Name each one: --upstream NAME=URL.")
        named[name] = base_url(url)
    return named


def base_url(url: str) -> str:
    # These messages leave the URL out, since it may hold a key.
    try:
        parts = urlsplit(url.strip())
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or re.search(r"\s", url.strip()):
        raise ValueError("An upstream must be an http:// or https:// URL, such as https://api.anthropic.com.")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise ValueError(
            "An upstream URL cannot hold a login or a query: the proxy keeps no keys of its own."
        )
    return parts.geturl().rstrip("/")


def _vendor(target: str, headers: Mapping[str, str]) -> str:
    """The credential counts for more than the path, so that a key goes to the vendor that issued it."""
    authorization = headers.get("authorization", "")
    if "anthropic-version" in headers or "x-api-key" in headers or authorization.startswith("Bearer sk-ant-"):
        return "anthropic"
    if "x-goog-api-key" in headers or authorization.startswith("Bearer AIza") or _GEMINI_PATH.match(target):
        return "gemini"
    if _ANTHROPIC_PATH.match(target):
        return "anthropic"
    # `api-key` is Azure's header, and Azure has no one host.
    return "openai" if target.startswith("/v1/") and "api-key" not in headers else ""
