"""Faults in where a request is marked."""

from benchmarks.planted.traffic import CHAT, Plant, Turn, mark_last, plain, text, usual
from benchmarks.prose import assistant, prose, user
from warmfront.wire.outline import Json


def no_markers(turn: Turn, broken: bool) -> Json:
    return plain(turn) if broken else usual(turn)


def head_only(turn: Turn, broken: bool) -> Json:
    return {**usual(turn), "messages": turn.history} if broken else usual(turn)


def joined_to_shared(turn: Turn, broken: bool) -> Json:
    own = prose(turn.rng(), 200)
    system = [text(f"{turn.system}\n{own}", "")] if broken else [text(turn.system + "\n", ""), text(own)]
    return plain(turn, system=system)


def marker_on_question(turn: Turn, broken: bool) -> Json:
    question = turn.history[0]["content"]
    content = [text(turn.system), text(question, "")] if broken else [text(turn.system, ""), text(question)]
    return plain(turn, system="Answer from the manual.", messages=[user(content)])


def marker_on_status(turn: Turn, broken: bool) -> Json:
    status = f"<status>{turn.step} steps used</status>"
    *earlier, last = turn.history
    content = [text(last["content"], None if broken else ""), text(status, "" if broken else None)]
    return plain(turn, system=[text(turn.system, "")], messages=[*earlier, user(content)])


def wide_turns(turn: Turn, broken: bool) -> Json:
    history = [
        assistant([text(line) for line in prose(turn.rng(turn.person, index), 600).splitlines()])
        if message["role"] == "assistant"
        else message
        for index, message in enumerate(turn.history)
    ]
    if not broken and turn.step:
        history = [*mark_last(history[:-2]), *history[-2:]]
    return usual(turn, messages=history)


def short_prefix(turn: Turn, broken: bool) -> Json:
    """The twin is a model of the same price whose minimum is lower."""
    return plain(
        turn, model="claude-opus-4-6" if broken else "claude-opus-4-8", system=[text(turn.system, "")]
    )


def one_offs(turn: Turn, broken: bool) -> Json:
    document = text(prose(turn.rng(), 3000), "" if broken else None)
    return plain(turn, system="Summarise the document.", messages=[user([document])])


def no_breakpoint(turn: Turn, broken: bool) -> Json:
    shared = text(turn.system) | ({} if broken else {"prompt_cache_breakpoint": {"mode": "explicit"}})
    return {"model": "gpt-6.1-sol", "messages": [{"role": "developer", "content": [shared]}, *turn.history]}


PLANTS = [
    Plant("no markers", "unmarked", no_markers),
    Plant("markers on the head alone", "unmarked", head_only),
    Plant("a tenant's text joined to shared text", "misplaced-marker", joined_to_shared, 30, 1, tools=False),
    Plant("the marker on a one-off question", "misplaced-marker", marker_on_question, 30, 1, tools=False),
    Plant("the marker on a status block", "misplaced-marker", marker_on_status, tools=False),
    Plant("turns wider than the lookback", "lookback", wide_turns, tools=False),
    Plant("a prefix under the minimum", "below-minimum", short_prefix, 30, 1, tools=False),
    Plant("one-off documents are written", "unread-writes", one_offs, 30, 1, tools=False),
    Plant(
        "no breakpoint after the shared part", "misplaced-marker", no_breakpoint, 30, 1, tools=False, url=CHAT
    ),
]
