"""The words and figures that the terminal and the page have in common."""

import unicodedata
from typing import NamedTuple

from warmfront.audit.diagnosis.texts import parting
from warmfront.audit.intake import Skipped
from warmfront.audit.report import Bill, Finding, Latency, MeterReading, Report
from warmfront.audit.units import UNKNOWN as UNKNOWN
from warmfront.audit.units import latency
from warmfront.audit.units import loss as loss
from warmfront.audit.units import moment as moment
from warmfront.audit.units import percent as percent
from warmfront.audit.units import plural as plural
from warmfront.audit.units import tokens as tokens
from warmfront.audit.units import usd as usd

_KINDS = {
    "warmfront": "warmfront's log", "exchange": "exchange logs", "bodies": "bare bodies",
    "claude-code": "Claude Code", "codex": "Codex", "litellm": "LiteLLM", "bedrock": "Bedrock",
    "otel": "OpenTelemetry", "langfuse": "Langfuse", "har": "HAR", "batch": "batch files",
}  # fmt: skip
_SKIPS = {"bad": "bad row", "unknown": "unknown row", "unsupported": "unsupported call", "file": "file"}
seconds = latency
_HIDDEN = ("Cc", "Cf", "Cs", "Zl", "Zp")


class Figure(NamedTuple):
    label: str
    value: str
    remark: str = ""
    tone: str = ""  # "good", "bad" or neither


class CauseGroup(NamedTuple):
    """One cause on all its routes, the dearest first."""

    findings: list[Finding]
    requests: int
    lost_usd: float | None
    lost_tokens: int

    @property
    def loss(self) -> str:
        return loss(self.lost_usd, self.lost_tokens)


def printable(text: str) -> str:
    """Spell out the characters that could steer a terminal, or hide or reorder text."""
    if text.isprintable():
        return text
    return "".join(ascii(char)[1:-1] if unicodedata.category(char) in _HIDDEN else char for char in text)


def median(latency: Latency | None) -> str:
    return seconds(latency.median) if latency else UNKNOWN


def subject(report: Report) -> str:
    """What was audited, in one line."""
    text = plural(report.requests, "request")
    asides = [f"{report.failed:,} failed"] * bool(report.failed)
    asides += [plural(report.pings, "ping")] * bool(report.pings)
    text += f" ({', '.join(asides)})" if asides else ""
    if kinds := [_KINDS.get(kind, kind) for kind in report.intake.kinds]:
        text += f" from {', '.join(kinds) if len(kinds) <= 3 else plural(len(kinds), 'kind') + ' of log'}"
    if report.start is not None and report.end is not None:
        start, end = moment(report.start), moment(report.end)
        until = "" if start == end else f" to {end.removeprefix(start[:11])}"
        text += f", {start}{until} UTC"
    return text


def read_tokens(totals: MeterReading) -> int | None:
    return None if totals.hit_rate is None else totals.tokens.read + totals.predicted_tokens.read


def is_priced(report: Report) -> bool:
    return report.input_usd is not None


def headline(report: Report) -> list[Figure]:
    """Dollars where there are prices. Elsewhere, the work and the time that the cache saves."""
    basis = {"reported": "", "predicted": " (predicted)", "mixed": " (partly predicted)"}[report.basis]
    read, total = read_tokens(report), report.tokens.total + report.predicted_tokens.total
    share = "no cache counts" if read is None else f"{tokens(read)} of {tokens(total)} tokens read"
    figures = [Figure(f"Hit rate{basis}", percent(report.hit_rate), share)]
    if report.input_usd is None:
        lost_tokens = sum(finding.lost_tokens for finding in report.findings)
        figures.append(Figure("Prefill saved", *((UNKNOWN,) if read is None else (tokens(read), "tokens"))))
        if report.ttft_hit or report.ttft_miss:
            on_miss = f"on a hit; {median(report.ttft_miss)} on a miss"
            figures.append(Figure("First token", median(report.ttft_hit), on_miss))
        return [*figures, _recoverable(report, tokens(lost_tokens), "tokens of prefill")]
    saved = report.saved_usd if read is not None else None
    lost = report.lost_usd or 0
    of_cost = f"{percent(lost / report.input_usd)} of the input cost" if report.input_usd else ""
    if any(finding.cause == "expired" for finding in report.findings):
        of_cost += ", before the cost of avoiding expiry"
    return [
        *figures,
        Figure(f"Input cost{basis}", usd(report.input_usd), f"{usd(report.uncached_usd)} with no caching"),
        Figure("Caching costs", usd(-saved), "more than no caching", "bad")
        if saved is not None and saved < 0
        else Figure("Caching saves", usd(saved), "net of writes" + " and pings" * bool(report.pings)),
        _recoverable(report, usd(lost), of_cost),
    ]


