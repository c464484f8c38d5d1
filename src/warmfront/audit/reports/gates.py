"""The checks that make an audit fail a CI job. Each returns what failed, as lines for the user."""

import json
from collections.abc import Collection
from pathlib import Path

import msgspec
from msgspec import Struct

from warmfront.audit.report import REPORT_VERSION, Finding, Report
from warmfront.audit.units import loss

TOLERANCE = 0.02  # how far a hit rate may fall below the baseline's


class BaselineRoute(Struct):
    route: str
    hit_rate: float | None
    id: str = ""


class BaselineFinding(Struct):
    cause: str
    route: str


class Baseline(Struct):
    """What a comparison needs of an earlier `--json` report."""

    hit_rate: float | None
    routes: list[BaselineRoute]
    findings: list[BaselineFinding]
    version: int = REPORT_VERSION


def read_baseline(path: Path) -> Baseline:
    try:
        # Unlike msgspec, `json` takes the UTF-16 and byte-order marks that Windows shells write.
        baseline = msgspec.convert(json.loads(path.read_bytes()), Baseline)
    except OSError as error:
        raise ValueError(f"cannot read the baseline {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise ValueError(
            f"the baseline {path} is not the output of `warmfront audit --json`: {error}"
        ) from None
    if baseline.version != REPORT_VERSION:
        raise ValueError(
            f"the baseline {path} has version {baseline.version}, not {REPORT_VERSION}: save it again"
        )
    return baseline


def below(report: Report, rate: float) -> list[str]:
    if report.hit_rate is None:
        return [f"the hit rate is unknown, so it cannot be shown to reach {rate:.1%}"] if rate else []
    return [f"the hit rate is {report.hit_rate:.2%}, under {rate:.2%}"] if report.hit_rate < rate else []


def found(report: Report, causes: Collection[str]) -> list[str]:
    return [_named(finding) for finding in report.findings if finding.cause in causes or "any" in causes]


def worse(report: Report, baseline: Baseline) -> list[str]:
    """Hit rates that fell, and causes that are new. A new route is held to the causes of the old ones."""
    # A route that is named after its prompt's words is known by its id.
    present = {route.id or route.route: route.route for route in report.routes}
    names = {old.route: present.get(old.id or old.route, old.route) for old in baseline.routes}
    return _fallen_rates(report, baseline, names) + _new_causes(report, baseline, names)


def _fallen_rates(report: Report, baseline: Baseline, names: dict[str, str]) -> list[str]:
    before = {names[old.route]: old.hit_rate for old in baseline.routes}
    rates = [("the hit rate", baseline.hit_rate, report.hit_rate)]
    if len(report.routes) > 1:
        rates += [(f"the hit rate of {r.route}", before.get(r.route), r.hit_rate) for r in report.routes]
    return [
        f"{name} fell from {old:.1%} to {'unknown' if new is None else format(new, '.1%')}"
        for name, old, new in rates
        if old is not None and (new or 0) < old - TOLERANCE
    ]


def _new_causes(report: Report, baseline: Baseline, names: dict[str, str]) -> list[str]:
    old_routes, failures = set(names.values()), []
    for finding in report.findings:
        routes = {names.get(old.route, old.route) for old in baseline.findings if old.cause == finding.cause}
        if not routes or (finding.route in old_routes and finding.route not in routes):
            failures.append(f"new cause: {_named(finding)}")
    return failures


def _named(finding: Finding) -> str:
    return f"{finding.cause} on {finding.route} loses {loss(finding.lost_usd, finding.lost_tokens)}"
