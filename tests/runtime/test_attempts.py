"""What goes out with a first try, a retry and a ping is the same through `wrap` and through the proxy."""

import json
from functools import partial

import openai
import pytest
from aiohttp import web

import warmfront
from tests.clients.helpers import HANDBOOK, HOST, KEY, answer, through
from tests.journal.helpers import read
from tests.promises.support import CHAT, MESSAGES, Host, calling, is_marked, question, ways
from warmfront.runtime.compression import compress, decompress
from warmfront.testing import FakeProvider

VERTEX = "/v1/projects/p/locations/global/publishers/anthropic/models/claude-sonnet-4-6"


def turn(number, opening="Hello.", **more):
    texts = [opening] + [f"Message {index}. " * 20 for index in range(2 * number)]
    messages = [{"role": ("user", "assistant")[i % 2], "content": text} for i, text in enumerate(texts)]
    return question(messages=messages, **more)


@ways
@pytest.mark.parametrize("encoding", ["gzip", "deflate", "zstd"])
async def test_a_compressed_request_is_planned_and_stays_compressed(way, encoding):
    host = Host()
    async with calling(way, host) as caller:
        content = compress(json.dumps(question()).encode(), encoding)
        assert (await caller.post(content, headers={"content-encoding": encoding})).status_code == 200
    (sent,) = host.received
    assert sent.headers["content-encoding"] == encoding
    assert is_marked(decompress(sent.body, encoding)) and len(sent.body) < 1.1 * len(content)


@ways
async def test_headers_of_one_body_do_not_go_with_another(way):
    host = Host(lambda body: is_marked(body) and (400, "No."))
    async with calling(way, host) as caller:
        await caller.post(question(), headers={"idempotency-key": "one", "content-md5": "of the original"})
    seen = [(sent.headers.get("idempotency-key"), sent.headers.get("content-md5")) for sent in host.received]
    assert seen == [("one", None), (None, "of the original")]


@ways
async def test_a_ping_goes_to_the_unstreamed_address_with_the_calls_tags(way, tmp_path):
    host, headers = Host(), {"idempotency-key": "one", "x-warmfront-tag-tenant": "acme"}
    async with calling(way, host, keep_alive=True, log=tmp_path / "log") as caller:
        for number in range(8):
            await caller.post(turn(number, stream=True), f"{VERTEX}:streamRawPredict?a=b", headers=headers)
            await caller.idle(420)
    pings = [sent for sent in host.received if not json.loads(sent.body).get("stream")]
    assert {sent.target for sent in pings} == {f"{VERTEX}:rawPredict?a=b"}
    assert not any(name in sent.headers for sent in pings for name in headers)
    assert [record.tags for record in read(tmp_path / "log") if record.is_ping] == [{"tenant": "acme"}] * len(
        pings
    )


@ways
async def test_one_refused_conversation_leaves_the_others_cached_and_is_tried_again(way):
    host = Host(
        lambda body: is_marked(body) and b"Odd." in body and (400, "cache_control is not allowed here")
    )

    async def markers_sent(body):
        before = len(host.received)
        assert (await caller.post(body)).status_code == 200
        return [is_marked(sent.body) for sent in host.received[before:]]

    async with calling(way, host) as caller:
        assert await markers_sent(turn(0)) == [True]
        assert await markers_sent(turn(0, "Odd.")) == [True, False]
        assert await markers_sent(turn(1, "Odd.")) == [False]
        assert await markers_sent(turn(1)) == [True]
        await caller.idle(60)
        assert await markers_sent(turn(2, "Odd.")) == [True, False]


async def test_a_host_that_always_refuses_is_asked_ever_more_rarely():
    host = Host(lambda body: is_marked(body) and (400, "No."))
    async with calling("wrap", host) as caller:
        for number in range(100):
            assert (await caller.post(question(f"Order {number}?"))).status_code == 200
            await caller.idle(100)
    assert sum(is_marked(sent.body) for sent in host.received) == 5


@ways
async def test_an_outage_is_not_sent_every_request_twice(way):
    host = Host(lambda body: (500, "Internal error"))
    async with calling(way, host) as caller:
        assert {(await caller.post(question(f"{number}?"))).status_code for number in range(10)} == {500}
    assert len(host.received) == 11


@ways
async def test_one_server_error_by_chance_pauses_nothing(way):
    errors = [(500, "Internal error")]
    host = Host(lambda body: errors and errors.pop())
    async with calling(way, host) as caller:
        for number in range(2):
            assert (await caller.post(turn(number))).status_code == 200
    assert [is_marked(sent.body) for sent in host.received] == [True, False, True]


@ways
async def test_tags_and_clues_reach_the_log_and_not_the_host(way, tmp_path):
    host = Host()
    async with calling(way, host, log=tmp_path / "log", keep_alive=True, written_by=way) as caller:
        await caller.post(question(), headers={"X-Warmfront-Tag-Tenant": "acme", "x-warmfront-tag-": "lost"})
        await caller.post(b"{}", "/v1/other", headers={"x-warmfront-tag-tenant": "acme"})
    (record,) = read(tmp_path / "log")
    assert record.tags == {"tenant": "acme"}
    assert (record.clues["written_by"], record.clues["options"]) == (way, "keep_alive,fan_out")
    assert [name for sent in host.received for name in sent.headers if "warmfront" in name] == []


