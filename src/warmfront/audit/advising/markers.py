"""Advice on text that has no marker. A marker costs extra, so it must pay in the replay."""

from warmfront.audit.advising.audience import Audience
from warmfront.audit.advising.savings import Savings
from warmfront.audit.advising.switches import best_switch, confirmed_switch
from warmfront.audit.diagnosis.advice_table import DEFAULTS, OVERRIDE, REPAIR, STABLE
from warmfront.audit.report import Finding

_SHARED_TEXT_ONLY = "End a block where the shared text ends, and put a cache marker only there."
_FOR_WARMFRONT = (
    "warmfront leaves out markers that would not be read. End a block where the shared text ends."
)
_TOO_FAR_APART = "None pays: these calls are too far apart for a marker to be read."


def fit_unmarked(finding: Finding, audience: Audience, savings: Savings, others: set[str]) -> None:
    """`others` are the route's other ongoing causes."""
    finding.switch = confirmed_switch(finding, audience, savings)
    if not finding.switch and savings.bills and finding.lost_usd:
        finding.switch = best_switch([OVERRIDE, STABLE, REPAIR], finding, audience, savings)
    lifetimes = savings.lifetimes()
    paying = [name for name, bill in lifetimes.items() if savings.on_route(bill, finding.route) > 0]
    # The shortest lifetime's bill puts the usual markers on calls that have none.
    usual_ones_lose = bool(lifetimes) and savings.loses(next(iter(lifetimes.values())), finding.route)
    if audience.is_planned:
        finding.fix = _FOR_WARMFRONT
    elif not usual_ones_lose:
        return
    elif paying:
        finding.fix += (
            f" Give them the {paying[0]} lifetime, since a shorter one would cost more than it saves."
        )
        finding.how = audience.how_to_set_lifetime(paying[0])
    elif finding.switch in (DEFAULTS, OVERRIDE, STABLE) or not others:
        finding.fix = _SHARED_TEXT_ONLY
    elif "expired" in others and not savings.pays_with_every_fix(finding.route):
        finding.fix, finding.remedy = _TOO_FAR_APART, "none"
    else:
        finding.fix = "Markers cannot pay while the prompt keeps changing. Fix that, then add them."
