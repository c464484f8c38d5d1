import json

import httpx2

CLAUDE, GPT = "claude-sonnet-5-5", "gpt-5.6"
KEY = "dummy-key-that-is-as-long-as-a-real-one"
HOST = "http://127.0.0.1:9"  # never dialled: a transport answers first
START = 1_800_000_000
HANDBOOK = "".join(f"Rule {number}: treat each customer's question with care.\n" for number in range(300))


def question(text="Where is my order?", system=HANDBOOK, **more):
    messages = [{"role": "user", "content": text}]
    return {"model": CLAUDE, "max_tokens": 50, "system": system, "messages": messages, **more}


def chat(text="Where is my order?", **more):
    messages = [{"role": "system", "content": HANDBOOK}, {"role": "user", "content": text}]
    return {"model": GPT, "messages": messages, **more}


def is_marked(body):
    return any(field in json.dumps(body) for field in ("cache_control", "prompt_cache_breakpoint"))


def through(handle, asynchronous=False):
    """An HTTP client whose requests all go to `handle`."""
    return (httpx2.AsyncClient if asynchronous else httpx2.Client)(transport=httpx2.MockTransport(handle))


def answer(provider, request, library=httpx2):
    found = provider.handle(str(request.url), request.content, request.headers)
    return library.Response(found.status, headers=found.headers, content=b"".join(found.chunks))
