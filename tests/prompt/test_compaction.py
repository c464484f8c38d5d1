import logging

import pytest

from tests.prompt.support import BINDING, PLAIN, RULES, TARGETS, TOOL, Line, conversation, extends, text
from warmfront import Conversation, Prompt, Rulebook
from warmfront.prompt import SummaryError, serialize
from warmfront.prompt.economics import CompactionCosts
from warmfront.prompt.tokens import Calibration, TextSize
from warmfront.testing import Reply, ToolCall

BUDGET = 10_000


def talk(line, chat, turns, after=20):
    return [line.say(chat, f"Q{n}. {text(150, n)}", text(250, -n), after=after) for n in range(turns)]


def asking(line, url="/v1/messages", summary="The gist."):
    def summarize(request):
        line.script(summary)
        return line.send(url, request)

    return summarize


@pytest.mark.parametrize("target", TARGETS)
def test_a_history_grows_to_its_budget_and_is_then_cut_once_and_deeply(target):
    line, chat = Line(), conversation(target, budget=BUDGET)
    calls = talk(line, chat, 45)
    cuts = [n for n in range(1, 45) if not extends(calls[n], calls[n - 1])]
    assert len(cuts) == chat.compactions and 2 <= len(cuts) <= 3
    assert max(call.usage.input for call in calls) <= BUDGET
    for n in cuts:
        assert calls[n - 1].usage.input > 0.93 * BUDGET and calls[n].usage.input < 0.65 * BUDGET
        assert f"Q{n - 1}." in serialize(calls[n].body) and calls[n].usage.read > 2_000
    whole = serialize(chat.cut + chat.messages)
    assert [whole.count(f"Q{n}.") for n in range(45)] == [1] * 45


@pytest.mark.parametrize("target", TARGETS)
def test_a_cut_in_the_middle_of_a_task_keeps_the_task_and_whole_tool_rounds(target):
    line, chat = Line(), conversation(target, budget=BUDGET)
    chat.user("Fix the parser.")
    for step in range(30):
        call = line.turn(chat, Reply(tool_calls=[ToolCall(TOOL, {"step": step})] * 2))
        for waiting in chat.tool_calls:
            chat.result(waiting, text(300, step))
    assert chat.compactions >= 2
    assert serialize(call.body).count("Fix the parser.") == serialize(call.body).count("were removed") == 1
    assert "Fix the parser." not in serialize(chat.cut)


def test_thinking_survives_a_cut_unless_it_is_bound_to_what_went():
    for model, survives in ((PLAIN, True), (BINDING, False)):
        line, chat = Line(), conversation("binding", model=model, budget=BUDGET)
        talk(line, chat, 12)
        assert chat.compact(now=line.clock())
        assert ("signature" in serialize(line.say(chat, "Next").body)) is survives


@pytest.mark.parametrize(
    ("target", "url"),
    [("binding", "/v1/messages"), ("chat", "/v1/chat/completions"), ("responses", "/v1/responses")],
)
def test_the_summary_reads_the_warm_prefix_and_then_stays_fixed(target, url):
    line = Line()
    chat = conversation(target, budget=BUDGET, summarize=asking(line, url))
    while not chat.compactions:
        talk(line, chat, 1)
    before, asked, after = line.calls[-3:]
    assert extends(asked, before) and (asked.usage.read, asked.usage.write) == (before.usage.input, 0)
    assert "The gist." in str(chat.messages[0]["content"])
    assert all(extends(call, after) for call in talk(line, chat, 5))


def test_a_summary_request_is_free_of_options_that_would_spoil_it():
    requests = []
    chat = conversation(
        budget=BUDGET, summarize=lambda request: requests.append(request) or "Gist.", max_tokens=50,
        tool_choice={"type": "any"}, output_config={"format": {"type": "json_schema"}, "effort": "low"},
    )  # fmt: skip
    talk(Line(), chat, 20)
    assert requests[0]["max_tokens"] > 2_000 and requests[0]["output_config"] == {"effort": "low"}
    assert "tool_choice" not in requests[0]


def fail(request):
    raise ConnectionError("secret words")


@pytest.mark.parametrize(
    "summarize",
    [
        fail,
        lambda request: None,
        lambda request: " ",
        lambda request: text(9_000),
        lambda request: {"role": "assistant", "content": "Half a sum", "stop_reason": "max_tokens"},
        lambda request: {"content": [{"type": "tool_use", "id": "a", "name": TOOL, "input": {}}]},
    ],
)
def test_a_failing_summary_is_asked_for_three_times_and_the_history_stays_near_its_budget(summarize, caplog):
    line, asked = Line(), []
    chat = conversation(budget=BUDGET, summarize=lambda request: asked.append(1) or summarize(request))
    with caplog.at_level(logging.WARNING, "warmfront"):
        calls = talk(line, chat, 22)
    assert calls[-1].usage.input > BUDGET and extends(calls[-1], calls[0]) and not chat.cut
    assert len(asked) == 2 and "summary failed" in caplog.text and "secret" not in caplog.text
    calls = talk(line, chat, 8)
    assert len(asked) == 3 and max(call.usage.input for call in calls) <= 1.2 * BUDGET
    assert chat.compactions == 1 and "Q0." in serialize(chat.cut)
    with pytest.raises((SummaryError, ConnectionError)):
        chat.compact(now=line.clock())


def test_a_summary_that_failed_once_is_tried_again_on_the_next_request():
    line, answers = Line(), iter([None, "Gist."])
    chat = conversation(budget=BUDGET, summarize=lambda request: next(answers))
    calls = talk(line, chat, 22)
    assert sum(call.usage.input > BUDGET for call in calls) == 1 and "Gist." in serialize(chat.messages)


