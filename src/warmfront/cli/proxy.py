"""`warmfront proxy`"""

import gc
import os
import secrets
import sys
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option, echo

from warmfront.cli import serving
from warmfront.cli.options import CallOptions, not_negative, positive, with_option_groups
from warmfront.proxy import DEFAULT_GRACE, DEFAULT_PORT, DEFAULT_TIMEOUT
from warmfront.proxy.guard import Access, is_loopback
from warmfront.proxy.upstreams import Upstreams, parse_upstreams

if TYPE_CHECKING:
    from warmfront.runtime.interceptor import Interceptor

_MEGABYTE = 1_000_000
_LOGS_KEPT = 10
# With Python's default of 700, the garbage collector visits each open call's objects again and again.
_OBJECTS_BETWEEN_COLLECTIONS = 20_000


@dataclass(frozen=True, kw_only=True)
class ServiceOptions:
    """What only a proxy that keeps running takes."""

    port: serving.Port = DEFAULT_PORT
    host: serving.Host = "127.0.0.1"
    allow_host: serving.AllowedHosts = None
    workers: Annotated[
        int, Option(min=1, max=256, metavar="N", help="How many processes serve the port. One uses one core.")
    ] = 1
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
    request_memory: Annotated[
        int | None,
        Option(
            min=1,
            metavar="MB",
            help="How much open requests may hold. Past it, they go out unchanged.",
            show_default="256",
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

    from warmfront.proxy.listener import allow_many_connections, on_port
    from warmfront.proxy.server import serve
    from warmfront.proxy.signals import ignore_hangups, serve_until_stopped
    from warmfront.proxy.workers import inherited_channel, receiving, supervise

    serving.log_to_stderr()
    ignore_hangups()
    allow_many_connections()
    with serving.plain_errors():
        access = service.access()
        upstreams = Upstreams(parse_upstreams(calls.upstream or ()))
        interceptor = _open_interceptor(service, calls)
    # Nothing loaded so far is ever garbage, so the collector need not visit it again.
    gc.freeze()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)

    stop = asyncio.Event()
    proxy = partial(
        serve, interceptor, upstreams, access=access, timeout=service.timeout, grace=service.grace
    )
    if (channel := inherited_channel()) is not None:
        worker = proxy(entrance=partial(receiving, channel=channel, stop=stop))
        asyncio.run(serve_until_stopped(worker, lambda _: None, stop))
        return
    if service.workers == 1:
        server = proxy(entrance=on_port(service.host, service.port))
    else:
        interceptor.close()  # it has shown that the options work, and each worker opens its own
        this_command = [sys.executable, "-P", "-m", "warmfront", *sys.argv[1:]]
        shared = {"WARMFRONT_REPORT_TOKEN": access.report_token} if access.report_token else {}
        server = supervise(service.workers, this_command, os.environ | shared, service.host, service.port)
    with serving.plain_errors(f"listen on {service.host} port {service.port}"):
        asyncio.run(serve_until_stopped(server, partial(_announce, service, calls, upstreams, access)))


def _log_path(calls: CallOptions) -> Path:
    from warmfront.journal import default_log_path

    return calls.log or default_log_path()


def _logs_kept(service: ServiceOptions, calls: CallOptions) -> int | None:
    """None keeps them all."""
    return _LOGS_KEPT if service.keep_logs is None and calls.log is None else service.keep_logs


def _open_interceptor(service: ServiceOptions, calls: CallOptions) -> "Interceptor":
    from warmfront.journal.state import default_state_path

    if service.workers > 1 and os.name != "posix":
        raise ValueError("--workers needs Linux or macOS. Start several proxies with one --state instead.")
    if service.workers > 1 and calls.state is None:
        calls = replace(calls, state=str(default_state_path()))  # through which they share what they learn
    return calls.open_interceptor(
        log=_log_path(calls),
        rotate_bytes=int(service.log_size * _MEGABYTE),
        keep_logs=_logs_kept(service, calls),
        # Pings are made from whole requests, which take far more room than fingerprints.
        memory=(service.memory or (256 if calls.keep_alive else 64)) * _MEGABYTE,
        request_memory=service.request_memory and service.request_memory * _MEGABYTE,
    )


def _announce(
    service: ServiceOptions, calls: CallOptions, upstreams: Upstreams, access: Access, url: str
) -> None:
    # A token that the user chose stays off the screen.
    token = "SECRET" if service.report_token else access.report_token
    kept = _logs_kept(service, calls)
    rows = {f"to {name}": base for name, base in upstreams.bases.items()}
    rows["use"] = f"ANTHROPIC_BASE_URL={url} OPENAI_BASE_URL={url}/v1"
    rows["report"] = f"{url}/report?token={token}" if token else f"{url}/report"
    rows["log"] = f"{_log_path(calls)}" + ("" if kept is None else f" (the last {kept} full files stay)")
    echo("\n".join([f"warmfront proxy on {url}", *(f"  {name:<13} {value}" for name, value in rows.items())]))
