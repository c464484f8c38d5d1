import json

import pytest

from tests.journal.helpers import SECRET, entry, request
from tests.readers import samples
from tests.readers.samples import MODEL, START, counts, iso
from warmfront.audit.readers import open_logs
from warmfront.audit.readers.kinds.agents import project_name
from warmfront.journal import Journal
from warmfront.wire import FORMATS, SegmentMemo


def note(kind, **fields):
    return {"type": "attachment", "sessionId": "s1", "attachment": {"type": kind, **fields}}


def test_the_files_of_more_kinds_match_their_known_totals(read, shared):
    folder = shared / "more-formats"
    for name, known in json.loads((folder / "totals.json").read_text()).items():
        log, true = read(folder / name), known["true"]
        assert [*map(sum, zip(*log.counts, strict=True))][:3] == [
            true[n] for n in ("read", "write", "fresh")
        ], name
        assert true["requests"] in (None, len(log.calls)), name
        assert {kind for kind, _, _ in log.skips} <= {"unsupported"}, name


def test_gemini_cli_logs_a_message_again_as_it_grows(read, calls):
    header, *rows = samples.gemini_cli(calls)
    expected = [(call.read, 0, call.write + call.fresh, call.output) for call in calls]
    assert read([header, *rows]).counts == read([header | {"messages": rows}]).counts == expected


def test_a_stream_of_claude_adds_up_to_its_result(read, calls):
    log = read(samples.claude_stream(calls))
    assert log.counts == counts(calls)
    assert [call.conversation for call in log.calls] == ["s1", "s1", ""]
    assert log.calls[-1].usage.prompt_tokens == 1  # a sum is not priced as one long prompt


def test_a_sub_agents_calls_count_once_wherever_they_are_logged(read, calls, tmp_path):
    own = [
        row | {"isSidechain": True, "agentId": "a7"} for row in samples.claude_code(calls) if "message" in row
    ]
    early = [row for row in own if row["type"] == "user" or row["message"]["usage"]["output_tokens"] == 1]
    progress = [
        {
            "type": "progress",
            "sessionId": "s1",
            "data": {"type": "agent_progress", "agentId": "a7", "message": row},
        }
        for row in early
    ]
    alone = read(progress, "a-parent.jsonl")
    assert [count[:3] for count in alone.counts] == [count[:3] for count in counts(calls)]
    read(own, "agent.jsonl")
    both = read(tmp_path)
    assert both.counts == counts(calls)
    assert {call.conversation for call in alone.calls + both.calls} == {"s1/a7"}


@pytest.mark.parametrize(
    ("row", "event"),
    [
        (note("hook_success", hookName="SessionStart:resume"), "resume"),
        (note("skill_listing", isInitial=True), "resume"),
        (note("command_permissions"), "skill"),
        (
            {
                "type": "user",
                "sessionId": "s1",
                "message": {"content": [{"type": "tool_result", "content": [{"type": "tool_reference"}]}]},
            },
            "tool-search",
        ),
    ],
)
def test_what_came_just_before_a_call_is_noted(read, calls, row, event):
    log = read([*samples.claude_code(calls[:1]), row, *samples.claude_code(calls[1:])])
    events = [set(call.clues.get("event", "").split(",")) for call in log.calls]
    assert events == [{""}, {"prompt", event}, {"prompt"}]
    assert {call.clues["client_version"] for call in log.calls} == {"2.1.50"}


def test_the_providers_own_diagnosis_and_a_gateways_host_are_noted(read, calls):
    diagnosis = {"diagnostics": {"cache_miss_reason": {"type": "tools_changed"}}}
    rows = list(samples.claude_code(calls[:1]))
    for row in rows:
        if row["type"] == "assistant":
            row["message"] |= diagnosis
    assert read(rows).calls[0].clues["miss_reason"] == "tools_changed"
    (row,) = samples.exchange(calls[:1])
    row["response"] |= diagnosis | {"provider": "Hosted"}
    assert read([row]).calls[0].clues == {"miss_reason": "tools_changed", "upstream": "Hosted"}


def test_a_conversation_has_the_best_title_that_its_log_holds(read, calls):
    rows = list(samples.claude_code(calls))
    generated = {"type": "ai-title", "sessionId": "s1", "aiTitle": "Ferry times"}
    chosen = {"type": "custom-title", "sessionId": "s1", "customTitle": "Mine"}
    assert read(rows).calls[-1].title == 'Question 0 of s1: when does the "ferry" leave?'
    assert read([*rows, generated]).calls[0].title == "Ferry times"
    assert read([chosen, *rows, generated]).calls[0].title == "Mine"


