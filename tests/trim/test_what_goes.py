"""What a trim removes, what it leaves, and what its notes say."""

import json
from copy import deepcopy

import pytest

from tests.trim.support import START, TARGETS, Agent, holds, notes_in, text
from warmfront import Engine, serialize
from warmfront.rewrite.trim.failures import exit_code, reports_error
from warmfront.rewrite.trim.keeping import only_reads
from warmfront.rewrite.trim.notes import OPENING
from warmfront.wire.tool_calls import CallPart, ResultPart, strings_in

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
        ("read_file", {"path": "skills/pdf/skill.md"}),
        ("read_file", {"path": r"C:\repo\.claude\skills\pdf\forms.md"}),
        ("read_file", {"path": "CLAUDE.local.md"}),
        ("mcp__skills__load", {}),
        ("mcp__ask_human__send", {}),
        *[(tool, {}) for tool in ("get_user_response", "wait_for_user", "contact_user", "request_input")],
        *[(tool, {}) for tool in ("askuser", "loadskill")],
    ],
)
def test_instructions_and_the_users_answers_stay(tool, given):
    sent = after_a_pause(tool, given, text("kept"))
    assert holds(sent, text("kept")) and notes_in(sent) == 3


@pytest.mark.parametrize("target", TARGETS)
def test_an_error_stays(target):
    assert holds(after_a_pause("build", {}, text("log"), target, error=True), text("log"))


@pytest.mark.parametrize(
    "result",
    [
        "An error occurred while running the tool. LOG",
        "14 validation errors for Order\nLOG",
        "<tool_use_error>LOG</tool_use_error>",
        "psycopg2.errors.UndefinedTable: LOG",
        "java.io.IOException: LOG",
        "MCP error -32602: LOG",
        "Tool call failed.\nLOG",
        "Wall time: 1s\nProcess exited with code 2\nLOG",
        "<returncode>1</returncode>LOG",
        "LOG\n[Command finished with exit code 127]",
        '{"content": "LOG", "isError": true}',
        '{"status": "error", "message": "LOG"}',
        '{"success": false, "detail": "LOG"}',
        '{"stdout": "LOG", "exit_code": 1, "stderr": "LOG"}',
        '{"output": "LOG", "metadata": {"exit_code": -9}}',
        "{'ok': False, 'detail': 'LOG'}",
    ],
)
def test_an_error_stays_without_a_flag(result):
    result = result.replace("LOG", "One more line of the log. " * 35)
    assert holds(after_a_pause("build", {}, result, "chat"), result)


@pytest.mark.parametrize(
    "result",
    [
        "Process exited with code 0\nThe last build ended with exit code 1.",
        "0 errors, 2 warnings",
        "errors.py:12: raise ValueError(name)",
        "import errors\nexit_code = 1",
        "The manual says at some length what an error is.",
        '{"error": null, "errors": [], "isError": false, "success": true, "exit_code": 0}',
        '{"jobs": [{"status": "failed"}]}',
        "{'error': None, 'errors': [], 'ok': True}",
    ],
)
def test_a_result_that_only_mentions_errors_is_none(result):
    assert not reports_error(result) and not exit_code(ResultPart("", result))


@pytest.mark.parametrize(
    ("tool", "argument"),
    [
        ("final_answer", "text"),
        ("attempt_completion", "result"),
        ("send_message", "text"),
        ("chat", "message"),
    ],
)
def test_what_the_model_says_through_a_tool_stays(tool, argument):
    assert holds(after_a_pause(tool, {argument: text("said")}, "Sent."), text("said"))


def test_what_the_user_answers_through_any_tool_stays():
    answer = f"The user has answered: {text('answer')}"
    assert holds(after_a_pause("dialog", {}, answer), answer)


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


@pytest.mark.parametrize(
    "tool",
    [
        "restore_snapshot",
        "snapshot_volume",
        "drop_view",
        "find_and_modify",
        "purchase_shopping_list",
        "append_to_list",
        "clear_list",
        "list_shuffle",
        "search_index_rebuild",
        "get_next_job",
    ],
)
def test_a_reading_word_in_a_name_is_not_enough(tool):
    assert not only_reads(CallPart("", tool, {}))


@pytest.mark.parametrize("tool", ["Read", "Grep", "listOrders", "list_dir", "mcp__shop__get_order", "fetch"])
def test_a_reading_tool_only_reads_unless_its_input_says_otherwise(tool):
    assert only_reads(CallPart("", tool, {"url": "/orders", "method": "GET", "body": None}))
    for given in (
        {"method": "POST"},
        {"options": {"httpMethod": "patch"}},
        {"body": "x"},
        {"action": "drop"},
    ):
        assert not only_reads(CallPart("", tool, given))