async def test_tags_of_blocks_nest_and_a_header_outranks_them(tmp_path):
    async with calling("wrap", Host(), log=tmp_path / "log", state=tmp_path / "state") as caller:
        with warmfront.tags(tenant="acme", plan="free"), warmfront.tags(plan="paid", user=7):
            await caller.post(question(), headers={"x-warmfront-tag-tenant": "zenith"})
        await caller.post(question())
    expected = [{"tenant": "zenith", "plan": "paid", "user": "7"}, {}]
    assert [record.tags for record in read(tmp_path / "log")] == expected


@pytest.mark.parametrize("values", [{"a": ""}, {"a": None}, {"a": "x\ny"}, {f"t{n}": n for n in range(17)}])
def test_a_bad_tag_is_refused(values):
    with pytest.raises(ValueError, match="tag"), warmfront.tags(**values):
        pass


@ways
async def test_each_conversation_has_one_affinity_key_on_a_self_hosted_server(way):
    host = Host()
    async with calling(way, host) as caller:
        for opening, number in [("A", 0), ("B", 0), ("A", 1), ("B", 2)]:
            body = turn(number, opening, model="my-own-model")
            body["messages"].insert(0, {"role": "system", "content": body.pop("system")})
            await caller.post(body, CHAT)
        await caller.post(body, CHAT, headers={"X-Session-Affinity": "the caller's"})
        await caller.post(question(), MESSAGES)
    first, second, *rest = [sent.headers.get("x-session-affinity") for sent in host.received]
    assert first != second
    assert rest == [first, second, "the caller's", None]


def affinity_keys(calls):
    provider = FakeProvider()
    plain = openai.OpenAI(api_key=KEY, base_url=f"{HOST}/v1", http_client=through(partial(answer, provider)))
    client = warmfront.wrap(plain, warn=False)
    for call in calls:
        client.chat.completions.create(model="my-own-model", **call)
    return {call.headers["x-session-affinity"] for call in provider.calls}


def talk(system, roles, *texts, **more):
    """`roles` has a letter for each text: u for the user, and a for the assistant."""
    names = ["system", *({"u": "user", "a": "assistant"}[letter] for letter in roles)]
    return {
        "messages": [{"role": r, "content": t} for r, t in zip(names, [system, *texts], strict=True)],
        **more,
    }


@pytest.mark.parametrize("system", [HANDBOOK, "Be brief.\n"], ids=["long", "short"])
def test_a_conversation_keeps_its_key_while_its_tools_and_last_system_line_change(system):
    tools = [{"type": "function", "function": {"name": f"tool_{n}"}} for n in range(4)]
    calls = [
        talk(f"{system}Steps left: {9 - n}", "u" + "au" * n, "Hi.", *["On."] * 2 * n, tools=tools[: n + 1])
        for n in range(4)
    ]
    assert len(affinity_keys(calls)) == 1


@pytest.mark.parametrize(
    "opening",
    [
        lambda own: talk(HANDBOOK, "au", "How can I help?", own),
        lambda own: talk(HANDBOOK, "uu", "Some context.", own),
        lambda own: talk(f"{own}\n{HANDBOOK}", "u", "Begin."),
        lambda own: talk(HANDBOOK, "uau", "An example.", "Its answer.", "Hi.", user=own),
        lambda own: talk(HANDBOOK, "uau", "An example.", "Its answer.", "Hi.", prompt_cache_key=own),
    ],
    ids=["greeting", "context", "task in the system prompt", "user", "cache key"],
)
def test_conversations_that_open_alike_have_keys_of_their_own(opening):
    assert len(affinity_keys(opening(f"Customer {number}") for number in range(5))) == 5


async def test_the_proxy_says_what_it_did():
    async with calling(
        "proxy", Host(lambda body: is_marked(body) and b"Odd." in body and (400, "No."))
    ) as caller:
        replies = [await caller.post(body) for body in (turn(0), question(system="Hi."), turn(0, "Odd."))]
    marked, untouched, retried = (reply.headers["x-warmfront"] for reply in replies)
    assert marked.startswith("changed; markers=+")
    assert (untouched, retried) == ("unchanged", "unchanged; retried")


async def test_misses_are_sorted_by_kind():
    kinds, host = [], Host()
    async with calling("wrap", host, route="r", listeners=[lambda done: kinds.append(done.miss)]) as caller:
        await caller.post(turn(0))
        await caller.post(turn(1))
        await caller.idle(7200)
        await caller.post(turn(2))
        host.provider.reset()
        await caller.post(turn(3))
        await caller.post(turn(4, system="Edited.\n" + question()["system"]))
    async with calling(
        "wrap", Host(), observe_only=True, listeners=[lambda done: kinds.append(done.miss)]
    ) as caller:
        for number in range(2):
            await caller.post(turn(number))
    assert kinds == ["first-use", "", "expired", "provider", "prefix-changed", "first-use", "not-marked"]


