from warmfront.accounts.record import CallRecord
from warmfront.journal import Decoder
from warmfront.wire import FORMATS, SegmentMemo, Usage

SECRET = b"a secret that two processes share"
URL = "https://api.anthropic.com/v1/messages"
SYSTEM = "".join(f"Rule {number}: answer with care.\n" for number in range(400))


def outline_of(body, format="anthropic"):
    return FORMATS[format].outline(body, SegmentMemo())


def request(turns=1, system=SYSTEM, topic="orders"):
    messages = [
        {"role": ("user", "assistant")[number % 2], "content": f"Message {number} about {topic}. " * 4}
        for number in range(2 * turns - 1)
    ]
    return {"model": "claude-sonnet-5-5", "max_tokens": 100, "system": system, "messages": messages}


def entry(body, sent_body=None, record=False, format="anthropic", **facts):
    outline = outline_of(body, format)
    facts = {"time": 1_800_000_000.0, "status": 200, "scope": "s", "usage": Usage(1, 2, 3), **facts}
    return CallRecord(
        url=URL,
        format=format,
        model=outline.model,
        outline=outline,
        sent=outline_of(sent_body, format) if sent_body else outline,
        body=body if record else None,
        sent_body=(sent_body or body) if record else None,
        **facts,
    )


def read(path):
    decoder = Decoder()
    return [decoder.decode(line) for line in path.read_bytes().splitlines() if line.strip()]
