"""Trimming together with repairs, and on hosts that refuse markers."""

import json

import httpx2
import pytest

from tests.clients.helpers import answer, through
from tests.trim.support import START, SYSTEM, Agent, notes_in, text
from warmfront import Engine, wrap
from warmfront.clients import interceptor_of

GATEWAY = "https://openrouter.ai/api/v1/chat/completions"


def thinking_call(number):
    function = {"name": "read_page", "arguments": json.dumps({"page": number})}
    reasoning = {"type": "reasoning.text", "text": "Next page.", "signature": f"signed-{number}"}
    call = {"id": f"call_{number}", "type": "function", "function": function}
    return [
        {"role": "assistant", "content": None, "reasoning_details": [reasoning], "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": text(number)},
    ]


@pytest.mark.parametrize("model", ["anthropic/claude-sonnet-5.5", "anthropic/claude-sonnet-9"])
def test_a_moved_line_of_the_system_prompt_is_never_trimmed_away(model):
    engine = Engine(repair=True, trim=True, trim_keep_calls=2)
    history = [{"role": "user", "content": "Tidy the shop."}]
    for number in range(20):
        if number == 18:
            history += [{"role": "assistant", "content": "Done."}, {"role": "user", "content": "Go on."}]
        system = {"role": "system", "content": f"At 10:0{min(number, 6)} no refunds are made.\n{SYSTEM}"}
        body = {"model": model, "reasoning": {"effort": "high"}, "messages": [system, *history]}
        plan = engine.plan(GATEWAY, body, START + 5 * number + (9_000 if number >= 18 else 0))
        assert json.dumps(plan.body).count("no refunds are made") == 1
        history += thinking_call(number)
    assert plan.repairs == ("per-call-lines", "trim")


@pytest.mark.parametrize("status", [400, 500])
def test_a_host_that_refuses_markers_still_gets_the_trimmed_history_and_is_remembered(status):
    agent = Agent(trim_keep_calls=2)
    agent.read(range(8))
    agent.come_back()
    engine, now = agent.engine, agent.provider.clock()
    marked = engine.plan(agent.url, agent.body(), now)
    retry = engine.failed(marked, status, "unknown field cache_control")
    engine.observe(retry, {"usage": {"input_tokens": 4000}})
    later = engine.plan(agent.url, agent.body(), now + 5)
    for plan in (retry, later):
        assert notes_in(plan.body) == notes_in(marked.body) > 0
        assert "cache_control" not in json.dumps(plan.body)


class Gateway:
    """An agent's SDK, and a host that answers with each of `errors` first, and else as `refuses` says."""

    def __init__(self, window, target="anthropic"):
        self.agent = Agent(target=target)
        self.agent.read(range(8))
        self.errors, self.sent, self.window, self.refuses = [], [], window, lambda body: None
        provider, http = self.agent.provider, through(self._answer)
        plain = (provider.anthropic if target == "anthropic" else provider.openai)(http_client=http)
        self.client = wrap(plain, trim=True, trim_keep_calls=2, clock=provider.clock, warn=False)
        interceptor_of(self.client).rulebook.context_window = lambda rules: window
        self.ask()

    def _answer(self, request):
        body = json.loads(request.content)
        self.sent.append("trimmed" if notes_in(body) else "whole")
        status = self.errors.pop() if self.errors else self.refuses(body)
        if status := status or (len(request.content) > 4 * self.window and 400):
            return httpx2.Response(
                status, headers={"retry-after-ms": "1"}, json={"error": {"message": "No."}}
            )
        return answer(self.agent.provider, request)

    def ask(self, *errors):
        """Gives what the host was sent."""
        self.errors, self.sent = list(errors), []
        client = self.client.with_options(max_retries=2, timeout=60)
        (client.messages if hasattr(client, "messages") else client.chat.completions).create(
            **self.agent.body()
        )
        return self.sent


TIGHT, ROOMY = 7_000, 200_000  # windows that the whole history does not fit, and fits


@pytest.mark.parametrize("window", [TIGHT, ROOMY])
@pytest.mark.parametrize("status", [400, 403, 404, 409, 413, 500])
def test_a_history_stays_trimmed_through_an_error_that_passes(status, window):
    gateway = Gateway(window)
    assert gateway.ask(status) + gateway.ask() == ["trimmed"] * 3


def test_an_error_that_passes_is_not_blamed_on_a_request_that_is_sent_again_unchanged(caplog):
    gateway = Gateway(ROOMY, target="automatic")
    gateway.ask(400)  # takes away the cache key for a minute
    caplog.clear()
    assert gateway.ask(400) + gateway.ask(400) + gateway.ask(400) == ["trimmed"] * 6
    assert not caplog.text


@pytest.mark.parametrize("status", [409, 500])
def test_a_history_that_is_too_long_never_stands_in_the_way_of_the_sdks_retries(status):
    assert Gateway(TIGHT).ask(status, status) == ["trimmed"] * 3


@pytest.mark.parametrize("status", [400, 403, 409, 500])
def test_a_host_that_refuses_the_notes_gets_the_original_and_is_remembered(status):
    gateway = Gateway(ROOMY)
    gateway.refuses = lambda body: notes_in(body) and status
    assert gateway.ask() == ["trimmed", "trimmed", "whole"]
    gateway.ask()
    assert gateway.ask() == ["whole"]


def test_a_pause_of_all_rewrites_leaves_a_history_trimmed_that_would_not_fit():
    gateway = Gateway(TIGHT)
    gateway.window = ROOMY  # for one call, in which the host refuses the notes
    assert gateway.ask(400, 400) == ["trimmed", "trimmed", "whole"]
    gateway.window = TIGHT
    assert gateway.ask() == ["trimmed"]
