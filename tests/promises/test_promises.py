"""Each promise holds for seeded random traffic, through `wrap` and through the proxy alike."""

import copy
import gc
import json
from random import Random

import pytest

from tests.promises.support import (
    CHAT,
    KEY,
    MESSAGES,
    Host,
    calling,
    is_marked,
    prose,
    question,
    seeds,
    traffic,
    ways,
    words_of,
)
from warmfront.cli.demo_agent import CodingSession
from warmfront.engine import Engine

apis = pytest.mark.parametrize("path", [MESSAGES, CHAT])
MARKER = {"type": "ephemeral"}


@ways
@seeds
@apis
async def test_the_model_reads_the_same_words(way, seed, path):
    host, requests = Host(), [body for _, body in traffic(seed, path)] + [question()] * (path == MESSAGES)
    async with calling(way, host) as caller:
        for body in requests:
            assert (await caller.post(body, path)).status_code == 200
    assert [words_of(body) for body in host.bodies] == [words_of(body) for body in requests]
    assert any(is_marked(request.body) for request in host.received)


@ways
@seeds
@pytest.mark.parametrize("model", ["claude-sonnet-4-6", "claude-sonnet-5-5"])
async def test_no_text_from_one_request_is_sent_in_another(way, seed, model, tmp_path):
    host, requests = Host(), dict(traffic(seed, model=model))
    async with calling(way, host, repair=True, state=tmp_path / "state") as caller:
        for body in requests.values():
            await caller.post(body)
    for own, request in zip(requests, host.received, strict=True):
        assert [token for token in requests if token.encode() in request.body] == [own]


@ways
@pytest.mark.parametrize("status", [400, 403, 404, 413, 415, 422, 500, 501, 502, 503])
@pytest.mark.parametrize("says", ["No.", "unknown field cache_control"])
async def test_a_host_that_refuses_markers_gets_the_original_and_is_remembered(way, status, says):
    host = Host(lambda body: is_marked(body) and (status, says))
    async with calling(way, host) as caller:
        for number in range(6):
            original = json.dumps(question(f"Order {number}?"), indent=1).encode()
            assert (await caller.post(original)).status_code == 200
            assert host.received[-1].body == original
    assert 1 <= sum(is_marked(request.body) for request in host.received) <= 2


@ways
@seeds
async def test_what_cannot_be_read_is_forwarded_as_it_came(way, seed):
    rng, host = Random(seed), Host(lambda body: (200, "{}"))
    whole = json.dumps(question()).encode()
    damaged = [whole[: rng.randrange(1, len(whole))] + rng.randbytes(3) for _ in range(5)]
    misshapen = [json.dumps(question(messages=value)).encode() for value in (7, [7], [{"content": 7}], None)]
    async with calling(way, host) as caller:
        for content in damaged + misshapen:
            assert (await caller.post(content)).status_code == 200
    assert [request.body for request in host.received] == damaged + misshapen


@ways
@pytest.mark.parametrize("method", ["read", "complete", "observe", "sent_outline", "failed", "next_due"])
async def test_an_error_of_our_own_fails_no_call(way, method, monkeypatch, caplog):
    def fail(*arguments, **options):
        raise ValueError(question()["system"])

    monkeypatch.setattr(Engine, method, fail)
    host = Host(lambda body: b"busy" in body and (529, "Overloaded"))
    async with calling(way, host, keep_alive=True) as caller:
        statuses = [(await caller.post(question(text))).status_code for text in ("calm", "busy")]
    assert statuses == [200, 529]
    assert "warmfront met a ValueError" in caplog.text and "refund" not in caplog.text


@ways
@seeds
async def test_by_default_a_conversation_survives_restarts_and_being_turned_off(way, seed):
    rng, host, history = Random(seed), Host(), []
    document = prose(rng, 200)

    def thinking(messages):
        return question(model="claude-sonnet-5-5", thinking={"type": "adaptive"}, messages=messages)

    for is_off in rng.sample([False, False, True], 3):
        async with calling(way, host, observe_only=is_off) as caller:
            for _ in range(3):
                # Other conversations open with the same document, which invites a split after it.
                await caller.post(thinking([{"role": "user", "content": document + prose(rng, 1)}]))
                history.append({"role": "user", "content": ("" if history else document) + prose(rng, 1)})
                reply = await caller.post(thinking(history))
                history.append({"role": "assistant", "content": reply.json()["content"]})
    assert history[1]["content"][0]["type"] == "thinking"
    assert {call.status for call in host.provider.calls} == {200}


@ways
@seeds
async def test_the_callers_markers_stay_and_planning_again_changes_nothing(way, seed):
    host, replanned = Host(), 0
    async with calling(way, host) as caller:
        for _, body in traffic(seed):
            body["system"] = [{"type": "text", "text": body["system"], "cache_control": MARKER}]
            await caller.post(body)
            planned = host.received[-1].body
            assert json.loads(planned)["system"][-1]["cache_control"] == MARKER
            if json.loads(planned) != body:
                replanned += 1
                await caller.post(planned)
                assert host.received[-1].body == planned
    assert replanned


