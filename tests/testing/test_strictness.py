import pytest

import warmfront
from warmfront.testing import Reply

HOST = "http://127.0.0.1:9"
MANUAL = "Check the order before you promise a refund.\n" * 400
HELLO = [{"role": "user", "content": "Hello"}]


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("/v1/messages", 200),
        ("/anthropic/v1/messages?beta=true", 200),
        ("/api/v1/chat/completions", 200),
        ("/messages", 404),
        ("/messages/count_tokens", 404),
        ("/v1/v1/messages", 404),
        ("/chat/completions", 404),
        ("/responses", 404),
        ("/models/gemini-3.5-flash:generateContent", 404),
    ],
)
def test_only_the_vendors_paths_are_served(fake_provider, path, status):
    body = {"model": "claude-opus-5", "max_tokens": 9, "messages": HELLO}
    assert fake_provider.handle(HOST + path, body).status == status


@pytest.mark.parametrize(("model", "last"), [("gpt-6.1-sol", False), ("gpt-6.2-sol", True), ("gpt-7", True)])
def test_from_gpt_6_2_instructions_are_billed_but_never_cached(fake_provider, model, last):
    def usage(**request):
        return fake_provider.openai().responses.create(model=model, **request).usage

    fixed = [usage(instructions=MANUAL, input=HELLO) for _ in range(2)][-1]
    assert fixed.input_tokens > len(MANUAL) // 4 - 1
    assert (fixed.input_tokens_details.cached_tokens == 0) == last
    developer = [{"role": "developer", "content": MANUAL}, *HELLO]
    changed = [usage(instructions=text, input=developer) for text in ("Be terse.", "Plan only.")][-1]
    assert (changed.input_tokens_details.cached_tokens > 0) == last


MARKED = {"type": "input_text", "text": "Hello", "prompt_cache_breakpoint": {"mode": "explicit"}}
RULES = {"role": "developer", "content": "Be brief."}


@pytest.mark.parametrize(
    ("ahead", "settings", "dropped"),
    [
        ([RULES, *HELLO], {"instructions": "New."}, False),
        ([RULES, {"role": "user", "content": [MARKED]}], {}, False),
        (HELLO, {}, False),
        ([RULES, {"role": "user", "content": "Hello!"}], {}, True),
        ([RULES, RULES, *HELLO], {}, True),
        ([RULES, *HELLO], {"safety_identifier": "someone"}, True),
    ],
)
def test_reasoning_is_dropped_after_an_edit_of_its_prefix(fake_provider, ahead, settings, dropped):
    create = fake_provider.openai().responses.create
    fake_provider.script(Reply("Hi.", thinking="A greeting."))
    first = create(model="gpt-6.2-sol", input=[RULES, *HELLO])
    second = create(model="gpt-6.2-sol", input=[*ahead, *first.output, *HELLO], **settings)
    assert [change.reason for change in second.input_transformations] == ["prefix_mismatch"] * dropped


@pytest.mark.parametrize(
    "options", [{}, {"repair": True}, {"stable": [MANUAL]}], ids=["plain", "repair", "stable"]
)
def test_no_reasoning_is_lost_behind_warmfront_though_it_restarts(fake_provider, options):
    fake_provider.reply = Reply("Done.", thinking="Hm.")
    client = warmfront.wrap(fake_provider.openai(), **options)
    for number in range(6):
        rules = {"role": "developer", "content": f"It is 10:0{number}.\n{MANUAL}"}
        history = [rules, {"role": "user", "content": f"{MANUAL}Event {number}"}]
        for turn in range(3):
            if (number, turn) == (5, 1) and "repair" not in options:
                client = warmfront.wrap(fake_provider.openai(), **options)
            reply = client.responses.create(model="gpt-6.2-sol", input=history, instructions=f"Turn {turn}")
            assert not reply.input_transformations
            history += [*reply.output, {"role": "user", "content": "Go on."}]
    assert fake_provider.bill().hit_rate > 0.6
