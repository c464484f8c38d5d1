"""A made-up day of a small company's calls, answered and metered by the fake provider."""

import random
from datetime import UTC, datetime

from warmfront.testing import FakeProvider

URL = "https://api.anthropic.com/v1/messages"
START = 1_798_790_400
MARKER = {"type": "ephemeral"}


def _manual(topic, lines):
    return "".join(
        f"{topic} rule {n}: check the booking, and quote the fare before you change it.\n"
        for n in range(lines)
    )


def _support(time, user, chance):
    # A release at noon put the clock into the prompt.
    stamp = datetime.fromtimestamp(time, UTC).strftime("%Y-%m-%d %H:%M:%S")
    clock = f"The time is now {stamp}.\n" if time > START + 4 * 3600 else ""
    return {"system": f"You help the passengers of a ferry line.\n{clock}{_manual('Support', 500)}"}


def _planner(time, user, chance):
    tools = [
        {"name": name, "description": _manual(name, 40), "input_schema": {"type": "object"}}
        for name in ("find_sailings", "read_weather", "book_crew", "move_vessel")
    ]
    if chance.random() < 0.2:
        chance.shuffle(tools)
    return {"system": _manual("Planning", 200), "tools": tools}


def _coder(time, user, chance):
    return {"system": _manual("Review", 400)}


def day(conversations=240, seed=1):
    """The rows of an exchange log. Times to first token are made up from the tokens that were not read."""
    chance, pending = random.Random(seed), []
    routes = {"support-chat": _support, "crew-planner": _planner, "code-review": _coder}
    for user in range(conversations):
        route = list(routes)[user % 3]
        time, messages = START + 8 * 3600 * user / conversations, []
        for turn in range(chance.randint(6, 24)):
            question = (
                f"Ticket {user}, step {turn}: " + "here is what I found on the quay. " * chance.randint(5, 90)
            )
            messages = [*messages, {"role": "user", "content": question}]
            body = {"model": "claude-sonnet-5-5", "max_tokens": 800, **routes[route](time, user, chance)}
            body["system"] = [{"type": "text", "text": body["system"], "cache_control": MARKER}]
            pending.append((time, route, {**body, "messages": messages, "cache_control": MARKER}))
            messages = [*messages, {"role": "assistant", "content": f"Noted, step {turn} is done."}]
            time += chance.uniform(15, 90)
    provider = FakeProvider()
    for time, route, body in sorted(pending, key=lambda call: call[0]):
        reply = provider.handle(
            URL, body, {"x-api-key": "test", "anthropic-version": "2023-06-01"}, time
        ).body
        computed = reply["usage"]["input_tokens"] + reply["usage"]["cache_creation_input_tokens"]
        ttft = (0.4 + computed / 12_000) * chance.uniform(0.7, 1.5)
        yield {"time": time, "url": URL, "route": route, "request": body, "response": reply, "ttft": ttft}


HOSTILE = "=[bold]<img src=x onerror=document.title='run'></title></style>{{7*7}}\x1b[2J\x9b\u202e"


def hostile(rows):
    """The same calls, with markup and control characters wherever a report quotes a log."""
    for number, row in enumerate(rows):
        system = [{**row["request"]["system"][0]}]
        system[0]["text"] = f"<b>{number}<script>alert(1)</script>\x1b[2J\n{system[0]['text']}"
        yield {
            **row,
            "route": HOSTILE,
            "conversation": HOSTILE,
            "request": {**row["request"], "system": system},
        }
    yield {HOSTILE: 1}


def self_hosted(counts=True):
    system = _manual("Support", 300)
    for number in range(8):
        details = {"prompt_tokens_details": {"cached_tokens": 5_000 * bool(number)}} if counts else {}
        messages = [{"role": "system", "content": system}, {"role": "user", "content": f"Ticket {number}"}]
        yield {
            "time": START + 10 * number, "url": "http://127.0.0.1:8000/v1/chat/completions",
            "request": {"model": "house-7b", "messages": messages}, "ttft": 0.05 if number else 2.0,
            "response": {"usage": {"prompt_tokens": 5_010, "completion_tokens": 9, **details}},
        }  # fmt: skip
