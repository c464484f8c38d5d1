from itertools import pairwise

import pytest

from tests.engine.support import (
    APIS,
    CHAT,
    MARKER,
    MESSAGES,
    RESPONSES,
    Rig,
    claude,
    gpt,
    marker_count,
    part,
    responses,
    text,
)  # fmt: skip
from warmfront import Engine

SYSTEM = text(2_000, "system")
every_api = pytest.mark.parametrize(("url", "request_of"), APIS, ids=["messages", "chat", "responses"])


def written(usages):
    return sum(usage.write > 0 for usage in usages)


def converse(rig, request_of, name, gaps):
    history = [text(100, (name, "opening"))]
    for turn, gap in enumerate(gaps):
        yield rig.send(request_of(SYSTEM, *history), after=gap)
        history += [text(300, (name, turn, "answer")), text(100, (name, turn))]


@every_api
def test_an_append_only_conversation_reads_all_of_its_previous_turn(url, request_of):
    usages = list(converse(Rig(url), request_of, "a", [10] * 30))
    assert [usage.read for usage in usages[1:]] == [usage.input for usage in usages[:-1]]


@every_api
def test_interleaved_conversations_need_no_ids(url, request_of):
    rig = Rig(url)
    rounds = list(zip(*(converse(rig, request_of, name, [3] * 8) for name in "abc"), strict=True))
    for before, after in pairwise(rounds):
        assert [usage.read for usage in after] == [usage.input for usage in before]


@every_api
def test_it_stops_writing_one_offs_once_some_have_expired_unread(url, request_of):
    rig, lifetime = Rig(url), 300 if url == MESSAGES else 1_800
    usages = [rig.send(request_of("Summarise.", text(3_000, n)), after=lifetime / 20) for n in range(330)]
    assert all(usage.write for usage in usages[:21])
    assert 0 < written(usages[30:]) <= 9  # of 300; one in a hundred is written anyway
    assert any("not written" in reason for reason in rig.plan.reasons)


@every_api
def test_a_scaffold_inside_one_string_is_found_and_cut(url, request_of):
    rig, scaffold = Rig(url), text(3_000, "scaffold")
    usages = [rig.send(request_of("Triage.", f"{scaffold}\nticket={n}\n{text(50, n)}")) for n in range(4)]
    assert all(usage.read >= 3_000 for usage in usages[2:])
    assert any("cut after line" in reason for reason in rig.plan.reasons)


def test_a_cut_is_repeated_for_the_rest_of_its_conversation():
    rig, scaffold = Rig(), text(3_000, "scaffold")
    for number in range(3):
        first = rig.send(claude("Triage.", f"{scaffold}\nticket={number}"))
    second = rig.send(claude("Triage.", f"{scaffold}\nticket=2", "Which queue?", "Billing."))
    assert second.read == first.input


def test_a_document_and_its_question_in_one_string_are_cut_at_first_sight_once_learned():
    rig = Rig()
    for document in range(12):
        words = text(4_000, document)
        usages = [rig.send(claude("Answer.", f"{words}\n\nQuestion {n}?"), after=20) for n in range(4)]
    assert all(usage.read >= 3_900 for usage in usages[1:])


@pytest.mark.parametrize(("thinking", "cut"), [(None, False), ({"type": "disabled"}, True)])
def test_on_a_model_that_binds_thinking_it_cuts_only_where_none_can_arise(thinking, cut):
    rig, scaffold = Rig(), text(3_000, "scaffold")
    more = {"thinking": thinking} if thinking else {}
    for number in range(4):
        usage = rig.send(claude("Triage.", f"{scaffold}\nticket={number}", model="claude-sonnet-5-5", **more))
    assert (usage.read >= 3_000) == cut


@pytest.mark.parametrize(("url", "request_of"), APIS[:2], ids=["messages", "chat"])
def test_the_marker_goes_ahead_of_a_tail_that_history_leaves_out(url, request_of):
    rig, history = Rig(url), []
    for turn in range(25):
        question = text(30, turn)
        usage = rig.send(
            request_of(SYSTEM, *history, f"{text(1_500, (turn, 'passages'))}\n{question}"), after=30
        )
        history += [question, text(200, (turn, "answer"))]
    assert usage.fresh > 1_500 and usage.write < 300


def test_the_lifetime_follows_the_gaps():
    rig = Rig()
    usages = [rig.send(claude(SYSTEM, text(20, n)), after=900) for n in range(5)]
    assert usages[0].write_by_ttl.keys() == {"5m"} and "1h" in usages[1].write_by_ttl
    assert all(usage.read >= 2_000 for usage in usages[2:])


def test_twelve_hours_are_chosen_on_responses_where_they_pay():
    rig = Rig(RESPONSES)
    usages = [rig.send(responses(SYSTEM, text(20, n)), after=7_200) for n in range(6)]
    assert usages[-1].read >= 2_000


