"""`warmfront proxy`"""

import gc
import secrets
from dataclasses import dataclass
from typing import Annotated
from urllib.parse import quote

from typer import Option, echo

from warmfront.cli import serving
from warmfront.cli.options import CallOptions, not_negative, positive, with_option_groups
from warmfront.proxy import DEFAULT_GRACE, DEFAULT_PORT, DEFAULT_TIMEOUT
from warmfront.proxy.guard import Access, is_loopback

_MEGABYTE = 1_000_000
_LOGS_KEPT = 10


@dataclass(frozen=True, kw_only=True)
class ServiceOptions:
    """What only a proxy that keeps running takes."""

    port: serving.Port = DEFAULT_PORT
    host: serving.Host = "127.0.0.1"
    allow_host: serving.AllowedHosts = None
    token: Annotated[
        str | None,
        Option(metavar="SECRET", help="Relay only calls that have this in the header x-warmfront-token."),
    ] = None
    report_token: Annotated[
        str | None,
        Option(
            metavar="SECRET",
            help="Show the report only at /report?token=SECRET.",
            show_default="a random one, where others can reach the port",
        ),
    ] = None
    log_size: Annotated[
        float, Option(callback=positive, metavar="MB", help="Start a new log file at this size.")
    ] = 64
    keep_logs: Annotated[
        int | None,
        Option(min=0, metavar="N", help="How many full log files stay.", show_default="10; all with --log"),
    ] = None
    memory: Annotated[
        int | None,
        Option(
            min=1, metavar="MB", help="How much it may remember.", show_default="64; 256 with --keep-alive"
        ),
    ] = None
    timeout: Annotated[
        float, Option(callback=positive, metavar="SECONDS", help="Give up on an upstream silent this long.")
    ] = DEFAULT_TIMEOUT
    grace: Annotated[
        float,
        Option(callback=not_negative, metavar="SECONDS", help="On stopping, wait this long for open calls."),
    ] = DEFAULT_GRACE

    def access(self) -> Access:
        if "" in (self.token, self.report_token):
            raise ValueError("A token cannot be empty.")
        is_shared = self.token is not None or not is_loopback(self.host)
        report_token = self.report_token or (secrets.token_urlsafe() if is_shared else None)
        return Access((self.host, *(self.allow_host or ())), self.token, report_token)


@with_option_groups
def command(service: ServiceOptions, calls: CallOptions) -> None:
    """Serve a proxy that makes the cache hit, for programs in any language."""
    import asyncio

    from warmfront.journal import default_log_path
    from warmfront.proxy.listener import allow_many_connections
    from warmfront.proxy.server import serve
    from warmfront.proxy.signals import serve_until_stopped
    from warmfront.proxy.upstreams import Upstreams, parse_upstreams

    serving.log_to_stderr()
    log = calls.log or default_log_path()
    keep_logs = _LOGS_KEPT if service.keep_logs is None and calls.log is None else service.keep_logs
    with serving.plain_errors():
        access = service.access()
        upstreams = Upstreams(parse_upstreams(calls.upstream or ()))
        interceptor = calls.open_interceptor(
            log=log,
            rotate_bytes=int(service.log_size * _MEGABYTE),
            keep_logs=keep_logs,
            # Pings are made from whole requests, which take far more room than fingerprints.
            memory=(service.memory or (256 if calls.keep_alive else 64)) * _MEGABYTE,
        )

    def announce(url: str) -> None:
        # A token that the user chose stays off the screen.
        token = "SECRET" if service.report_token else quote(access.report_token or "")
        rows = {f"to {name}": base for name, base in upstreams.bases.items()}
        rows["use"] = f"ANTHROPIC_BASE_URL={url} OPENAI_BASE_URL={url}/v1"
        rows["report"] = f"{url}/report?token={token}" if token else f"{url}/report"
        rows["log"] = str(log) if keep_logs is None else f"{log} (the last {keep_logs} full files stay)"
        echo("\n".join([f"warmfront proxy on {url}", *(f"  {name:<13} {rows[name]}" for name in rows)]))

    allow_many_connections()
    # Nothing loaded so far is ever garbage, so the collector need not visit it again.
    gc.freeze()
    server = serve(
        interceptor,
        upstreams,
        host=service.host,
        port=service.port,
        access=access,
        timeout=service.timeout,
        grace=service.grace,
    )
    with serving.plain_errors(f"listen on {service.host} port {service.port}"):
        asyncio.run(serve_until_stopped(server, announce))