async def test_an_async_summarizer_needs_the_async_call():
    async def summarize(request):
        return "Gist."

    line, chat = Line(), conversation(budget=BUDGET, summarize=summarize)
    with pytest.raises(TypeError, match="arequest"):
        talk(line, chat, 20)
    assert "Gist." in str((await chat.arequest(now=line.clock()))["messages"][0])


def test_a_cut_rebuilds_the_system_prompt_and_keeps_standing_notices_and_tool_changes():
    line, today = Line(), ["Monday"]
    prompt = Prompt([RULES], volatile=[lambda: today[0]], tools=[{"name": "old"}])
    chat = conversation("binding", prompt, budget=BUDGET)
    talk(line, chat, 1)
    chat.notice("Never refund.", standing=True)
    chat.notice("It rains.")
    chat.change_tools(add=[{"name": "new"}], remove=["old"])
    today[0] = "Tuesday"
    body = talk(line, chat, 40)[-1].body
    assert chat.compactions > 1 and body["system"][-1]["text"] == "Tuesday"
    assert [tool["name"] for tool in body["tools"]] == ["new"]
    assert [serialize(body).count(words) for words in ("Never refund.", "It rains.", "Monday")] == [1, 0, 0]


@pytest.mark.parametrize(("turns", "pause", "cut"), [(15, 7_200, True), (15, 200, False), (6, 7_200, False)])
def test_a_cut_that_is_near_is_made_when_the_cache_has_gone_cold(turns, pause, cut):
    line, chat = Line(), conversation(budget=BUDGET)
    talk(line, chat, turns)
    assert chat.tokens < 0.95 * BUDGET
    line.say(chat, "Back again", after=pause)
    assert chat.compactions == cut


def test_a_cold_summary_is_of_the_part_that_goes_and_writes_none_of_it():
    line = Line()
    chat = conversation(budget=BUDGET, summarize=asking(line))
    talk(line, chat, 15)
    line.say(chat, "Back again", after=7_200)
    asked = line.calls[-2]
    assert "Q0." in serialize(asked.body) and "Q14." not in serialize(asked.body)
    assert asked.usage.write < 2_600 < asked.usage.fresh


def test_a_pause_that_the_cache_has_survived_before_is_not_taken_for_cold():
    long_lived = Rulebook(
        {"models": {PLAIN: {"lifetimes": [{"name": "5m", "seconds": 9_000, "write": 1.25}]}}}
    )
    line, chat = Line(rules=long_lived), conversation(budget=BUDGET)
    talk(line, chat, 1)
    line.say(chat, "Kept warm by something else", after=8_000)
    talk(line, chat, 14)
    line.say(chat, "Back again", after=7_200)
    assert chat.compactions == 0


def test_the_depth_and_the_moment_follow_the_prices():
    cheap_reads = CompactionCosts(40_000, 3_000, 36_000, growth=1_000, read=0.025, write=2, output=None)
    dear_reads = cheap_reads._replace(read=0.5, write=1)
    assert cheap_reads.kept < dear_reads.kept <= 37_000 / 2
    assert cheap_reads.is_due(cold=True) and not cheap_reads.is_due(cold=False)
    assert not cheap_reads._replace(read=1, write=1).is_due(cold=True)  # there is no cache to go cold
    halfway = cheap_reads._replace(size=28_000, read=0.1, write=1.25)
    assert halfway._replace(size=30_000).is_due(cold=True) and not halfway._replace(output=5).is_due(
        cold=True
    )


def test_a_summary_lets_the_cut_go_deeper_but_leaves_the_newest_turns():
    plain = CompactionCosts(100_000, 10_000, 101_000, growth=1_500, read=0.1, write=1.25, output=None)
    summarized = plain._replace(output=5)
    assert 9_000 <= summarized.kept - summarized.summary < plain.kept / 2


def test_a_task_larger_than_the_budget_does_not_become_a_sliding_window():
    line, chat = Line(), conversation(budget=BUDGET)
    chat.user(text(9_000))
    for step in range(30):
        line.turn(chat, Reply(tool_calls=[ToolCall(TOOL)]))
        chat.result(chat.tool_calls[0], text(100, step))
    assert 1 <= chat.compactions <= 2


def test_the_default_budget_is_a_share_of_the_window():
    book = Rulebook()
    window = book.context_window(book.resolve("", "anthropic", "claude-haiku-4-5"))
    assert window / 2 < Conversation(Prompt(), "claude-haiku-4-5").budget < 0.8 * window
    assert Conversation(Prompt(), "some-local-model").budget == 64_000


@pytest.mark.parametrize(
    ("word", "per_letter"), [("주문한 상품이 ", 1.4), ("注文した商品が", 0.6), ("заказ пришёл ", 0.3)]
)
def test_estimates_learn_a_script_from_reported_usage(word, per_letter):
    def count(request):
        sent = serialize(request)
        return 500 + round(sum(1 / 3.2 if letter.isascii() else per_letter for letter in sent))

    chat, errors = conversation(budget=500_000), []
    for size in (60, 300, 40, 500, 3_000):
        chat.user(word * size)
        before = count(chat.request())
        errors.append(abs(chat.tokens / before - 1))
        chat.add({"role": "assistant", "content": text(80), "usage": {"input_tokens": before}})
    assert errors[0] > 0.2 and errors[-1] < 0.03


def test_a_wild_count_leaves_the_rates_sane():
    calibration = Calibration()
    for size, tokens in (
        (TextSize(40_000, 0), 3),
        (TextSize(10, 10), 900_000),
        (TextSize(50_000, 0), 12_000),
    ):
        calibration.learn(size, tokens)
        assert calibration.text(TextSize(1_000, 1_000)) > 0
    assert calibration.request(TextSize(50_000, 0)) == 12_000
