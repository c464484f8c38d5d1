"""The proxy's connections to its upstreams."""

from collections.abc import AsyncIterable, Mapping
from functools import lru_cache
from urllib.request import getproxies, proxy_bypass

import aiohttp
from aiohttp import web
from yarl import URL

from warmfront.proxy.headers import own_error
from warmfront.proxy.listener import MAX_HEADER_BYTES

UPSTREAM_ERRORS = (aiohttp.ClientError, TimeoutError, OSError)
_CONNECT_SECONDS = 30

Content = bytes | AsyncIterable[bytes] | None


class Forwarder:
    """Adds no header, cookie or login of its own, follows no redirect and decodes nothing."""

    def __init__(self, timeout: float) -> None:
        self._connector = aiohttp.TCPConnector(limit=0)
        self._timeout = aiohttp.ClientTimeout(sock_connect=min(_CONNECT_SECONDS, timeout), sock_read=timeout)
        self._session = self.session()

    def session(self, *middlewares: aiohttp.ClientMiddlewareType) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            connector=self._connector,
            connector_owner=False,
            timeout=self._timeout,
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
            max_line_size=MAX_HEADER_BYTES,
            max_field_size=MAX_HEADER_BYTES,
            middlewares=middlewares,
        )

    async def send(
        self, method: str, url: str, headers: Mapping[str, str], content: Content
    ) -> aiohttp.ClientResponse:
        """Returns at the response's headers. A signature may cover the URL, so it is not normalised."""
        target = URL(url, encoded=True)
        data = _Fleeting(content) if isinstance(content, bytes) else content
        return await self._session.request(
            method, target, headers=headers, data=data, allow_redirects=False, proxy=outbound_proxy(target)
        )

    async def close(self) -> None:
        await self._session.close()
        await self._connector.close()


class _Fleeting(aiohttp.Payload):
    """A body that is let go once it is written. aiohttp would keep it for as long as the reply streams."""

    _autoclose = True

    def __init__(self, content: bytes) -> None:
        super().__init__(content, content_type="application/json")
        self._size = len(content)

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        return bytes(self._value).decode(encoding, errors)

    async def write(self, writer: aiohttp.abc.AbstractStreamWriter) -> None:
        content, self._value = self._value, b""
        await writer.write(content)


def outbound_proxy(url: URL) -> str | None:
    """What HTTPS_PROXY and NO_PROXY say. aiohttp's own support would also send logins from ~/.netrc."""
    return _outbound_proxy(url.scheme, url.host or "")


@lru_cache(maxsize=64)
def _outbound_proxy(scheme: str, host: str) -> str | None:
    if host in ("localhost", "127.0.0.1", "::1") or proxy_bypass(host):
        return None
    return getproxies().get(scheme)


def unreachable(upstream: str, error: BaseException) -> web.Response:
    # Only the kinds of error whose text cannot hold the URL, and with it a key, are quoted.
    if isinstance(error, TimeoutError):
        return own_error(504, f"the upstream {upstream!r} did not answer in time.")
    cause = error if isinstance(error, aiohttp.ClientConnectorError) else type(error).__name__
    return own_error(502, f"the connection to the upstream {upstream!r} failed: {cause}")
