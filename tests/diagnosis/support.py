from functools import cache

from benchmarks.planted import PLANTS, Plant, exchanges
from benchmarks.planted.traffic import usual
from warmfront.audit import Report, audit

CLOCK, SHUFFLED = "a clock in the system prompt", "tools in another order"
PAUSES, NO_MARKERS = "people pause for a quarter of an hour", "no markers"


@cache
def planted(name: str, broken: bool = True) -> list[dict]:
    """Shared between tests, which must not change it."""
    return exchanges(PLANTS[name], broken, seed=7)


def log_of(build, broken: bool = True, **options) -> list[dict]:
    return exchanges(Plant("", "", build, **options), broken)


def healthy(turn, broken):
    return usual(turn)


def causes(report: Report) -> list[str]:
    return [finding.cause for finding in report.findings]


def diagnosed(records) -> Report:
    return audit(records, replay=False)


def bill(report: Report, name: str) -> float:
    return next(each.input_usd for each in report.bills if each.name == name)


def without(records: list[dict], *fields: str) -> list[dict]:
    return [{key: value for key, value in record.items() if key not in fields} for record in records]
