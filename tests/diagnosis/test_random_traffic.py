"""Conversations that are edited at random, in every API format."""

from random import Random

import pytest

from benchmarks.prose import prose
from tests.diagnosis.support import causes
from warmfront.audit import audit, compare

BEDROCK = "https://bedrock-runtime.us-east-1.amazonaws.com/model/anthropic.claude-sonnet-4-6/converse"
GEMINI = "https://generativelanguage.googleapis.com/v1beta/models/gemini-2.5-flash:generateContent"


def anthropic(system, tools, turns):
    return "https://api.anthropic.com/v1/messages", {
        "model": "claude-sonnet-5-5",
        "cache_control": {"type": "ephemeral"},
        "tools": [{"name": name, "description": name * 50, "input_schema": {}} for name in tools],
        "system": [{"type": "text", "text": text} for text in system],
        "messages": [{"role": role, "content": text} for role, text in turns],
    }


def chat(system, tools, turns):
    return "https://api.openai.com/v1/chat/completions", {
        "model": "gpt-5.1",
        "tools": [{"type": "function", "function": {"name": name}} for name in tools],
        "messages": [
            {"role": role, "content": text} for role, text in [*(("system", s) for s in system), *turns]
        ],
    }


def responses(system, tools, turns):
    return "https://api.openai.com/v1/responses", {
        "model": "gpt-6.1-sol",
        "tools": [{"type": "function", "name": name} for name in tools],
        "instructions": "\n".join(system),
        "input": [{"role": role, "content": text} for role, text in turns],
    }


def converse(system, tools, turns):
    messages = [{"role": role, "content": [{"text": text}]} for role, text in turns]
    for last in messages[-1:]:
        last["content"].append({"cachePoint": {"type": "default"}})
    return BEDROCK, {
        "toolConfig": {
            "tools": [{"toolSpec": {"name": name, "inputSchema": {"json": {}}}} for name in tools]
        },
        "system": [{"text": text} for text in system],
        "messages": messages,
    }


def gemini(system, tools, turns):
    return GEMINI, {
        "tools": [{"functionDeclarations": [{"name": name} for name in tools]}],
        "systemInstruction": {"parts": [{"text": text} for text in system]},
        "contents": [
            {"role": role.replace("assistant", "model"), "parts": [{"text": text}]} for role, text in turns
        ],
    }


FORMATS = [anthropic, chat, responses, converse, gemini]


def edited(rng: Random, items: list, new) -> list:
    items, at = list(items), rng.randrange(len(items) + 1)
    match rng.randrange(14):
        case 0:
            items[at:at] = [new]
        case 1:
            del items[at : at + rng.randint(1, 3)]
        case 2:
            items[at : at + 1] = [new]
        case 3:
            rng.shuffle(items)
    return items


def traffic(build, seed: int) -> list[dict]:
    rng, records = Random(seed), []
    opening = [prose(rng, 2500), "Be brief."], ["find", "book", "pay"], []
    states, time = [opening] * 3, 1.8e9
    for _ in range(40):
        which = rng.randrange(3)
        system, tools, turns = opening if rng.random() < 0.15 else states[which]
        words = rng.choice(["", "yes", "\n\n", prose(rng, 300), prose(rng, 300).replace("\n", " ")])
        lines = edited(rng, "\0".join(system).split("\n"), words)
        system = edited(rng, "\n".join(lines).split("\0"), words)
        turns = edited(rng, [*turns, ("assistant", prose(rng, 80)), ("user", words)], ("user", words))
        states[which] = system, edited(rng, tools, "other"), turns
        time += rng.choice([0, 1, 20, 20, 400, 5000])
        url, body = build(*states[which])
        records.append({"time": time, "url": url, "request": body})
    return records


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("build", FORMATS)
def test_no_more_is_lost_than_was_spent(build, seed):
    records = traffic(build, seed)
    report = audit(records)
    assert report.requests == len(records)
    assert report.lost_usd + report.minor_usd < report.input_usd
    assert all(finding.lost_usd > 0 and finding.where and finding.requests for finding in report.findings)
    assert len({(finding.route, finding.cause) for finding in report.findings}) == len(report.findings)
    assert all(bill.input_usd > 0 for bill in report.bills)


@pytest.mark.parametrize("build", FORMATS)
def test_a_clock_is_found_in_every_format(build):
    rules, turns, records = prose(Random(0), 3000), [("user", "Hello")], []
    for minute in range(10, 16):
        url, body = build([f"Time: 09:{minute}\n{rules}"], ["find"], turns)
        records.append({"time": 1.8e9 + 60 * minute, "url": url, "request": body})
        turns = [*turns, ("assistant", f"Answer {minute}"), ("user", f"Question {minute}")]
    report = audit(records, replay=False)
    assert causes(report) == ["timestamp"]
    assert report.findings[0].now.startswith("Time: 09:1")
    assert compare(records[0]["request"], records[1]["request"], url).breaks[0].now == "Time: 09:11"
