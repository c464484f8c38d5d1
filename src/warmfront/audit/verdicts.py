"""What the meters show, in sentences: a verdict on each route, and notes on what the figures rest on."""

from collections.abc import Iterator

from warmfront.audit.diagnosis.causes import Explanations
from warmfront.audit.meter import RouteMeter
from warmfront.audit.report import Finding, Report, Route, RouteStatus
from warmfront.audit.units import listed, percent, plural

_HEALTHY_RATE, _POOR_RATE = 0.8, 0.4
_LARGE_PROMPT = 2_000  # tokens
_SERVER_FLAGS = " vLLM needs --enable-prompt-tokens-details for them, and SGLang --enable-cache-report."


def verdict(route: Route, meter: RouteMeter, findings: list[Finding]) -> tuple[RouteStatus, str]:
    if ongoing := [finding for finding in findings if finding.status == "ongoing"]:
        lost = sum(finding.lost_usd or 0.0 for finding in ongoing)
        share = f"{percent(lost / route.input_usd)} of its input bill" if lost and route.input_usd else ""
        return "losing", f"Loses {share or 'cache hits'} to {listed([each.cause for each in ongoing])}."
    if findings:
        why = "No longer called. " * any(finding.ended_with_route for finding in findings)
        return "fine", f"{why}Resolved: {listed([finding.cause for finding in findings])}."
    if route.hit_rate is None:
        return "unknown", "No cache counts were reported." if route.no_cache_counts else "No usage to go by."
    return _without_findings(route, route.hit_rate, meter)


def _without_findings(route: Route, hit_rate: float, meter: RouteMeter) -> tuple[RouteStatus, str]:
    if hit_rate >= _HEALTHY_RATE:
        return "healthy", "Healthy: nothing to recover."
    if all(rules.style == "none" for rules in meter.rules):
        return "fine", "This model has no prompt cache."
    minimum = min((rules.minimum for rules in meter.rules), default=0)
    tokens = route.tokens.total + route.predicted_tokens.total
    if not hit_rate and tokens < minimum * (route.requests - route.failed):
        return "fine", f"Too short to cache: on average under the model's minimum of {minimum:,} tokens."
    if meter.after_silence > max(1, route.requests / 2):  # a route's first call is one of them
        return "fine", "Nothing to recover: these calls are too far apart to share a cache."
    has_follow_ups = 0 < meter.conversations <= route.requests / 2
    if meter.with_prompt or has_follow_ups:
        return "fine", "Nothing to recover: what was not read from the cache was new."
    unknown = "The log does not show what these calls share."
    if route.requests > 2 and hit_rate <= _POOR_RATE and route.tokens.total >= _LARGE_PROMPT * route.requests:
        return "unknown", f"A low rate for prompts this large. {unknown}"
    return "unknown", unknown


def notes_on_figures(report: Report, whole: RouteMeter) -> Iterator[str]:
    if report.predicted:
        yield f"{_requests(report.predicted)} had no usage: the input is predicted, and the output left out."
    if report.no_cache_counts:
        flags = " or ".join(sorted({rules.counts_flag for rules in whole.rules if rules.counts_flag}))
        hint = _SERVER_FLAGS if report.unpriced else ""
        hint = f" Start the server with {flags}." if flags else hint
        yield f"{_requests(report.no_cache_counts)} had no cache counts, and are not in the hit rate.{hint}"
    if report.unpriced and not all(rules.self_hosted for rules in whole.rules):
        yield (
            f"{_requests(report.unpriced)} went to models of unknown price (self-hosted?), and are in no "
            "dollar figure. A rules file can add prices."
        )
    if (estimated := whole.meter.totals.estimated - report.no_cache_counts) > 0:
        yield f"The cost of {_requests(estimated)} is estimated: a write's lifetime or a price is not known."


def notes_on_causes(report: Report, whole: RouteMeter, explanations: Explanations) -> Iterator[str]:
    if whole.untimed:
        yield f"{_requests(whole.untimed)} had no time. They are taken in order, with nothing expiring."
    if whole.partial_prompts:
        count = _requests(whole.partial_prompts)
        yield f"{count} left part of the prompt on the server, and are only metered."
    unverified = sorted({rules.model for rules in whole.rules if rules.unverified and rules.model})
    if unverified and whole.with_prompt:
        yield f"Simulations are estimates for {listed(unverified)}: not all cache rules are documented."
    guessed = {(site.route, name.cause) for site, name in explanations.by_site.items() if name.guessed}
    if any((each.route, each.cause) in guessed and each.grade == "likely" for each in report.findings):
        yield "With no text, causes are told by shape alone. Log with record=True to see what changed."


def _requests(count: int) -> str:
    return plural(count, "request")
