import json
import random
import subprocess
import sys

import anthropic
import pytest
from typer.testing import CliRunner

import warmfront
from warmfront.bulk.batch import BatchPlanner, BatchRequest
from warmfront.cli import build_app
from warmfront.testing import Bill, FakeProvider

HOST = "http://127.0.0.1:9"


def text(topic, lines=150):
    return "".join(f"Clause {line} of {topic} is binding on both parties.\n" for line in range(lines))


def job(count=60, documents=3, model="claude-sonnet-4-6"):
    """Shared rules, then one of a few documents and a question in a single text."""
    return [
        {
            "custom_id": f"q{n}",
            "params": {
                "model": model,
                "max_tokens": 50,
                "system": text("the rules"),
                "messages": [{"role": "user", "content": text(n % documents) + f"Question {n}?"}],
            },
        }
        for n in range(count)
    ]


def words(body):
    def joined(content):
        return content if isinstance(content, str) else "".join(part["text"] for part in content)

    return [joined(body.get("system", "")), *[(m["role"], joined(m["content"])) for m in body["messages"]]]


def test_a_wrapped_batch_gets_markers_where_its_requests_part(fake_provider):
    client, requests = warmfront.wrap(fake_provider.anthropic()), job()
    batch = client.messages.batches.create(requests=requests)
    assert [line.custom_id for line in client.messages.batches.results(batch.id)] == [
        f"q{n}" for n in range(60)
    ]
    assert requests == job()
    assert [words(call.body) for call in fake_provider.calls] == [words(each["params"]) for each in requests]
    assert fake_provider.bill().hit_rate > 0.9
    assert all(call.usage.fresh < 10 for call in fake_provider.calls)
    assert warmfront.stats(client).total.requests == 0


async def test_an_asynchronous_beta_client_does_too(fake_provider):
    await warmfront.wrap(fake_provider.async_anthropic()).beta.messages.batches.create(requests=job())
    assert fake_provider.bill().hit_rate > 0.9


def test_a_declared_prefix_is_split_off_and_override_drops_a_marker_on_each_ending(fake_provider):
    requests = job(documents=1, model="claude-sonnet-5-5")
    for each in requests:
        each["params"]["cache_control"] = {"type": "ephemeral"}
    client = warmfront.wrap(fake_provider.anthropic(), stable=[text(0)], override=True)
    client.messages.batches.create(requests=requests)
    assert all(call.usage.write == 0 and call.usage.fresh < 10 for call in fake_provider.calls[10:])
    assert [words(call.body) for call in fake_provider.calls] == [words(each["params"]) for each in requests]


def test_an_observer_changes_no_batch(fake_provider):
    warmfront.wrap(fake_provider.anthropic(), observe_only=True).messages.batches.create(requests=job())
    assert [call.body for call in fake_provider.calls] == [each["params"] for each in job()]


def test_a_bad_batch_gets_the_providers_own_error(fake_provider):
    batches = warmfront.wrap(fake_provider.anthropic()).messages.batches
    for requests in ([], [7, *job(3)], job(3) * 2):
        with pytest.raises(anthropic.BadRequestError):
            batches.create(requests=requests)


def test_a_batch_through_the_proxy_is_marked(fake_provider):
    program = (
        "import anthropic, json, sys;"
        "anthropic.Anthropic(api_key='dummy').messages.batches.create(requests=json.load(sys.stdin))"
    )
    with fake_provider.serve() as url:
        run = [
            sys.executable,
            "-m",
            "warmfront",
            "run",
            "--upstream",
            url,
            "--",
            sys.executable,
            "-c",
            program,
        ]
        subprocess.run(run, input=json.dumps(job()), text=True, check=True, capture_output=True)
    assert fake_provider.bill().hit_rate > 0.9


def marked(bodies, path="/v1/messages", **options):
    requests = [BatchRequest(HOST + path, body) for body in bodies]
    planner = BatchPlanner(requests, **options)
    return [planner.mark(index, request) for index, request in enumerate(requests)]


