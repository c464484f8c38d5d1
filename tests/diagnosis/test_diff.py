import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from warmfront.audit import compare
from warmfront.cli import build_app
from warmfront.wire import UnreadableRequest

RULES = "\n".join(f"Rule {number}: answer questions of kind {number} with care." for number in range(200))


def request(system=RULES, *texts, **more):
    messages = [
        {"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts or ["Hi"])
    ]
    return {"model": "claude-sonnet-4-6", "max_tokens": 9, "system": system, "messages": messages, **more}


def diff(tmp_path, old, new, *flags):
    for name, content in (("a.json", old), ("b.json", new)):
        (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return CliRunner().invoke(
        build_app(("diff",)), ["diff", str(tmp_path / "a.json"), str(tmp_path / "b.json"), *flags]
    )


def test_appending_and_moving_markers_keep_the_prefix():
    marked = [{"type": "text", "text": RULES, "cache_control": {"type": "ephemeral"}}]
    found = compare(request(marked, "Hi"), request(RULES, "Hi", "Hello", "Bye"))
    assert (found.extends, found.breaks, found.lost_tokens) == (True, [], 0)


@pytest.mark.parametrize("opening", [(), ("An example", "Its answer")])
def test_another_question_is_no_break(opening):
    found = compare(request(RULES, *opening, "Where is it?"), request(RULES, *opening, "What is it?"))
    assert (found.extends, found.breaks) == (False, [])
    assert found.parts_at == f"messages[{len(opening)}] (user)"


def test_every_break_is_listed_in_order_and_priced_once():
    tools = [{"name": name, "input_schema": {"type": "object"}} for name in ("search", "book")]
    old = request(f"It is 10:15.\n{RULES}", "Hi", "Hello", "Book it", tools=tools)
    new = request(f"It is 10:16.\n{RULES}", "Hi!", "Hello", "Book it", "Done", "Thanks", tools=tools[::-1])
    found = compare(old, new)
    assert [(each.cause, each.where) for each in found.breaks] == [
        ("tool-order", "tools"),
        ("timestamp", "system, line 1"),
        ("history-edited", "messages[0] (user)"),
    ]
    assert found.lost_tokens == pytest.approx(found.tokens, rel=0.01)
    assert found.lost_usd == pytest.approx(found.lost_tokens * 3e-6 * (1.25 - 0.1))


def skills(*names, **container):
    return {"container": {"skills": [{"type": "anthropic", "skill_id": name} for name in names], **container}}


def server(name, token="dummy-1"):
    return {"mcp_servers": [{"type": "url", "name": name, "authorization_token": token}]}


@pytest.mark.parametrize(
    ("old", "new", "where", "keeps_tools"),
    [
        (server("mail"), server("files"), "mcp_servers", False),
        ({}, server("files"), "mcp_servers", False),
        (skills("pdf"), skills("xlsx"), "container.skills", True),
        ({"container": "container_1"}, skills("xlsx"), "container.skills", True),
        ({}, {"context_management": {"edits": []}}, "context_management", False),
        ({"anthropic_beta": ["a"]}, {"anthropic_beta": ["b"]}, "anthropic_beta", False),
    ],
)
def test_a_field_from_which_the_server_writes_the_prompt_breaks_it(old, new, where, keeps_tools):
    tools = [{"name": "search", "input_schema": {"type": "object"}}]
    found = compare(request(tools=tools, **old), request(tools=tools, **new))
    assert [(each.cause, each.where) for each in found.breaks] == [("settings-changed", where)]
    assert (found.extends, found.shared_tokens > 0) == (False, keeps_tools)
    assert found.breaks[0].was != found.breaks[0].now
    assert "dummy" not in repr(found)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (server("mail"), server("mail", token="dummy-2")),
        (skills("pdf", "xlsx"), skills("xlsx", "pdf", id="container_1")),
        ({"temperature": 0}, {"temperature": 1}),
    ],
)
def test_a_harmless_change_in_a_field_is_mentioned(tmp_path, old, new):
    result = diff(tmp_path, request(**old), request(**new), "--exit-code")
    assert (result.exit_code, result.output[:16]) == (0, "The prefix holds")
    assert result.output.endswith(f"break the cache: {next(iter(old))}.\n")


def test_a_prompt_held_by_the_server_is_refused():
    body = {"model": "gpt-5.1", "input": "Hi", "previous_response_id": "resp_1"}
    with pytest.raises(UnreadableRequest, match="held by the server"):
        compare(body, body)


LINES = st.lists(st.sampled_from(["", "a", "b", "10:15", "10:16", "long " * 60]), max_size=5).map("\n".join)
REQUESTS = st.builds(lambda system, texts: request(system, *texts), LINES, st.lists(LINES, max_size=5))


@given(REQUESTS, REQUESTS)
def test_any_two_requests_can_be_compared(old, new):
    found = compare(old, new)
    assert found.shared_tokens + found.lost_tokens <= found.tokens
    assert found.extends or found.parts_at or compare(new, old).extends
    assert not (found.extends and found.breaks)
    assert compare(new, new).extends


def test_the_command_says_where_why_and_what_it_costs(tmp_path):
    old, new = (request(f"\x1b[2JToday is 2027-01-0{day}.\n{RULES}") for day in (4, 5))
    result = diff(tmp_path, {"request": old}, "\ufeff" + json.dumps(new))
    assert result.exit_code == 0
    assert "timestamp: system, line 1" in result.output
    assert "was: \\u001b[2JToday is 2027-01-04." in result.output
    assert "$0.00" in result.output
    assert diff(tmp_path, old, new, "--exit-code").exit_code == 1
    assert diff(tmp_path, old, old, "--exit-code").exit_code == 0
    assert json.loads(diff(tmp_path, old, new, "--json").output)["breaks"][0]["cause"] == "timestamp"


@pytest.mark.parametrize(
    ("content", "message"),
    [("{}\n{}", "not one JSON object"), ("[1]", "not one JSON object"), ('{"a": 1}', "the earlier one is")],
)
def test_the_command_names_what_is_wrong_with_a_file(tmp_path, content, message):
    result = diff(tmp_path, content, request())
    assert result.exit_code == 2
    assert message in result.output


def test_the_command_notices_requests_in_the_wrong_order(tmp_path):
    result = diff(tmp_path, request(RULES, "Hi", "Hello", "Bye"), request())
    assert "are they in the right order?" in result.output


def test_the_command_reads_what_a_windows_shell_writes(tmp_path):
    path = tmp_path / "a.json"
    path.write_text(json.dumps(request()), encoding="utf-16")
    result = CliRunner().invoke(build_app(("diff",)), ["diff", str(path), str(path)])
    assert "The prefix holds" in result.output
