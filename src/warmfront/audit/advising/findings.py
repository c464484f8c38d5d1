"""Fits each finding's fix to its reader, and keeps only what the replay bears out."""

from warmfront.audit.advising.audience import Audience, CodingAgent, audiences_of
from warmfront.audit.advising.savings import SWITCH_BILLS, Savings
from warmfront.audit.diagnosis.advice import BETWEEN_CONVERSATIONS, COMPACT, PINGS
from warmfront.audit.diagnosis.advice_table import CACHE_OBJECTS, DEFAULTS, KEEP_ALIVE, OVERRIDE
from warmfront.audit.report import Finding, PauseBand, Report
from warmfront.audit.units import HOUR, duration, percent

_WORTHWHILE = 0.1  # a remedy must recover this share of a finding's loss
_LONG_PAUSE = HOUR  # no marker lasts longer

# What the user of a coding agent can do about a cause. The causes with None need no other words.
_FOR_AGENT_USERS = {
    "model-changed": "Pick the model when a session starts, or switch just after {agent.compact}.",
    "settings-changed": "Choose the thinking level and the mode when a session starts, and keep them.",
    "tools-changed: tool-search": "Have {agent.name} load the tools that a task needs at its start.",
    "tools-changed": "Connect MCP servers and plugins before a session starts, not in the middle of it.",
    "system-changed": "Change modes, output styles and instruction files between sessions, not during one.",
    "lookback": "Ask for fewer tool calls at once, such as ten files at a time.",
    "unmarked": "Check that caching is not switched off in {agent.name}, and that no gateway drops markers.",
    "client-updated": None,
    "resumed": None,
    "skill-loaded": None,
    "unexplained": None,
    "upstream-changed": None,
}


def fit_findings(report: Report, savings: Savings) -> None:
    audiences = audiences_of(report)
    ongoing = [finding for finding in report.findings if finding.status == "ongoing"]
    changing = {finding.route for finding in ongoing if f"fix:{finding.cause}" in savings.bills}
    for finding in report.findings:
        audience = audiences[finding.route]
        if finding.status == "resolved":
            finding.switch, finding.remedy = "", "none"
        elif finding.cause == "expired":
            _fit_expiry(finding, audience, savings, finding.route in changing)
        elif audience.agent:
            _fit_to_agent(finding, audience.agent)
        else:
            finding.switch = _best_switch(finding, audience, savings, _rivals(finding.switch))
        if finding.switch:
            finding.remedy, finding.how = "switch", audience.how_to_turn_on(finding.switch)
        elif finding.remedy == "switch":
            finding.remedy = "application"


def _rivals(switch: str) -> list[str]:
    """The defaults leave the caller's markers where they are, and replacing them can save more."""
    return [DEFAULTS, OVERRIDE] if switch == DEFAULTS else [switch] if switch else []


def _best_switch(finding: Finding, audience: Audience, savings: Savings, switches: list[str]) -> str:
    """`switches` are in order of preference: a later one must save clearly more than those before it."""
    usable = [switch for switch in switches if audience.can_turn_on(switch)]
    if not savings.bills or not finding.lost_usd or not SWITCH_BILLS.keys() >= set(usable):
        return finding.switch if finding.switch in usable else ""
    best, best_saving = "", 0.0
    for switch in filter(savings.pays, usable):
        saving = savings.on_route(SWITCH_BILLS[switch], finding.route)
        if saving >= best_saving + _WORTHWHILE * finding.lost_usd:
            best, best_saving = switch, saving
    return best


def _fit_to_agent(finding: Finding, agent: CodingAgent) -> None:
    finding.switch = ""
    if finding.detail == "attribution":  # its fix is a setting of Claude Code
        return
    case = f"{finding.cause}: {finding.detail}"
    if finding.cause not in _FOR_AGENT_USERS:
        finding.fix = f"This comes from how {agent.name} builds its requests. Update it, or tell its makers."
        finding.remedy = "none"
    elif fix := _FOR_AGENT_USERS.get(case, _FOR_AGENT_USERS[finding.cause]):
        finding.fix = fix.format(agent=agent)
    elif agent.program:
        finding.fix = finding.fix.replace("-- COMMAND", f"-- {agent.program}")


