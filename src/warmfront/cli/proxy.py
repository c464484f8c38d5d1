"""`warmfront proxy`"""

import secrets
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import BadParameter, CallbackParam, Option, echo

from warmfront.cli import serving
from warmfront.cli.options import CallOptions, not_blank, not_negative, positive, with_option_groups
from warmfront.proxy import DEFAULT_GRACE, DEFAULT_PORT, DEFAULT_TIMEOUT
from warmfront.proxy.guard import Access, is_loopback
from warmfront.proxy.upstreams import Upstreams, parse_upstreams

_MEGABYTE = 1_000_000
_LOGS_KEPT = 10


def _usable_token(param: CallbackParam, value: str | None) -> str | None:
    """A secret's file often ends in a newline, and no header can carry blanks at its ends."""
    if value is None:
        not_blank(param, value)
        return None
    token = value.strip()
    if not token or not token.isprintable():
        raise BadParameter("a token is one line of text, and cannot be empty.")
    return token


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
        Option(
            callback=_usable_token,
            metavar="SECRET",
            help="Relay only calls that have this in the header x-warmfront-token.",
        ),
    ] = None
    report_token: Annotated[
        str | None,
        Option(
            callback=_usable_token,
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
        # A domain name on loopback means that others come through a server in front.
        is_shared = self.token or self.allow_host or not is_loopback(self.host)
        report_token = self.report_token or (secrets.token_urlsafe() if is_shared else None)
        return Access((self.host, *(self.allow_host or ())), self.token, report_token)


@with_option_groups
def command(service: ServiceOptions, calls: CallOptions) -> None:
    """Serve a proxy that makes the cache hit, for programs in any language."""
    import asyncio

    from warmfront.cli.proxy_process import ProxySettings, prepare_process
    from warmfront.proxy.listener import on_port
    from warmfront.proxy.signals import serve_until_stopped

    prepare_process()
    with serving.plain_errors():
        access = service.access()
        upstreams = Upstreams(parse_upstreams(calls.upstream or ()))
        options = _interceptor_options(service, calls)
        settings = ProxySettings(options, upstreams, access, service.timeout, service.grace)
        if service.workers == 1:
            server = settings.one_process(on_port(service.host, service.port))
        else:
            server = settings.workers(service.workers, service.host, service.port)
    with serving.plain_errors(f"listen on {service.host} port {service.port}"):
        asyncio.run(serve_until_stopped(server, partial(_announce, service, calls, upstreams, access)))


def _log_path(calls: CallOptions) -> Path:
    from warmfront.journal import default_log_path

    return calls.log or default_log_path()


def _logs_kept(service: ServiceOptions, calls: CallOptions) -> int | None:
    """None keeps them all."""
    return _LOGS_KEPT if service.keep_logs is None and calls.log is None else service.keep_logs


def _interceptor_options(service: ServiceOptions, calls: CallOptions) -> dict[str, Any]:
    return calls.interceptor_options() | {
        "log": _log_path(calls),
        "rotate_bytes": int(service.log_size * _MEGABYTE),
        "keep_logs": _logs_kept(service, calls),
        # Pings are made from whole requests, which take far more room than fingerprints.
        "memory": (service.memory or (256 if calls.keep_alive else 64)) * _MEGABYTE,
        "request_memory": service.request_memory and service.request_memory * _MEGABYTE,
    }


def _announce(
    service: ServiceOptions, calls: CallOptions, upstreams: Upstreams, access: Access, url: str
) -> None:
    from warmfront.journal.files import keeps_lines

    # A token that the user chose stays off the screen.
    token = "SECRET" if service.report_token else access.report_token
    kept = _logs_kept(service, calls)
    rows = {f"to {name}": base for name, base in upstreams.bases.items()}
    rows["use"] = f"ANTHROPIC_BASE_URL={url} OPENAI_BASE_URL={url}/v1"
    if keeps_lines(_log_path(calls)):
        rows["report"] = f"{url}/report?token={token}" if token else f"{url}/report"
    rows["log"] = f"{_log_path(calls)}" + ("" if kept is None else f" (the last {kept} full files stay)")
    echo("\n".join([f"warmfront proxy on {url}", *(f"  {name:<13} {value}" for name, value in rows.items())]))
