"""Decides where a request goes. Nothing in a request can name a host that was not configured."""

import hmac
import re
import secrets
from collections.abc import Iterable, Mapping
from typing import NamedTuple
from urllib.parse import SplitResult, unquote, urljoin, urlsplit

from warmfront.proxy.keys import Issuer, issuers_of_keys

VENDORS = {
    "anthropic": "https://api.anthropic.com",
    "openai": "https://api.openai.com",
    "gemini": "https://generativelanguage.googleapis.com",
}
MOUNT = "/_to/"
DEFAULT = "default"

_CHATGPT = "https://chatgpt.com/backend-api/codex"
_VENDOR_BY_HOST = {urlsplit(base).hostname: name for name, base in VENDORS.items()}
_NAMED = re.compile(r"([a-z][a-z0-9_-]*)=(.*)", re.DOTALL)
_MOUNTED = re.compile(re.escape(MOUNT) + r"([^/?~]*)(?:~([0-9a-f]{32}))?([/?].*|)\Z", re.DOTALL)
_ANTHROPIC_PATH = re.compile(r"/v1/messages\b")
_ANTHROPIC_PATH_WITHOUT_VERSION = re.compile(r"/(messages|files|models|skills)\b")
_GEMINI_PATH = re.compile(r"(/upload)?/v1(alpha|beta)/|/v1/models/[^/?:]+:\w+(Content|Tokens)|/v1/.*[?&]key=")


class NoUpstream(LookupError):
    """The request belongs to none of the configured upstreams."""

    status = 404


class WrongKey(NoUpstream):
    """The request would bring a key, or a prompt, to a vendor that it was not meant for."""

    status = 403


class UpstreamUrl(NamedTuple):
    upstream: str
    url: str


