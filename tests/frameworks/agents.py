"""The same small agent in each framework, set up as docs/frameworks.md says."""

import json
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import Any

import anthropic
import httpx
import openai
import pytest

CLAUDE, GPT = "claude-sonnet-5", "gpt-5.6-terra"
Ask = Callable[[str], Awaitable[str]]


def look_up(order: str) -> str:
    """Say where an order is."""
    return f"Order {order} is in Leeds."


@dataclass
class Setup:
    url: str
    model: str
    system: str
    wrap: Callable[[Any], Any]
    markers: bool  # the framework's own
    stream: bool
    stack: AsyncExitStack

    def client(self, plain: Any) -> Any:
        self.stack.push_async_callback(getattr(plain, "aclose", None) or plain.close)
        return self.wrap(plain)

    def sdk(self) -> Any:
        if self.model == CLAUDE:
            return self.client(anthropic.AsyncAnthropic(base_url=self.url, api_key="dummy"))
        return self.client(openai.AsyncOpenAI(base_url=f"{self.url}/v1", api_key="dummy"))


def langchain(setup: Setup) -> Ask:
    from langchain.agents import create_agent
    from langchain_anthropic import ChatAnthropic
    from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware
    from langchain_openai import ChatOpenAI

    if setup.model == CLAUDE:
        model = ChatAnthropic(model=CLAUDE, async_client=setup.sdk(), streaming=setup.stream, max_tokens=500)
    else:
        model = ChatOpenAI(
            model=GPT, base_url=f"{setup.url}/v1", api_key="dummy", streaming=setup.stream, stream_usage=True,
            http_async_client=setup.client(openai.DefaultAsyncHttpxClient()),
        )  # fmt: skip
    middleware = [AnthropicPromptCachingMiddleware()] if setup.markers else []
    agent = create_agent(model, [look_up], system_prompt=setup.system, middleware=middleware)

    async def ask(question: str) -> str:
        return (await agent.ainvoke({"messages": [("user", question)]}))["messages"][-1].text

    return ask


def pydantic_ai(setup: Setup) -> Ask:
    from pydantic_ai import Agent
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.models.openai import OpenAIResponsesModel
    from pydantic_ai.providers.anthropic import AnthropicProvider
    from pydantic_ai.providers.openai import OpenAIProvider

    if setup.model == CLAUDE:
        model = AnthropicModel(CLAUDE, provider=AnthropicProvider(anthropic_client=setup.sdk()))
    else:
        model = OpenAIResponsesModel(GPT, provider=OpenAIProvider(openai_client=setup.sdk()))
    settings = {"cache": setup.markers, "max_tokens": 500}
    agent = Agent(model, instructions=setup.system, tools=[look_up], model_settings=settings)

    async def ask(question: str) -> str:
        if not setup.stream:
            return (await agent.run(question)).output
        async with agent.run_stream(question) as run:
            return await run.get_output()

    return ask


def agents_sdk(setup: Setup) -> Ask:
    import agents

    agents.set_default_openai_client(setup.sdk())
    settings = agents.ModelSettings(prompt_cache_options={"mode": "implicit"} if setup.markers else None)
    tools = [agents.function_tool(look_up)]
    agent = agents.Agent("Helper", instructions=setup.system, model=GPT, tools=tools, model_settings=settings)

    async def ask(question: str) -> str:
        if not setup.stream:
            return (await agents.Runner.run(agent, question)).final_output
        run = agents.Runner.run_streamed(agent, question)
        async for _ in run.stream_events():
            pass
        return run.final_output

    return ask


def litellm(setup: Setup) -> Ask:
    import litellm
    from litellm.llms.custom_httpx.http_handler import AsyncHTTPHandler

    patch = setup.stack.enter_context(pytest.MonkeyPatch.context())
    patch.setattr(litellm, "enable_anthropic_prompt_caching", setup.markers)
    schema = {"type": "object", "properties": {"order": {"type": "string"}}}
    options = {
        "api_key": "dummy",
        "tools": [{"type": "function", "function": {"name": "look_up", "parameters": schema}}],
    }
    if setup.model == CLAUDE:
        client = AsyncHTTPHandler(client=setup.client(httpx.AsyncClient(timeout=600)))
        options |= {"model": f"anthropic/{CLAUDE}", "api_base": setup.url, "client": client}
    else:
        options |= {"model": f"openai/{GPT}", "api_base": f"{setup.url}/v1", "client": setup.sdk()}

    async def complete(messages: list) -> Any:
        if not setup.stream:
            return await litellm.acompletion(messages=messages, **options)
        stream = await litellm.acompletion(
            messages=messages, stream=True, stream_options={"include_usage": True}, **options
        )
        return litellm.stream_chunk_builder([chunk async for chunk in stream])

    async def ask(question: str) -> str:
        messages = [{"role": "system", "content": setup.system}, {"role": "user", "content": question}]
        while (reply := (await complete(messages)).choices[0].message).tool_calls:
            messages.append(reply.model_dump(exclude_none=True))
            for call in reply.tool_calls:
                result = look_up(**json.loads(call.function.arguments))
                messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
        return reply.content

    return ask
