"""The words that the terminal and the page have in common."""

import unicodedata
from collections import defaultdict
from typing import NamedTuple

from warmfront.audit.advising.audience import COMMENT, Audience, is_coding_agent
from warmfront.audit.diagnosis.texts import parting
from warmfront.audit.intake import Skipped
from warmfront.audit.report import Finding, NextStep, Prediction, Report, SimulatedBill
from warmfront.audit.units import listed, loss, moment, per_month, percent, plural, usd

_LOG_KINDS = {
    "warmfront": "warmfront's log",
    "exchange": "exchange logs",
    "bodies": "bare requests",
    "batch": "batch files",
    "claude-code": "Claude Code",
    "codex": "Codex",
    "gemini-cli": "Gemini CLI",
    "cline": "Cline",
    "litellm": "LiteLLM",
    "bedrock": "Bedrock",
    "otel": "OpenTelemetry",
    "langfuse": "Langfuse",
    "har": "HAR",
    "claude-stream": "Claude Code streams",
    "anthropic-console": "Anthropic's Console",
    "openrouter": "OpenRouter",
    "openhands": "OpenHands",
    "inspect": "Inspect",
    "vcr": "VCR cassettes",
}
_CAUSE_TITLES = {
    "timestamp": "A clock in the prompt",
    "personalization": "Personal text comes first",
    "tool-order": "Tools in another order",
    "tools-changed": "The tools change",
    "serialization": "The same content, written differently",
    "documents-in-system": "Documents in the system prompt",
    "system-changed": "The system prompt changes",
    "history-edited": "Earlier messages change",
    "server-edited": "The provider edits the history",
    "sliding-window": "Old messages drop off",
    "settings-changed": "A setting changes",
    "model-changed": "The model changes",
    "cache-key": "The cache key changes",
    "upstream-changed": "Another host answers",
    "separate-processes": "Processes learn separately",
    "resumed": "A session is resumed",
    "client-updated": "The program is updated",
    "skill-loaded": "A skill is loaded",
    "expired": "The cache expires in pauses",
    "below-minimum": "Too short to be cached",
    "lookback": "A very wide turn",
    "parallel-cold-start": "Parallel calls start cold",
    "unmarked": "No cache marker",
    "misplaced-marker": "The marker is in the wrong place",
    "unread-writes": "Cached and never read",
    "unexplained": "No cause found",
}
_SKIPS = {"bad": "bad row", "unknown": "unknown row", "unsupported": "unsupported call", "file": "file"}
_CLEARLY_MORE = 1.01
_HIDDEN = ("Cc", "Cf", "Cs", "Zl", "Zp")  # Unicode's control, format, surrogate and line-break characters


class CauseGroup(NamedTuple):
    """One cause, ongoing or resolved, on all its routes. The dearest finding comes first."""

    findings: list[Finding]
    requests: int
    lost_usd: float | None
    lost_tokens: int

    @property
    def loss(self) -> str:
        return loss(self.lost_usd, self.lost_tokens)

    @property
    def is_resolved(self) -> bool:
        return self.findings[0].status == "resolved"


def printable(text: str) -> str:
    """Spell out the characters that could steer a terminal, or hide or reorder text."""
    if text.isprintable():
        return text
    return "".join(ascii(char)[1:-1] if unicodedata.category(char) in _HIDDEN else char for char in text)


def subject(report: Report) -> str:
    """What was audited, in one line."""
    text = plural(report.requests, "request")
    failed = f"{report.failed:,} failed" if report.failed else ""
    pings = plural(report.pings, "ping") if report.pings else ""
    if failed or pings:
        text += f" ({', '.join(filter(None, (failed, pings)))})"
    if kinds := [_LOG_KINDS.get(kind, kind) for kind in report.intake.kinds]:
        text += f" from {listed(kinds)}"
    return text if report.start is None else f"{text}, {time_span(report.start, report.end)}"


