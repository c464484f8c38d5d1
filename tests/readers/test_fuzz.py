"""Damaged logs of every kind are read or refused, and never crash the audit."""

import json
import random
from contextlib import suppress

import pytest

from tests.readers import samples
from warmfront.audit import audit
from warmfront.audit.intake import UnreadableLog
from warmfront.audit.reports.data import to_json

ODD = (
    None,
    True,
    0,
    -1,
    2**70,
    1e308,
    0.5,
    "",
    "x",
    "NaN",
    "{",
    "[1]",
    "\x1b",
    [],
    [[]],
    [None],
    ["x"],
    {},
    {"a": {}},
)


def mutated(value, chance):
    """A copy with one value somewhere inside dropped or replaced."""
    if isinstance(value, str) and value[:1] in ("{", "[") and chance.random() < 0.9:
        with suppress(ValueError):
            return json.dumps(mutated(json.loads(value), chance))
    if not value or not isinstance(value, dict | list) or chance.random() < 0.1:
        return chance.choice(ODD)
    copy = value.copy()
    key = chance.choice(list(copy) if isinstance(copy, dict) else range(len(copy)))
    if chance.random() < 0.1:
        del copy[key]
    else:
        copy[key] = mutated(copy[key], chance)
    return copy


def damaged(rows, chance):
    for _ in range(chance.randint(1, 6)):
        index = chance.randrange(len(rows))
        rows = [*rows[:index], mutated(rows[index], chance), *rows[index + 1 :]]
    data = bytearray("\n".join(map(json.dumps, rows)).encode())
    if chance.random() < 0.2:
        start = chance.randrange(len(data))
        data[start : start + chance.randrange(40)] = chance.randbytes(chance.randrange(4))
    return data


@pytest.mark.parametrize("kind", [*samples.KINDS, samples.gemini_cli, samples.claude_stream])
def test_damage_is_survived(kind, calls, tmp_path):
    chance, rows, path = random.Random(7), list(kind(calls)), tmp_path / "log.jsonl"
    audited = 0
    for _ in range(25):
        path.write_bytes(damaged(rows, chance))
        with suppress(UnreadableLog):
            report = audit(path, replay=False)
            audited += 1
            assert "NaN" not in json.dumps(
                [json.loads(to_json(report))[key] for key in ("hit_rate", "input_usd")]
            )
    assert audited >= (10 if len(rows) > 1 else 3)  # damage to a single document often leaves nothing
