"""Picks the switch that a finding may name."""

from warmfront.audit.advising.audience import Audience
from warmfront.audit.advising.savings import SWITCH_BILLS, Savings
from warmfront.audit.diagnosis.advice_table import DEFAULTS, OVERRIDE
from warmfront.audit.report import Finding

WORTHWHILE = 0.1  # a remedy must recover this share of a finding's loss


def confirmed_switch(finding: Finding, audience: Audience, savings: Savings) -> str:
    """The switch that the diagnosis proposed, if the reader can use it and no replay speaks against it."""
    if savings.bills and finding.lost_usd and finding.switch in SWITCH_BILLS:
        # The defaults leave the caller's markers where they are, and replacing them can save more.
        rivals = [DEFAULTS, OVERRIDE] if finding.switch == DEFAULTS else [finding.switch]
        return best_switch(rivals, finding, audience, savings)
    return finding.switch if finding.switch and audience.can_turn_on(finding.switch) else ""


def best_switch(switches: list[str], finding: Finding, audience: Audience, savings: Savings) -> str:
    """`switches` are in order of preference: a later one must save clearly more than those before it."""
    best, best_saving = "", 0.0
    for switch in switches:
        if audience.can_turn_on(switch) and savings.pays(switch):
            saving = savings.on_route(SWITCH_BILLS[switch], finding.route)
            if saving >= best_saving + WORTHWHILE * (finding.lost_usd or 0.0):
                best, best_saving = switch, saving
    return best
