"""Which lines of a system prompt move, and where to."""

from itertools import pairwise

import pytest

from tests.repair.support import APIS, NAMES, POLICY, Bench, histories, prose, request, stamp, thinking

MARKER = {"cache_control": {"type": "ephemeral"}}


def clock(name, now):
    return f"Current time: {stamp(now)}\n{POLICY}"


def named(name, now):
    return f"You are helping {name}.\n{POLICY}"


def text(content, **more):
    return {"type": "text", "text": content, **more}


def taught(system, api="claude", **options):
    bench = Bench(api)
    bench.teach(system, **options)
    return bench


@pytest.mark.parametrize("api", APIS)
def test_a_clock_goes_behind_what_is_cached_in_every_format_and_across_restarts(api):
    bench, sent = taught(clock, api), []
    for turns in histories("new", 6):
        now = bench.now
        sent.append(bench.send(clock("", now), turns))
        bench.restart()
        assert "per-call-lines" in sent[-1].names
        assert stamp(now) in str(bench.format.messages(sent[-1].body)[-1])
    assert all(bench.extends(earlier, later) for earlier, later in pairwise(sent))


@pytest.mark.parametrize(
    ("api", "role"),
    [("binding", "system"), ("converse", "system"), ("chat", "system"), ("responses", "developer")],
)
def test_a_moved_line_keeps_system_authority_where_the_model_has_a_form_for_it(api, role):
    bench = taught(clock, api)
    for turns in histories("new", 2):
        assert bench.format.messages(bench.send(clock("", bench.now), turns).body)[-1]["role"] == role


def test_a_local_server_gets_plain_strings_and_no_second_system_message():
    bench = taught(clock, "local-chat")
    assert bench.send(f"Current time: noon\n{POLICY}").body["messages"] == [
        {"role": "system", "content": POLICY},
        {"role": "user", "content": "Hello\n\nCurrent time: noon"},
    ]


def test_a_name_moves_behind_the_shared_text_which_is_a_boundary():
    repaired = taught(named).send(named("Zoe", 0))
    assert repaired.body["system"] == [text(POLICY), text("\nYou are helping Zoe.")]
    assert (repaired.names, tuple(repaired.shared_ends)) == (("per-user-lines",), ((1, 0),))


@pytest.mark.parametrize("api", [api for api in APIS if api != "haiku"])
def test_users_share_the_policy_in_every_format(api):
    bench = taught(named, api)
    one, other = (bench.prefix(bench.send(named(name, 0)).body) for name in ("Yan", "Zoe"))
    parted = next(n for n in range(one.end) if one.key(n + 1) != other.key(n + 1))
    assert one.size_at(parted) >= len(POLICY.encode())


def test_neighbouring_lines_go_their_own_ways():
    def system(name, now):
        return f"Be brief.\n\nUser: {name}\nRequest: {int(now)}\n\n{POLICY}"

    body = taught(system, conversations=4).send(system("Zoe", 5)).body
    assert body["system"] == [text(f"Be brief.\n\n{POLICY}"), text("\nUser: Zoe")]
    assert body["messages"][0]["content"] == [text("Hello"), text("\n\nRequest: 5")]


@pytest.mark.parametrize(
    "frame",
    [
        "<docs>\n<doc>\n{0}\n</doc>\n<doc>\n{1}\n</doc>\n</docs>",
        "## Passages\n{0}\n\n{1}",
        "Found:\n```\n{0}\n{1}\n```",
    ],
)
def test_passages_take_their_tags_and_heading_along(frame):
    def passages(now):
        return frame.format(prose(2 + int(now) % 3, now), prose(3, now + 1))

    bench = taught(lambda name, now: f"Be brief.\n\n{passages(now)}\n\n{POLICY}", "binding")
    body = bench.send(f"Be brief.\n\n{passages(1)}\n\n{POLICY}").body
    assert body["system"] == f"Be brief.\n\n{POLICY}"
    assert body["messages"][-1] == {"role": "system", "content": [text(passages(1))]}


@pytest.mark.parametrize(
    "policy", ["Be kind to all.\n" * 400, POLICY.replace("\n", "\r\n"), "You are a helpful assistant."]
)
def test_repeated_lines_crlf_and_a_short_prompt(policy):
    bench = taught(lambda name, now: f"\ufeff{stamp(now)}\r\n{policy}")
    assert bench.send(f"\ufeff{stamp(0)}\r\n{policy}").body["system"] == policy


PARAGRAPH = POLICY.replace("\n", " ")


@pytest.mark.parametrize(
    ("template", "kept"),
    [
        ("It is {}. " + PARAGRAPH, PARAGRAPH),
        ("Be brief. It is {}. " + PARAGRAPH, "Be brief. " + PARAGRAPH),
        (PARAGRAPH + " It is {}.\n# Style\n" + POLICY, PARAGRAPH + " \n# Style\n" + POLICY),
    ],
    ids=["first", "second", "last"],
)
def test_a_sentence_with_a_time_leaves_a_long_paragraph(template, kept):
    bench = taught(lambda name, now: template.format(f"Jan. 4, {stamp(now)} for Dr. Lee"), "binding")
    body = bench.send(template.format(f"Jan. 5, {stamp(0)} a.m. for Mr. J. Kim")).body
    assert body["system"] == kept
    moved = "It is {}." if "Style" in template else "It is {}. "
    assert body["messages"][-1]["content"] == [text(moved.format(f"Jan. 5, {stamp(0)} a.m. for Mr. J. Kim"))]


