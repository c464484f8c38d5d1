"""Whose call it is. Only digests of the credential are kept."""

import re
from collections.abc import Mapping
from functools import lru_cache
from hashlib import blake2b
from itertools import pairwise
from urllib.parse import parse_qs, urlsplit

from msgspec import Struct

# The vendors' own, and those of gateways, as in `ocp-apim-subscription-key` and `cf-aig-authorization`.
CREDENTIAL_ENDINGS = ("authorization", "api-key", "subscription-key", "virtual-key")
# Any gateway may name a credential in its own way. Such a header is known by a word, or by its value's start.
_LOGIN_WORD = re.compile(
    r"auth(?!or(?!iz))|token(?!s)|(\b|_|api|app|access)key\b|secret|jwt|credential|login"
    r"|\bpass\b|pass(word|wd|phrase|code)"
)
_LOGIN_STARTS = ("Bearer ", "Basic ", "sk-", "eyJ")
# These change from call to call, or are the same for all callers.
_NO_LOGIN = re.compile(
    r"idempotency|nonce|signature|timestamp|-date$|trace|request-id|csrf|xsrf|^dpop$"
    r"|cache|routing|partition|^x-amz-|^x-warmfront-|^newrelic$"
)
# Keys look like this. So do ids, addresses and checksums, which are known by their names.
_OPAQUE_VALUE = re.compile(r"(?=\D*\d)[\w+/=.~-]{24,}")
_NAMES_NO_KEY = re.compile(
    r"id$|request|correlation|span|session|conversation|thread|turn|affinity|baggage|^(b3|sw8|cf-ray)"
    r"|host|forwarded|^content-|digest|sha\d|hash|checksum|-beta$|^x-(envoy|datadog|stainless|vercel)-"
)
_SESSION_COOKIE = re.compile(r"session|sid\b", re.IGNORECASE)
# A CDN or a load balancer sets these, and an SDK sends them back. They come and go within one conversation.
_NETWORK_COOKIE = re.compile(
    r"_*cf|aws[ae]lb|gclb|bigip|incap_|visid_|ingress|route$|.*affinity", re.IGNORECASE
)
# One key can reach several accounts, each with a cache of its own.
_ACCOUNT_HEADERS = ("openai-organization", "openai-project", "anthropic-workspace-id", "chatgpt-account-id")
_SIGNATURE = re.compile(r"AWS4-\S+ Credential=([^/]+)")
_SUBSCRIPTION_HOSTS = ("chatgpt.com", "githubcopilot.com", "cloudcode-pa.googleapis.com")
# In a URL's path, a name follows these. It may look like a key, but the model and its prices depend on it.
_BEFORE_A_NAME = ("model", "models", "deployments", "projects", "locations")
_GUESSABLE = 24  # a shorter credential is a placeholder, such as "EMPTY" for a local server


class Identity(Struct, frozen=True, gc=False):
    scope: str  # one credential at one host
    secret: bytes  # keys the log's fingerprints; empty where the credential could be guessed
    subscription: bool  # a consumer login, whose terms allow no requests of ours
    signed: bool  # the body is covered by a signature


def credentials(url: str, headers: Mapping[str, str]) -> list[str]:
    """Every key that a request shows, in its URL or in `headers`, which has lower-case names."""
    address, _, query = url.partition("?")
    shown = [headers[name].removeprefix("Bearer ") for name in _credential_names(tuple(headers))]
    if "@" in address:
        shown.append(urlsplit(address).netloc.rpartition("@")[0])
    if "key=" in query:
        shown += parse_qs(query).get("key", ())
    return [key for key in shown if key]


@lru_cache(maxsize=64)
def _credential_names(names: tuple[str, ...]) -> list[str]:
    return sorted({name for name in names if name.endswith(CREDENTIAL_ENDINGS)})


