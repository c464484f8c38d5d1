"""`warmfront cost`: what a prefix costs with no cache, each lifetime and keep-alive."""

import math
import re
from typing import Annotated, Any

import msgspec
import typer
from rich.console import Console
from rich.table import Table

from warmfront.prompt.forecast import CachingOption, multiples, options
from warmfront.prompt.target import find_target
from warmfront.rules import Prices, Rulebook, Rules, break_even, break_even_reuses

_MONTH = 30 * 86_400
_LARGEST_PREFIX, _LARGEST_COUNT = 100_000_000, 1e12
_COUNT = re.compile(r"(\d{1,3}(?:[,_]\d{3})+|\d+)?(\.\d+)?\s*([km]?)", re.IGNORECASE)
_SECONDS = {
    **dict.fromkeys(("s", "sec", "second"), 1),
    **dict.fromkeys(("m", "min", "minute"), 60),
    **dict.fromkeys(("h", "hr", "hour"), 3_600),
    **dict.fromkeys(("d", "day"), 86_400),
    "week": 604_800,
    "month": _MONTH,
}
# Within this share of the least cost, the simpler option counts as the cheapest.
_TIE = 1.005
_SLACK = 0.95  # of a lifetime: a longer gap leaves no room for a late request


def command(
    model: Annotated[str, typer.Argument(help="The model's name, such as claude-sonnet-5-5.")],
    prefix: Annotated[str, typer.Option(help="Tokens that the requests share: 20000 or 20k.")],
    rate: Annotated[str, typer.Option(help="Requests that use them: 6/h, 2/min, 500/day or 1/10min.")],
    regular: Annotated[
        bool, typer.Option("--regular", help="They come on a schedule, not at random.")
    ] = False,
    provider: Annotated[str | None, typer.Option(help="The host, if it is not the model's vendor.")] = None,
    format: Annotated[
        str | None, typer.Option(help="The API format, if it is not the model's usual one.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")] = False,
) -> None:
    """Compare what a prefix costs with no cache, each lifetime and keep-alive."""
    try:
        figures = estimate(model, _tokens(prefix), _gap(rate), regular, provider, format)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
    if as_json:
        print(msgspec.json.format(msgspec.json.encode(figures)).decode())
    else:
        _show(figures)


def estimate(
    model: str, tokens: int, gap: float, regular: bool, provider: str | None, format: str | None
) -> dict[str, Any]:
    book = Rulebook.from_environment()
    rules = find_target(book, model, format, "", provider).rules
    if format is None and rules.style == "breakpoints":
        rules = find_target(book, model, "responses", "", provider).rules  # Chat lacks the long lifetime
    prices = book.prices(rules, tokens)
    prices = prices if prices and prices.input else None
    monthly = _MONTH / gap
    found = options(rules, prices, tokens, gap, regular)
    least = min(option.share for option in found)
    notes = _notes(rules, prices, tokens, found)
    if regular and _leaves_no_slack(rules, gap):
        notes.append("The schedule leaves almost no slack in a lifetime: a late request misses.")
    if tokens > (book.context_window(rules) or math.inf):
        notes.append("The prefix is larger than the model's window.")
    return {
        "version": 1,
        "model": model,
        "provider": rules.provider,
        "prefix_tokens": tokens,
        "requests_per_month": monthly,
        "arrivals": "regular" if regular else "random",
        "input_usd_per_million": prices and prices.input * 1e6,
        "options": [
            {
                "name": option.name,
                "hit_rate": option.hit_rate,
                "pings_per_month": option.pings * monthly,
                "share_of_uncached": option.share,
                "usd_per_month": prices and option.share * tokens * prices.input * monthly,
            }
            for option in found
        ],
        "cheapest": next(option.name for option in found if option.share <= least * _TIE),
        "break_even": _break_even(rules, prices),
        "notes": notes,
    }


def _break_even(rules: Rules, prices: Prices | None) -> dict[str, dict[str, float]]:
    found = {}
    for lifetime in rules.lifetimes if rules.style != "none" else ():
        write, read = multiples(rules, prices, lifetime)
        if read < 1:
            uses, reuses = break_even(write, read), break_even_reuses(write, read)
            found[lifetime.name] = {"write": write, "read": read, "uses": uses, "reuses": reuses}
    return found


