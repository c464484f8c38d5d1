"""`warmfront proxy`"""

import gc
from pathlib import Path
from typing import Annotated

from typer import Option, echo

from warmfront.cli import serving
from warmfront.proxy import DEFAULT_GRACE, DEFAULT_PORT, DEFAULT_TIMEOUT


def command(
    upstream: serving.UpstreamOptions = None,
    port: serving.Port = DEFAULT_PORT,
    host: serving.Host = "127.0.0.1",
    allow_host: serving.AllowedHosts = None,
    provider: serving.Provider = None,
    log: Annotated[
        Path | None, Option(metavar="FILE", help="Where to log.", show_default="a file in the data folder")
    ] = None,
    log_size: Annotated[
        float, Option(callback=serving.positive, metavar="MB", help="Start a new log file at this size.")
    ] = 64,
    keep_logs: Annotated[
        int | None,
        Option(min=0, metavar="N", help="How many full log files stay.", show_default="10; all with --log"),
    ] = None,
    record: serving.Record = False,
    state: serving.State = None,
    memory: Annotated[
        int | None,
        Option(
            min=1,
            metavar="MB",
            help="How much the engine may remember.",
            show_default="64; 256 with --keep-alive",
        ),
    ] = None,
    timeout: Annotated[
        float,
        Option(callback=serving.positive, metavar="SECONDS", help="Give up on an upstream silent this long."),
    ] = DEFAULT_TIMEOUT,
    grace: Annotated[
        float,
        Option(
            callback=serving.not_negative,
            metavar="SECONDS",
            help="On stopping, wait this long for open calls.",
        ),
    ] = DEFAULT_GRACE,
    observe_only: serving.ObserveOnly = False,
    repair: serving.Repair = False,
    keep_alive: serving.KeepAlive = False,
    override: serving.Override = False,
    stable: serving.Stable = None,
    fan_out: serving.FanOut = True,
) -> None:
    """Serve a local proxy that makes the cache hit, for programs in any language."""
    import asyncio

    from warmfront.journal import default_log_path
    from warmfront.proxy.listener import allow_many_connections
    from warmfront.proxy.server import serve
    from warmfront.proxy.signals import serve_until_stopped
    from warmfront.proxy.upstreams import Upstreams, parse_upstreams

    with serving.plain_errors():
        upstreams = Upstreams(parse_upstreams(upstream or ()))
        interceptor = serving.open_interceptor(
            log=log or default_log_path(),
            rotate_bytes=int(log_size * 1e6),
            keep_logs=10 if keep_logs is None and log is None else keep_logs,
            # Pings are made from whole requests, which take far more room than fingerprints.
            memory=(memory or (256 if keep_alive else 64)) * 1_000_000,
            record=record,
            state=state,
            provider=provider,
            observe_only=observe_only,
            repair=repair,
            keep_alive=keep_alive,
            override=override,
            stable=stable,
            fan_out=fan_out,
        )

    def announce(url: str) -> None:
        rows = [
            *((f"to {name}", base) for name, base in upstreams.bases.items()),
            ("use", f"ANTHROPIC_BASE_URL={url} OPENAI_BASE_URL={url}/v1"),
            ("report", f"{url}/report"),
            ("log", log or default_log_path()),
        ]
        echo("\n".join([f"warmfront proxy on {url}", *(f"  {name:<13} {value}" for name, value in rows)]))

    allow_many_connections()
    # Nothing loaded so far is ever garbage, so the collector need not visit it again.
    gc.freeze()
    server = serve(
        interceptor,
        upstreams,
        host=host,
        port=port,
        allowed_hosts=allow_host or (),
        timeout=timeout,
        grace=grace,
    )
    with serving.plain_errors(f"listen on {host} port {port}"):
        asyncio.run(serve_until_stopped(server, announce))