def test_a_text_is_not_split_unasked_where_thinking_is_bound_to_it():
    bodies = [each["params"] for each in job(6, model="claude-sonnet-5-5")]
    assert [body["messages"] for body in marked(bodies)] == [body["messages"] for body in bodies]
    assert all(len(body["messages"][0]["content"]) == 2 for body in marked(bodies, split=True))


def test_requests_that_share_nothing_and_opt_outs_are_left_alone():
    alone = [each["params"] | {"system": text(-n)} for n, each in enumerate(job(5, 5), start=1)]
    assert marked(alone) == alone
    opted_out = [{"model": "gpt-6-sol", "input": text(1), "prompt_cache_options": {"mode": "explicit"}}] * 3
    assert marked(opted_out, "/v1/responses") == opted_out


def test_any_marked_batch_is_accepted_and_keeps_its_words_and_the_callers_markers():
    rng = random.Random(1)
    for _ in range(12):
        bodies = []
        for number in range(15):
            parts = [
                {"type": "text", "text": text(rng.randrange(2), 90) + text(rng.randrange(2), 20)}
                for _ in range(6)
            ]
            own = sorted(rng.sample(range(6), rng.choice([0, 0, 1, 3, 4])))
            for place, ttl in zip(own, sorted(rng.choices(["1h", "5m"], k=len(own))), strict=True):
                parts[place]["cache_control"] = {"type": "ephemeral", "ttl": ttl}
            messages = [{"role": "user", "content": [*parts, {"type": "text", "text": f"Q{number}"}]}]
            bodies.append({"model": "claude-sonnet-4-6", "max_tokens": 9, "messages": messages})
        provider, sent = FakeProvider(), marked(bodies, lifetime=rng.choice(["", "1h"]))
        assert sent != bodies
        for before, after in zip(bodies, sent, strict=True):
            provider.send(HOST + "/v1/messages", after)
            assert words(after) == words(before)
            assert json.dumps(after).count('"5m"') == json.dumps(before).count('"5m"')


def command(*arguments):
    return CliRunner().invoke(build_app(("batch",)), ["batch", *map(str, arguments)])


def save(path, lines, encoding="utf-8", end="\n"):
    path.write_bytes("".join(json.dumps(line) + end for line in lines).encode(encoding))
    return path


