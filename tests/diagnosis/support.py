from functools import cache

from msgspec.structs import replace

from benchmarks.planted import PLANTS, Plant, exchanges
from benchmarks.planted.traffic import usual
from warmfront import Engine, Rulebook
from warmfront.accounts.record import CallRecord
from warmfront.audit import Report, audit
from warmfront.audit.readers import open_logs
from warmfront.audit.replay.bills import add_bills
from warmfront.audit.survey import survey
from warmfront.audit.workers import Workers
from warmfront.clients import Interceptor
from warmfront.testing import FakeProvider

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


def through_engine(records, **options) -> float:
    engine, provider = Engine(**options), FakeProvider(now=0)

    def send(plan, now):
        engine.observe(plan, provider.send(plan.url, plan.body, now=now), now=now)

    for record in [*records, {"time": records[-1]["time"] + 86_400}]:
        while (due := engine.next_due()) is not None and due < record["time"]:
            for ping in engine.due(now=due):
                send(ping, due)
        if "request" in record:
            send(engine.plan(record["url"], record["request"], now=record["time"]), record["time"])
    return provider.bill().input_usd


def wrapped_log(path, records, **options):
    """The log that warmfront writes of these requests, and what they then cost."""
    provider = FakeProvider(now=records[0]["time"])
    interceptor = Interceptor(log=path, clock=provider.clock, warn=False, **options)
    for record in records:
        provider.advance(record["time"] - provider.clock())
        call = interceptor.begin(record["url"], record["request"], {"x-api-key": "dummy"})
        call.answered(provider.send(record["url"], call.plan.body))
    interceptor.close()
    return path, provider.bill().input_usd


def calls(log) -> list[CallRecord]:
    with open_logs(log) as logs:
        return list(logs.exchanges())


def report_of(records: list[CallRecord]) -> Report:
    """The audit of calls that no log could be written for as easily."""
    surveyed = survey([records], lambda sources: {}, Rulebook())
    add_bills(surveyed, Rulebook(), Workers())
    return surveyed.report


def counters(name, broken=True) -> list[CallRecord]:
    """As a coding agent's transcript has them: a conversation's id and the usage."""
    return [
        replace(call, outline=None, sent=None, conversation=call.outline.segments[2].atoms.hex())
        for call in calls(planted(name, broken))
    ]
