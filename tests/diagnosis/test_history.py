"""What changed in a conversation's history."""

import pytest

from benchmarks.planted.traffic import CHAT, mark_last, parts, text, usual
from benchmarks.prose import assistant, prose, user
from tests.diagnosis.support import bill, causes, diagnosed, log_of, through_engine
from warmfront.audit import audit


def opening_with(turn, block):
    return usual(turn, messages=[user([block, *parts(turn.history[0])]), *turn.history[1:]])


def renamed_document(turn, broken):
    source = {"type": "base64", "media_type": "application/pdf", "data": f"JVB{turn.person}" * 999}
    return opening_with(turn, {"type": "document", "title": f"file {turn.step * broken}", "source": source})


def signed_image(turn, broken):
    url = f"https://example.com/{turn.person}.png?Expires={turn.step * broken}&sig=a{turn.step * broken}"
    return opening_with(turn, {"type": "image", "source": {"type": "url", "url": url}})


def signed_link(turn, broken):
    return opening_with(turn, text(f"See https://example.com/a.pdf?token=t{turn.step * broken} for more."))


def random_id(turn, broken):
    return opening_with(turn, text(f"Upload {turn.rng().getrandbits(128) * broken:032x} is ready."))


def rewritten_clock(turn, broken):
    return opening_with(turn, text(f"<now>2027-01-04 10:{turn.step * broken:02}</now>"))


def floating_note(turn, broken):
    history, at = list(turn.history), max(0, len(turn.history) - 3)
    history[at] = user([*parts(history[at]), *[text(f"{turn.step} items are open.")] * broken])
    return usual(turn, messages=[*mark_last(history[: at + 1]), *history[at + 1 :]])


def two_calls(turn, broken):
    """The results of the last two turns are in the order that they finished, and older ones as stored."""
    history = turn.history[:1]
    for step in range(turn.step):
        ids = [f"call_{turn.person}_{step}_{number}" for number in range(2)]
        results = [
            {"type": "tool_result", "tool_use_id": id_, "content": prose(turn.rng(id_), 300)} for id_ in ids
        ]
        uses = [{"type": "tool_use", "id": id_, "name": "read", "input": {}} for id_ in ids]
        history += [assistant(uses), user(results[::-1] if broken and step >= turn.step - 2 else results)]
    return usual(turn, messages=history)


def two_calls_in_chat(turn, broken):
    messages = [{"role": "system", "content": turn.system}, turn.history[0]]
    for message in two_calls(turn, broken)["messages"][1:]:
        if message["role"] == "assistant":
            function = {"name": "read", "arguments": "{}"}
            uses = [{"id": use["id"], "type": "function", "function": function} for use in message["content"]]
            messages.append({"role": "assistant", "tool_calls": uses})
        else:
            messages += [
                {"role": "tool", "tool_call_id": result["tool_use_id"], "content": result["content"]}
                for result in message["content"]
            ]
    return {"model": "gpt-5.1", "messages": messages}


@pytest.mark.parametrize(
    ("build", "cause", "detail", "shown"),
    [
        (renamed_document, "history-edited", "document-name", '"title": "file '),
        (signed_image, "history-edited", "signed-url", "Expires="),
        (signed_link, "history-edited", "signed-url", "token=t"),
        (random_id, "history-edited", "id", "Upload "),
        (rewritten_clock, "timestamp", "in-history", "<now>"),
        (floating_note, "history-edited", "floating-note", "items are open"),
        (two_calls, "serialization", "tool-results", ""),
        (two_calls_in_chat, "serialization", "tool-results", ""),
    ],
)
def test_the_change_is_named_and_its_fix_is_priced(build, cause, detail, shown):
    options = {"people": 2, "tools": False, **({"url": CHAT} if build is two_calls_in_chat else {})}
    report, twin = audit(log_of(build, **options)), diagnosed(log_of(build, False, **options))
    (finding,) = report.findings
    assert (finding.cause, finding.detail, causes(twin)) == (cause, detail, [])
    assert shown in finding.was != finding.now
    assert "prune" not in finding.fix
    assert bill(report, f"fix:{cause}") == pytest.approx(twin.input_usd, rel=0.1)


@pytest.mark.parametrize(
    ("build", "name", "options"),
    [(two_calls, "repair", {"repair": True}), (floating_note, "override", {"override": True})],
)
def test_the_switch_that_mends_it_is_replayed(build, name, options):
    records = log_of(build, people=2, steps=16, tools=False)
    report = audit(records)
    assert report.findings[0].switch == f"{name}=True"
    assert bill(report, name) == pytest.approx(through_engine(records, **options), rel=0.05)
