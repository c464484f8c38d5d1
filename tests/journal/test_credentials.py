import copy
import json

import httpx2
import openai
import pytest

from tests.clients.helpers import GPT, HOST, KEY, through
from tests.journal.helpers import SECRET, entry, read, request
from warmfront import wrap
from warmfront.journal import Journal

HIDDEN = "0pen5esame"
LONG = HIDDEN + "x" * 20
CONNECTOR = {"type": "mcp", "server_label": "box", "connector_id": "connector_box", "authorization": HIDDEN}


def in_message(block):
    return {"messages": [{"role": "user", "content": [block]}]}


def image(url):
    return in_message({"type": "image", "source": {"type": "url", "url": url}})


PLACES = [
    {"api_key": HIDDEN},
    {"vertex_credentials": {"private": HIDDEN}},
    {"azureADToken": HIDDEN},
    {"extra_body": {"fallbacks": [{"X-Api-Key": HIDDEN}]}},
    {"default_headers": [["x", HIDDEN]]},
    {"sources": [{"parameters": {"connection_string": HIDDEN}}]},
    {"metadata": {"note": f"use sk-{LONG} here"}},
    {"api_base": f"https://me:{HIDDEN}@gateway.example/v1"},
    {"mcp_servers": [{"url": f"https://tools.example/sse?a=1&t={HIDDEN}#{HIDDEN}"}]},
    {"mcp_servers": [{"url": f"https://tools.example/s/{LONG}/mcp"}]},
    {"tools": [{"type": "mcp", "server_url": f"https://tools.example/?{HIDDEN}", "authorization": HIDDEN}]},
    {"tools": [{"googleMaps": {"authConfig": {"apiKey": HIDDEN}}}]},
    image(f"https://files.example/a.png?X-Amz-Signature={HIDDEN}"),
    in_message({"type": "search_result", "source": f"https://files.example/a?token={HIDDEN}", "content": []}),
    in_message({"type": "tool_addition", "tool": {"definition": CONNECTOR}}),
    {"metadata": {"database": f"host=h user=u password={HIDDEN}"}},
    {"metadata": {"database": f"Server=h;Pwd='a {HIDDEN}';"}},
    {"metadata": {"config": json.dumps({"inner": json.dumps({"api_key": HIDDEN})})}},
    {"metadata": {"config": json.dumps({"headers": {"x": HIDDEN}})}},
    {"metadata": {"command": f"curl -H 'Authorization: Basic {HIDDEN}'"}},
    {"metadata": {"note": f"fetched from https://me:{HIDDEN}@files.example/a today"}},
]


def logged(tmp_path, *bodies):
    journal = Journal(tmp_path / "log.jsonl")
    for body in bodies:
        journal.write(entry(body, record=True), SECRET)
    return [call.body for call in read(journal.path)]


@pytest.mark.parametrize("fields", PLACES)
def test_a_credential_in_the_body_is_not_recorded(tmp_path, fields):
    body = request() | fields
    before = copy.deepcopy(body)
    (recorded,) = logged(tmp_path, body)
    assert HIDDEN not in (tmp_path / "log.jsonl").read_text()
    assert recorded["system"] == body["system"]
    assert body == before


@pytest.mark.parametrize("kind", ["additional_tools", "tool_search_output"])
def test_a_tool_inside_the_prompt_is_recorded_like_any_other(tmp_path, kind):
    http = through(lambda request: httpx2.Response(200, json={"output": []}))
    plain = openai.OpenAI(api_key=KEY, base_url=f"{HOST}/v1", http_client=http)
    client = wrap(plain, log=tmp_path / "log", record=True)
    client.responses.create(model=GPT, tools=[CONNECTOR], input=[{"type": kind, "tools": [CONNECTOR]}])
    (call,) = read(tmp_path / "log")
    assert (
        call.body["input"][0]["tools"] == call.body["tools"] == [CONNECTOR | {"authorization": "[redacted]"}]
    )


def test_the_prompt_and_its_settings_are_recorded_as_they_are(tmp_path):
    schema = {"type": "object", "properties": {"password": {"type": "string"}, "url": {"type": "string"}}}
    body = request() | {
        "system": "See https://docs.example/page?id=7 for the key points.",
        "tools": [{"name": "log_in", "description": "Takes a token: the user's.", "input_schema": schema}],
        "thinking": {"type": "enabled", "budget_tokens": 2000},
        "prompt_cache_key": "tenant-7",
        "metadata": {"user_id": '{"session_id": "7", "plan": "max_tokens=5"}'},
        **in_message({"type": "text", "text": "https://docs.example/page?id=7"}),
    }
    assert logged(tmp_path, body) == [body]


def test_a_link_that_is_signed_again_still_shows_as_a_change(tmp_path):
    bodies = [request() | image(f"https://files.example/a.png?sig={signature}") for signature in "aab"]
    first, same, other = (body["messages"] for body in logged(tmp_path, *bodies))
    assert first == same != other
    assert "https://files.example/a.png?sig=" in str(other)
