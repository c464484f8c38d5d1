"""Fits each finding's fix to its reader, and keeps only what the replay bears out."""

from collections import defaultdict

from warmfront.audit.advising.audience import COMMENT, CodingAgent, audiences_of
from warmfront.audit.advising.expiry import fit_expiry
from warmfront.audit.advising.markers import fit_unmarked
from warmfront.audit.advising.savings import Savings
from warmfront.audit.advising.switches import confirmed_switch
from warmfront.audit.report import Finding, Report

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
    ongoing: defaultdict[str, set[str]] = defaultdict(set)  # causes, by route
    for finding in report.findings:
        if finding.status == "ongoing":
            ongoing[finding.route].add(finding.cause)
    for finding in report.findings:
        audience, others = audiences[finding.route], ongoing[finding.route] - {finding.cause}
        if finding.status == "resolved":
            finding.switch, finding.remedy = "", "none"
        elif finding.cause == "expired":
            fit_expiry(finding, audience, savings, any(f"fix:{each}" in savings.bills for each in others))
        elif audience.agent:
            _fit_to_agent(finding, audience.agent)
        elif finding.cause == "unmarked" and not finding.detail:
            fit_unmarked(finding, audience, savings, others)
        else:
            finding.switch = confirmed_switch(finding, audience, savings)
            _check_fix(finding, savings, others)
        if finding.switch:
            finding.remedy, finding.how = "switch", audience.how_to_turn_on(finding.switch)
        elif finding.remedy == "switch":
            finding.remedy = "application"


def _check_fix(finding: Finding, savings: Savings, others: set[str]) -> None:
    """Say so where the replay of the fix itself does not pay. `others` are the route's other causes."""
    bill = f"fix:{finding.cause}"
    if bill not in savings.bills or finding.switch or savings.on_route(bill, finding.route) > 0:
        return
    if others and savings.pays_with_every_fix(finding.route):
        finding.fix += " That pays only together with this route's other fixes."
    elif savings.loses(bill, finding.route):
        finding.fix, finding.remedy = "None pays: mending this would cost more than it saves.", "none"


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
    elif finding.detail == "untimed" and agent.if_untimed:
        finding.fix = agent.if_untimed
    elif finding.detail in ("untimed", "counters"):
        command, _, remark = agent.through_warmfront("--record").partition(COMMENT)
        recording = f"`{command}` {remark}".rstrip()
        finding.fix = f"To see what changed, run {recording}. Then audit that log."
