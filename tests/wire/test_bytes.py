import json
import random
from decimal import Decimal

import pytest

from warmfront import Engine
from warmfront.wire import FORMATS, decode_body, encode_body

URL = "http://127.0.0.1:9/v1/messages"
MANUAL = "Check the order before you promise a refund.\n" * 400
NUMBERS = ["1.123456789012345678", "25000000000000000000", "1E5", "0.10", "1e-400", "1e400", "-0.0", "7"]


def request(number):
    call = {"type": "tool_use", "id": "a", "name": "pay", "input": {"sum": "@", "to": "Zoë"}}
    result = {"type": "tool_result", "tool_use_id": "a", "content": "Payé."}
    body = {
        "model": "claude-sonnet-4-6",
        "max_tokens": 9,
        "tools": [{"name": "pay", "description": MANUAL, "input_schema": {"maximum": "@"}}],
        "messages": [
            {"role": "user", "content": "Go."},
            {"role": "assistant", "content": [call]},
            {"role": "user", "content": [result, {"type": "text", "text": "Et après?"}]},
        ],
    }
    return json.dumps(body).replace('"@"', number).encode()


@pytest.mark.parametrize("number", NUMBERS)
@pytest.mark.parametrize("decode", [decode_body, FORMATS["anthropic"].decode])
def test_a_marked_request_keeps_the_callers_numbers_escapes_and_spaces(number, decode):
    source = request(number)
    sent = encode_body(Engine().plan(URL, decode(source)).body, source)
    assert b"cache_control" in sent
    assert b'{"sum": %s, "to": "Zo\\u00eb"}' % number.encode() in sent
    assert b'{"maximum": %s}' % number.encode() in sent
    assert b'"Pay\\u00e9."' in sent
    assert b'"Et apr\\u00e8s?"' in sent


def test_an_integer_beyond_64_bits_in_a_dict_is_planned():
    assert Engine().plan(URL, json.loads(request("25000000000000000000"))).changed


def test_any_edit_is_encoded_as_the_value_that_it_made():
    rng = random.Random(1)

    def value(depth):
        kind = rng.randrange(4 if depth else 2)
        if kind < 2:
            return rng.choice([True, 1, 1.0, 0, False, None, "é", "", 0.1, 2**70])
        items = [value(depth - 1) for _ in range(rng.randrange(4))]
        return items if kind == 2 else dict(zip(rng.sample("abcd", 4), items, strict=False))

    for _ in range(500):
        source = json.dumps({"x": value(3), "y": value(3)}).encode()
        edited = {"y": value(3), "x": rng.choice([value(3), decode_body(source)["x"]])}
        exact = json.loads(json.dumps(edited), parse_float=Decimal)
        assert repr(json.loads(encode_body(edited, source), parse_float=Decimal)) == repr(exact)