def load(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def test_after_the_priming_batch_every_request_hits(tmp_path):
    out, prime = tmp_path / "out.jsonl", tmp_path / "prime.jsonl"
    result = command(save(tmp_path / "in.jsonl", job()), "-o", out, "--prime", prime)
    assert "60 requests" in result.output
    assert "3 requests" in result.output
    provider = FakeProvider(now=1_800_000_000)
    batches = provider.anthropic().messages.batches
    assert batches.create(requests=load(prime)).request_counts.succeeded == 3
    provider.advance(1800)
    batches.create(requests=load(out))
    main = Bill.of(provider.calls[3:])
    assert (main.requests, main.write) == (60, 0)


def test_a_prefix_is_primed_only_where_enough_requests_share_it(tmp_path):
    out, prime = tmp_path / "out.jsonl", tmp_path / "prime.jsonl"
    command(save(tmp_path / "in.jsonl", job(36)), "-o", out, "--prime", prime)

    def bill(*files):
        provider = FakeProvider(now=1_800_000_000)
        for file in files:
            provider.anthropic().messages.batches.create(requests=load(file))
        return provider.bill().input_usd

    [primer] = load(prime)
    assert words(primer["params"])[0] == text("the rules") and text(0) not in words(primer["params"])[1][1]
    assert bill(prime, out) < bill(out)
    assert "too few" in command(save(tmp_path / "in.jsonl", job(12)), "-o", out, "--prime", prime).output


@pytest.mark.parametrize(
    ("settings", "limit"),
    [
        ({}, 1),
        ({"tools": [{"name": "x", "input_schema": {"type": "object"}}], "tool_choice": {"type": "any"}}, 1),
        ({"output_config": {"format": {"type": "json_schema", "schema": {"type": "object"}}}}, 1),
        ({"thinking": {"type": "enabled", "budget_tokens": 1024}}, 1025),
    ],
)
def test_a_primer_asks_no_real_question_and_for_the_least_output(settings, limit):
    bodies = [each["params"] | settings | {"max_tokens": 2000} for each in job(20, documents=1)]
    requests = [BatchRequest(f"{HOST}/v1/messages", body) for body in bodies]
    planner, provider = BatchPlanner(requests), FakeProvider()
    primer = planner.primer(0, requests[0])
    assert primer["max_tokens"] == limit and "Question" not in json.dumps(primer)
    for body in (primer, planner.mark(0, requests[0])):
        provider.send(requests[0].url, body)
    assert provider.calls[1].usage.read == provider.calls[0].usage.write > 0


def test_openais_requests_that_share_nothing_write_nothing():
    provider = FakeProvider()
    for body in marked([{"model": "gpt-6.1-sol", "input": text(n)} for n in range(3)], "/v1/responses"):
        provider.send(f"{HOST}/v1/responses", body)
    assert provider.bill().share == pytest.approx(1)


@pytest.mark.parametrize(
    ("path", "field"), [("/v1/chat/completions", "messages"), ("/v1/responses", "input")]
)
def test_openais_files_write_only_what_is_shared(tmp_path, path, field):
    def body(n):
        return {"model": "gpt-6-sol", field: [{"role": "user", "content": text("the rules") + text(n, 40)}]}

    def bill(*files):
        provider = FakeProvider(now=1_800_000_000)
        client = provider.openai()
        for file in files:
            uploaded = client.files.create(file=file.read_bytes(), purpose="batch")
            batch = client.batches.create(input_file_id=uploaded.id, endpoint=path, completion_window="24h")
            assert batch.request_counts.failed == 0
        return provider.bill()

    lines = [{"custom_id": f"q{n}", "method": "POST", "url": path, "body": body(n)} for n in range(30)]
    plain, out, prime = save(tmp_path / "in.jsonl", lines), tmp_path / "out.jsonl", tmp_path / "prime.jsonl"
    assert command(plain, "-o", out, "--prime", prime).exit_code == 0
    assert bill(plain).share == pytest.approx(1.25)
    assert bill(prime, out).input_usd < bill(out).input_usd < 0.4 * bill(plain).input_usd
    assert bill(prime, out).write < len(text("the rules")) / 4 + 10


@pytest.mark.parametrize(("encoding", "end"), [("utf-8-sig", "\r\n"), ("utf-8", "\n\n")])
def test_files_read_the_same_however_they_were_saved_and_marking_again_changes_nothing(
    tmp_path, encoding, end
):
    plain, saved = save(tmp_path / "a", job(6)), save(tmp_path / "b", job(6), encoding, end)
    for file in (plain, saved, saved):
        assert command(file, "-o", file).exit_code == 0
    assert b"cache_control" in plain.read_bytes()
    assert saved.read_bytes() == plain.read_bytes()


@pytest.mark.parametrize("indent", [None, 2])
def test_the_body_of_a_message_batch_is_written_back_in_its_own_shape(tmp_path, indent):
    body, lines, prime = tmp_path / "body.json", save(tmp_path / "lines", job()), tmp_path / "prime.json"
    body.write_text(json.dumps({"requests": job(), "other": 1}, indent=indent))
    command(lines, "-o", lines)
    assert command(body, "-o", body, "--prime", prime).exit_code == 0
    assert json.loads(body.read_text()) == {"requests": load(lines), "other": 1}
    assert len(json.loads(prime.read_text())["requests"]) == 3


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        ("", [], "holds no requests"),
        (json.dumps(job(1)[0]) + "\n{oops", [], "line 2: not one JSON object"),
        ('{"messages": []}', [], "line 1: a request needs `custom_id`"),
        ("\n".join(map(json.dumps, job(4))), ["--lifetime", "2h"], "it has 5m, 1h"),
    ],
    ids=["empty", "broken", "no batch", "lifetime"],
)
def test_bad_input_names_its_cause_and_leaves_the_output_as_it_was(tmp_path, content, options, cause):
    (tmp_path / "in").write_text(content)
    (tmp_path / "out").write_text("kept")
    result = command(tmp_path / "in", "-o", tmp_path / "out", *options)
    assert (result.exit_code, (tmp_path / "out").read_text()) == (2, "kept")
    assert cause in result.output
    assert len(list(tmp_path.iterdir())) == 2
