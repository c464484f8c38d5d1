import json

import pytest

from warmfront import Engine, Rulebook, strip
from warmfront.testing import FakeProvider
from warmfront.wire import FORMATS, SegmentMemo

URL = "http://127.0.0.1:9/v1/messages"
MANUAL = "Check the order before you promise a refund.\n" * 400
MARKER = {"cache_control": {"type": "ephemeral"}}
HELLO = [{"role": "user", "content": "Hello"}]


def ask(messages=HELLO, model="claude-opus-5", **more):
    return {"model": model, "max_tokens": 9, "messages": messages, **more}


def outline(body, format="anthropic"):
    return FORMATS[format].outline(body, SegmentMemo())


def test_a_call_made_by_code_and_its_result_take_no_marker():
    caller = {"type": "code_execution_20260120", "tool_id": "srv"}
    call = {"type": "tool_use", "id": "a", "name": "query", "input": {}, "caller": caller}
    result = {"type": "tool_result", "tool_use_id": "a", "content": MANUAL}

    def turn(result):
        later = [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
        return ask(HELLO + later, system=MANUAL)

    assert "code execution" in FakeProvider().handle(URL, turn(result | MARKER)).error
    for body in (turn(result), turn(result | MARKER)):
        sent = Engine().plan(URL, body).body
        assert sent["messages"][1:] == turn(result)["messages"][1:]
        assert FakeProvider().send(URL, sent)["usage"]["cache_creation_input_tokens"] > 4000


@pytest.mark.parametrize(
    "toolset",
    [
        {"type": "mcp_toolset", "default_config": {"defer_loading": True}},
        {"type": "mcp_toolset", "configs": {"search": {"defer_loading": True}, "read": {}}},
        {"type": "browser_toolset_20260801", "configs": {"click": {"defer_loading": True}}},
    ],
)
def test_a_toolset_with_deferred_members_takes_no_marker(toolset):
    tools = [{"name": "find", "description": MANUAL, "input_schema": {}}, toolset]
    sent = Engine().plan(URL, ask(tools=tools)).body
    assert sent["tools"][1] == toolset
    assert "cache_control" in json.dumps(sent)


@pytest.mark.parametrize(
    "holding",
    [
        lambda texts: {"type": "search_result", "source": "s", "title": "t", "content": texts},
        lambda texts: {"type": "document", "source": {"type": "content", "content": texts}},
        lambda texts: {"type": "tool_result", "tool_use_id": "a", "content": texts},
    ],
)
@pytest.mark.parametrize("nested", [1, 3, 4, 5])
def test_markers_inside_a_block_are_kept_and_counted(holding, nested):
    def request(marker):
        block = holding([{"type": "text", "text": f"Part {n}", **marker} for n in range(nested)])
        call = [{"type": "tool_use", "id": "a", "name": "find", "input": MARKER}]
        earlier = [*HELLO, {"role": "assistant", "content": call}] if "tool_use_id" in block else []
        last = {"role": "user", "content": [block, {"type": "text", "text": "Which?"}]}
        return ask([*earlier, last], system=MANUAL)

    body = request(MARKER)
    assert FakeProvider().handle(URL, body).status == (200 if nested <= 4 else 400)
    assert outline(body).segments[-1].atoms == outline(request({})).segments[-1].atoms
    assert strip(body) == strip(request({}))
    sent = Engine().plan(URL, body).body
    assert FakeProvider().handle(URL, sent).status == 200
    if nested <= 4:
        assert sent["messages"][-1]["content"][0] == body["messages"][-1]["content"][0]


CITED = {"type": "document", "source": {"type": "text", "data": "x"}, "citations": {"enabled": True}}


@pytest.mark.parametrize(
    ("model", "stated", "same"),
    [
        ("claude-opus-5", {"thinking": {"type": "adaptive"}}, True),
        ("claude-opus-5", {"thinking": {"type": "disabled"}}, False),
        ("claude-opus-4-8", {"thinking": {"type": "adaptive"}}, False),
        ("claude-3-7-sonnet-20250219", {"thinking": {"type": "disabled"}}, True),
        ("claude-opus-5-20260701", {"output_config": {"effort": "high"}}, True),
        ("claude-opus-5-5", {"output_config": {"effort": "high"}}, False),
        ("claude-opus-5-5", {"output_config": {"effort": "medium"}}, True),
        ("claude-opus-5", {"messages": [{"role": "user", "content": [CITED]}]}, False),
    ],
)
def test_a_setting_changes_the_prefix_unless_it_states_the_models_default(model, stated, same):
    assert (outline(ask(model=model) | stated).settings == outline(ask(model=model)).settings) == same


def test_a_custom_tools_output_is_read_like_a_functions():
    marked = {"type": "input_text", "text": MANUAL, "prompt_cache_breakpoint": {"mode": "explicit"}}
    output = {"call_id": "c", "output": [marked, {"type": "input_image", "image_url": "A" * 90_000}]}
    function, custom = (
        outline({"input": [{"type": kind, **output}]}, "responses").segments[-1].blocks
        for kind in ("function_call_output", "custom_tool_call_output")
    )
    assert custom == function
    assert custom[0].marker


def test_every_other_field_has_a_fingerprint():
    first, second = (outline(ask(vendor_knob={"level": n}, seed=1, user=None), "chat").fields for n in (1, 2))
    assert first.keys() == {"max_tokens", "vendor_knob", "seed"}
    assert [name for name in first if first[name] != second[name]] == ["vendor_knob"]


@pytest.mark.parametrize("model", ["claude-opus-5", "deepseek-flash", "gpt-6-sol"])
def test_a_gateways_prefix_is_no_part_of_a_models_name(model):
    resolve = Rulebook().resolve
    assert resolve(URL, "chat", f"litellm_proxy/{model}") == resolve(URL, "chat", model)


@pytest.mark.parametrize(
    ("format", "streamed", "whole"),
    [
        ("anthropic", "/anthropic/models/m:streamRawPredict", "/anthropic/models/m:rawPredict"),
        ("anthropic", "/model/m/invoke-with-response-stream", "/model/m/invoke"),
        ("converse", "/model/m/converse-stream", "/model/m/converse"),
    ],
)
def test_a_ping_goes_to_the_url_that_does_not_stream(format, streamed, whole):
    assert FORMATS[format].ping_url(streamed) == whole
    assert FORMATS[format].streams(streamed, {})
    assert not FORMATS[format].streams(whole, {})


@pytest.mark.parametrize("top_level", [{}, MARKER])
def test_two_lifetimes_inside_one_block_stay_in_order(top_level):
    hour = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
    texts = [{"type": "text", "text": MANUAL, **marker} for marker in (hour, {} if top_level else MARKER)]
    found = {"type": "search_result", "source": "s", "title": "t", "content": texts}
    body = ask([{"role": "user", "content": [found]}], system=MANUAL, **top_level)
    assert FakeProvider().handle(URL, Engine().plan(URL, body).body).status == 200