def _other_logins(headers: Mapping[str, str], has_key: bool) -> list[str]:
    """What else may tell callers apart. Beside a real key, only what is plainly a login counts."""
    logins = [
        f"{name}: {headers[name]}"
        for name, is_login in _other_names(tuple(headers)).items()
        if is_login
        or headers[name].startswith(_LOGIN_STARTS)
        or (not has_key and _may_be_key(name, headers[name]))
    ]
    for cookie in sorted(map(str.strip, headers["cookie"].split(";"))) if "cookie" in headers else ():
        name = cookie.partition("=")[0]
        is_named_login = _LOGIN_WORD.search(name.lower()) or _SESSION_COOKIE.search(name)
        if not _NETWORK_COOKIE.match(name) and (is_named_login or not has_key):
            logins.append(cookie)
    return logins


def _may_be_key(name: str, value: str) -> bool:
    return _OPAQUE_VALUE.fullmatch(value) is not None and _NAMES_NO_KEY.search(name) is None


@lru_cache(maxsize=64)
def _other_names(names: tuple[str, ...]) -> dict[str, bool]:
    """The headers that could hold a credential under an unknown name, and whether that name says so."""
    unknown = [name for name in names if not (name.endswith(CREDENTIAL_ENDINGS) or _NO_LOGIN.search(name))]
    return {name: _LOGIN_WORD.search(name) is not None for name in sorted(unknown)}


def is_signed(headers: Mapping[str, str]) -> bool:
    return _SIGNATURE.match(headers.get("authorization", "")) is not None


@lru_cache(maxsize=256)
def _split(url: str) -> tuple[str, str]:
    parts = urlsplit(url)
    host = parts.netloc.rpartition("@")[2]
    return host, f"{parts.scheme}://{host}{parts.path}" if host else parts.path


def public_url(url: str) -> str:
    """The URL without its query and its user, either of which may hold a key."""
    return _split(url.partition("?")[0])[1]


@lru_cache(maxsize=256)
def without_path_keys(url: str) -> str:
    """A public URL as it may be logged. Some gateways take their key as a part of the path."""
    path = urlsplit(url).path
    parts = [
        "redacted" if _OPAQUE_VALUE.fullmatch(part) and before not in _BEFORE_A_NAME else part
        for before, part in pairwise(["", *path.split("/")])
    ]
    return url.removesuffix(path) + "/".join(parts)


def identify(
    url: str, headers: Mapping[str, str], credential: str | None = None, scope: str = ""
) -> Identity:
    """`headers` has lower-case names. `credential` stands in for them; `scope` names the account outright."""
    host = _split(url.partition("?")[0])[0]
    signature = _SIGNATURE.match(headers.get("authorization", ""))
    shown = "\0".join(credentials(url, headers))
    # A signature changes with every request, and the key id in it is no secret.
    given = scope or credential or (signature[1] if signature else shown)
    logins = [] if scope else _other_logins(headers, has_key=len(given) >= _GUESSABLE)
    account = "\0".join([host, *filter(None, map(headers.get, _ACCOUNT_HEADERS)), given, *logins])
    digest = blake2b(account.encode(errors="replace"), digest_size=40).digest()
    return Identity(
        scope=digest[:8].hex(),
        secret=digest[8:] if len(given) >= _GUESSABLE and not scope else b"",
        subscription=_is_subscription(host, headers, shown),
        signed=_may_sign_body(headers),
    )


def _may_sign_body(headers: Mapping[str, str]) -> bool:
    """AWS, Oracle and others put a signature in Authorization. RFC 9421 gives it a header of its own."""
    return (
        is_signed(headers)
        or "signature=" in headers.get("authorization", "").lower()
        or "signature" in headers
        or "x-signature" in headers
    )


def _is_subscription(host: str, headers: Mapping[str, str], keys: str) -> bool:
    return (
        "sk-ant-oat" in keys
        or "oauth-" in headers.get("anthropic-beta", "")
        or "chatgpt-account-id" in headers
        or host.endswith(_SUBSCRIPTION_HOSTS)
    )