@seeds
def test_the_callers_objects_are_never_changed(seed):
    engine = Engine(repair=True)
    for _, body in traffic(seed):
        before = copy.deepcopy(body)
        engine.observe(engine.plan(MESSAGES, body), {"usage": {"input_tokens": 4000}})
        assert body == before


@ways
@pytest.mark.parametrize(
    ("keep_alive", "key", "may_ping"),
    [(False, KEY, False), (True, "sk-ant-oat01-dummy", False), (True, KEY, True)],
)
async def test_nothing_is_sent_unless_asked_for_and_never_on_a_subscription(way, keep_alive, key, may_ping):
    host, history = Host(), []
    async with calling(way, host, keep_alive=keep_alive) as caller:
        for number in range(8):
            history.append({"role": "user", "content": f"Step {number}. " * 20})
            await caller.post(question(messages=history), key=key)
            history.append({"role": "assistant", "content": "OK."})
            await caller.idle(420)
    assert (len(host.received) > 8) == may_ping
    assert {request.headers["x-api-key"] for request in host.received} == {key}


@ways
@seeds
async def test_the_log_and_the_state_hold_no_credential_and_no_text(way, seed, tmp_path):
    files, requests = tmp_path / "files", dict(traffic(seed))
    async with calling(way, Host(), log=files / "log", state=files / "state", repair=True) as caller:
        for body in requests.values():
            await caller.post(body, f"{MESSAGES}?key=dummy-query-key")
        stored = b"".join(file.read_bytes() for file in files.iterdir())
    assert len((files / "log").read_bytes().splitlines()) == len(requests)
    for private in (KEY, "dummy-query-key", "the session is", "refund", *requests):
        assert private.encode() not in stored


@ways
async def test_no_prompt_text_stays_in_memory_while_misses_are_watched(way):
    host = Host()
    async with calling(way, host, warn=True) as caller:
        for number in range(6):
            system = f"At 10:0{number} the word is {'kumquat'.upper()}.\n" + question()["system"]
            await caller.post(question(system=system))
        books = caller.interceptor.services.books
        books.finish()
        assert len(books._misses._window) >= 4
        seen, reachable = set(), [books._misses._window]
        while reachable:
            found = reachable.pop()
            assert "KUMQUAT" not in (str(found) if isinstance(found, str | bytes) else "")
            if id(found) not in seen and not isinstance(found, type):
                seen.add(id(found))
                fields = [getattr(found, name) for name in getattr(found, "__struct_fields__", ())]
                reachable += fields or gc.get_referents(found)


@ways
@seeds
async def test_one_credentials_prompts_do_not_affect_anothers_requests(way, seed, tmp_path):
    sent = []
    for has_neighbour in (False, True):
        host = Host()
        async with calling(way, host, repair=True, state=tmp_path / f"state-{has_neighbour}") as caller:
            for _, body in traffic(seed):
                if has_neighbour:
                    await caller.post(body, key=f"{KEY}-of-a-neighbour")
                else:
                    host.provider.advance(5)
            for _, body in list(traffic(seed))[:4]:
                await caller.post(body)
        sent.append(host.bodies[-4:])
    assert sent[0] == sent[1]


@ways
@seeds
@apis
async def test_the_figures_are_the_providers_own(way, seed, path):
    host = Host()
    async with calling(way, host) as caller:
        for number, (_, body) in enumerate(traffic(seed, path)):
            usage = {"stream_options": {"include_usage": True}} if path == CHAT else {}
            await caller.post(body | ({"stream": True} | usage if number % 2 else {}), path)
        total, bill = caller.interceptor.stats().total, host.provider.bill()
    assert (total.requests, total.read, total.write, total.fresh) == (16, bill.read, bill.write, bill.fresh)
    assert total.saved_usd == pytest.approx(bill.uncached_usd - bill.input_usd)
    output_usd = sum(call.cost.output_usd for call in host.provider.calls)
    assert total.total_usd == pytest.approx(bill.input_usd + output_usd)


@ways
async def test_what_is_unknown_is_not_zero(way):
    async with calling(way, Host(lambda body: (200, '{"content": []}'))) as caller:
        await caller.post(question())
        total = caller.interceptor.stats().total
    assert (total.no_usage, total.hit_rate, total.total_usd, total.saved_usd) == (1, None, None, None)


@ways
async def test_a_note_holds_names_from_its_own_request_only(way, tmp_path):
    """Two users' agents do the same work, but for one name in the first result."""
    host, secrets = Host(), ["alice_key_41", "bob_key_73"] * 2
    session = CodingSession(Random(1))
    steps = [message for step in session.steps(2) for message in (step.reply, step.answer)]
    async with calling(way, host, trim=True, state=tmp_path / "state") as caller:
        for secret in secrets:
            messages = copy.deepcopy([session.opening, *steps])
            messages[4]["content"][0]["content"] = f"{secret}\n{prose(Random(2), 400)}"
            await caller.post(question() | {"messages": messages})
    for own, request in zip(secrets, host.received, strict=True):
        assert b"Names: " + own.encode() in request.body
        assert {secret for secret in secrets if secret.encode() in request.body} == {own}
