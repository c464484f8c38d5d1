"""From a log to a policy, and from the policy to a process that is right from its first call."""

import json
import subprocess
import sys
import tomllib

import httpx2
import pytest

import warmfront
from tests.engine.support import CHAT, MESSAGES, START, Rig, claude, gpt, marker_count, reading, text
from warmfront import Engine
from warmfront.audit import audit
from warmfront.cli.options import CallOptions
from warmfront.planner.policy_file import read_policy
from warmfront.testing import FakeProvider

NEWEST = "claude-sonnet-5-5"
SYSTEM, SCAFFOLD = text(2_000, "system"), text(3_000, "scaffold")
VALID = """version = 1

[[route]]
name = "a"
model = "m"
markers = []

[[route]]
name = "b"
model = "m"
markers = [{ at = "end", lifetime = "5m" }]

[[route.split]]
lines = 3
bytes = 90
layout = "0123456789abcdef"
"""


def ticket(number, *later, scaffold=SCAFFOLD):
    return claude("Triage.", f"{scaffold}\nticket={number}\n{text(600, number)}", *later, model=NEWEST)


def log_of(path, bodies, gap=20, url=MESSAGES):
    rows = [{"time": START + gap * n, "url": url, "request": body} for n, body in enumerate(bodies)]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def policy_from(folder, bodies, **options):
    audit(log_of(folder / "log.jsonl", bodies, **options), replay=False, write_policy=folder / "policy.toml")
    return folder / "policy.toml"


def per_call(policy, bodies, gap=20, url=MESSAGES):
    rig = Rig(url)
    for body in bodies:
        rig.engine = Engine(policy=policy)
        yield rig.send(body, after=gap)
        assert reading(rig.plan.body) == reading(body)


def through_wrap(bodies, **options):
    provider = FakeProvider(now=START)
    for body in bodies:
        plain = httpx2.Client(transport=provider.transport(), headers={"x-api-key": "dummy"})
        with warmfront.wrap(plain, clock=provider.clock, warn=False, **options) as client:
            client.post("http://127.0.0.1:9/v1/messages", json=body).raise_for_status()
        provider.advance(20)
    return [call.usage for call in provider.calls]


@pytest.fixture
def tickets(tmp_path):
    return policy_from(tmp_path, map(ticket, range(30)))


def test_a_new_process_splits_a_scaffold_on_a_model_that_binds_thinking(tickets):
    first, *later = per_call(tickets, map(ticket, range(100, 104)))
    assert first.write >= 3_000 and first.fresh >= 600
    assert all(usage.read == first.write and not usage.write for usage in later)


def test_the_split_is_the_same_on_every_turn_and_planning_again_changes_nothing(tickets):
    opening, later = (
        Engine(policy=tickets).plan(MESSAGES, ticket(1, *turns)).body
        for turns in ([], ["Which?", "Billing."])
    )
    pieces = [[part["text"] for part in body["messages"][0]["content"]] for body in (opening, later)]
    assert pieces[0] == pieces[1] and pieces[0][0] == f"{SCAFFOLD}\n"
    assert Engine(policy=tickets).plan(MESSAGES, opening).body == opening


def test_the_file_holds_no_text_and_states_the_saving_that_then_comes(tickets):
    written = tickets.read_text()
    assert not any(line in written for line in [*SCAFFOLD.splitlines(), "Triage", "ticket="] if len(line) > 5)
    expected = tomllib.loads(written)["expected"]
    rig = Rig()
    for number in range(30):
        rig.engine = Engine(policy=tickets)
        rig.send(ticket(number), after=20)
    assert rig.provider.bill().input_usd == pytest.approx(expected["usd_with_policy"], rel=0.05)
    assert expected["usd_with_policy"] < 0.3 * expected["usd_without_policy"]


def test_a_sparse_route_gets_the_hour_from_its_first_call(tmp_path):
    bodies = [claude(SYSTEM, text(900, number)) for number in range(24)]
    first, second = per_call(policy_from(tmp_path, bodies[:22], gap=900), bodies[22:], gap=900)
    assert first.write_by_ttl.keys() == {"1h"} and second.read == first.write