def _leaves_no_slack(rules: Rules, gap: float) -> bool:
    return rules.style != "none" and any(
        _SLACK * life.seconds < gap <= life.seconds for life in rules.lifetimes
    )


def _notes(rules: Rules, prices: Prices | None, tokens: int, found: list[CachingOption]) -> list[str]:
    caches, notes = rules.style != "none", []
    if not caches:
        notes.append("This model caches nothing here.")
    elif tokens < rules.minimum:
        notes.append(f"Nothing under {rules.minimum:,} tokens is cached.")
    if not rules.known:
        notes.append("This model is not known, so these are cautious rules. WARMFRONT_RULES can add it.")
    if any(option.pings for option in found):
        notes.append("Keep-alive here never stops. warmfront's stops where a return has become unlikely.")
    if prices is None:
        notes.append("Its price is not known.")
    if caches and rules.best_effort:
        minutes = rules.lifetimes[0].seconds / 60
        notes.append(
            f"This cache is best effort: it is taken to last {minutes:g} minutes, "
            "and may miss when it is warm."
        )
    return notes


def _show(figures: dict[str, Any]) -> None:
    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    name = figures["model"].encode("unicode_escape").decode()
    arrivals = "on a schedule" if figures["arrivals"] == "regular" else "at random"
    console.print(
        f"{name} on {figures['provider']}\nA prefix of {figures['prefix_tokens']:,} tokens, "
        f"{figures['requests_per_month']:,.0f} requests a month {arrivals}\n"
    )
    table = Table("", box=None, pad_edge=False, header_style="dim")
    for title in ("hits", "pings a month", "of uncached", "a month"):
        table.add_column(title, justify="right")
    table.add_column()
    for option in figures["options"]:
        best, dollars = option["name"] == figures["cheapest"], option["usd_per_month"]
        table.add_row(
            option["name"],
            f"{option['hit_rate']:.0%}",
            f"{option['pings_per_month']:,.0f}",
            f"{option['share_of_uncached']:.1%}",
            "unknown" if dollars is None else f"${dollars:,.{2 if dollars >= 0.1 else 4}f}",
            "cheapest" if best else "",
            style="bold green" if best else None,
        )
    console.print(table)
    console.print()
    for lifetime, even in figures["break_even"].items():
        console.print(
            f"{lifetime}: write {even['write']:.3g}x, read {even['read']:.3g}x. Breaks even at "
            f"{even['uses']:.2f} uses, which is {even['reuses']:.2f} reuses."
        )
    for note in (
        *figures["notes"],
        "Estimated for the prefix alone, without the rest of the prompt or the output.",
    ):
        console.print(note, style="dim")


def _count(text: str) -> float:
    found = _COUNT.fullmatch(text.strip())
    if not found or not (found[1] or found[2]):
        return 0
    number = float(re.sub("[,_]", "", found[1] or "0") + (found[2] or ""))
    return number * {"": 1, "k": 1e3, "m": 1e6}[found[3].lower()]


def _tokens(text: str) -> int:
    tokens = round(min(_count(text), _LARGEST_COUNT), 6)
    if not 1 <= tokens <= _LARGEST_PREFIX or tokens != int(tokens):
        raise ValueError(
            f"--prefix must be a whole number of tokens up to 100M, such as 20000 or 20k; got {text!r}"
        )
    return int(tokens)


def _gap(text: str) -> float:
    """Seconds between requests."""
    found = re.fullmatch(r"(.+?)\s*(?:/|\sper\s)\s*([\d.]*)\s*([a-z]+?)s?", text.strip().lower())
    if found and found[3] in _SECONDS:
        requests, periods = _count(found[1]), _count(found[2] or "1")
        if 0 < requests < _LARGEST_COUNT and 0 < periods < _LARGEST_COUNT:
            return periods * _SECONDS[found[3]] / requests
    raise ValueError(
        f"--rate must be requests per unit of time, such as 6/h, 500/day or 1/10min; got {text!r}"
    )
