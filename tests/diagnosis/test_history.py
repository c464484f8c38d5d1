"""What changed in a conversation's history."""

import json

import pytest

from benchmarks.planted.traffic import CHAT, mark_last, parts, text, usual
from benchmarks.prose import assistant, prose, user
from tests.diagnosis.support import bill, causes, diagnosed, log_of, through_engine, wrapped_log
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
    return in_chat(turn, two_calls(turn, broken))


def in_chat(turn, body):
    messages = [{"role": "system", "content": turn.system}, turn.history[0]]
    for message in body["messages"][1:]:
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


def new_call_ids(turn, broken):
    """An adapter makes up the ids, of any length, each time that it converts the history."""
    suffix = f"{turn.step}_" * (1 + turn.step % 3) * broken
    return json.loads(json.dumps(two_calls(turn, False)).replace('"call_', f'"call_{suffix}'))


def new_call_ids_in_chat(turn, broken):
    return in_chat(turn, new_call_ids(turn, broken))


def new_call_ids_after_one_greeting(turn, broken):
    body = new_call_ids(turn, broken)
    return body | {"messages": [*mark_last([user("Begin.")]), *body["messages"][1:]]}


def results_indented_when_new(turn, broken):
    history = turn.history[:1]
    for step in range(turn.step):
        id_, rows = f"call_{turn.person}_{step}", prose(turn.rng(turn.person, step), 900).splitlines()
        content = json.dumps({"rows": rows}, indent=4 if broken and step == turn.step - 1 else None)
        history += [
            assistant([{"type": "tool_use", "id": id_, "name": "read", "input": {}}]),
            user([{"type": "tool_result", "tool_use_id": id_, "content": content}]),
        ]
    return usual(turn, messages=history)


@pytest.mark.parametrize(
    ("build", "cause", "detail", "shown"),
    [
        (renamed_document, "history-edited", "document-name", '"title": "file '),
        (signed_image, "history-edited", "signed-url", "Expires="),
        (signed_link, "history-edited", "signed-url", "token=t"),
        (random_id, "history-edited", "id", "Upload "),
        (new_call_ids, "history-edited", "id", '"id": "call_'),
        (new_call_ids_in_chat, "history-edited", "id", '"id": "call_'),
        (new_call_ids_after_one_greeting, "history-edited", "id", '"id": "call_'),
        (results_indented_when_new, "serialization", "whitespace", "{"),
        (rewritten_clock, "timestamp", "in-history", "<now>"),
        (floating_note, "history-edited", "floating-note", "items are open"),
        (two_calls, "serialization", "tool-results", ""),
        (two_calls_in_chat, "serialization", "tool-results", ""),
    ],
)
def test_the_change_is_named_and_its_fix_is_priced(build, cause, detail, shown):
    options = {"people": 2, "tools": False, **({"url": CHAT} if build.__name__.endswith("in_chat") else {})}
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


@pytest.mark.parametrize(("build", "detail"), [(new_call_ids, "id"), (results_indented_when_new, "latest")])
def test_fingerprints_show_tool_calls_that_come_back_in_another_form(tmp_path, build, detail):
    log, faulty_usd = wrapped_log(tmp_path / "faulty", log_of(build, people=2, tools=False))
    _, fixed_usd = wrapped_log(tmp_path / "fixed", log_of(build, False, people=2, tools=False))
    (finding,) = diagnosed(log).findings
    assert (finding.cause, finding.detail) == ("history-edited", detail)
    assert finding.lost_usd == pytest.approx(faulty_usd - fixed_usd, rel=0.2)


def test_new_call_ids_are_found_behind_a_clock():
    def build(turn, broken):
        return new_call_ids(turn._replace(system=f"It is {turn.clock:%H:%M:%S}.\n{turn.system}"), broken)

    assert sorted(causes(diagnosed(log_of(build, tools=False)))) == ["history-edited", "timestamp"]


def test_runs_of_one_task_that_differ_only_in_their_ids_are_not_blamed():
    def build(turn, broken):
        body = json.dumps(new_call_ids_after_one_greeting(turn._replace(person=0), False))
        return json.loads(body.replace('"call_', f'"call_{turn.person}_'))

    report = diagnosed(log_of(build, tools=False))
    assert causes(report) == []
