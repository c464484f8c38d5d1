"""What someone who has not read the documentation is likely to write."""

import copy
import json
import pickle

import pytest

from tests.prompt.support import PLAIN, TARGETS, TOOL, Line, conversation, marked, text
from warmfront import Conversation, Engine, Prompt
from warmfront.testing import Reply, ToolCall


def test_a_share_of_a_window_is_a_budget_and_none_is_no_tools():
    chat = Conversation(Prompt(tools=None), PLAIN, budget=0.6 * 200_000)
    assert Conversation.from_json(chat.to_json()).budget == 120_000
    assert repr(chat) == f"<Conversation with {PLAIN}: about {chat.tokens} of 120,000 tokens>"


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda: Prompt(tools=[print]), "a tool must be a definition"),
        (lambda: Prompt(stable=7), "must be text or a function, not int"),
        (lambda: conversation(stable=["Route this."]), r"chat\.user\(text, stable="),
        (lambda: conversation(keep_alive=True), "give it to wrap"),
        (lambda: conversation(summarise=print), "summarise= is taken for a field"),
        (lambda: conversation(summarize=lambda: "Gist."), "function of one argument"),
        (lambda: conversation(rules="rules.toml"), "Rulebook.from_file"),
        (lambda: conversation().user({"role": "user", "content": "Hi"}), "give it to chat.add"),
        (lambda: conversation().user(b"Hi"), "not bytes"),
        (lambda: conversation().user("Hi", documents=[b"%PDF"]), "not bytes"),
        (lambda: conversation().user("Hi", instruction=["Be brief."]), "instruction must be text"),
        (lambda: Conversation.from_json(json.loads(conversation().to_json())), "the text that to_json gave"),
        (lambda: Conversation.from_json(conversation().to_json(), "Be kind."), "must be a Prompt"),
        (lambda: pickle.dumps(conversation()), "save it with to_json"),
    ],
)
def test_a_mistake_is_refused_at_once_with_advice(mistake, advice):
    with pytest.raises(TypeError, match=advice):
        mistake()


def test_a_stream_or_bare_content_is_refused_with_advice():
    chat = conversation()
    chat.user("Hi")
    with Line().anthropic() as client:
        stream = client.messages.create(**chat.request(), stream=True)
        with stream, pytest.raises(TypeError, match="Of a stream give the final message"):
            chat.add(stream)
        response = client.messages.create(**chat.request())
    with pytest.raises(ValueError, match="Give the whole response"):
        chat.add(response.content)
    chat.add(response)


def test_tool_results_can_be_given_as_the_users_content():
    line, chat = Line(), conversation()
    line.say(chat, "Look it up.", Reply(tool_calls=[ToolCall(TOOL)]))
    result = {"type": "tool_result", "tool_use_id": chat.tool_calls[0].id, "content": "Shipped."}
    assert line.say(chat, [result]).body["messages"][2]["content"][0]["content"] == "Shipped."
    with pytest.raises(ValueError, match="is waiting for a result"):
        chat.user([result])


def test_the_apis_own_document_stays_a_document_and_empty_ones_are_left_out():
    pdf = {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": "JVBE"}}
    chat = conversation()
    chat.user("Read it.", documents=[None, " ", pdf], notes=[None])
    assert chat.messages[0]["content"] == [{"type": "text", "text": "Read it."}, pdf]


@pytest.mark.parametrize("fork", [copy.copy, copy.deepcopy])
@pytest.mark.parametrize("target", TARGETS)
def test_a_copy_is_a_fork_that_starts_warm(target, fork):
    line, chat = Line(), conversation(target)
    line.say(chat, text(3_000))
    before = chat.messages
    assert line.say(fork(chat), "What if?").usage.read > 2_000
    assert chat.messages == before


def test_a_failed_summary_says_where_it_was_raised(caplog):
    line, chat = Line(), conversation(budget=6_000, summarize=lambda messages: messages[0]["content"])
    for number in range(5):
        line.say(chat, text(900, number))
    assert f"KeyError at {__file__}:" in caplog.text


@pytest.mark.parametrize(("budget", "warned"), [(3_500, True), (9_000, False)])
def test_a_budget_that_holds_only_a_few_calls_is_warned_of(budget, warned, caplog):
    line, chat = Line(), conversation(budget=budget)
    for number in range(14):
        line.say(chat, text(600, number))
    assert chat.compactions and ("only a few calls" in caplog.text) is warned


def test_a_shared_engine_for_another_provider_places_no_markers():
    line, engine = Line(), Engine()
    assert marked(line.say(conversation("chat", engine=engine), "Hi"))
    assert not marked(line.say(conversation("chat", engine=engine, provider="vllm"), "Hi"))


def test_the_full_result_is_that_of_the_call_where_a_host_reuses_ids():
    chat, calls, results = conversation(result_limit=100), [], [text(500, 1), text(500, 2), "Short."]
    chat.user("Read them.")
    for number, result in enumerate(results):
        use = {"type": "tool_use", "id": "call_0", "name": TOOL, "input": {"file": number}}
        chat.add({"role": "assistant", "content": [use]})
        calls += chat.tool_calls
        chat.result(calls[-1], result)
    assert [chat.full_result(call) for call in calls] == results
    assert "result of call call_0-1" in str(chat.messages) and chat.full_result("call_0-1") == results[1]
