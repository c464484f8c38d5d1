"""The words about trimming: what the input is made of, what trimming would save, and what it did."""

from collections.abc import Callable
from typing import NamedTuple

from warmfront.audit.report import Report
from warmfront.audit.trimming.results import HoldoutComparison, Ingredient, PerTurn, TrimmingDone
from warmfront.audit.units import listed, percent, plural, tokens, usd

_TOOLS_NAMED = 5


class HoldoutRow(NamedTuple):
    """One measure in the trimmed conversations and in those held out, as texts."""

    name: str
    trimmed: str
    held_out: str
    change: str
    interval: str


def by_tool(ingredient: Ingredient) -> str:
    return listed([f"{name} {usd(amount)}" for name, amount in ingredient.tools.items()], _TOOLS_NAMED)


def what_it_would_save(report: Report) -> str:
    bill = next((bill for bill in report.bills if bill.name == "trim"), None)
    if bill is None or bill.saved_usd is None:
        return ""
    if bill.saved_usd <= 0:
        return "Trimming old tool results would save nothing here (simulated)."
    saving = f"Trimming old tool results would save {usd(bill.saved_usd)} (simulated)."
    if bill.break_even is None:
        return saving
    return f"{saving} That is gone if {percent(bill.break_even)} of the calls must fetch something again."


def what_was_done(done: TrimmingDone) -> str:
    text = (
        f"{plural(done.trims, 'trim')} left out {tokens(done.trimmed_tokens)} tokens, and the agent repeated "
        f"{plural(done.repeated_calls, 'call')} whose result was gone."
    )
    if done.saved_usd is None:
        return text
    outcome = "saved" if done.saved_usd >= 0 else "lost"
    return f"{text} Net of those, it {outcome} about {usd(abs(done.saved_usd))}."


def measures(holdout: HoldoutComparison) -> list[HoldoutRow]:
    rows = []
    if holdout.usd_per_turn:
        rows.append(_row("Cost", holdout.usd_per_turn, usd))
    if holdout.calls_per_turn:
        rows.append(_row("Calls", holdout.calls_per_turn, "{:.1f}".format))
    return rows


def _row(name: str, measure: PerTurn, shown: Callable[[float], str]) -> HoldoutRow:
    interval = "too few" if measure.low is None else f"{measure.low:+.0%} to {measure.high:+.0%}"
    return HoldoutRow(
        name, shown(measure.trimmed), shown(measure.held_out), f"{measure.change:+.0%}", interval
    )
