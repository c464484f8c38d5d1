"""Keeps web pages away from a local server, which a browser would otherwise let any site call."""

from collections.abc import Collection, Mapping
from functools import lru_cache
from ipaddress import ip_address
from urllib.parse import urlsplit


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
    try:
        name = urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return host
    try:
        ip_address(name)
    except ValueError:
        return name if "." in name and not name.endswith(".localhost") else None
    return None
