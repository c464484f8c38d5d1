"""`warmfront demo`: small applications through `wrap` and the fake provider, and then an audit."""

from random import Random
from typing import Annotated, NamedTuple

import httpx2
import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

from warmfront.audit import Report, audit
from warmfront.audit.reports.terminal import print_report
from warmfront.cli.demo_apps import APPLICATIONS, FAULTY, MODEL, START, Application, with_usual_markers
from warmfront.clients import wrap
from warmfront.rules import Rulebook
from warmfront.testing import FakeProvider

_URL = "http://127.0.0.1:9/v1/messages"  # never dialled: the fake provider's transport answers first
_HEADERS = {"x-api-key": "fake-key", "anthropic-version": "2023-06-01"}
_WIDTH = 100
_TIE = 0.02  # bills this close count as equal


class Bills(NamedTuple):
    uncached: float
    usual: float
    wrapped: float
    hit_rate: float  # when wrapped


def command(
    seed: Annotated[int, typer.Option(help="Gives the applications other texts and pauses.")] = 1,
) -> None:
    """Show what warmfront saves on a few small applications. Needs no key and no network."""
    console = Console(markup=False, highlight=False)
    console.width = min(console.width, _WIDTH) if console.is_terminal else _WIDTH
    rules = Rulebook()
    console.print(Text.assemble(("Simulated input bills", "bold"), f" on {MODEL}, from a fake provider"))
    console.print()
    _print_bills(console, [(app, compare(app, seed, rules)) for app in APPLICATIONS])
    console.print()
    console.print(Text.assemble(("warmfront audit", "bold"), f" of a {FAULTY.name} that no marker can help"))
    console.print()
    print_report(audit_faulty(seed, rules), console)


def drive(app: Application, seed: int, rules: Rulebook, wrapped: bool) -> FakeProvider:
    """A wrapped application sends no markers of its own. Otherwise it sends the usual ones."""
    provider = FakeProvider(now=START, rules=rules)
    with httpx2.Client(transport=provider.transport(), headers=_HEADERS, trust_env=False) as plain:
        client = (
            wrap(plain, stable=app.stable, trim=app.trim, clock=provider.clock, rules=rules, warn=False)
            if wrapped
            else plain
        )
        for time, body in sorted(app.traffic(Random(seed)), key=lambda request: request[0]):
            provider.advance(max(START + time - provider.clock(), 0))
            client.post(_URL, json=body if wrapped else with_usual_markers(body)).raise_for_status()
    return provider


def compare(app: Application, seed: int, rules: Rulebook) -> Bills:
    usual, ours = (drive(app, seed, rules, wrapped).bill() for wrapped in (False, True))
    if usual.uncached_usd is None or usual.input_usd is None or ours.input_usd is None:
        raise RuntimeError(f"the installed genai-prices has no price for {MODEL}")
    return Bills(usual.uncached_usd, usual.input_usd, ours.input_usd, ours.hit_rate)


def audit_faulty(seed: int, rules: Rulebook) -> Report:
    log = [
        {
            "time": call.time,
            "url": call.url,
            "route": FAULTY.name,
            "request": call.body,
            "response": call.response,
        }
        for call in drive(FAULTY, seed, rules, wrapped=False).calls
    ]
    return audit(log, rules=rules)


def _print_bills(console: Console, rows: list[tuple[Application, Bills]]) -> None:
    table = Table(box=None, pad_edge=False, header_style="dim")
    described = console.width >= _WIDTH
    for title in ("application", "")[: 1 + described]:
        table.add_column(title)
    for title in ("uncached", "usual markers", "warmfront", "hits", "vs usual"):
        table.add_column(title, justify="right", no_wrap=True)
    for app, bills in rows:
        table.add_row(
            *(app.name, Text(app.shape, "dim"))[: 1 + described],
            f"${bills.uncached:.3f}",
            f"${bills.usual:.3f}",
            Text(f"${bills.wrapped:.3f}", "bold"),
            f"{bills.hit_rate:.0%}",
            _verdict(bills),
        )
    console.print(table)
    console.print("usual markers: on the last tool, the system prompt and the last message", style="dim")
    console.print(
        "warmfront: wrap(client); the webhook adds stable=[scaffold], the coding agent trim=True", style="dim"
    )
    console.print("a trimmed agent may have to fetch something again; the demo's is not made to", style="dim")


def _verdict(bills: Bills) -> Text:
    change = bills.wrapped / bills.usual - 1
    return Text("tie") if abs(change) <= _TIE else Text(f"{change:+.0%}", "green" if change < 0 else "red")
