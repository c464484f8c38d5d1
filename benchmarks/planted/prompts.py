"""Faults in what a request says."""

import json

from benchmarks.planted.traffic import CHAT, Plant, Turn, mark_last, parts, plain, text, usual
from benchmarks.prose import assistant, prose, user
from warmfront.wire.outline import Json

NAMES = ("Amara", "Bo", "Chen", "Dmitri", "Eun-ji", "Farid", "Greta", "Hiro")


def clock(turn: Turn, broken: bool) -> Json:
    now = f"{turn.clock:%Y-%m-%d %H:%M:%S}" if broken else "2027-01-04 09:00:00"
    return usual(turn, system=f"Current time: {now}\n{turn.system}")


def clock_in_one_line(turn: Turn, broken: bool) -> Json:
    now = f"{turn.clock:%Y년 %m월 %d일 %H시 %M분 %S초}" if broken else "2027년 01월 04일"
    return usual(turn, system=f"현재 시각은 {now}입니다. " + turn.system.replace("\n", " "))


def date_rolls_over(turn: Turn, broken: bool) -> Json:
    today = f"{turn.clock:%A, %B %d, %Y}" if broken else "Monday, January 04, 2027"
    return usual(turn, system=f"{turn.system}\nToday is {today}.")


def request_id(turn: Turn, broken: bool) -> Json:
    return usual(turn, system=f"request_id: {turn.rng().getrandbits(64) * broken:016x}\n{turn.system}")


def attribution(turn: Turn, broken: bool) -> Json:
    line = f"x-anthropic-billing-header: cc_version=2.1.50; cch={turn.rng().getrandbits(20):05x};"
    system = {"role": "system", "content": [text(line)] * broken + [text(turn.system)]}
    return {"model": "gpt-5.1", "messages": [system, *turn.history]}