def _fit_expiry(finding: Finding, audience: Audience, savings: Savings, prompt_changes: bool) -> None:
    if finding.pauses:
        finding.summary = _spread(finding)
    if finding.switch == CACHE_OBJECTS or not savings.bills or not finding.lost_usd:
        finding.switch = _best_switch(finding, audience, savings, _rivals(finding.switch))
        if audience.agent or (finding.fix == PINGS and not finding.switch):
            finding.fix, finding.remedy = before_a_break(audience), "none"
        return
    # While the prompt keeps changing, what a switch saves says nothing about expiry.
    switches = [] if prompt_changes else [DEFAULTS, OVERRIDE, KEEP_ALIVE]
    finding.switch = _best_switch(finding, audience, savings, switches)
    remedy, saved = _against_expiry(finding, audience, savings)
    finding.remedy = "application" if remedy else "none"
    if not remedy and prompt_changes:
        longest = [*savings.lifetimes()][-1:]
        means = f"The {longest[0]} lifetime" if longest else "Keeping the cache longer"
        finding.fix = f"{means} cannot pay while the prompt keeps changing. Fix that, then audit again."
    elif finding.detail == BETWEEN_CONVERSATIONS:  # there is no history to compact
        finding.fix = remedy or "None pays: these conversations are too far apart to share a cache."
    elif not remedy:
        finding.fix = before_a_break(audience)
    elif long_pause_share(finding) > 0.5 and saved < finding.lost_usd / 2:
        finding.fix = f"{before_a_break(audience)} For the shorter pauses: {remedy[0].lower()}{remedy[1:]}"
    else:
        finding.fix = remedy


def _against_expiry(finding: Finding, audience: Audience, savings: Savings) -> tuple[str, float]:
    """The way to keep the cache through pauses that saves most, and its saving. Sets `finding.how`."""
    by_switch = savings.on_route(SWITCH_BILLS.get(finding.switch, ""), finding.route)
    for name, bill in list(savings.lifetimes().items())[1:]:  # the shortest spans no pause
        saved, how = savings.on_route(bill, finding.route), audience.how_to_set_lifetime(name)
        if how and saved >= _WORTHWHILE * (finding.lost_usd or 0.0):
            finding.how = how
            pings = ", or send keep-alive pings" if finding.switch == KEEP_ALIVE else ""
            where = "" if audience.agent else " on this route"
            return f"Ask for the {name} cache lifetime{where}{pings}.", max(saved, by_switch)
    if finding.switch == KEEP_ALIVE:
        return PINGS, by_switch
    return "Let warmfront choose how long each part is cached." if finding.switch else "", by_switch


def before_a_break(audience: Audience) -> str:
    if agent := audience.agent:
        return f"Run {agent.compact} before a long break, or {agent.restart} when you return to a new task."
    return COMPACT


def long_pause_share(finding: Finding) -> float:
    """The share of an expiry's loss that came from pauses which outlast every marker."""
    return sum(pause_share(band, finding) for band in finding.pauses if band.shortest >= _LONG_PAUSE)


def pause_share(band: PauseBand, finding: Finding) -> float:
    if whole := sum(each.lost_usd or 0.0 for each in finding.pauses):
        return (band.lost_usd or 0.0) / whole
    return band.lost_tokens / max(1, sum(each.lost_tokens for each in finding.pauses))


def pause_length(band: PauseBand) -> str:
    if band.longest is None:
        return f"over {duration(band.shortest)}"
    if not band.shortest:
        return f"up to {duration(band.longest)}"
    return f"{duration(band.shortest)} to {duration(band.longest)}"


def _spread(finding: Finding) -> str:
    start = "The provider dropped the prompt from its cache during pauses"
    if len(finding.pauses) == 1:
        return f"{start} of {pause_length(finding.pauses[0])}."
    long = long_pause_share(finding)
    length = "over" if long > 0.5 else "up to"
    share = percent(max(long, 1 - long)) if 0 < round(long, 6) < 1 else "All"
    return f"{start}. {share} of the loss came from pauses of {length} {duration(_LONG_PAUSE)}."