def time_span(start: float, end: float | None) -> str:
    first, last = moment(start), moment(end or start)
    if first == last:
        return f"{first} UTC"
    return f"{first} to {last.removeprefix(moment(start, '%Y-%m-%d '))} UTC"


def code_of(how: str) -> str:
    """Without its remark, which the next step has shown already."""
    return how.partition(COMMENT)[0]


def saving(step: NextStep) -> str:
    if step.saved_usd is None:
        return ""
    return usd(step.saved_usd) if step.basis == "replayed" else f"at most {usd(step.saved_usd)}"


def saving_in_context(step: NextStep, report: Report) -> str:
    """Such as '31% of the spend, about $90 a month'."""
    if step.share is None:
        return ""
    whole = ("spend" if report.total_usd else "input cost") + " as it is now" * bool(step.since_resolved)
    monthly = f", {per_month(step.monthly_usd)}" if step.monthly_usd else ""
    return f"{percent(step.share)} of the {whole}{monthly}"


def saving_basis(step: NextStep) -> str:
    if step.saved_usd is None:
        return ""
    if step.basis == "estimated":
        return "An upper bound, not simulated."
    return "Simulated, and net of its own cost."


def no_step(report: Report) -> str:
    """What stands in the place of the next step where there is none."""
    if all(route.status == "unknown" for route in report.routes):
        return "This log holds too little to advise on. The notes at the end say what it lacks."
    if any(finding.status == "ongoing" for finding in report.findings):
        return "Nothing worth changing: no fix for the misses below would save a noticeable amount."
    if report.findings:
        return "Nothing to do: every fault in this log has already stopped."
    return "Nothing to do: no avoidable miss was found."


def cause_title(cause: str) -> str:
    return _CAUSE_TITLES.get(cause, cause)


def by_cause(report: Report) -> list[CauseGroup]:
    """The ongoing ones first, each kind by its loss."""
    groups = []
    for status in ("ongoing", "resolved"):
        found: defaultdict[str, list[Finding]] = defaultdict(list)
        for finding in report.findings:
            if finding.status == status:
                found[finding.cause].append(finding)
        groups += sorted(
            map(_group, found.values()), key=lambda each: (-(each.lost_usd or 0), -each.lost_tokens)
        )
    return groups


def _group(findings: list[Finding]) -> CauseGroup:
    priced = [finding.lost_usd for finding in findings if finding.lost_usd is not None]
    requests = sum(finding.requests for finding in findings)
    lost_tokens = sum(finding.lost_tokens for finding in findings)
    return CauseGroup(findings, requests, sum(priced) if priced else None, lost_tokens)


def seen(finding: Finding) -> str:
    return "" if finding.first_seen is None else time_span(finding.first_seen, finding.last_seen)


def since_resolved(finding: Finding) -> str:
    when = "" if finding.last_seen is None else f" at {moment(finding.last_seen)} UTC"
    if finding.ended_with_route:
        return f"It stopped{when}, and its route is no longer called."
    saved = f", which has saved about {usd(finding.saved_usd)} since" if finding.saved_usd else ""
    return f"It stopped{when}{saved}."


def bill_note(bill: SimulatedBill, report: Report) -> str:
    return f"{_against_the_advice(bill, report)} {bill.note}".strip()


def _against_the_advice(bill: SimulatedBill, report: Report) -> str:
    """Why a bill that loses is advised after all, or why one that saves more than the next step is not."""
    steps = [report.next_step, *report.other_steps] if report.next_step else []
    step, saved = next((each for each in steps if each.bill == bill.name), None), bill.saved_usd or 0.0
    if step and step.since_resolved:
        return f"It counts calls from before a fault was resolved. Without those it saves {saving(step)}."
    if step and saved <= 0:
        return f"Lower only on {listed(step.routes)}."
    best = steps[0].saved_usd if steps and steps[0].basis == "replayed" else None
    # A bill with no remedy shows what would have been, and is no advice.
    if bill.remedy != "none" and change(bill).startswith("-") and saved > (best or 0.0) * _CLEARLY_MORE:
        return why_not_next(bill, step, report)
    return ""