@ways
@pytest.mark.parametrize(("status", "final", "attempts"), [(400, 200, 2), (403, 200, 2), (502, 502, 1)])
async def test_a_refused_batch_is_sent_as_it_came_unless_it_may_have_been_made(way, status, final, attempts):
    host = Host(lambda body: is_marked(body) and (status, "No."))
    batch = {"requests": [{"custom_id": f"job-{n}", "params": question(f"Order {n}?")} for n in range(20)]}
    async with calling(way, host) as caller:
        assert (await caller.post(batch, f"{MESSAGES}/batches")).status_code == final
    assert len(host.received) == attempts and host.bodies[1:] == [batch] * (attempts - 1)


@ways
@pytest.mark.parametrize(
    "headers",
    [
        {"authorization": 'Signature version="1",headers="x-content-sha256",signature="dummy"'},
        {"authorization": "TC3-HMAC-SHA256 Credential=dummy/day, Signature=dummy"},
        {"signature": "sig1=:dummy:"},
    ],
)
async def test_a_signed_body_is_counted_and_never_changed(way, headers):
    host, original = Host(), json.dumps(question()).encode()
    async with calling(way, host) as caller:
        await caller.post(original, headers=headers)
        assert caller.interceptor.stats().total.requests == 1
    assert [request.body for request in host.received] == [original]


@ways
@pytest.mark.parametrize("status", [400, 500])
async def test_a_host_that_refuses_what_a_stage_did_gets_the_original(way, status):
    host = Host(lambda body: isinstance(json.loads(body)["system"], list) and (status, "No lists."))
    async with calling(way, host, stable=[question()["system"][:8000]]) as caller:
        assert [(await caller.post(turn(number))).status_code for number in range(5)] == [200] * 5
    assert len(host.received) <= 7


@ways
@pytest.mark.parametrize("status", [403, 404, 413, 500])
async def test_a_request_that_fails_by_itself_hides_no_refusal_of_markers(way, status):
    host = Host(lambda body: (is_marked(body) or b"Faulty" in body) and (status, "No."))
    async with calling(way, host) as caller:
        replies = [await caller.post(question(text)) for text in ("Faulty", "One", "Two", "Three")]
    assert [reply.status_code for reply in replies] == [status, 200, 200, 200]


@ways
async def test_markers_come_back_once_an_outage_is_over(way):
    errors = [(500, "Internal error")] * 2
    host = Host(lambda body: errors and errors.pop())
    async with calling(way, host) as caller:
        assert [(await caller.post(turn(number))).status_code for number in range(3)] == [500, 200, 200]
    assert [is_marked(sent.body) for sent in host.received] == [True, False, False, True]


REFUSAL = json.dumps({"error": {"message": "cache_control: Extra inputs are not permitted"}})


@ways
@pytest.mark.parametrize("stream", [False, True])
async def test_a_refusal_inside_a_successful_reply_gets_the_original(way, stream):
    host = Host(
        lambda body: is_marked(body) and (200, f": wait\n\ndata: {REFUSAL}\n\n" if stream else REFUSAL)
    )
    async with calling(way, host) as caller:
        replies = [await caller.post(question(f"{number}?", stream=stream)) for number in range(3)]
        assert caller.interceptor.stats().total.output > 0
    assert all("usage" in reply.text and "not permitted" not in reply.text for reply in replies)
    assert [is_marked(sent.body) for sent in host.received] == [True, False, False, False]


@ways
async def test_a_response_that_has_failed_from_its_first_event_gets_the_original(way):
    failed = json.dumps({"type": "response.failed", "response": json.loads(REFUSAL)})
    host = Host(lambda body: b"prompt_cache" in body and (200, f"data: {failed}\n\n"))
    messages = [{"role": "developer", "content": question()["system"]}, {"role": "user", "content": "Hi."}]
    async with calling(way, host) as caller:
        reply = await caller.post({"model": "gpt-5.6", "input": messages, "stream": True}, "/v1/responses")
    assert "response.completed" in reply.text and len(host.received) == 2


@ways
@pytest.mark.parametrize(
    ("events", "errors"),
    [(["{}", REFUSAL], [True, False]), (['{"error": {"type": "overloaded_error"}}'], [True, True])],
    ids=["a late refusal", "another error"],
)
async def test_other_errors_inside_a_stream_are_not_sent_again(way, events, errors):
    host = Host()
    answer = host.respond

    async def respond(request, body):
        if not is_marked(body):
            return await answer(request, body)
        padding = ": " + "." * 100_000 + "\n\n" if len(events) > 1 else ""
        return web.Response(text="".join(f"{padding}data: {event}\n\n" for event in events))

    host.respond = respond
    async with calling(way, host) as caller:
        replies = [await caller.post(question(f"{number}?", stream=True)) for number in range(2)]
    assert ['"error"' in reply.text for reply in replies] == errors and len(host.received) == 2
