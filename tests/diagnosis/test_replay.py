"""The replay's bills against really sending the same traffic through the engine."""

import pytest

from benchmarks.planted import PLANTS
from benchmarks.planted.marking import joined_to_shared
from benchmarks.planted.timing import pauses
from benchmarks.planted.traffic import CHAT, mark_last, plain, usual
from benchmarks.prose import as_chat, user
from tests.diagnosis.support import (
    CLOCK,
    NO_MARKERS,
    PAUSES,
    SHUFFLED,
    bill,
    causes,
    healthy,
    log_of,
    planted,
    through_engine,
    without,
    wrapped_log,
)
from warmfront import wrap
from warmfront.audit import audit
from warmfront.audit.replay.run import ScenarioRun
from warmfront.clients import Interceptor
from warmfront.testing import FakeProvider

FIXABLE = {
    "timestamp": "the date rolls over",
    "personalization": "the user's name ahead of the instructions",
    "tool-order": SHUFFLED,
    "tools-changed": "tools added in mid-session",
    "serialization": "JSON keys in another order in the system prompt",
    "documents-in-system": "passages in the system prompt",
    "system-changed": "a request id in the system prompt",
    "history-edited": "tool results pruned as they age",
    "sliding-window": "a sliding window",
    "settings-changed": "the effort changes",
    "model-changed": "the model changes",
    "cache-key": "a random cache key",
}


@pytest.mark.parametrize(
    ("name", "scenario", "options", "tolerance"),
    [
        (NO_MARKERS, "defaults", {}, 0.03),
        ("a reminder that the history leaves out", "defaults", {}, 0.03),
        ("the marker on a one-off question", "override", {"override": True}, 0.03),
        ("turns that outlast the lifetime", "keep-alive", {"keep_alive": True}, 0.03),
        ("schema keys in another order", "repair", {"repair": True}, 0.03),
        ("passages in the system prompt", "repair", {"repair": True}, 0.03),
        ("turns wider than the lookback", "defaults", {}, 0.03),
        ("a tenant's text joined to shared text", "defaults", {}, 0.03),
        (SHUFFLED, "repair", {"repair": True}, 0.03),
        (CLOCK, "repair", {"repair": True}, 0.03),
        ("the user's name ahead of the instructions", "repair", {"repair": True}, 0.03),
    ],
)
def test_a_switch_bills_what_the_replay_said(name, scenario, options, tolerance):
    report = audit(planted(name))
    assert bill(report, "as-logged") == pytest.approx(report.input_usd, rel=0.01)
    assert bill(report, scenario) == pytest.approx(through_engine(planted(name), **options), rel=tolerance)
    assert bill(report, scenario) < 0.7 * report.input_usd


def test_a_lifetime_bills_what_the_replay_said():
    longer = audit(log_of(lambda turn, _: usual(turn, ttl="1h"), schedule=pauses), replay=False)
    report = audit(log_of(lambda turn, _: usual(turn), schedule=pauses))
    assert bill(report, "lifetime:1h") == pytest.approx(longer.input_usd, rel=0.01)
    assert bill(report, "uncached") == report.uncached_usd


def test_the_replay_has_no_sight_of_the_future():
    records = [{**record, "route": "early" if n < 30 else "late"} for n, record in enumerate(planted(PAUSES))]
    whole, half = ({each.name: each for each in audit(part).bills} for part in (records, records[:30]))
    for name in ("defaults", "override"):
        assert whole[name].routes["early"] == pytest.approx(half[name].routes["early"])


def test_a_split_that_the_defaults_may_not_make_is_said_and_priced():
    shared_text = ""

    def build(turn, broken):
        nonlocal shared_text
        shared_text = turn.system + "\n"
        return {**joined_to_shared(turn, broken), "model": "claude-sonnet-5-5"}

    records = log_of(build, people=30, steps=1, tools=False)
    report = audit(records)
    assert bill(report, "stable") == pytest.approx(through_engine(records, stable=[shared_text]), rel=0.03)
    assert report.findings[0].switch == "stable=[...]"
    assert bill(report, "defaults") == pytest.approx(report.input_usd, rel=0.02)
    assert bill(report, "stable") < 0.4 * report.input_usd


def test_instructions_that_take_no_marker_are_said_and_priced():
    def build(turn, broken):
        return {"model": "gpt-6.1-sol", "instructions": turn.system, "input": turn.history}

    report = audit(log_of(build, people=30, steps=1, tools=False, url="https://api.openai.com/v1/responses"))
    finding = report.findings[0]
    assert (finding.cause, finding.switch) == ("misplaced-marker", "repair=True")
    assert "developer message" in finding.fix
    assert bill(report, "repair") < 0.3 * bill(report, "defaults")