def test_a_conversation_on_a_short_lived_base_goes_on_being_written():
    rig = Rig()
    for name in "abc":
        list(converse(rig, claude, name, [10, 900] * 6))
    rig.wait(7_200)
    rig.send(claude([part(SYSTEM, MARKER)], "Someone else marked this for five minutes."))
    usages = list(converse(rig, claude, "d", [10] * 6))
    assert [usage.read for usage in usages[1:]] == [usage.input for usage in usages[:-1]]


def test_the_last_entry_stays_within_reach_after_a_wide_turn():
    rig = Rig()
    first = rig.send(claude(SYSTEM, text(500, "opening")))
    wide = [part(f"note {n}") for n in range(45)]
    assert rig.send(claude(SYSTEM, text(500, "opening"), wide, wide)).read == first.input


@every_api
def test_regenerated_and_edited_turns_read_what_they_share(url, request_of):
    rig = Rig(url)
    history = [text(200, n) for n in range(9)]
    usages = [rig.send(request_of(SYSTEM, *history[:count])) for count in (1, 3, 5, 7, 9)]
    assert rig.send(request_of(SYSTEM, *history)).read == usages[-1].input
    assert rig.send(request_of(SYSTEM, *history[:8], "Or rather this.")).read >= usages[-2].input
    assert rig.send(request_of(SYSTEM, *history[:4], "From further back.")).read >= usages[1].input


def test_unlike_calls_under_one_system_prompt_are_told_apart():
    rig = Rig()
    for number in range(30):
        one_off = rig.send(claude(SYSTEM, text(5_000, number)))
        chat = list(converse(rig, claude, number, [10, 10]))
    assert one_off.write == 0 and one_off.read >= 2_000
    assert chat[1].read == chat[0].input


def test_it_follows_traffic_that_changes():
    rig = Rig()
    for number in range(100):
        rig.send(claude("Read.", [part(text(2_000, number)), part("Summarise.")]))
    for number in range(100, 130):
        usages = [rig.send(claude("Read.", [part(text(2_000, number)), part(f"Why {n}?")])) for n in range(3)]
    assert usages[1].read >= 2_000


@every_api
def test_nothing_below_the_minimum_is_marked(url, request_of):
    body = request_of("Be brief.", text(300, 0))
    plan = Engine().plan(url, body)
    assert plan.body is body
    assert "minimum" in plan.reasons[0]


def test_a_retry_is_no_sign_that_a_prompt_recurs():
    rig = Rig()
    for number in range(40):
        body = claude("Summarise.", text(3_000, number))
        assert rig.engine.failed(rig.engine.plan(MESSAGES, body, now=rig.now + 29), 429) is None
        usage = rig.send(body, after=30)
    assert usage.write == 0


def test_a_reply_that_is_continued_on_the_server_counts_as_reuse():
    rig = Rig(RESPONSES)
    for number in range(30):
        usage = rig.send(responses("Help.", text(3_000, number)))
        rig.send({"model": "gpt-6.1-sol", "previous_response_id": rig.reply["id"], "input": "And then?"})
        assert not rig.plan.changed
    assert usage.write > 3_000


def test_earlier_openai_models_get_a_key_that_follows_the_head():
    def key(system, *contents, **more):
        body = Engine().plan(CHAT, gpt(system, *contents, model="gpt-4.1", **more)).body
        assert marker_count(body) == 0 and "prompt_cache_options" not in body
        return body["prompt_cache_key"]

    assert key(SYSTEM, "Hi") == key(SYSTEM, "Hello", "Yes?", "Well") == key(f"{SYSTEM}\nUser: Ada", "Hi")
    assert key(SYSTEM, "Hi") != key(text(2_000, "other"), "Hi") and len(key(SYSTEM, "Hi")) <= 64
    assert key(SYSTEM, "Hi", prompt_cache_key="mine") == "mine"


def test_one_credential_teaches_nothing_about_another():
    rig, scaffold = Rig(), text(3_000, "scaffold")
    for number in range(30):
        rig.send(claude("Triage.", f"{scaffold}\nticket={number}"), scope="a")
    body = claude("Triage.", f"{scaffold}\nticket=99")
    assert rig.engine.plan(MESSAGES, body, now=rig.now, scope="b").body == Engine().plan(MESSAGES, body).body
    assert rig.engine.plan(MESSAGES, body, now=rig.now, scope="a").body != Engine().plan(MESSAGES, body).body


def test_a_route_survives_a_changing_line_and_names_no_prompt_text():
    engine = Engine()
    systems = (f"Time: 10:00\n{SYSTEM}", f"Time: 10:05\n{SYSTEM}", text(2_000, "other"))
    first, second, other = (engine.plan(MESSAGES, claude(system, "Hi")).route for system in systems)
    assert first == second != other
    assert first.startswith("system-")
    assert engine.plan(MESSAGES, claude(SYSTEM, "Hi"), route="support").route == "support"


def test_parallel_calls_wait_for_the_one_that_writes():
    engine, document = Engine(), part(text(8_000, "document"))
    plans = [engine.plan(MESSAGES, claude("Read.", [document, part(f"Why {n}?")]), now=0) for n in range(3)]
    assert [plan.waits_for for plan in plans] == [None, plans[0], plans[0]]


