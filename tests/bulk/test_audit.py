import random

import pytest

import warmfront
from warmfront.audit import audit
from warmfront.testing import FakeProvider

URL = "https://api.anthropic.com/v1/messages"


def requests(marked=True, documents=30):
    marker = {"cache_control": {"type": "ephemeral"}} if marked else {}
    for number in range(documents * 5):
        document = "".join(f"Clause {line} of contract {number % documents} holds.\n" for line in range(150))
        yield {
            "model": "claude-sonnet-5-5",
            "max_tokens": 9,
            "system": [{"type": "text", "text": document, **marker}],
            "messages": [{"role": "user", "content": f"Question {number // documents}?"}],
        }


def audited(bodies, pause):
    provider, rows = FakeProvider(now=1_800_000_000), []
    for body in bodies:
        rows.append(
            {"time": provider.clock(), "url": URL, "request": body, "response": provider.send(URL, body)}
        )
        provider.advance(pause())
    return audit(rows)


def advised(report):
    steps = [report.next_step, *report.other_steps]
    return [step for step in steps if step and "warmfront.order" in step.how]


def test_a_job_in_a_poor_order_is_told_to_reorder_and_saves_what_was_said():
    bodies = list(requests())
    before = audited(bodies, lambda: 20)
    after = audited([bodies[index] for index in warmfront.order(bodies)], lambda: 20)
    assert advised(before) == [before.next_step]
    assert before.next_step.saved_usd == pytest.approx(before.input_usd - after.input_usd, rel=0.05)
    assert set(before.next_step.routes) <= {route.route for route in before.routes}
    assert not advised(after)


def test_a_wrapped_job_that_pays_for_the_hour_is_told_too(tmp_path):
    def run(bodies, log):
        provider = FakeProvider(now=1_800_000_000)
        with warmfront.wrap(provider.anthropic(), clock=provider.clock, log=log, warn=False) as client:
            for body in bodies:
                client.messages.create(**body)
                provider.advance(20)
        return audit(log)

    bodies = list(requests(marked=False))
    before = run(bodies, tmp_path / "before.jsonl")
    after = run([bodies[index] for index in warmfront.order(bodies)], tmp_path / "after.jsonl")
    [step] = advised(before)
    assert step.saved_usd == pytest.approx(before.input_usd - after.input_usd, rel=0.1)
    assert not advised(after)


@pytest.mark.parametrize(("documents", "pause"), [(30, 2), (5, 400)], ids=["in time", "idle"])
def test_nothing_is_said_where_the_order_is_not_the_cause(documents, pause):
    assert not advised(audited(requests(documents=documents), lambda: pause))


def test_calls_that_arrive_at_random_get_other_advice_first():
    rng = random.Random(1)
    report = audited(requests(), lambda: rng.expovariate(1 / 20))
    assert advised(report)
    assert report.next_step not in advised(report)