@pytest.mark.parametrize(("url", "request_of"), [(MESSAGES, claude), (CHAT, gpt)], ids=["messages", "chat"])
def test_a_history_is_written_ahead_of_passages_that_it_will_not_keep(tmp_path, url, request_of):
    def chat(name):
        history = []
        for turn in range(8):
            yield request_of(SYSTEM, *history, text(1_500, (name, turn, "passages")))
            history += [text(30, (name, turn)), text(400, (turn, name, ""))]

    policy = policy_from(tmp_path, [*chat("a"), *chat("b")], url=url)
    *_, last = per_call(policy, chat("c"), url=url)
    assert last.fresh >= 1_500 and last.write < 500


def test_documents_that_come_and_go_are_split_ahead_of_their_questions(tmp_path):
    def questions(name):
        bodies = [f"{text(2_000, name)}\n\n{text(20 + 25 * number, (name, number))}" for number in range(4)]
        return [claude("Answer.", body, model=NEWEST) for body in bodies]

    policy = policy_from(tmp_path, [body for name in range(12) for body in questions(name)])
    assert "[[route.split]]" not in policy.read_text()
    assert all(usage.read >= 2_000 for usage in list(per_call(policy, questions("new")))[1:])


@pytest.mark.parametrize("heading", ["\n\nQuestion:\n", "\n</document>\n"])
def test_questions_of_any_length_are_split_off_after_their_heading(tmp_path, heading):
    def questions(name, lengths):
        asked = [
            "\n".join(f"Does point {n} of {lines} hold for {name}?" for n in range(lines))
            for lines in lengths
        ]
        return [
            claude("Answer.", text(2_000 + 40 * name, name) + heading + each, model=NEWEST) for each in asked
        ]

    policy = policy_from(tmp_path, [body for name in range(12) for body in questions(name, (3, 8, 1, 5))])
    _, *later = per_call(policy, questions(20, (1, 8, 12, 2)))
    assert all(usage.read >= 2_700 for usage in later)


def test_a_lifetime_that_the_model_lacks_is_logged_once(tickets, caplog):
    tickets.write_text(tickets.read_text().replace('"5m"', '"30m"'))
    engine = Engine(policy=tickets)
    for number in range(2):
        engine.plan(MESSAGES, ticket(number))
    assert caplog.text.count(f"lifetime 30m, which {NEWEST} lacks") == 1


def test_a_lifetime_from_the_users_own_rules_is_accepted(tmp_path):
    (tmp_path / "policy.toml").write_text(VALID.replace('"5m"', '"2h"'))
    own = {"lifetimes": [{"name": "2h", "seconds": 7200, "write": 2}]}
    policy = read_policy(tmp_path / "policy.toml", warmfront.Rulebook({"models": {"m": own}}))
    assert policy.route[1].markers[0].lifetime == "2h"


def test_the_file_gets_an_ordinary_mode_or_keeps_its_own(tmp_path):
    log, policy = log_of(tmp_path / "log.jsonl", map(ticket, range(4))), tmp_path / "warmfront.toml"
    command = [sys.executable, "-m", "warmfront", "audit", str(log), "--write-policy", str(policy)]
    for mode in (0o644, 0o640):
        subprocess.run(command, capture_output=True, check=True, umask=0o022)
        assert policy.stat().st_mode & 0o777 == mode
        policy.chmod(0o640)


def test_routes_of_one_conversation_each_share_one_rule(tmp_path):
    policy = policy_from(tmp_path, [claude(text(1_500, number), "Hi") for number in range(30)])
    assert [route["name"] for route in tomllib.loads(policy.read_text())["route"]] == ["*"]
    assert not marker_count(Engine(policy=policy).plan(MESSAGES, claude(SYSTEM, "Hi")).body)


