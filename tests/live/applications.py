"""Small applications with one fault each, as Anthropic Messages requests, and a way to send them."""

import time
from collections.abc import Iterable, Iterator
from itertools import islice
from random import Random
from typing import NamedTuple

import anthropic
import openai

from benchmarks.prose import as_chat, assistant, prose, toolbox, user
from tests.live.server import MODEL
from warmfront import Conversation, Prompt
from warmfront.wire import Json

Client = anthropic.Anthropic | openai.OpenAI


def _request(system: str, messages: list[Json], **more: object) -> Json:
    return {"model": MODEL, "max_tokens": 1, "system": system, "messages": messages, **more}


def timestamped(rng: Random, calls: int) -> Iterator[Json]:
    rules = prose(rng, 750)
    for call in range(calls):
        yield _request(f"Time: 2027-01-04 09:{call:02}:{call * 7 % 60:02}\n{rules}", [user(prose(rng, 6))])


def shuffled_tools(rng: Random, calls: int) -> Iterator[Json]:
    """Every call starts with another tool, as if they came from a set."""
    system, tools = prose(rng, 20), toolbox(rng, 5, 60)
    for call in range(calls):
        first, *rest = tools[call % 5 :] + tools[: call % 5]
        yield _request(system, [user(prose(rng, 6))], tools=[first, *rng.sample(rest, len(rest))])


WINDOW = 10  # turns
BUDGET = 1800  # tokens


def _turns(rng: Random) -> Iterator[tuple[str, str]]:
    while True:
        # llama.cpp takes a far slower path for a batch of under 64 tokens.
        yield prose(rng, 42), prose(rng, 42)


def sliding_window(rng: Random, calls: int) -> Iterator[Json]:
    system, history = prose(rng, 20), []
    for question, answer in islice(_turns(rng), calls):
        history = [*history[-2 * WINDOW :], user(question)]
        yield _request(system, history)
        history = [*history, assistant(answer)]


class Reading(NamedTuple):
    """What the server itself reported, read from the SDK's own objects."""

    read: int
    prompt: int
    seconds: float  # to the first token, as only one is asked for
    usage: Json


class Chat(NamedTuple):
    all: list[Reading]
    cycle: list[Reading]  # from the first cut up to the second


def conversation(client: Client, api: str, rng: Random) -> Chat:
    """The same kind of chat as `sliding_window`, kept by Conversation until its second cut."""
    limit = {"max_output_tokens" if api == "responses" else "max_tokens": 1}
    chat = Conversation(Prompt(stable=[prose(rng, 20)]), model=MODEL, budget=BUDGET, format=api, **limit)
    readings, cuts = [], []
    for question, answer in islice(_turns(rng), 500):
        chat.user(question)
        removed, request = len(chat.cut), chat.request()
        if len(chat.cut) > removed:
            if cuts:
                return Chat(readings, readings[cuts[0] :])
            cuts.append(len(readings))
        readings.append(send_as_is(client, request))
        chat.add(assistant(answer))
    raise AssertionError("the conversation was not cut twice")


def connect(api: str, url: str) -> Client:
    if api == "anthropic":
        return anthropic.Anthropic(base_url=url, api_key="dummy", max_retries=0)
    return openai.OpenAI(base_url=f"{url}/v1", api_key="dummy", max_retries=0)


def in_format(api: str, body: Json) -> Json:
    if api == "anthropic":
        return body
    chat = as_chat(body)
    if api == "chat":
        return chat
    tools = [{"type": "function", **tool["function"]} for tool in chat.get("tools", ())]
    return {
        "model": MODEL,
        "max_output_tokens": 1,
        "input": chat["messages"],
        **({"tools": tools} if tools else {}),
    }


def send_as_is(client: Client, request: Json) -> Reading:
    start = time.perf_counter()
    if isinstance(client, anthropic.Anthropic):
        usage = client.messages.create(**request).usage
        read, prompt = usage.cache_read_input_tokens, usage.cache_read_input_tokens + usage.input_tokens
    elif "input" in request:
        usage = client.responses.create(**request).usage
        read, prompt = usage.input_tokens_details.cached_tokens, usage.input_tokens
    else:
        usage = client.chat.completions.create(**request).usage
        read, prompt = usage.prompt_tokens_details.cached_tokens, usage.prompt_tokens
    return Reading(read, prompt, time.perf_counter() - start, usage.to_dict())


def send(client: Client, api: str, bodies: Iterable[Json]) -> list[Reading]:
    return [send_as_is(client, in_format(api, body)) for body in bodies]


def hit_rate(readings: list[Reading]) -> float:
    return sum(reading.read for reading in readings) / sum(reading.prompt for reading in readings)