def test_a_lifetime_that_would_not_pay_is_not_advised():
    def one_pause(turn, broken):
        return turn.time + 900 * (turn.step > 3 and turn.person < 2)

    report = audit(log_of(lambda turn, _: usual(turn), schedule=one_pause, steps=5, tools=False))
    assert causes(report) == ["expired"]
    assert bill(report, "lifetime:1h") > bill(report, "as-logged")
    assert "1h" not in report.findings[0].fix
    assert (report.findings[0].switch, report.findings[0].remedy) == ("", "none")


def test_a_lifetime_is_not_ruled_out_while_the_prefix_keeps_changing():
    records = log_of(PLANTS[CLOCK].build, schedule=PLANTS[PAUSES].schedule)
    report = audit(records)
    assert bill(report, "lifetime:1h") > bill(report, "as-logged")
    [advised] = [finding.fix for finding in report.findings if finding.cause == "expired"]
    assert "1h" in advised


def test_the_defaults_change_nothing_where_the_provider_caches_by_itself():
    def chat(turn, broken):
        return as_chat(plain(turn)) | {"model": "gpt-4.1"}

    report = audit(log_of(chat, url=CHAT))
    assert bill(report, "defaults") == bill(report, "as-logged") < bill(report, "uncached")


@pytest.mark.parametrize(
    ("name", "expected"),
    [(NO_MARKERS, []), ("a tenant's text joined to shared text", []), (CLOCK, ["timestamp"])],
)
def test_a_wrapped_clients_own_log(tmp_path, name, expected):
    records, path = planted(name), tmp_path / "calls.jsonl"
    provider = FakeProvider(now=records[0]["time"])
    interceptor = Interceptor(log=path, clock=provider.clock)
    with wrap(provider.anthropic(), interceptor=interceptor) as client:
        for record in records:
            provider.advance(record["time"] - provider.clock())
            client.messages.create(**record["request"])
    interceptor.close()
    report = audit(path)
    assert [cause for cause in causes(report) if cause != "misplaced-marker"] == expected
    assert report.input_usd == pytest.approx(provider.bill().input_usd)
    # Where warmfront found nothing to add, the log itself shows the bill without it.
    changed = any(
        call.body != record["request"] for call, record in zip(provider.calls, records, strict=True)
    )
    assert changed == (name != CLOCK)
    without = bill(report, "without" if changed else "as-logged")
    assert without == pytest.approx(audit(records, replay=False).input_usd, rel=0.02)


@pytest.mark.parametrize("cause", sorted(FIXABLE))
def test_a_fix_to_a_wrapped_application_bills_what_the_replay_said(tmp_path, cause):
    faulty, _ = wrapped_log(tmp_path / "faulty", planted(FIXABLE[cause]), record=True)
    _, fixed_usd = wrapped_log(tmp_path / "fixed", planted(FIXABLE[cause], False))
    assert bill(audit(faulty), f"fix:{cause}") == pytest.approx(fixed_usd, rel=0.1)


@pytest.mark.parametrize("sometimes_all", [False, True])
def test_constant_tools_are_constant_across_conversations_too(sometimes_all):
    """Each list comes back while it is warm, so a conversation's first call loses nothing in the log."""

    def build(turn, broken):
        left_out = (turn.person * 10 + turn.step) % (8 + sometimes_all) if broken else None
        return usual(turn, tools=[tool for number, tool in enumerate(turn.tools) if number != left_out])

    def one_after_another(turn, broken):
        return 1.8e9 + 20 * (turn.person * 10 + turn.step)

    faulty, fixed = (log_of(build, broken, schedule=one_after_another) for broken in (True, False))
    real = audit(fixed, replay=False).input_usd
    assert bill(audit(faulty), "fix:tools-changed") == pytest.approx(real, rel=0.05)


def test_a_constant_list_is_billed_with_every_tool():
    def build(turn, broken):
        tools = [tool | {"description": tool["description"] * 5} for tool in turn.tools]
        picked = sorted(turn.rng().sample(range(8), 2 if broken else 8))
        return usual(turn, tools=[tools[number] for number in picked])

    real = audit(log_of(build, False), replay=False).input_usd
    assert bill(audit(log_of(build)), "fix:tools-changed") == pytest.approx(real, rel=0.05)


