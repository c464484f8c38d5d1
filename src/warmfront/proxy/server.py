"""The proxy: its own pages, and the way to the relay for everything else."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from warmfront.journal.files import keeps_lines
from warmfront.proxy import DEFAULT_GRACE, DEFAULT_TIMEOUT
from warmfront.proxy.codex import declines_websocket
from warmfront.proxy.forwarder import Forwarder
from warmfront.proxy.guard import TOKEN_HEADER, Access, admits, is_forwarded, refusal
from warmfront.proxy.headers import own_error, send_header_bytes_exactly
from warmfront.proxy.listener import Entrance, on_port
from warmfront.proxy.metrics import Metrics
from warmfront.proxy.relay import Relay
from warmfront.proxy.report import LiveReport
from warmfront.proxy.upstreams import NoUpstream, Upstreams
from warmfront.runtime.interceptor import Interceptor

_PRIVATE = {
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


@asynccontextmanager
async def serve(
    interceptor: Interceptor,
    upstreams: Upstreams,
    *,
    entrance: Entrance | None = None,
    access: Access | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    grace: float = DEFAULT_GRACE,
) -> AsyncIterator[str]:
    """Gives the proxy's URL: without `entrance`, a free port on loopback.

    On leaving, open calls get `grace` seconds, and the interceptor is closed.
    """
    send_header_bytes_exactly()
    forwarder = Forwarder(timeout)
    try:
        proxy = _Proxy(interceptor, upstreams, forwarder, access or Access())
        async with (entrance or on_port("127.0.0.1", 0))(proxy.handle, grace) as url:
            yield url
    finally:
        interceptor.close()
        await forwarder.close()


class _Proxy:
    def __init__(
        self, interceptor: Interceptor, upstreams: Upstreams, forwarder: Forwarder, access: Access
    ) -> None:
        self._upstreams = upstreams
        # A request that is signed for an upstream has to name that host.
        self._hosts = {host.lower() for host in (*access.hosts, *upstreams.hosts.values())}
        self._access = access
        self._metrics = Metrics(interceptor)
        interceptor.recorders.append(self._metrics.completed)
        self._relay = Relay(interceptor, upstreams, forwarder, self._metrics)
        journal = interceptor.journal
        self._live_report = LiveReport(journal.path) if journal and keeps_lines(journal.path) else None
        self._pages = {"/health": self._health, "/metrics": self._scrape, "/report": self._report}

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        if reason := refusal(request.headers, self._hosts):
            return self._refuse(403, reason)
        if request.method in ("GET", "HEAD") and (page := self._pages.get(request.path)):
            response = await page(request)
            response.headers.update(_PRIVATE)
            return response
        if not admits(self._access.relay_token, request.headers.get(TOKEN_HEADER, "")):
            return self._refuse(401, f"this proxy needs its token in the header {TOKEN_HEADER}.")
        try:
            to = self._upstreams.locate(request.raw_path, request.headers)
        except NoUpstream as error:
            return self._refuse(error.status, str(error))
        if "Upgrade" in request.headers and declines_websocket(to.url, request.headers):
            return own_error(426, "call this API over HTTP, where the proxy can meter it.")
        with self._metrics.open_requests.track_inprogress():
            return await self._relay.handle(request, to)

    def _refuse(self, status: int, reason: str) -> web.Response:
        self._metrics.refused(status)
        return own_error(status, reason)

    async def _health(self, request: web.BaseRequest) -> web.Response:
        """Healthy as long as it relays: a load balancer should not drop it for a full disk."""
        return web.json_response({"status": "ok", **await asyncio.to_thread(self._metrics.health)})

    async def _scrape(self, request: web.BaseRequest) -> web.Response:
        content_type = "text/plain; version=0.0.4; charset=utf-8"
        return web.Response(
            body=await asyncio.to_thread(self._metrics.render), headers={"Content-Type": content_type}
        )

    async def _report(self, request: web.BaseRequest) -> web.Response:
        if self._access.report_token is None and is_forwarded(request.headers):
            return own_error(401, "to show the report beyond its machine, give the proxy a --report-token.")
        shown = request.query.get("token") or request.headers.get("Authorization", "").removeprefix("Bearer ")
        if not admits(self._access.report_token, shown):
            return own_error(
                401, "the report needs its token. Use the link that the proxy printed at its start."
            )
        if self._live_report is None:
            return own_error(
                404, "there is no report, since the log is not a file. Run `warmfront audit` on a copy of it."
            )
        return web.Response(body=await self._live_report.page(), content_type="text/html", charset="utf-8")