def test_a_long_passage_moves_as_it_was_written():
    def passage(now):
        return prose(30, now + 1).replace("\n", " ")

    bench = taught(lambda name, now: f"{passage(now)}\n{POLICY}", "binding")
    assert bench.send(f"{passage(1)}\n{POLICY}").body["messages"][-1]["content"] == [text(passage(1))]


def test_single_questions_teach_that_a_clock_belongs_behind_the_question():
    bench = taught(clock, length=1)
    assert bench.send(clock("", 0)).names == ("per-call-lines",)


def test_fixed_examples_teach_that_a_line_belongs_behind_them():
    bench, examples = Bench(), [("user", "1+1"), ("assistant", "2"), ("user", "2+2"), ("assistant", "4")]
    sent = [bench.send(f"Request {n}\n{POLICY}", [*examples, ("user", f"{n}+9")]) for n in range(6)]
    assert sent[-1].body["system"] == POLICY
    assert sent[-1].body["messages"][:4] == request("claude", "", examples)["messages"]


def test_a_line_is_sent_once_however_long_the_conversation():
    bench = taught(clock)
    *_, last = [bench.send(clock("", 0), turns) for turns in histories("new", 4)]
    assert str(last.body).count("Current time") == 1


@pytest.mark.parametrize("api", ["claude", "binding"])
def test_earlier_turns_passages_are_never_sent_again(api):
    def system(name, now):
        return f"{POLICY}\n{prose(40, now + 1)}"

    bench = taught(system, api)
    sent = [bench.send(system("", n), turns) for n, turns in enumerate(histories("new", 8))]
    assert [n for n in range(8) if prose(1, n + 1) in str(sent[-1].body)] == [7]


def test_healthy_traffic_edits_and_ab_tests_are_left_alone():
    bench = Bench("binding")
    for number, name in enumerate(NAMES):
        for step, turns in enumerate(histories(name, 3)):
            body = request("binding", f"Refunds up to ${50 if number % 2 or step else 90}.\n{POLICY}", turns)
            assert bench.repair(body).body is body


def test_edits_on_different_days_are_not_taken_for_a_variable():
    bench = Bench()
    for day in range(5):
        assert not bench.send(f"Version {day} of the rules.\n{POLICY}").names
        bench.now += 20 * 3600


def test_rules_that_are_added_next_to_a_slot_find_their_way_back():
    def before(name, now):
        return f"{POLICY}\n{stamp(now)}"

    bench, rules = taught(before), prose(20, 99)
    *_, last = [bench.send(f"{before('', bench.now)}\n{rules}", [("user", f"Q{n}")]) for n in range(120)]
    assert last.body["system"] == f"{POLICY}\n{rules}"


def test_one_label_can_cover_several_prompts():
    bench, other = Bench(), prose(150, 7)
    for name in NAMES[:4]:
        sent = [bench.send(f"For {name}.\n{policy}") for policy in (POLICY, other)]
    assert [repaired.body["system"][0]["text"] for repaired in sent] == [POLICY, other]


def test_a_route_that_gets_a_new_name_keeps_its_lesson():
    assert taught(named).send(named("Zoe", 0), route="renamed").names == ("per-user-lines",)


def test_nothing_learned_crosses_scopes():
    assert not taught(clock).send(clock("", 0), scope="another key").names


def test_the_callers_markers_stay_when_their_block_moves():
    def body(now, turns):
        system = [text(POLICY), text(f"Time: {stamp(now)}", **MARKER)]
        return request("claude", system, turns)

    bench = Bench()
    *_, last = [bench.repair(body(bench.now, turns)) for turns in histories("a", 4)]
    assert last.body["system"] == [text(POLICY, **MARKER)]


def test_a_system_message_that_holds_only_the_time_goes_away():
    bench = Bench("chat")
    for turns in histories("a", 4):
        body = request("chat", POLICY, turns)
        body["messages"].insert(0, {"role": "system", "content": f"It is {stamp(bench.now)}"})
        repaired = bench.repair(body)
    assert repaired.body["messages"][:2] == request("chat", POLICY, turns)["messages"][:2]
    assert tuple(repaired.shared_ends) == ((2, 0),)


@pytest.mark.parametrize(("api", "moves"), [("claude", False), ("local-chat", True)])
def test_the_attribution_line_moves_only_where_the_model_would_read_it(api, moves):
    bench = Bench(api)
    for number, turns in enumerate(histories("a", 5)):
        repaired = bench.send([text(f"x-anthropic-billing-header: cch={number};"), text(POLICY)], turns)
    assert bool(repaired.names) == moves


def test_a_line_goes_ahead_of_a_prefill_and_never_next_to_another_system_message():
    bench = taught(clock, "binding")
    prefilled = bench.send(clock("", 0), [("user", "Go"), ("assistant", "{")]).body
    assert [message["role"] for message in prefilled["messages"]] == ["user", "system", "assistant"]
    body = request("binding", clock("", 0), [("user", "Go on")])
    body["messages"].append({"role": "system", "content": "Be brief."})
    first, second = bench.repair(body).body["messages"]
    assert stamp(0) in first["content"][-1]["text"] and second == body["messages"][1]


def test_a_model_that_drops_thinking_at_user_text_gets_the_line_in_the_tool_result():
    bench = taught(clock, "haiku")
    body = request("haiku", clock("", 0), [("user", "Go"), ("call", "id"), ("result", "id")])
    body["messages"][1]["content"].insert(0, thinking("s"))
    (result,) = bench.repair(body).body["messages"][-1]["content"]
    assert result["content"] == [text("done"), text(f"\n\nCurrent time: {stamp(0)}")]
