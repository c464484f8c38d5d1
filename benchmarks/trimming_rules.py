"""Other ways of clearing old tool results. A rule serves one session: it takes a request, and gives one."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from warmfront.wire import Json
from warmfront.wire.outline import BYTES_PER_TOKEN
from warmfront.wire.tool_calls import strings_in

Rule = Callable[[Json], Json]
NEWEST_KEPT = 3


class HeldResult(NamedTuple):
    call_id: str
    tokens: int


def _results(body: Json) -> list[Json]:
    parts = [message["content"][0] for message in body["messages"] if isinstance(message["content"], list)]
    return [part for part in parts if part["type"] == "tool_result"]


def _with_results(body: Json, texts: dict[str, str]) -> Json:
    """The request with these results' texts replaced. The sessions have one part in a message."""
    messages = []
    for message in body["messages"]:
        part = message["content"][0] if isinstance(message["content"], list) else {}
        text = texts.get(part.get("tool_use_id"))
        messages.append(message if text is None else {**message, "content": [{**part, "content": text}]})
    return {**body, "messages": messages}


class FixedRule:
    """`choose` gets the results that are still whole, the request's tokens and the call's number."""

    def __init__(self, choose: Callable[[list[HeldResult], int, int], list[HeldResult]]) -> None:
        self._choose, self._cleared, self._calls = choose, {}, 0

    def __call__(self, body: Json) -> Json:
        self._calls += 1
        current = _with_results(body, self._cleared)
        whole = [
            HeldResult(part["tool_use_id"], len(part["content"]) // BYTES_PER_TOKEN)
            for part in _results(body)
            if part["tool_use_id"] not in self._cleared
        ]
        tokens = sum(map(len, strings_in(current))) // BYTES_PER_TOKEN
        self._cleared |= {result.call_id: "[cleared]" for result in self._choose(whole, tokens, self._calls)}
        return _with_results(body, self._cleared)


def last_ten(every: int, whole: list[HeldResult], tokens: int, call: int) -> list[HeldResult]:
    return whole[:-10] if call % every == 0 else []


def over(
    trigger: int, least_share: float, whole: list[HeldResult], tokens: int, call: int
) -> list[HeldResult]:
    old = whole[:-NEWEST_KEPT]
    return old if tokens > trigger and sum(result.tokens for result in old) >= least_share * tokens else []


def beyond_40k(whole: list[HeldResult], tokens: int, call: int) -> list[HeldResult]:
    old, kept = list(whole), 0
    while old and kept + old[-1].tokens <= 40_000:
        kept += old.pop().tokens
    return old if sum(result.tokens for result in old) > 20_000 else []


def cliffcompaction() -> Rule:
    """Its request pipeline alone, which opens no connection."""
    from cliffcompaction.config import Config
    from cliffcompaction.dialects.anthropic import DIALECT
    from cliffcompaction.engine import Engine

    engine = Engine(Config(threshold_tokens=100_000))
    return lambda body: engine.prepare(body, DIALECT).outgoing_body()


def langchain() -> Rule:
    """Its middleware applies the edit to a copy of the whole history on every call, and so does this."""
    from langchain.agents.middleware import ClearToolUsesEdit
    from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
    from langchain_core.messages.utils import count_tokens_approximately

    def converted(message: Json):
        if isinstance(content := message["content"], str):
            return AIMessage(content) if message["role"] == "assistant" else HumanMessage(content)
        [part] = content
        if part["type"] == "tool_use":
            return AIMessage("", tool_calls=[{"id": part["id"], "name": part["name"], "args": part["input"]}])
        return ToolMessage(part["content"], tool_call_id=part["tool_use_id"])

    def rule(body: Json) -> Json:
        messages = list(map(converted, body["messages"]))
        ClearToolUsesEdit().apply(messages, count_tokens=count_tokens_approximately)
        return _with_results(
            body, {it.tool_call_id: it.content for it in messages if isinstance(it, ToolMessage)}
        )

    return rule


def pydantic_ai() -> Rule:
    """An agent with the capability, on a stand-in model that only records. What it clears stays cleared."""
    from pydantic_ai import Agent
    from pydantic_ai import messages as parts
    from pydantic_ai.capabilities import CompactionThreshold
    from pydantic_ai.models.function import FunctionModel
    from pydantic_ai_harness.compaction import ClearToolResults

    texts, names = {}, {}

    def converted(message: Json):
        if isinstance(content := message["content"], str):
            if message["role"] == "assistant":
                return parts.ModelResponse([parts.TextPart(content)])
            return parts.ModelRequest([parts.UserPromptPart(content)])
        [part] = content
        if part["type"] == "tool_use":
            names[part["id"]] = part["name"]
            return parts.ModelResponse([parts.ToolCallPart(part["name"], part["input"], part["id"])])
        call_id = part["tool_use_id"]
        return parts.ModelRequest([parts.ToolReturnPart(names[call_id], part["content"], call_id)])

    async def record(messages, info):
        results = [it for message in messages for it in message.parts if isinstance(it, parts.ToolReturnPart)]
        texts.update({result.tool_call_id: result.content for result in results})
        return parts.ModelResponse([parts.TextPart("Recorded.")])

    agent = Agent(
        FunctionModel(record), capabilities=[ClearToolResults(), CompactionThreshold(tokens=100_000)]
    )

    def rule(body: Json) -> Json:
        asyncio.run(agent.run(message_history=list(map(converted, _with_results(body, texts)["messages"]))))
        return _with_results(body, texts)

    return rule


def fixed_rules() -> dict[str, Callable[[], Rule]]:
    choices = {
        "The last 10 results (SWE-agent)": partial(last_ten, 1),
        "The last 10, every 20 calls": partial(last_ten, 20),
        "Over 100k tokens, the last 3 (Anthropic's context editing)": partial(over, 100_000, 0),
        "Over 140k, if that frees a quarter": partial(over, 140_000, 0.25),
        "Beyond the newest 40k, if that frees 20k (opencode)": beyond_40k,
    }
    return {name: partial(FixedRule, choose) for name, choose in choices.items()}


def all_rules() -> dict[str, Callable[[], Rule]]:
    return fixed_rules() | {
        "cliffcompaction at 100k": cliffcompaction,
        "LangChain's ClearToolUsesEdit": langchain,
        "pydantic-ai's ClearToolResults at 100k": pydantic_ai,
    }