@pytest.mark.parametrize(
    "folder",
    [
        "/home/me/ferries",
        "C:\\work\\ferries\\",
        "/home/me/ferries/.worktrees/1",
        "/home/me/ferries/.claude/worktrees/fix-fares/src",
        "/home/me/ferries-worktrees/fix-fares",
        "/home/me/.codex/worktrees/3f2a/ferries",
    ],
)
def test_a_worktree_is_named_for_its_project(folder):
    assert project_name(folder) == "ferries"


def requests_of(rows):
    with open_logs(rows) as logs:
        return list(logs.transcript_requests())


def test_requests_are_rebuilt_from_a_claude_code_transcript(calls):
    compaction = {"type": "system", "subtype": "compact_boundary", "sessionId": "s1"}
    found = requests_of([*samples.claude_code(calls[:2]), compaction, *samples.claude_code(calls[2:])])
    roles = [[message["role"] for message in call.body["messages"]] for call in found]
    assert roles == [["user"], ["user", "assistant", "user"], ["user"]]
    assert found[1].body["messages"][-1]["content"][0]["text"] == calls[1].messages[-1]["content"]


def test_requests_are_rebuilt_with_their_tool_calls_from_codex_and_pi():
    def codex(kind, **payload):
        return {"timestamp": iso(START), "type": kind, "payload": payload}

    def pi(second, role, *content, **fields):
        return {
            "type": "message",
            "timestamp": iso(START + second),
            "message": {"role": role, "content": content, **fields},
        }

    counted = codex("event_msg", type="token_count", info={"last_token_usage": {"input_tokens": 9}})
    answered = {"model": MODEL, "usage": {"input": 9}}
    logs = [
        [
            codex(
                "response_item", type="message", role="user", content=[{"type": "input_text", "text": "Go"}]
            ),
            codex("response_item", type="function_call", call_id="c", name="ls", arguments="{}"),
            codex("response_item", type="function_call_output", call_id="c", output="a.txt"),
            counted,
            codex("response_item", type="message", role="assistant", content=[]),
            counted,
        ],
        [
            pi(0, "user", {"type": "text", "text": "Go"}),
            pi(1, "assistant", {"type": "toolCall", "id": "c", "name": "ls", "arguments": {}}, **answered),
            pi(2, "toolResult", {"type": "text", "text": "a.txt"}, toolCallId="c"),
            pi(3, "assistant", **answered),
        ],
    ]
    for rows in logs:
        first, second = (FORMATS[call.format].outline(call.body, SegmentMemo()) for call in requests_of(rows))
        kinds = [block.kind for segment in second.segments for block in segment.blocks]
        assert (len(first.segments), kinds) == (3, ["text", "tool_use", "tool_result"])


def test_codex_and_pi_log_how_a_call_was_billed(read, calls):
    rows = list(samples.codex(calls))
    fast = {"type": "thread_settings_applied", "thread_settings": {"service_tier": "priority"}}
    rows.insert(1, {"timestamp": iso(START), "type": "event_msg", "payload": fast})
    assert {call.usage.tier for call in read(rows).calls} == {"priority"}

    later = {"timestamp": iso(START + 999), "usage": {"input": 1, "cacheRead": 70}}
    warmed, summarised = later | {"type": "usage", "kind": "cache_warm"}, later | {"type": "compaction"}
    summarised["timestamp"] = iso(START + 1000)
    *_, ping, summary = read([*samples.pi(calls), warmed, summarised]).calls
    assert (ping.is_ping, ping.usage.read, summary.is_ping, summary.model) == (True, 70, False, MODEL)


def test_the_host_that_a_gateway_chose_reaches_the_audit_from_a_stream_and_from_the_own_log(read, tmp_path):
    chunk = {"id": "g", "provider": "Hosted", "choices": [], "usage": {"prompt_tokens": 9}}
    row = {
        "url": "/v1/chat/completions",
        "request": request(),
        "response_sse": f"data: {json.dumps(chunk)}\n\n",
    }
    (call,) = read([row]).calls
    Journal(tmp_path / "own.jsonl").write(entry(request(), usage=call.usage), SECRET)
    assert read(tmp_path / "own.jsonl").calls[0].clues == call.clues == {"upstream": "Hosted"}


def test_a_log_without_text_is_not_read_again_for_it(tmp_path, monkeypatch):
    Journal(tmp_path / "own.jsonl").write(entry(request()), SECRET)
    with open_logs(tmp_path / "own.jsonl") as logs:
        (call,) = logs.exchanges()
        monkeypatch.delattr("warmfront.audit.readers.logs.Scanner")
        assert logs.bodies([call.source]) == {}
        assert list(logs.transcript_requests()) == []