@pytest.mark.parametrize(("url", "request_of"), APIS)
def test_a_call_that_was_overtaken_on_its_way_to_the_planner_waits_too(url, request_of):
    engine, document = Engine(), text(8_000, "document")
    plans = [engine.plan(url, request_of(document, f"Why {n}?"), now=100 - n / 10) for n in range(3)]
    assert [plan.waits_for for plan in plans] == [None, plans[0], plans[0]]


def test_sub_agents_wait_for_the_first_call_though_later_ones_write_a_little_more():
    engine, system = Engine(), [part("You are an agent.", MARKER), part(text(6_000, "rules"), MARKER)]
    contents = [[part(text(150, 0)), part(f"Task {n}"), part(text(1_000, 1), MARKER)] for n in range(5)]
    plans = [engine.plan(MESSAGES, claude(system, content), now=0) for content in contents]
    assert [plan.waits_for for plan in plans] == [None, *[plans[0]] * 4]


@pytest.mark.parametrize(("url", "request_of"), APIS[1:], ids=["chat", "responses"])
def test_a_caller_who_opts_out_of_caching_gets_no_marker(url, request_of):
    rig = Rig(url)
    body = request_of(SYSTEM, text(2_000, "private"), prompt_cache_options={"mode": "explicit"})
    for _ in range(3):
        assert rig.send(body).write == 0 and rig.plan.body is body


def test_nothing_is_stored_past_the_last_marker_of_a_caller_in_explicit_mode():
    rig, system = Rig(CHAT), [{**part(SYSTEM), "prompt_cache_breakpoint": {"mode": "explicit"}}]
    for _ in range(3):
        usage = rig.send(gpt(system, text(2_000, "private"), prompt_cache_options={"mode": "explicit"}))
    assert usage.read >= 2_000 and usage.fresh >= 2_000


@pytest.mark.parametrize(
    ("url", "model", "seconds"), [(MESSAGES, "claude-sonnet-4-6", 300), (CHAT, "gpt-4.1", None)]
)
def test_the_warm_part_is_known_until_it_expires(url, model, seconds):
    rig, request_of = Rig(url), claude if url == MESSAGES else gpt
    rig.send(request_of(SYSTEM, "Hi", model=model))
    sent = rig.plan.decision.prefix
    following = Engine().plan(url, request_of(SYSTEM, "Hi", "Hello.", "Bye", model=model)).decision.prefix
    warm = rig.engine._planner.planner.warm_part(following, rig.now + 10)
    assert (warm.size, warm.lifetime) == (sent.size, seconds or sent.seconds())
    assert rig.engine._planner.planner.warm_part(following, rig.now + warm.lifetime + 1).size == 0


def test_conversations_that_return_together_are_not_taken_for_one_offs():
    rig = Rig()
    talks = [converse(rig, claude, name, [2, 2, 2]) for name in range(60)]
    _, second, third = ([next(talk) for talk in talks] for _ in range(3))
    assert [usage.read for usage in third] == [usage.input for usage in second]


def test_a_second_engine_leaves_a_seasoned_ones_request_alone():
    rig, tools = Rig(), [{"name": "look_up", "description": text(1_500, 0), "input_schema": {}}]
    for _ in converse(rig, lambda *given: claude(*given, tools=tools), "a", [10] * 8):
        assert Engine().plan(MESSAGES, rig.plan.body).body == rig.plan.body


@pytest.mark.parametrize("ending", ["\u3000", "\xa0\n"])
def test_no_marker_is_lost_to_a_cut_that_would_leave_a_blank(ending):
    rig, scaffold = Rig(), text(3_000, "scaffold")
    for tail in ("one", "two", "three"):
        rig.send(claude("Triage.", f"{scaffold}\n{tail}"))
    rig.send(claude("Triage.", f"{scaffold}\n{ending}"))
    assert marker_count(rig.plan.body) == len(rig.plan.edits) > 0


@pytest.mark.parametrize("model", ["claude-sonnet-4-6", "claude-sonnet-5-5"])
def test_rare_pauses_earn_the_hour_though_every_conversation_has_its_own_system_prompt(model):
    rig, misses = Rig(), []
    for session in range(6):
        history, system = [text(100, session)], text(2_000, ("project", session))
        rig.send(claude(system, *history, model=model), after=20_000)
        for turn in range(1, 60):
            history += [text(20, (session, turn)), text(40, (turn, session))]
            if not rig.send(claude(system, *history, model=model), after=10 if turn % 25 else 900).read:
                misses.append(session)
    assert set(misses) == {0}


def test_slow_conversations_get_the_hour_behind_a_head_that_their_turns_together_keep_warm():
    rig, system = Rig(), text(2_000, "system")
    histories = [[text(500, person)] for person in range(4)]
    for turn in range(6):
        usages = []
        for history in histories:
            usages.append(rig.send(claude(system, *history), after=150))
            history += [text(200, (turn, history[0])), "Go on."]
    assert all(usage.hit_rate > 0.9 for usage in usages)