def _recoverable(report: Report, value: str, remark: str) -> Figure:
    if report.findings:
        if report.input_usd is not None and not report.lost_usd:
            return Figure("Recoverable", UNKNOWN, "no price for the losses", "bad")
        return Figure("Recoverable", value, remark, "bad")
    if all(route.status == "unknown" for route in report.routes):
        return Figure("Recoverable", UNKNOWN, "too little in the log")
    return Figure("Recoverable", "nothing", "no cause found", "good")


def by_cause(report: Report) -> list[CauseGroup]:
    found: dict[str, list[Finding]] = {}
    for finding in report.findings:
        found.setdefault(finding.cause, []).append(finding)
    groups = []
    for findings in found.values():
        priced = [finding.lost_usd for finding in findings if finding.lost_usd is not None]
        requests, lost = sum(f.requests for f in findings), sum(f.lost_tokens for f in findings)
        groups.append(CauseGroup(findings, requests, sum(priced) if priced else None, lost))
    return sorted(groups, key=lambda group: (-(group.lost_usd or 0), -group.lost_tokens))


def remedy(item: Finding | Bill) -> str:
    if isinstance(item, Finding) and item.remedy == "switch" and item.switch:
        return "warmfront does this " + ("by default" if item.switch == "defaults" else f"with {item.switch}")
    return {"switch": "a switch", "application": "a code change", "none": ""}[item.remedy]


def change(bill: Bill) -> str:
    """How a simulated bill compares with the log as it was."""
    if bill.name == "as-logged" or bill.input_usd is None or bill.saved_usd is None:
        return ""
    before = bill.input_usd + bill.saved_usd
    share = -bill.saved_usd / before if before > 0 else 0
    return "same" if abs(share) < 0.005 else f"{share:+.0%}"


def is_telling(bill: Bill) -> bool:
    """A bill that is lower than the log's own, or that shows what warmfront has saved."""
    return bill.name == "without" or change(bill).startswith("-")


def prediction(report: Report) -> str:
    match = report.prediction
    if not match.compared:
        return ""
    close = f", and {match.close:,} within 5%" if match.close > match.exact else ""
    return f"The cache model predicted {match.exact:,} of {match.compared:,} reported reads exactly{close}."


def skipped(skip: Skipped, places: int) -> str:
    shown = skip.places[:places]
    file = shown[0].rpartition(":")[0] + ":"
    where = ", ".join([shown[0], *[place.removeprefix(file) for place in shown[1:]]])
    more = ", ..." if skip.count > places else ""
    return f"Skipped {plural(skip.count, _SKIPS[skip.kind])}: {skip.reason} ({where}{more})"


def _overlap(report: Report) -> str:
    """Explains a fix whose simulated bill falls by much less than its cause loses."""
    saved = {bill.name: bill.saved_usd for bill in report.bills}
    for group in by_cause(report) if "all-fixes" in saved else ():
        alone = saved.get(f"fix:{group.findings[0].cause}")
        if alone is not None and group.lost_usd and 2 * alone < group.lost_usd:
            return (
                "Causes that spoil the same text share its cost, so one fix alone saves less than its figure."
            )
    return ""


def notes(report: Report) -> list[str]:
    repeats = report.intake.repeats
    counted = f"{plural(repeats, 'repeated call')} counted once." if repeats else ""
    lines = [_overlap(report), prediction(report), *report.notes, *report.intake.caveats, counted]
    return [line for line in dict.fromkeys(lines) if line]


def difference(text: str, other: str) -> tuple[str, str, str]:
    """`text` in three: what it shares with `other` at the start, what differs, and the shared end."""
    start, shared_end = parting(text, other)
    end = len(text) - shared_end
    return text[:start], text[start:end], text[end:]