def test_a_process_goes_on_learning_from_its_policy(tmp_path):
    rig = Rig(policy=policy_from(tmp_path, [claude("Read.", text(2_000, number)) for number in range(20)]))
    reads = []
    for name in range(100, 105):
        rig.send(claude("Read.", text(2_000, name)))
        reads.append(rig.send(claude("Read.", text(2_000, name), "Done.", "Why?")).read)
    assert reads[0] == 0 and reads[-1] >= 2_000


@pytest.mark.parametrize(
    "scaffold", [text(3_000, "rewritten"), SCAFFOLD.swapcase()], ids=["new", "same lengths"]
)
def test_a_changed_prompt_gets_the_defaults_and_the_audit_says_so(tickets, tmp_path, scaffold):
    changed = [ticket(number, scaffold=scaffold) for number in range(5)]
    assert Engine(policy=tickets).plan(MESSAGES, changed[0]).body == Engine().plan(MESSAGES, changed[0]).body
    through_wrap(changed, policy=tickets, log=tmp_path / "own.jsonl")
    assert "The policy is stale" in audit(tmp_path / "own.jsonl").notes[0]
    assert "The policy is stale" in audit(log_of(tmp_path / "new.jsonl", changed), policy=tickets).notes[0]


@pytest.mark.parametrize("record", [False, True])
def test_warmfronts_own_log_makes_a_policy_though_its_fingerprints_are_keyed(tmp_path, record):
    log, later, policy = (tmp_path / name for name in ("own.jsonl", "later.jsonl", "warmfront.toml"))
    through_wrap(map(ticket, range(12)), log=log, record=record)
    command = [sys.executable, "-m", "warmfront", "audit", str(log), "--write-policy", str(policy)]
    assert "the policy saves" in subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert ("fingerprint =" in policy.read_text()) == record
    assert through_wrap(map(ticket, range(20, 23)), policy=policy, log=later)[-1].read >= 3_000
    assert not any("stale" in note for note in audit(later, policy=policy).notes)


def test_the_proxys_option_loads_it(tickets, tmp_path):
    interceptor = CallOptions(policy=tickets, log=tmp_path / "proxy.jsonl").open_interceptor()
    assert len(interceptor.engine.plan(MESSAGES, ticket(1)).body["messages"][0]["content"]) == 2
    interceptor.close()


def test_a_log_without_markable_prompts_writes_nothing(tmp_path):
    with pytest.raises(ValueError, match="no policy can be written"):
        policy_from(tmp_path, [gpt(SYSTEM, "Hi", model="gpt-4.1")], url=CHAT)
    assert not (tmp_path / "policy.toml").exists()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version = 1", "version = 2", "line 1: this policy has version 2"),
        ("version = 1", "", "has no version"),
        ('name = "b"', "name = b", "line 9"),
        ('"end"', '"middle"', "line 11: .*a marker can be at tools"),
        ('"5m"', '"soon"', "line 11: .*a lifetime is written like"),
        ('"5m"', '"2h"', 'line 11: no model has the lifetime "2h"'),
        ("bytes = 90", "bytes = -1", "line 15"),
        ("bytes = 90", "bites = 90", "line 15: a policy has no setting 'bites'"),
        ('name = "b"\n', "", "line 8: .*name"),
        ('abcdef"\n', 'abcdef"\nmore = [', "line 17"),
    ],
)
def test_a_bad_file_is_refused_with_its_line(tmp_path, old, new, message):
    (tmp_path / "policy.toml").write_text(VALID.replace(old, new))
    with pytest.raises(ValueError, match=f"policy.toml.*{message}"):
        Engine(policy=tmp_path / "policy.toml")


def test_a_file_as_an_editor_on_windows_saves_it_reads_the_same(tickets, tmp_path):
    saved = tmp_path / "saved.toml"
    saved.write_bytes(tickets.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    assert (
        Engine(policy=saved).plan(MESSAGES, ticket(1)).body
        == Engine(policy=tickets).plan(MESSAGES, ticket(1)).body
    )


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(ValueError, match=r"cannot read the policy .*absent\.toml"):
        warmfront.wrap(httpx2.Client(), policy=tmp_path / "absent.toml")