def why_not_next(bill: SimulatedBill, step: NextStep | None, report: Report) -> str:
    if (step is None or step.scope) and (reason := _why_overstated(bill, report)):
        return reason
    if bill.name == "all-fixes":
        return "It takes several steps."
    if step:
        return "It is ranked below the next step, which is safer or simpler."
    only_agents = all(is_coding_agent(route.written_by) for route in report.routes)
    if only_agents and bill.remedy == "switch" and bill.name != "trim":
        return "Not advised: a coding agent has no such switch."
    if bill.name == "defaults" and all(Audience(route).is_planned for route in report.routes):
        return "Not advised: warmfront is on already."
    return "Not advised: it saves too little."


def _why_overstated(bill: SimulatedBill, report: Report) -> str:
    """What a bill is credited with, on the routes that it lowers, that no step could save now."""
    logged = next(each for each in report.bills if each.name == "as-logged").routes
    lowered = [each for each in report.routes if bill.routes.get(each.route, 0) < logged.get(each.route, 0)]
    if any(route.unsimulated_saving_usd for route in lowered):
        return "It counts what the real cache saves already."
    if any(route.settled for route in lowered):
        return "It counts faults that are already resolved."
    if lowered and all(route.stopped for route in lowered):
        return "It is lower only on routes that are no longer called."
    return ""


def change(bill: SimulatedBill) -> str:
    """How a simulated bill compares with the log as it was."""
    if bill.name == "as-logged" or bill.input_usd is None or bill.saved_usd is None:
        return ""
    before = bill.input_usd + bill.saved_usd
    share = -bill.saved_usd / before if before > 0 else 0
    return "same" if abs(share) < 0.005 else f"{share:+.0%}"


def skipped(skip: Skipped, places: int) -> str:
    shown = skip.places[:places]
    file = shown[0].rpartition(":")[0] + ":"
    where = ", ".join([shown[0], *[place.removeprefix(file) for place in shown[1:]]])
    more = ", ..." if skip.count > places else ""
    return f"Skipped {plural(skip.count, _SKIPS[skip.kind])}: {skip.reason} ({where}{more})"


def notes(report: Report, everything: bool = True) -> list[str]:
    repeats = report.intake.repeats
    counted = f"{plural(repeats, 'repeated call')} counted once." if repeats else ""
    lines = [*report.intake.caveats, *report.notes, counted, _prediction(report.prediction, everything)]
    providers = report.prediction.providers
    if everything and len(providers) > 1:
        lines += [f"On {name}: {_matches(each)}." for name, each in providers.items() if _matches(each)]
    return [line for line in dict.fromkeys(lines) if line]


def _prediction(prediction: Prediction, with_reasons: bool) -> str:
    """How far the simulations can be trusted."""
    if not (matches := _matches(prediction)):
        return ""
    text = f"The simulated cache against the provider's: {matches}."
    if left_out := sum(prediction.left_out.values()):
        reasons = ", ".join(f"{reason} ({count:,})" for reason, count in prediction.left_out.items())
        text += f" {plural(left_out, 'request')} not compared" + (f": {reasons}." if with_reasons else ".")
    return text


def _matches(prediction: Prediction) -> str:
    if not (reads := prediction.compared + prediction.unexpected):
        return ""
    text = f"{prediction.exact:,} of {plural(reads, 'read')} exact"
    if prediction.close > prediction.exact:
        text += f", {prediction.close:,} within 5%"
    return f"{text}, {prediction.unexpected:,} not expected at all" if prediction.unexpected else text


def difference(text: str, other: str) -> tuple[str, str, str]:
    """`text` in three: what it shares with `other` at the start, what differs, and the shared end."""
    start, shared_end = parting(text, other)
    end = len(text) - shared_end
    return text[:start], text[start:end], text[end:]