def live_state(turn: Turn, broken: bool) -> Json:
    files = "\n".join(f" M src/module_{number}.py" for number in range(1 + turn.step // 2 * broken))
    return usual(turn, system=f"{turn.system}\n# Repository status\n{files}\nKeep your answers short.")


def name_first(turn: Turn, broken: bool) -> Json:
    own = f"You are talking to {NAMES[turn.person % 8]}, customer {4000 + turn.person}.\n"
    return usual(turn, system=own + turn.system if broken else [text(turn.system, ""), text(own)])


def question_first(turn: Turn, broken: bool) -> Json:
    question = prose(turn.rng(), 30)
    content = [text(f"{question}\n{turn.system}", "")] if broken else [text(turn.system, ""), text(question)]
    return plain(turn, system="Answer from the manual.", messages=[user(content)])


def _passages(turn: Turn, *key: object) -> list[str]:
    rng = turn.rng(*key)
    return [f"<document>\n{prose(rng, 150)}\n</document>" for _ in range(4)]


def passages_in_system(turn: Turn, broken: bool) -> Json:
    passages = "\n".join(_passages(turn))
    if broken:
        return usual(turn, system=f"{turn.system}\n{passages}")
    *earlier, last = mark_last(turn.history)
    messages = [*earlier, user([*last["content"], text(passages)])]
    return plain(turn, system=[text(turn.system, "")], messages=messages)


def passages_shuffled(turn: Turn, broken: bool) -> Json:
    passages = _passages(turn, "library")
    if broken:
        turn.rng().shuffle(passages)
    return usual(turn, system="\n".join([*passages, turn.system]))


def reminder_removed(turn: Turn, broken: bool) -> Json:
    reminder = "<reminder>Check the open tasks before you answer.</reminder>\n"
    history = [
        user(reminder + message["content"])
        if message["role"] == "user" and (not broken or message is turn.history[-1])
        else message
        for message in turn.history
    ]
    return usual(turn, messages=history)


def newline_trimmed(turn: Turn, broken: bool) -> Json:
    history = [
        assistant(message["content"] + "\n")
        if message["role"] == "assistant" and (not broken or index >= len(turn.history) - 2)
        else message
        for index, message in enumerate(turn.history)
    ]
    return usual(turn, messages=history)


def resumed(turn: Turn, broken: bool) -> Json:
    opening = f"Session restored, process {turn.step // 3 * broken}.\n{turn.history[0]['content']}"
    return usual(turn, messages=[user(opening), *turn.history[1:]])


def window(turn: Turn, broken: bool) -> Json:
    return usual(turn, messages=turn.history[-13:] if broken else turn.history)


def results_pruned(turn: Turn, broken: bool) -> Json:
    def stub(message: Json) -> Json:
        content = [{**p, "content": "[cleared]"} if p["type"] == "tool_result" else p for p in parts(message)]
        return {**message, "content": content}

    old = max(0, len(turn.history) - 8) * broken
    return usual(turn, messages=[*map(stub, turn.history[:old]), *turn.history[old:]])


def images_replaced(turn: Turn, broken: bool) -> Json:
    history = list(turn.history)
    for index in range(0, len(history), 6):
        image = {
            "type": "image",
            "source": {"type": "url", "url": f"https://example.com/{turn.person}/{index}.png"},
        }
        shown = not broken or index >= len(history) - 8
        history[index] = user([image if shown else text("[image removed]"), *parts(history[index])])
    return usual(turn, messages=history)


def reasoning_dropped(turn: Turn, broken: bool) -> Json:
    history = list(turn.history)
    for index in range(1, len(history), 2):
        if not broken or index >= len(history) - 6:
            thought = prose(turn.rng(turn.person, index), 120)
            block = {"type": "thinking", "thinking": thought, "signature": f"signed-{turn.person}-{index}"}
            history[index] = assistant([block, *parts(history[index])])
    return usual(turn, messages=history)


def tools_shuffled(turn: Turn, broken: bool) -> Json:
    return usual(turn, tools=turn.rng().sample(turn.tools, len(turn.tools)) if broken else turn.tools)


def keys_reordered(turn: Turn, broken: bool) -> Json:
    fields = [(name, {"type": "string"}) for name in ("query", "limit", "region", "owner", "since", "until")]
    schema = {"type": "object", "properties": dict(turn.rng().sample(fields, 6) if broken else fields)}
    return usual(turn, tools=[{**turn.tools[0], "input_schema": schema}, *turn.tools[1:]])


def json_in_system(turn: Turn, broken: bool) -> Json:
    limits = [(f"limit_{name}", len(name)) for name in NAMES]
    data = json.dumps(dict(turn.rng().sample(limits, 8) if broken else limits))
    return usual(turn, system=f"Settings: {data}\n{turn.system}")


def tools_discovered(turn: Turn, broken: bool) -> Json:
    found = [
        {
            "name": f"found_{turn.person}_{number}",
            "description": "Found later.",
            "input_schema": {"type": "object"},
        }
        for number in range(turn.step // 2 * broken)
    ]
    return usual(turn, tools=[*turn.tools, *found])


def tool_with_state(turn: Turn, broken: bool) -> Json:
    state = f"Workers now idle: {turn.rng().sample(range(99), 3) if broken else 'ask the queue'}."
    return usual(turn, tools=[*turn.tools[:-1], {**turn.tools[-1], "description": state}])


def effort_changes(turn: Turn, broken: bool) -> Json:
    return usual(turn, output_config={"effort": ("low", "medium", "high")[turn.step // 4 * broken]})


def model_switches(turn: Turn, broken: bool) -> Json:
    return usual(turn, model="claude-sonnet-4-5" if broken and turn.step >= 6 else "claude-sonnet-4-6")


def summary_call(turn: Turn, broken: bool) -> Json:
    if turn.step < 9:
        return usual(turn)
    messages = [*turn.history[:-1], user("Summarise the conversation so far.")]
    return usual(turn, messages=messages, **({"system": "You write summaries."} if broken else {}))


def random_key(turn: Turn, broken: bool) -> Json:
    messages = [{"role": "system", "content": turn.system}, *turn.history]
    return {
        "model": "gpt-5.1",
        "prompt_cache_key": f"{turn.rng().getrandbits(64) * broken:x}",
        "messages": messages,
    }


PLANTS = [
    Plant("a clock in the system prompt", "timestamp", clock),
    Plant("a Korean clock in a one-line prompt", "timestamp", clock_in_one_line),
    Plant("the date rolls over", "timestamp", date_rolls_over),
    Plant("a request id in the system prompt", "system-changed", request_id),
    Plant("an attribution line on another back end", "system-changed", attribution, tools=False, url=CHAT),
    Plant("a system prompt rebuilt from live state", "system-changed", live_state),
    Plant("the user's name ahead of the instructions", "personalization", name_first, people=20, steps=3),
    Plant("the question ahead of the manual", "personalization", question_first, 30, 1, tools=False),
    Plant("passages in the system prompt", "documents-in-system", passages_in_system, tools=False),
    Plant("the same passages in another order", "serialization", passages_shuffled),
    Plant("a reminder that the history leaves out", "history-edited", reminder_removed, tools=False),
    Plant("stored history loses a newline", "serialization", newline_trimmed, tools=False),
    Plant("a resumed session opens differently", "history-edited", resumed),
    Plant("a sliding window", "sliding-window", window, people=3, steps=24, tools=False),
    Plant("tool results pruned as they age", "history-edited", results_pruned, people=3, steps=16),
    Plant("images replaced after use", "history-edited", images_replaced, tools=False),
    Plant("reasoning dropped from history", "history-edited", reasoning_dropped, tools=False),
    Plant("tools in another order", "tool-order", tools_shuffled),
    Plant("schema keys in another order", "serialization", keys_reordered),
    Plant("JSON keys in another order in the system prompt", "serialization", json_in_system),
    Plant("tools added in mid-session", "tools-changed", tools_discovered),
    Plant("a tool description with run-time state", "tools-changed", tool_with_state),
    Plant("the effort changes", "settings-changed", effort_changes),
    Plant("the model changes", "model-changed", model_switches),
    Plant("a summary call under another system prompt", "system-changed", summary_call, tools=False),
    Plant("a random cache key", "cache-key", random_key, tools=False, url=CHAT),
]
