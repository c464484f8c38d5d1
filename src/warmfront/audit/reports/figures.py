"""The figures at the top of a report, and the lines that say why two of them differ."""

from typing import Literal, NamedTuple

from warmfront.audit.report import MeterReading, Report, SimulatedBill
from warmfront.audit.units import UNKNOWN, latency, listed, per_month, percent, tokens, usd

_BASIS = {"reported": "", "predicted": " (predicted)", "mixed": " (partly predicted)"}
_AGREES = 0.1  # two figures this close need no explanation
_REPLAY_AGREES = 0.02


class Figure(NamedTuple):
    label: str
    value: str
    remark: str = ""
    tone: Literal["good", "bad", ""] = ""


def read_tokens(reading: MeterReading) -> int | None:
    return None if reading.hit_rate is None else reading.all_tokens.read


def headline(report: Report) -> list[Figure]:
    """Dollars where there are prices. Elsewhere, the work and the time that the cache saves."""
    if report.input_usd is not None:
        return [_spend(report), _hit_rate(report), _saved(report), _lost(report)]
    figures = [
        _hit_rate(report),
        Figure("Prefill saved", tokens(read_tokens(report)), "tokens not computed again"),
    ]
    if report.ttft_hit and report.ttft_miss:
        on_miss = f"on a hit; {latency(report.ttft_miss.median)} on a miss"
        figures.append(Figure("First token", latency(report.ttft_hit.median), on_miss))
    return [*figures, _lost(report)]


def _spend(report: Report) -> Figure:
    basis = _BASIS[report.basis]
    if report.total_usd is None:
        return Figure(f"Input cost{basis}", usd(report.input_usd), "the log does not show the output")
    remark = f"{usd(report.input_usd)} input + {usd(report.output_usd)} output"
    if report.monthly_usd is not None:
        remark += f"; {per_month(report.monthly_usd)}"
    if report.unpriced:
        remark += "; some calls have no price"
    return Figure(f"Total spend{basis}", usd(report.total_usd), remark)


def _hit_rate(report: Report) -> Figure:
    remark = "the log has no cache counts"
    if report.hit_rate is not None:
        remark = f"of the input came from the cache; {tokens(read_tokens(report))} tokens"
    return Figure(f"Hit rate{_BASIS[report.basis]}", percent(report.hit_rate), remark)


def _saved(report: Report) -> Figure:
    if report.hit_rate is None or report.saved_usd is None:
        return Figure("Caching saves", UNKNOWN)
    uncached = f"uncached, the input costs {usd(report.uncached_usd)}"
    if report.saved_usd < 0:
        return Figure("Caching costs", usd(-report.saved_usd), uncached, "bad")
    without = _bill(report, "without")
    if without and without.saved_usd and without.saved_usd < 0:
        uncached += f"; without warmfront, {usd(without.input_usd)} (simulated)"
    return Figure("Caching saves", usd(report.saved_usd), uncached)


def _lost(report: Report) -> Figure:
    label = "Lost to misses"
    if not report.findings:
        if all(route.status == "unknown" for route in report.routes):
            return Figure(label, UNKNOWN, "too little in the log")
        return Figure(label, "nothing", "no cause found", "good")
    if not report.lost_usd or not report.input_usd:
        lost_tokens = sum(finding.lost_tokens for finding in report.findings)
        return Figure(label, tokens(lost_tokens), "tokens that could have been read", "bad")
    remark = f"{percent(report.lost_usd / report.input_usd)} of the input cost"
    if not (ongoing := _ongoing_usd(report)):
        return Figure(label, usd(report.lost_usd), f"{remark}, all of it resolved")
    if any(finding.status == "resolved" for finding in report.findings):
        remark += f"; {usd(ongoing)} of it is ongoing"
    return Figure(label, usd(report.lost_usd), remark, "bad")


def saving_against_loss(report: Report) -> str:
    """Why the next step does not save what the misses cost, where the two are far apart."""
    step, lost = report.next_step, _ongoing_usd(report)
    saved = (step.saved_usd or 0.0) if step else 0.0
    if not lost or abs(saved - lost) <= _AGREES * lost:
        return ""
    if saved > lost:
        return f"The next step saves more than the {usd(lost)} of ongoing misses: other calls gain too."
    reasons = listed(_reasons_to_save_less(report))
    return f"No single step recovers all {usd(lost)} of the ongoing misses: {reasons}."


def _reasons_to_save_less(report: Report) -> list[str]:
    ongoing = [finding for finding in report.findings if finding.status == "ongoing"]
    causes = {finding.cause for finding in ongoing}
    if report.next_step and report.next_step.since_resolved:
        return ["its saving counts only the calls after a resolved fault"]
    reasons = []
    if len(causes) > 1:
        reasons.append("they have several causes")
    if any(finding.remedy == "none" and finding.cause != "expired" for finding in ongoing):
        reasons.append("some have no known fix")
    if "expired" in causes:
        reasons.append("keeping a cache warm costs money too")
    return reasons or ["a fix has costs of its own, and may not reach every call"]


def replay_against_bill(report: Report) -> str:
    """Why the simulated bill of the log as it was is not the real one, where it is not."""
    logged = _bill(report, "as-logged")
    if not logged or not logged.input_usd or not report.input_usd:
        return ""
    if abs(logged.input_usd / report.input_usd - 1) <= _REPLAY_AGREES:
        return ""
    why = "a simulation knows only the calls in the log, and estimates their tokens"
    if any(route.unsimulated_saving_usd for route in report.routes):
        why = "the provider caches more than expected"
    return (
        f"The real input cost was {usd(report.input_usd)}, not {usd(logged.input_usd)}: {why}. "
        "Each change is against the simulated bill."
    )


def _ongoing_usd(report: Report) -> float:
    return sum(finding.lost_usd or 0.0 for finding in report.findings if finding.status == "ongoing")


def _bill(report: Report, name: str) -> SimulatedBill | None:
    return next((bill for bill in report.bills if bill.name == name), None)
