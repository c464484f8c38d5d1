"""The words about trimming: what the input is made of, what trimming would save, and what it did."""

from collections.abc import Callable
from typing import NamedTuple

from warmfront.audit.report import Report
from warmfront.audit.reports.wording import why_not_next
from warmfront.audit.trimming.results import HoldoutComparison, Ingredient, PerTurn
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
    if bill.break_even is not None:
        saving += f" That is gone if {percent(bill.break_even)} of the calls must fetch something again."
    is_advised = any(step and step.bill == bill.name for step in (report.next_step, *report.other_steps))
    return saving if is_advised else f"{saving} {why_not_next(bill, None, report)}"


def what_was_done(report: Report) -> str:
    if (done := report.trimming) is None:
        return ""
    text = (
        f"{plural(done.trims, 'trim')} left out {tokens(done.trimmed_tokens)} tokens, and the agent repeated "
        f"{plural(done.repeated_calls, 'call')} whose result was gone."
    )
    # The trimmer's own estimate does not see what its trims do to the markers and lifetimes. A replay does.
    without = next((bill.saved_usd for bill in report.bills if bill.name == "off:trim"), None)
    if without is not None and (done.saved_usd is None or -without < done.saved_usd):
        outcome = "lost" if without > 0 else "saved"
        return f"{text} Against a replay without trimming, it {outcome} about {usd(abs(without))}."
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