def test_a_fix_brings_back_the_markers_that_warmfront_had_given_up(tmp_path):
    def build(turn, broken):
        clock = f"Current time: {turn.clock:%H:%M:%S}\n"
        return plain(turn, system=clock * broken + turn.system, messages=[user(clock * (not broken) + "Hi")])

    faulty, _ = wrapped_log(tmp_path / "faulty", log_of(build, people=60, steps=1, tools=False))
    _, fixed_usd = wrapped_log(tmp_path / "fixed", log_of(build, False, people=60, steps=1, tools=False))
    assert bill(audit(faulty), "fix:timestamp") == pytest.approx(fixed_usd, rel=0.1)


def test_a_switch_is_replayed_on_top_of_those_that_were_on(tmp_path):
    records = log_of(PLANTS[SHUFFLED].build, schedule=PLANTS[PAUSES].schedule)
    report = audit(wrapped_log(tmp_path / "log", records, repair=True)[0])
    assert "repair" not in [each.name for each in report.bills]
    both = through_engine(records, repair=True, keep_alive=True)
    assert bill(report, "keep-alive") == pytest.approx(both, rel=0.05)


@pytest.fixture
def replayed(monkeypatch):
    """The routes that an audit has replayed, by scenario."""
    routes, close = {}, ScenarioRun.close

    def spy(run, end):
        routes[run.scenario.name] = set(bills := close(run, end))
        return bills

    monkeypatch.setattr(ScenarioRun, "close", spy)
    return routes


def clock_first(turn, broken):
    return usual(turn, system=f"It is {turn.clock:%H:%M:%S.%f}.\n{turn.system}")


def clock_last(turn, broken):
    return usual(turn, system=f"{turn.system}\nIt is {turn.clock:%H:%M:%S.%f}.")


def only_the_tail_marked(turn, broken):
    return plain(turn, messages=mark_last(turn.history))


@pytest.mark.parametrize(
    ("build", "options", "gains"),
    [
        (clock_first, {}, False),
        (healthy, {"schedule": pauses}, False),
        (clock_last, {}, True),
        (only_the_tail_marked, {"steps": 2, "people": 12}, True),
    ],
)
def test_the_defaults_are_replayed_only_where_one_more_marker_could_help(replayed, build, options, gains):
    records = log_of(build, **options)
    report = audit(records)
    assert report.findings and ("defaults" in replayed) == gains
    assert bill(report, "defaults") == pytest.approx(through_engine(records), rel=0.01)
    assert (bill(report, "defaults") < 0.9 * report.input_usd) == gains


def test_a_route_that_a_scenario_does_not_change_is_not_replayed(replayed):
    records = [{**record, "route": "broken", "scope": "a"} for record in without(planted(CLOCK), "response")]
    records += [{**record, "route": "sound", "scope": "b"} for record in planted(CLOCK, False)]
    bills = {each.name: each.routes for each in audit(records).bills}
    assert replayed["fix:timestamp"] == replayed["repair"] == {"broken"}
    assert bills["fix:timestamp"]["sound"] == bills["as-logged"]["sound"]
    assert bills["repair"]["sound"] == bills["defaults"]["sound"]


def test_the_providers_own_misses_stay_in_every_bill():
    report = audit(planted("a balancer scatters each conversation"))
    assert bill(report, "as-logged") == pytest.approx(report.input_usd, rel=0.02)
    assert bill(report, "defaults") == pytest.approx(report.input_usd, rel=0.05)


def test_a_switch_is_replayed_on_the_history_as_it_was_trimmed(tmp_path):
    def paused(turn, broken):
        return turn.time + 400 * (turn.step // 6)

    records = log_of(lambda turn, _: usual(turn), people=2, steps=30, schedule=paused)
    log, trimmed_usd = wrapped_log(tmp_path / "log", records, trim=True, trim_keep_calls=2)
    report = audit(log)
    assert causes(report) == ["expired"]
    assert trimmed_usd < 0.9 * bill(report, "without")
    real = through_engine(records, trim=True, trim_keep_calls=2, override=True)
    assert bill(report, "override") == pytest.approx(real, rel=0.1)


@pytest.mark.parametrize("model", ["claude-sonnet-5-5", "gpt-6.1-sol"])
def test_a_fix_is_not_credited_with_a_marker_that_it_does_not_add(model):
    def build(turn, broken):
        system = f"It is {turn.clock:%H:%M:%S.%f}.\n" * broken + turn.system
        if model.startswith("gpt"):
            return as_chat(plain(turn, system=system)) | {"model": model}
        return plain(turn, system=system, messages=mark_last(turn.history))

    options = {"people": 12, "steps": 3} | ({"url": CHAT} if model.startswith("gpt") else {})
    report, fixed = audit(log_of(build, **options)), audit(log_of(build, False, **options), replay=False)
    assert bill(report, "fix:timestamp") == pytest.approx(fixed.input_usd, rel=0.1)