def test_a_note_goes_by_its_own_calls_input():
    note = serialize(after_a_pause("fetch", {"method": "POST"}, text("out"))["messages"][2])
    assert "It has run" in note and "Repeat" not in note


def shell_call(page, output, exit_code=0):
    outcomes = [{"type": "exit", "exit_code": code} for code in (0, exit_code)]
    chunks = [{"stdout": "", "stderr": "", "outcome": outcome} for outcome in outcomes]
    chunks[0]["stdout"] = output
    return [
        {"type": "shell_call", "call_id": f"c{page}", "action": {"commands": [f"show {page}", "true"]}},
        {"type": "shell_call_output", "call_id": f"c{page}", "output": chunks},
    ]


def local_shell_call(page, output):
    action = {"type": "exec", "command": ["show", str(page)], "env": {}}
    return [
        {"type": "local_shell_call", "id": f"lsh{page}", "call_id": f"c{page}", "action": action},
        {"type": "local_shell_call_output", "id": f"c{page}", "output": output},
    ]


def mcp_call(page, output):
    call = {"type": "mcp_call", "id": f"m{page}", "name": "read", "server_label": "a", "arguments": "{}"}
    return [call | {"output": output}, {"role": "user", "content": "Next."}]


def mcp_tool_use(page, output):
    use = {"type": "mcp_tool_use", "id": f"m{page}", "name": "read", "server_name": "a", "input": {}}
    result = {
        "type": "mcp_tool_result",
        "tool_use_id": use["id"],
        "content": [{"type": "text", "text": output}],
    }
    return [{"role": "assistant", "content": [use, result]}, {"role": "user", "content": "Next."}]


def function_call(page, output):
    call = {"name": "read", "arguments": json.dumps({"page": page})}
    return [
        {"role": "assistant", "content": None, "function_call": call},
        {"role": "function", "name": "read", "content": output},
    ]


def trimmed_history(target, turns):
    agent = Agent(target)
    agent.history += [message for turn in turns for message in turn]
    format, body = agent.dialect.format, agent.engine.plan(agent.url, agent.body(), START).body
    return format.messages(format.unmark(body))[-2 * len(turns) :]


@pytest.mark.parametrize(
    ("target", "turn"),
    [
        ("responses", shell_call),
        ("responses", local_shell_call),
        ("responses", mcp_call),
        ("anthropic", mcp_tool_use),
        ("automatic", function_call),
    ],
)
def test_other_kinds_of_result_get_a_note_and_keep_their_shape(target, turn):
    sent = trimmed_history(target, [turn(page, text(page)) for page in range(14)])
    [note] = [found for found in strings_in(sent[:2]) if found.startswith(OPENING)]
    assert sent[:2] == turn(0, note) and notes_in(sent) == 4 and holds(sent, text(4))


def test_a_failed_shell_command_or_mcp_call_stays():
    failed = mcp_call(1, text(1))
    failed[0]["error"] = "Refused."
    turns = [
        shell_call(0, text(0, 300), exit_code=1),
        failed,
        *[shell_call(n, text(n)) for n in range(2, 14)],
    ]
    sent = trimmed_history("responses", turns)
    assert holds(sent, text(0, 300)) and holds(sent, text(1)) and not holds(sent, text(2))


@pytest.mark.parametrize(
    "turn",
    [
        shell_call(0, text(0), exit_code=3),
        local_shell_call(0, f"Exit code: 3\n{text(0)}"),
        local_shell_call(0, json.dumps({"output": text(0), "metadata": {"exit_code": 3}})),
    ],
)
def test_a_failed_commands_long_output_goes_and_its_note_has_the_exit_code(turn):
    sent = trimmed_history("responses", [turn, *[shell_call(n, text(n)) for n in range(1, 14)]])
    assert "failure with exit code 3." in serialize(sent[1]) and "failure with" not in serialize(sent[2:])


def test_an_mcp_call_and_a_function_call_lose_their_long_inputs():
    arguments = json.dumps({"content": text("written")})
    turns = [mcp_call(page, text(page)) for page in range(12)]
    turns[0][0]["arguments"] = arguments
    item = trimmed_history("responses", turns)[0]
    assert OPENING in json.loads(item["arguments"])["content"] and item["output"].startswith(OPENING)
    turns = [function_call(page, text(page)) for page in range(12)]
    turns[0][0]["function_call"]["arguments"] = arguments
    assert OPENING in json.loads(trimmed_history("chat", turns)[0]["function_call"]["arguments"])["content"]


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
