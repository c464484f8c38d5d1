"""Faults that are small, that overlap, or that look like others."""

import pytest

from benchmarks.planted.prompts import NAMES
from benchmarks.planted.traffic import CHAT, MIDNIGHT, plain, text, usual
from benchmarks.prose import prose, user
from tests.diagnosis.support import causes, diagnosed, healthy, log_of, wrapped_log
from warmfront.audit import audit

SINGLE_CALLS = {"people": 30, "steps": 1, "tools": False}


def assert_found(expected, build, **options):
    faulty, twin = (diagnosed(log_of(build, broken, **options)) for broken in (True, False))
    assert causes(twin) == []
    assert sorted(causes(faulty)) == sorted(expected)
    assert faulty.lost_usd == pytest.approx(faulty.input_usd - twin.input_usd, rel=0.1)
    return faulty


def searched(turn, broken):
    """Passages from a small store, so that some are found again."""
    store = [prose(turn.rng("passage", number), 200) for number in range(30)]
    passages = "\n".join(turn.rng().sample(store, 3))
    if broken:
        return usual(turn, system=f"{turn.system}\nContext:\n{passages}")
    return usual(turn, messages=[user(f"{passages}\n{turn.history[0]['content']}")])


def test_passages_that_are_found_again_are_one_fault_and_no_misplaced_marker():
    assert_found(["documents-in-system"], searched, **SINGLE_CALLS)


def test_a_clock_does_not_hide_passages_in_the_same_text():
    def build(turn, broken):
        body = searched(turn, broken)
        body["system"][0]["text"] = f"Now: {turn.clock:%H:%M:%S}\n" * broken + body["system"][0]["text"]
        return body

    assert_found(["timestamp", "documents-in-system"], build, **SINGLE_CALLS)


def test_a_long_profile_is_no_search_result():
    def build(turn, broken):
        profile = f"User profile:\n{prose(turn.rng(), 400)}\n"
        return usual(turn, system=profile + turn.system) if broken else usual(turn, messages=[user(profile)])

    assert_found(["personalization"], build, **SINGLE_CALLS)


def test_one_more_copy_of_a_line_is_no_reordering():
    def build(turn, broken):
        lines = turn.system.splitlines()
        state = lines[0] if turn.step % 2 and broken else f"Step {turn.step * broken}."
        return usual(turn, system="\n".join([*lines[:9], state, *lines[9:]]))

    assert causes(diagnosed(log_of(build, people=1))) == ["system-changed"]


@pytest.mark.parametrize("line_end", ["\n", " "])
def test_a_long_first_message_that_is_edited_at_once(line_end):
    def build(turn, broken):
        draft = prose(turn.rng("draft", turn.person), 2000).replace("\n", line_end)
        return usual(turn, messages=[user(f"Revision {turn.step * broken}. {draft}"), *turn.history[1:]])

    report = assert_found(["history-edited"], build, people=4, steps=4, tools=False)
    assert report.routes[0].conversations == 4


def test_a_changed_line_that_another_call_has_sent_is_not_charged():
    def build(turn, broken):
        return usual(turn, system=f"Step {turn.step * broken}. " + turn.system.replace("\n", " "))

    assert_found(["system-changed"], build, tools=False)


def test_a_system_prompt_that_is_replaced_holds_no_passages():
    def build(turn, broken):
        return usual(turn, system=prose(turn.rng("agent", turn.step // 4), 2400))

    assert causes(diagnosed(log_of(build, tools=False))) == ["system-changed"]


def test_a_user_who_comes_back_late_is_not_expiry():
    def build(turn, broken):
        return usual(turn, system=f"User: {NAMES[turn.person % 4 * broken]}\n{turn.system}")

    def spread(turn, broken):
        return turn.time + 135 * turn.person

    assert_found(["personalization"], build, people=12, steps=3, tools=False, schedule=spread)


def test_shuffled_tools_do_not_hide_a_name():
    def build(turn, broken):
        tools = turn.rng().sample(turn.tools, 8) if broken else turn.tools
        return usual(turn, tools=tools, system=f"User: {NAMES[turn.person * broken]}\n{turn.system}")

    assert_found(["tool-order", "personalization"], build, people=3)


def test_a_clock_does_not_hide_that_breakpoints_are_missing():
    def build(turn, broken):
        system = {"role": "system", "content": f"Now: {turn.clock:%H:%M:%S}\n{turn.system}"}
        options = {"mode": "explicit"}
        return {"model": "gpt-6.1-sol", "messages": [system, *turn.history], "prompt_cache_options": options}

    assert set(causes(diagnosed(log_of(build, tools=False, url=CHAT)))) == {"timestamp", "unmarked"}


def test_one_miss_in_a_long_log_is_found():
    def account(turn, broken):
        return "spare" if broken and (turn.person, turn.step) == (5, 8) else "main"

    report = assert_found(["unexplained"], healthy, people=20, account=account)
    assert report.lost_usd < 0.04 * report.input_usd


def own_prompts(turn, broken):
    return (usual if broken else plain)(turn, system=prose(turn.rng(), 2000))


def test_prompts_with_nothing_in_common_are_one_route():
    assert_found(["unread-writes"], own_prompts, **SINGLE_CALLS)
    rows = []
    report = audit(log_of(own_prompts, **SINGLE_CALLS), on_call=rows.append)
    (route,), (finding,) = report.routes, report.findings
    assert (route.requests, route.tokens, finding.requests) == (30, report.tokens, 30)
    assert route.input_usd == pytest.approx(report.input_usd)
    assert {row.route for row in rows} == {finding.route} == {route.route}


def test_prompts_with_nothing_in_common_keep_their_labels():
    records = [{**record, "route": str(n)} for n, record in enumerate(log_of(own_prompts, **SINGLE_CALLS))]
    assert len(diagnosed(records).routes) == 30


def test_calls_that_are_months_apart_are_not_compared():
    def months(turn, broken):
        return turn.time + 3e6 * (turn.person + turn.step)

    def build(turn, broken):
        return usual(turn, tools=turn.rng().sample(turn.tools, 8))

    assert causes(diagnosed(log_of(build, people=1, steps=4, schedule=months))) == ["unread-writes"]


def test_a_marker_that_costs_each_new_tenant_the_shared_text_is_found():
    def build(turn, broken):
        shared, own = turn.system + "\n", prose(turn.rng("tenant", turn.person % 8), 700)
        return plain(turn, system=[text(shared + own, "")] if broken else [text(shared, ""), text(own, "")])

    options = {**SINGLE_CALLS, "people": 60, "schedule": lambda turn, _: MIDNIGHT + 3 * turn.person}
    assert_found(["misplaced-marker"], build, **options)


def test_what_warmfront_left_unmarked_because_it_would_expire_is_only_expiry(tmp_path):
    records = log_of(lambda turn, _: plain(turn), schedule=lambda turn, _: turn.time + 7_200 * turn.step)
    assert causes(diagnosed(wrapped_log(tmp_path / "log", records)[0])) == ["expired"]