class Upstreams:
    """Base URLs by name. One named "default" takes whatever no other is named for."""

    def __init__(self, named: Mapping[str, str] | None = None) -> None:
        self._given = {name: base_url(url) for name, url in (named or {}).items()}
        self.bases = self._given if DEFAULT in self._given else VENDORS | self._given
        self.hosts = {name: urlsplit(base).hostname or "" for name, base in self.bases.items()}
        self._signing_key = secrets.token_bytes()

    def locate(self, target: str, headers: Mapping[str, str]) -> UpstreamUrl:
        """`target` is a path with its query. Header names are looked up in lower case."""
        if not target.startswith("/"):
            raise NoUpstream("this is a reverse proxy: give it to the SDK as a base URL, not as HTTP_PROXY.")
        issuers = issuers_of_keys(target, headers)
        signature = None
        if mounted := _MOUNTED.match(target):
            name, signature, target = mounted.groups()
            if name not in self.bases:
                raise NoUpstream(f"no upstream is named {name!r}. There are: {', '.join(self.bases)}.")
        else:
            name = self._choose(target, headers, issuers)
        self._refuse_foreign_keys(name, issuers)
        if name not in self._given and not self._is_chatgpt_login(name, headers):
            _require_known_key(name, issuers, headers)
        if signature:
            return UpstreamUrl(name, self._signed_url(name, signature, target, headers))
        return UpstreamUrl(name, self._url(name, target, headers))

    def location(self, asked: UpstreamUrl, location: str, headers: Mapping[str, str]) -> str:
        """An upstream's Location header, as the caller has to see it. `headers` are the request's.

        A place on the same host becomes a path on the proxy that names the upstream. Else the caller would
        take a path to another upstream, or leave the proxy and drop its key on the way.
        """
        name = asked.upstream
        try:
            whole = urljoin(asked.url, location)
            place = urlsplit(whole)
            origin = _same_origin(place, self._origins(name, headers))
        except ValueError:
            return location
        if origin is None:
            return whole
        # A caller would resolve a ".." against the mount.
        path = urlsplit(urljoin(origin, f"/.{place.path}")).path
        query = f"?{place.query}" if place.query else ""
        below = path.removeprefix(urlsplit(self._base(name, headers)).path) + query
        if below.startswith("/") and self._url(name, below, headers) == origin + path + query:
            return f"{MOUNT}{name}{below}"
        # The base URL does not lead there. The signature opens that one path, and not the whole host.
        return f"{MOUNT}{name}~{self._signature(origin + path)}{path}{query}"

    def _signed_url(self, name: str, signature: str, target: str, headers: Mapping[str, str]) -> str:
        for origin in self._origins(name, headers):
            if hmac.compare_digest(signature, self._signature(origin + target.partition("?")[0])):
                return origin + target
        raise NoUpstream("this path is not from a redirect that this proxy has relayed since its start.")

    def _signature(self, url: str) -> str:
        # Callers differ in which characters they escape.
        plain = unquote(url).encode(errors="surrogateescape")
        return hmac.new(self._signing_key, plain, "sha256").hexdigest()[:32]

    def _origins(self, name: str, headers: Mapping[str, str]) -> list[str]:
        """Where a redirect keeps its key, as in the SDKs: on the same origin, or on its upgrade to TLS."""
        base = urlsplit(self._base(name, headers))
        upgraded = [f"https://{base.netloc}"] if base.scheme == "http" and base.port is None else []
        return [f"{base.scheme}://{base.netloc}", *upgraded]

    def _choose(self, target: str, headers: Mapping[str, str], issuers: list[Issuer | None]) -> str:
        """The key counts for more than the path, so that it goes to whoever issued it."""
        issuer = next(filter(None, issuers), None)
        if issuer is None:
            wanted = [_vendor_by_shape(target, headers)]
        else:
            wanted = [issuer.name, *(name for name in self.bases if self._belongs_to(name, issuer))]
        for name in (*wanted, DEFAULT):
            if name in self.bases:
                return name
        if issuer is not None:
            raise WrongKey(
                f"this request has a key of {issuer.name}, which is not an upstream, so it was not sent. "
                f"Start the proxy with --upstream {issuer.name}=URL."
            )
        raise NoUpstream(
            "cannot tell which vendor this request is for. Start the proxy with --upstream URL, or "
            f"put {MOUNT}NAME before the path, where NAME is one of: {', '.join(self.bases)}."
        )

    def _belongs_to(self, name: str, issuer: Issuer) -> bool:
        return f".{self.hosts[name]}".endswith(f".{issuer.domain}")

    def _vendor_of(self, name: str) -> str | None:
        """The vendor that an upstream is, or is named after and so stands for."""
        return _VENDOR_BY_HOST.get(self.hosts[name], name if name in VENDORS else None)

    def _refuse_foreign_keys(self, name: str, issuers: list[Issuer | None]) -> None:
        vendor = self._vendor_of(name)
        for issuer in filter(None, issuers):
            if vendor not in (None, issuer.name) and not self._belongs_to(name, issuer):
                raise WrongKey(
                    f"this request has a key of {issuer.name}, so it was not sent to {vendor}. "
                    "Say where it belongs with --upstream URL."
                )

    def _is_chatgpt_login(self, name: str, headers: Mapping[str, str]) -> bool:
        """Codex on a ChatGPT login would have called another host, had it been given no base URL."""
        return name == "openai" and name not in self._given and "chatgpt-account-id" in headers

    def _base(self, name: str, headers: Mapping[str, str]) -> str:
        return _CHATGPT if self._is_chatgpt_login(name, headers) else self.bases[name]

    def _url(self, name: str, target: str, headers: Mapping[str, str]) -> str:
        if self._is_chatgpt_login(name, headers):
            return _CHATGPT + target.removeprefix("/v1")
        base = self.bases[name]
        # The Vercel AI SDK takes "/v1" to be part of Anthropic's base URL, and Anthropic's own SDK does not.
        if "anthropic-version" in headers and _ANTHROPIC_PATH_WITHOUT_VERSION.match(target):
            is_anthropic = name == DEFAULT or self._vendor_of(name) == "anthropic"
            if is_anthropic and not urlsplit(base).path:
                return f"{base}/v1{target}"
        # OpenAI-style base URLs end in /v1, so it is often given on both sides.
        return (base.removesuffix("/v1") if target.startswith("/v1/") else base) + target


def _same_origin(url: SplitResult, origins: list[str]) -> str | None:
    return next((origin for origin in origins if _endpoint(urlsplit(origin)) == _endpoint(url)), None)


def _endpoint(url: SplitResult) -> tuple[str, str | None, int]:
    """The scheme, the host and the port, however they are spelled."""
    scheme = {"ws": "http", "wss": "https"}.get(url.scheme, url.scheme)
    return scheme, url.hostname, url.port or (443 if scheme == "https" else 80)


def _require_known_key(vendor: str, issuers: list[Issuer | None], headers: Mapping[str, str]) -> None:
    """Nobody chose a built-in address, so only the key can show that a request is meant for it."""
    has_body = headers.get("content-length", "0") != "0" or "transfer-encoding" in headers
    if None in issuers or (has_body and not issuers):
        problem = f"a key that is not of the form that {vendor} issues" if issuers else "no key"
        raise WrongKey(
            f"this request has {problem}, so it was not sent. Say where it belongs with --upstream URL. "
            f"If it is meant for {vendor}, use --upstream {vendor}={VENDORS[vendor]}."
        )


def _vendor_by_shape(target: str, headers: Mapping[str, str]) -> str:
    if "anthropic-version" in headers or "x-api-key" in headers:
        return "anthropic"
    if "x-goog-api-key" in headers or _GEMINI_PATH.match(target):
        return "gemini"
    if _ANTHROPIC_PATH.match(target):
        return "anthropic"
    # `api-key` is Azure's header, and Azure has no one host.
    return "openai" if target.startswith("/v1/") and "api-key" not in headers else ""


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
