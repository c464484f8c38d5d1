"""A made-up day of a small company's calls, answered and metered by the fake provider."""

import random
from datetime import UTC, datetime

from warmfront.testing import FakeProvider

URL = "https://api.anthropic.com/v1/messages"
START = 1_798_790_400
DAY = 86_400
MARKER = {"type": "ephemeral"}


def manual(topic, lines):
    return "".join(
        f"{topic} rule {n}: check the booking, and quote the fare before you change it.\n"
        for n in range(lines)
    )


def _support(time, user, chance):
    # A release at noon put the clock into the prompt.
    stamp = datetime.fromtimestamp(time, UTC).strftime("%Y-%m-%d %H:%M:%S")
    clock = f"The time is now {stamp}.\n" if time > START + 4 * 3600 else ""
    return {"system": f"You help the passengers of a ferry line.\n{clock}{manual('Support', 500)}"}


def _planner(time, user, chance):
    tools = [
        {"name": name, "description": manual(name, 40), "input_schema": {"type": "object"}}
        for name in ("find_sailings", "read_weather", "book_crew", "move_vessel")
    ]
    if chance.random() < 0.2:
        chance.shuffle(tools)
    return {"system": manual("Planning", 200), "tools": tools}


def _coder(time, user, chance):
    return {"system": manual("Review", 400)}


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
    return _answered(pending, chance)


def _answered(pending, chance):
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
    system = manual("Support", 300)
    for number in range(8):
        details = {"prompt_tokens_details": {"cached_tokens": 5_000 * bool(number)}} if counts else {}
        messages = [{"role": "system", "content": system}, {"role": "user", "content": f"Ticket {number}"}]
        yield {
            "time": START + 10 * number, "url": "http://127.0.0.1:8000/v1/chat/completions",
            "request": {"model": "house-7b", "messages": messages}, "ttft": 0.05 if number else 2.0,
            "response": {"usage": {"prompt_tokens": 5_010, "completion_tokens": 9, **details}},
        }  # fmt: skip


def week(conversations=150, seed=2):
    """Seven days of the same company. A clock was in the support prompt on the second and third day."""
    chance, pending = random.Random(seed), []
    for number in range(conversations):
        route = ("support-chat", "crew-planner", "code-review")[number % 3]
        day, hour = divmod(7 * number / conversations, 1)
        time, messages = START + day * DAY + hour * 10 * 3600, []
        for turn in range(chance.randint(6, 22)):
            text = f"Ticket {number}, step {turn}: " + "here is what I found on the quay. " * chance.randint(
                5, 160
            )
            messages = [*messages, {"role": "user", "content": text}]
            if route == "support-chat":
                head = _support(time if day in (1, 2) else START, number, chance)
            else:
                head = (_planner if route == "crew-planner" else _coder)(time, number, chance)
            head["system"] = [{"type": "text", "text": head["system"], "cache_control": MARKER}]
            body = {"model": "claude-sonnet-5-5", "max_tokens": 800, **head, "messages": messages}
            pending.append((time, route, {**body, "cache_control": MARKER}))
            messages = [*messages, {"role": "assistant", "content": f"Noted, step {turn} is done."}]
            steps_away = route == "code-review" and chance.random() < 0.15
            time += chance.choice((500, 1500, 2500, 9000)) if steps_away else chance.uniform(15, 90)
    for row in _answered(pending, chance):
        row["response"]["usage"]["output_tokens"] = chance.randint(80, 500)
        yield {**row, "tags": {"tenant": chance.choice(("north-line", "island-line", "harbour"))}}


def agent_calls(session, calls, start=0, size=5_000, growth=500, pauses=None, hour=False, route=None):
    """A Claude Code transcript. `pauses` maps a call's number to the seconds before it; others wait 20."""
    time, cached = START + start, 0
    for number in range(calls):
        pause = (pauses or {}).get(number, 20)
        time += pause
        prompt = size + growth * number
        read = cached if pause <= (3600 if hour else 300) else 0
        written = {"ephemeral_1h_input_tokens" if hour else "ephemeral_5m_input_tokens": prompt - read}
        usage = {"input_tokens": 3, "output_tokens": 100, "cache_read_input_tokens": read}
        usage |= {"cache_creation_input_tokens": prompt - read, "cache_creation": written}
        cached = prompt
        yield {
            "type": "assistant",
            "sessionId": session,
            "uuid": f"{session}-{number}",
            "cwd": "/home/someone/" + (route or "ferries").replace("/", "-"),
            "timestamp": datetime.fromtimestamp(time, UTC).isoformat(),
            "message": {"id": f"msg_{session}_{number}", "model": "claude-sonnet-5-5", "usage": usage},
        }
