"""What a trim removes, what it leaves, and what its notes say."""

from copy import deepcopy

import pytest

from tests.trim.support import START, TARGETS, Agent, holds, notes_in, text
from warmfront import Engine, serialize

PNG = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "iVBORw0KGgo" * 99}}


def after_a_pause(tool, given, result, target="anthropic", error=False, **options):
    """The request that follows a pause, when this call is the oldest of 14."""
    agent = Agent(target, **options)
    agent.call(tool, given, result, error=error)
    agent.read(range(13))
    return agent.come_back().body


@pytest.mark.parametrize("target", TARGETS)
def test_old_results_and_inputs_go_and_the_newest_ten_calls_stay(target):
    agent = Agent(target)
    agent.call("write_page", {"page": "notes", "content": text("written")}, "Saved.")
    agent.read(range(15))
    sent = agent.come_back().body
    assert [holds(sent, text(page)) for page in range(15)] == [False] * 5 + [True] * 10
    assert notes_in(sent) == 6 and "notes" in serialize(sent) and text("written")[-60:] not in serialize(sent)
    assert not agent.refusals and holds(sent, "Tidy the shop.") and holds(sent, "Done.")


def test_the_interactions_api_is_trimmed_too():
    steps = [{"type": "user_input", "content": [{"type": "text", "text": "Read."}]}]
    for page in range(12):
        call = {"type": "function_call", "id": f"c{page}", "name": "read_page", "arguments": {"page": page}}
        steps += [call, {"type": "function_result", "call_id": call["id"], "result": text(page)}]
    plan = Engine(trim=True).plan(
        "/v1beta/interactions", {"model": "gemini-2.5-flash", "input": steps}, START
    )
    assert notes_in(plan.body) == 2 and plan.body["input"][5:] == steps[5:]


@pytest.mark.parametrize(
    ("tool", "given"),
    [
        ("Skill", {"skill": "pdf"}),
        ("mcp__docs__loadInstructions", {}),
        ("AskUserQuestion", {}),
        ("request_user_input", {}),
        ("get_refund_policy", {}),
        ("shell", {"command": ["cat", ".agents/skills/pdf/SKILL.md"]}),
        ("Read", {"file_path": "/repo/AGENTS.md"}),
    ],
)
def test_instructions_and_the_users_answers_stay(tool, given):
    sent = after_a_pause(tool, given, text("kept"))
    assert holds(sent, text("kept")) and notes_in(sent) == 3


@pytest.mark.parametrize("target", TARGETS)
def test_an_error_stays(target):
    assert holds(after_a_pause("build", {}, text("log"), target, error=True), text("log"))


def test_a_tool_stays_if_the_caller_names_it():
    assert not holds(after_a_pause("get_user", {}, text("who")), text("who"))
    for named in (["get_user"], "get_user", ["get_*"]):
        assert holds(after_a_pause("get_user", {}, text("who"), trim_keep_tools=named), text("who"))


def test_the_caller_sets_how_many_calls_stay():
    assert notes_in(after_a_pause("read_page", {}, text("first"), trim_keep_calls=3)) == 11


def test_an_image_goes_but_a_loaded_tool_definition_stays():
    sent = serialize(after_a_pause("screenshot", {}, [PNG]))
    assert "iVBOR" not in sent and "1 image" in sent
    agent = Agent()
    agent.call(
        "find_tools",
        {},
        [text("found"), {"type": "search_result", "source": "a", "title": "b", "content": []}],
    )
    agent.read(range(13))
    assert holds(agent.come_back().body, text("found"))


@pytest.mark.parametrize("tool", ["send_email", "Bash", "get_or_create_order", "mcp__search__deploy"])
def test_only_a_call_that_reads_is_offered_for_repeating(tool):
    results = [part for m in after_a_pause(tool, {}, text("out"))["messages"][2:5:2] for part in m["content"]]
    changing, reading = (serialize(result).lower() for result in results)
    assert "repeat" not in changing and "again" not in changing and tool.lower() in changing
    assert "repeat the call" in reading


def test_a_note_keeps_the_names_that_stand_nowhere_else():
    agent = Agent(task="Why does parse_invoice fail?")
    agent.call("read_file", {}, f"def parse_invoice(): return RoundingMode.HALF_EVEN\n{text('code')}")
    agent.read(range(13))
    note = serialize(agent.come_back().body["messages"][2])
    assert "RoundingMode HALF_EVEN" in note and "parse_invoice" not in note and len(note) < 400


def test_what_the_agent_still_copies_from_or_names_stays():
    line = "total = sum(item.price for item in basket)"
    agent = Agent()
    agent.call("read_file", {"path": "a/basket.py"}, f"   12→    {line}\n{text('basket')}")
    agent.call("read_file", {"path": "a/stock.py"}, text("stock"))
    agent.call("read_file", {"path": "a/other.py"}, text("other"))
    agent.read(range(10))
    agent.call("edit", {"old": f"    {line}", "new": ""}, "Edited.")
    agent.call("shell", {"command": "wc -l stock.py"}, "80")
    sent = agent.come_back().body
    assert [holds(sent, text(name)) for name in ("basket", "stock", "other")] == [True, True, False]


def test_the_callers_request_is_unchanged_and_planning_a_trimmed_one_changes_nothing():
    agent = Agent(engine=Engine())
    agent.read(range(15))
    body, engine = agent.body(), Engine(trim=True)
    body["messages"][2]["content"][0]["content"] = [
        {"type": "text", "text": text(0), "cache_control": {"type": "ephemeral"}}
    ]
    before = deepcopy(body)
    plan = engine.plan(agent.url, body, START)
    assert body == before and notes_in(plan.body) == 5
    assert "cache_control" in serialize(plan.body["messages"][2])
    assert engine.plan(agent.url, plan.body, START).body == plan.body


@pytest.mark.parametrize(
    ("asked", "trimmed"),
    [
        ({"edits": [{"type": "clear_tool_uses_20250919"}]}, False),
        ({"edits": [{"type": "compact_20260112"}]}, False),
        ({"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]}, True),
    ],
)
def test_a_history_that_the_provider_edits_is_left_to_it(asked, trimmed):
    agent = Agent(engine=Engine())
    agent.read(range(12))
    plan = Engine(trim=True).plan(agent.url, agent.body() | {"context_management": asked}, START)
    assert bool(notes_in(plan.body)) is trimmed


@pytest.mark.parametrize(
    "options",
    [{"trim_keep_calls": 0}, {"trim_keep_calls": "3"}, {"holdout": 10}, {"trim": False, "holdout": 0.1}],
)
def test_a_bad_option_is_refused_by_name(options):
    with pytest.raises(ValueError, match=list(options)[-1]):
        Engine(**{"trim": True} | options)


def test_a_tool_that_returns_one_of_our_notes_does_not_undo_the_trims():
    agent = Agent()
    agent.read(range(14))
    trimmed = agent.come_back()
    agent.call("read_log", {}, trimmed.body["messages"][2]["content"][0]["content"])
    assert agent.extends(agent.read([20, 21])[1], trimmed)
