"""Advice on a cache that expires during pauses: a longer lifetime, pings, or a shorter history."""

from typing import NamedTuple

from warmfront.audit.advising.audience import Audience
from warmfront.audit.advising.savings import SWITCH_BILLS, Savings
from warmfront.audit.advising.switches import WORTHWHILE, best_switch, confirmed_switch
from warmfront.audit.diagnosis.advice import BETWEEN_CONVERSATIONS, COMPACT, PINGS
from warmfront.audit.diagnosis.advice_table import CACHE_OBJECTS, DEFAULTS, KEEP_ALIVE, OVERRIDE
from warmfront.audit.report import Finding, PauseBand
from warmfront.audit.units import HOUR, duration, percent
from warmfront.planner.tuning import TUNING

_LONG_PAUSE = HOUR  # no marker lasts longer


class KeepingWarm(NamedTuple):
    """A way to keep the cache through pauses that pays in the replay."""

    fix: str
    saved_usd: float
    how: str = ""


def fit_expiry(finding: Finding, audience: Audience, savings: Savings, prompt_changes: bool) -> None:
    if finding.pauses:
        finding.summary = _spread(finding)
    if finding.switch == CACHE_OBJECTS or not savings.bills or not finding.lost_usd:
        _fit_without_a_replay(finding, audience, savings)
        return
    # While the prompt keeps changing, what a switch saves says nothing about expiry.
    switches = [] if prompt_changes else [DEFAULTS, OVERRIDE, KEEP_ALIVE]
    finding.switch = best_switch(switches, finding, audience, savings)
    if way := _longer_lifetime(finding, audience, savings) or _by_switch(finding, savings):
        finding.remedy, finding.how = "application", way.how
        finding.fix = _larger_part_first(finding, audience, way)
    else:
        finding.remedy = "none"
        could_pay = prompt_changes and long_pause_share(finding, TUNING.longest_pinged_pause) <= 0.5
        finding.fix = _once_the_prompt_is_stable(savings) if could_pay else _lose_less(finding, audience)


def _fit_without_a_replay(finding: Finding, audience: Audience, savings: Savings) -> None:
    finding.switch = confirmed_switch(finding, audience, savings)
    if audience.agent or (finding.fix == PINGS and not finding.switch):
        finding.fix, finding.remedy = _lose_less(finding, audience), "none"


def _longer_lifetime(finding: Finding, audience: Audience, savings: Savings) -> KeepingWarm | None:
    for name, bill in list(savings.lifetimes().items())[1:]:  # the shortest spans no pause
        saved, how = savings.on_route(bill, finding.route), audience.how_to_set_lifetime(name)
        pays = sum(savings.on_route(bill, route) for route in audience.routes_set_together) > 0
        if how and pays and saved >= WORTHWHILE * (finding.lost_usd or 0.0):
            where = "" if audience.agent else " on this route"
            pings = ", or send keep-alive pings" if finding.switch == KEEP_ALIVE else ""
            return KeepingWarm(f"Ask for the {name} cache lifetime{where}{pings}.", saved, how)
    return None


def _by_switch(finding: Finding, savings: Savings) -> KeepingWarm | None:
    if not finding.switch:
        return None
    fix = PINGS if finding.switch == KEEP_ALIVE else "Let warmfront choose how long each part is cached."
    return KeepingWarm(fix, savings.on_route(SWITCH_BILLS[finding.switch], finding.route))


def _larger_part_first(finding: Finding, audience: Audience, way: KeepingWarm) -> str:
    mostly_lost = long_pause_share(finding) > 0.5 and way.saved_usd < (finding.lost_usd or 0.0) / 2
    if mostly_lost and finding.detail != BETWEEN_CONVERSATIONS:
        return f"{before_a_break(audience)} For the shorter pauses, {way.fix[0].lower()}{way.fix[1:]}"
    return way.fix


def _once_the_prompt_is_stable(savings: Savings) -> str:
    lifetimes = list(savings.lifetimes())
    means = f"The {lifetimes[-1]} lifetime" if lifetimes else "Keeping the cache longer"
    return f"{means} cannot pay while the prompt keeps changing. Fix that, then audit again."


def _lose_less(finding: Finding, audience: Audience) -> str:
    if finding.detail == BETWEEN_CONVERSATIONS:  # there is no history to compact
        return "None pays: these conversations are too far apart to share a cache."
    return before_a_break(audience)


def before_a_break(audience: Audience) -> str:
    if agent := audience.agent:
        return f"Run {agent.compact} before a long break, or {agent.restart} when you return to a new task."
    return COMPACT


def long_pause_share(finding: Finding, seconds: float = _LONG_PAUSE) -> float:
    """The share of an expiry's loss that came from longer pauses. By default, they outlast every marker."""
    return sum(pause_share(band, finding) for band in finding.pauses if band.shortest >= seconds)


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
    start = "The cache expired during pauses"
    if len(finding.pauses) == 1:
        return f"{start} of {pause_length(finding.pauses[0])}."
    long = long_pause_share(finding)
    length = "over" if long > 0.5 else "up to"
    share = percent(max(long, 1 - long)) if 0 < round(long, 6) < 1 else "All"
    return f"{start}. {share} of the loss came from pauses of {length} {duration(_LONG_PAUSE)}."
