"""Who may reach a server. A browser would otherwise let any web page call one on this machine."""

import hmac
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from ipaddress import ip_address
from urllib.parse import urlsplit

TOKEN_HEADER = "x-warmfront-token"
_ADDED_IN_TRANSIT = ("forwarded", "via", "x-forwarded-", "x-real-ip")  # how such headers' names begin


@dataclass(frozen=True)
class Access:
    """The domain names by which the proxy may be reached, and the tokens that it asks for, if any."""

    hosts: Collection[str] = ()
    relay_token: str | None = field(default=None, repr=False)
    report_token: str | None = field(default=None, repr=False)


def admits(token: str | None, shown: str) -> bool:
    if token is None:
        return True
    return hmac.compare_digest(token.encode(errors="surrogateescape"), shown.encode(errors="surrogateescape"))


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return f".{host}".endswith(".localhost")


def is_forwarded(headers: Mapping[str, str]) -> bool:
    """Whether a request to a loopback port shows that it came through a server in front, or a tunnel."""
    if any(name.lower().startswith(_ADDED_IN_TRANSIT) for name in headers):
        return True
    return not is_loopback(_host_name(headers.get("Host", "localhost")))


def refusal(headers: Mapping[str, str], allowed_hosts: Collection[str] = ()) -> str | None:
    """Why a request must be refused, if it must. `headers` ignores the case of names."""
    host, origin = headers.get("Host", "localhost"), headers.get("Origin")
    # A page can point its own domain at this machine, and then counts as the same origin.
    if (domain := _domain(host)) is not None and domain not in allowed_hosts:
        return f"the host name {domain!r} is not allowed. Add it with --allow-host."
    foreign = origin is not None and origin.partition("://")[2] != host
    if foreign or headers.get("Sec-Fetch-Site") in ("cross-site", "same-site"):
        return "requests from web pages on other origins are not allowed."
    return None


@lru_cache(maxsize=64)
def _domain(host: str) -> str | None:
    """None for what no stranger can register: an address, a name without a dot, or *.localhost."""
    name = _host_name(host)
    try:
        ip_address(name)
    except ValueError:
        return name if "." in name and not name.endswith(".localhost") else None
    return None


def _host_name(host: str) -> str:
    """A Host header without its port."""
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return host
