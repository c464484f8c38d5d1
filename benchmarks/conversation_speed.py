"""One turn is `user`, `request` and `add` on a conversation that already holds that much history, with its
markers planned and no compaction due. It is set against `json.dumps` of the request, which any client pays.
Memory is what Python allocates to load the conversation and build one request.
"""

import base64
import json
import tracemalloc
from collections.abc import Callable, Iterator
from pathlib import Path
from random import Random

from benchmarks.figures import Figure, cpu_seconds
from benchmarks.prose import assistant, prose, toolbox
from benchmarks.traffic import MODEL
from warmfront import Conversation, Prompt


def korean(rng: Random, tokens: int) -> str:
    syllables = "가나다라마바사아자차카타파하주문배송환불고객"
    return " ".join("".join(rng.choices(syllables, k=3)) for _ in range(tokens * 4 // 10))


def grown(messages: int, tools: int = 10, images: int = 0, text: Callable = prose) -> Conversation:
    rng = Random(0)
    chat = Conversation(Prompt(stable=[text(rng, 2000)], tools=toolbox(rng, tools)), MODEL, budget=900_000)
    for turn in range(messages // 2):
        content: object = text(rng, 60)
        if turn < images:
            data = base64.b64encode(rng.randbytes(375_000)).decode()
            source = {"type": "base64", "media_type": "image/jpeg", "data": data}
            content = [{"type": "image", "source": source}, {"type": "text", "text": content}]
        chat.user(content)
        chat.add(assistant(text(rng, 140)))
    return chat


CASES: dict[str, Callable[[], Conversation]] = {
    "20 messages": lambda: grown(20),
    "200 messages": lambda: grown(200),
    "2,000 messages": lambda: grown(2000),
    "200 messages in Korean": lambda: grown(200, text=korean),
    "500 tools": lambda: grown(20, tools=500),
    "Ten images": lambda: grown(20, images=10),
}


def _figures(name: str, chat: Conversation) -> Iterator[Figure]:
    request, saved = chat.request(), chat.to_json()

    def turn() -> None:
        chat.user("And then?")
        chat.request()
        chat.add(assistant("That is all."))

    yield Figure(name, "Request, KB", len(json.dumps(request, ensure_ascii=False).encode()) / 1000)
    yield Figure(name, "One turn, ms", cpu_seconds(turn) * 1000)
    yield Figure(name, "json.dumps, ms", cpu_seconds(lambda: json.dumps(request)) * 1000)
    yield Figure(name, "to_json, ms", cpu_seconds(chat.to_json) * 1000)
    yield Figure(
        name,
        "from_json and a request, ms",
        cpu_seconds(lambda: Conversation.from_json(saved).request()) * 1000,
    )
    tracemalloc.start()
    Conversation.from_json(saved).request()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    yield Figure(name, "Peak MB", peak / 1e6)


def measure(scratch: Path, full: bool) -> Iterator[Figure]:
    for name, make in CASES.items():
        chat = make()
        chat.user("Go on.")
        yield from _figures(name, chat)
