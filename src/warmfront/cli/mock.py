"""`warmfront mock`"""

import time
from typing import Annotated

from typer import Option, echo

from warmfront.cli import serving
from warmfront.cli.options import not_negative

_HISTORY = 1000


def command(
    port: serving.Port = 8485,
    host: serving.Host = "127.0.0.1",
    allow_host: serving.AllowedHosts = None,
    provider: Annotated[
        str | None, Option(metavar="NAME", help="Whose caching rules it follows, if not the API's vendor's.")
    ] = None,
    reply: Annotated[str, Option(metavar="TEXT", help="The answer where none is scripted.")] = "OK.",
    latency: Annotated[
        float, Option(callback=not_negative, metavar="SECONDS", help="The time until a reply starts.")
    ] = 0.0,
    duration: Annotated[
        float,
        Option(callback=not_negative, metavar="SECONDS", help="The time from a reply's start to its end."),
    ] = 0.0,
    frozen: Annotated[bool, Option("--frozen", help="Stop the clock: only /_mock/advance moves it.")] = False,
) -> None:
    """Serve a fake provider with a simulated prompt cache, for tests in any language."""
    import asyncio

    from warmfront.proxy.listener import listening
    from warmfront.proxy.signals import serve_until_stopped
    from warmfront.testing.provider import FakeProvider
    from warmfront.testing.server import MockServer

    serving.log_to_stderr()
    with serving.plain_errors():
        fake = FakeProvider(
            now=time.time() if frozen else None,
            latency=latency,
            duration=duration,
            reply=reply,
            provider=provider,
            history=_HISTORY,
        )

    def announce(url: str) -> None:
        echo(
            f"warmfront mock on {url}\n"
            f"  export ANTHROPIC_BASE_URL={url} ANTHROPIC_API_KEY=dummy\n"
            f"  export OPENAI_BASE_URL={url}/v1 OPENAI_API_KEY=dummy\n"
            f"Its simulated bill is at {url}/_mock/bill"
        )

    server = listening(MockServer(fake, {host, *(allow_host or ())}).handle, host, port, grace=1)
    with serving.plain_errors(f"listen on {host} port {port}"):
        asyncio.run(serve_until_stopped(server, announce))
