import random
from itertools import groupby

import pytest
from google.genai import types

import warmfront
from warmfront.bulk.groups import find_groups
from warmfront.bulk.sorting import sort_by_prefix
from warmfront.testing import FakeProvider

URL = "http://127.0.0.1:9/v1/messages"
RULES = "Answer from the document alone.\n" * 200


def document(number, end="\n"):
    return "".join(f"Clause {line} of contract {number} is binding.{end}" for line in range(150))


def user(content):
    return [{"role": "user", "content": content}]


SHAPES = {
    "system": lambda doc, q: {"model": "claude-opus-5", "system": document(doc), "messages": user(q)},
    "one text": lambda doc, q: {"model": "gpt-6-sol", "input": RULES + document(doc) + q},
    "one line": lambda doc, q: {"model": "gpt-5.4", "messages": user(document(doc, " ") + q)},
    "gemini": lambda doc, q: {"contents": [{"parts": [{"text": document(doc)}, {"text": q}]}]},
    "tuple": lambda doc, q: {"model": "claude-opus-5", "messages": tuple(user(document(doc) + q))},
    "chat tuple": lambda doc, q: {"model": "gpt-5.4", "messages": tuple(user(document(doc) + q))},
    "gemini string": lambda doc, q: {"model": "gemini-2.5-flash", "contents": document(doc) + q},
    "gemini strings": lambda doc, q: {"contents": [types.Part(text=document(doc)), q]},
    "gemini config": lambda doc, q: {"contents": q, "config": {"system_instruction": document(doc)}},
    "gemini objects": lambda doc, q: {
        "contents": types.UserContent(q),
        "config": types.GenerateContentConfig(system_instruction=[document(doc)], tools=[document]),
    },
    "model": lambda doc, q: {"model": f"model-{doc}", "messages": user(RULES + q)},
    "batch line": lambda doc, q: {"custom_id": q, "params": SHAPES["system"](doc, q)},
}


@pytest.mark.parametrize("shape", SHAPES)
def test_requests_with_one_prefix_become_neighbours(shape):
    found = warmfront.order(SHAPES[shape](n % 7, f"Question {n}\n" * (n % 3 + 1)) for n in range(70))
    assert sorted(found) == list(range(70))
    assert len(list(groupby(index % 7 for index in found))) == 7


def test_the_order_lets_a_slow_job_read_what_would_have_expired():
    def request(number):
        system = [{"type": "text", "text": document(number % 20), "cache_control": {"type": "ephemeral"}}]
        return {"model": "claude-opus-5", "max_tokens": 9, "system": system, "messages": user(f"Q{number}")}

    def hit_rate(indexes):
        provider = FakeProvider(now=1_800_000_000)
        for index in indexes:
            provider.send(URL, request(index))
            provider.advance(30)
        return provider.bill().hit_rate

    assert hit_rate(range(100)) == 0
    assert hit_rate(warmfront.order(map(request, range(100)))) == pytest.approx(0.8, abs=0.01)


def test_turns_and_repeats_keep_their_order_and_the_unreadable_come_last(caplog):
    first = {"model": "claude-opus-5", "messages": user("Hello")}
    second = first | {"messages": [*user("Hello"), {"role": "assistant", "content": "Hi"}, *user("Bye")]}
    assert warmfront.order([{"prompt": "?"}, second, first, {"messages": [7]}, first]) == [2, 4, 1, 0, 3]
    assert "2 of the requests" in caplog.text
    assert warmfront.order([]) == []


@pytest.mark.parametrize("requests", [{"messages": []}, ["text"]])
def test_anything_but_a_list_of_bodies_is_refused(requests):
    with pytest.raises(TypeError, match="request"):
        warmfront.order(requests)


def random_prefixes(count):
    rng = random.Random(1)
    return [b"".join(rng.choices([b"a" * 8, b"b" * 8, b"c" * 8], k=rng.randrange(7))) for _ in range(count)]


def test_sorting_through_a_file_gives_the_same_order():
    prefixes = random_prefixes(3000)
    expected = sorted(zip(prefixes, range(3000), strict=True))
    assert list(sort_by_prefix(prefixes, run_bytes=90_000)) == expected


def test_groups_are_the_prefixes_at_which_requests_part():
    def common(one, other):
        return max(n for n in range(len(one) // 8 + 1) if one[: n * 8] == other[: n * 8])

    prefixes = random_prefixes(120)
    for index, closest in find_groups(prefixes).items():
        shared = [common(prefixes[index], other) for other in prefixes]
        ends = sorted({length for other, length in enumerate(shared) if length and other != index})
        expected = [(end, sum(length >= end for length in shared)) for end in ends]
        assert [(group.position, group.members) for group in closest.lineage()] == expected
