import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.planted.prompts import NAMES
from benchmarks.planted.timing import pauses
from benchmarks.planted.traffic import plain, usual
from tests.diagnosis.support import CLOCK, PAUSES, causes, diagnosed, healthy, log_of, planted

FAULTS = ("timestamp", "tool-order", "personalization", "sliding-window", "settings-changed", "unmarked")


def application(*faults):
    def build(turn, broken):
        on = faults if broken else ()
        lines = [f"Now: {turn.clock:%H:%M:%S}"] * ("timestamp" in on)
        lines += [f"The customer is {NAMES[turn.person]}."] * ("personalization" in on)
        return (plain if "unmarked" in on else usual)(
            turn,
            system="\n".join([*lines, turn.system]),
            tools=turn.rng().sample(turn.tools, 8) if "tool-order" in on else turn.tools,
            messages=[turn.history[0], *turn.history[1:][-8:]] if "sliding-window" in on else turn.history,
            output_config={"effort": f"level {turn.step // 2 * ('settings-changed' in on)}"},
        )

    return build


@pytest.mark.parametrize(
    "faults",
    [
        ("timestamp", "tool-order"),
        ("timestamp", "unmarked"),
        ("timestamp", "sliding-window"),
        ("tool-order", "settings-changed", "timestamp"),
        ("personalization", "sliding-window"),
    ],
)
def test_all_are_found_and_no_dollar_is_counted_twice(faults):
    faulty, twin = (diagnosed(log_of(application(*faults), broken)) for broken in (True, False))
    assert sorted(causes(faulty)) == sorted(faults)
    assert faulty.lost_usd == pytest.approx(faulty.input_usd - twin.input_usd, rel=0.1)


def test_a_name_and_a_time_on_adjacent_lines_are_two_faults():
    assert set(causes(diagnosed(log_of(application("timestamp", "personalization"), people=8, steps=3)))) == {
        "timestamp",
        "personalization",
    }


@settings(max_examples=12)
@given(st.sets(st.sampled_from(FAULTS), min_size=1), st.booleans())
def test_findings_never_exceed_what_all_the_fixes_save(faults, paused):
    options = {"people": 3, "steps": 7, **({"schedule": pauses} if paused else {})}
    faulty, twin = (diagnosed(log_of(application(*faults), broken, **options)) for broken in (True, False))
    assert set(causes(faulty)) <= {*faults, "expired"}
    assert 0 < faulty.lost_usd + faulty.minor_usd <= 1.05 * (faulty.input_usd - twin.input_usd)


def test_a_clock_is_not_blamed_for_what_would_have_expired():
    both = diagnosed(log_of(application("timestamp"), schedule=pauses))
    only_pauses = diagnosed(log_of(healthy, schedule=pauses))
    assert causes(both) == ["timestamp", "expired"]
    assert both.findings[0].lost_usd == pytest.approx(both.input_usd - only_pauses.input_usd, rel=0.1)


def test_each_route_has_its_own_findings():
    records = [
        {**record, "route": route, "scope": route}
        for route, log in (("a", planted(CLOCK)), ("b", planted(PAUSES)), ("c", planted(CLOCK, False)))
        for record in log
    ]
    report = diagnosed(
        [{**record, "response": {**record["response"], "id": str(n)}} for n, record in enumerate(records)]
    )
    assert [(finding.route, finding.cause) for finding in report.findings] == [
        ("a", "timestamp"),
        ("b", "expired"),
    ]
    assert {route.route: route.status for route in report.routes} == {
        "a": "losing",
        "b": "losing",
        "c": "healthy",
    }


def test_a_high_hit_rate_does_not_hide_a_loss():
    report = diagnosed(planted("the date rolls over"))
    assert report.hit_rate > 0.8
    assert report.routes[0].status == "losing"
