"""Hand a call to a real framework, with its caching on, and catch the request that it sends."""

import asyncio
import json
from collections.abc import Callable
from contextlib import suppress
from functools import cache

import anthropic
import hearth
import httpx
import httpx2
import litellm
import openai
from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic
from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware
from langchain_core.tools import StructuredTool
from litellm.llms.custom_httpx.http_handler import HTTPHandler
from pydantic_ai import messages as parts
from pydantic_ai.direct import model_request
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_ai.tools import ToolDefinition

from benchmarks.prose import as_chat
from warmfront.wire import Json

_BASE, _KEY = "http://127.0.0.1:9", "dummy"
_REPLIES = {
    "messages": {
        "id": "msg_1", "type": "message", "role": "assistant", "model": "claude", "stop_reason": "end_turn",
        "content": [{"type": "text", "text": "OK"}], "usage": {"input_tokens": 1, "output_tokens": 1},
    },
    "completions": {
        "id": "chat_1", "object": "chat.completion", "created": 1, "model": "gpt",
        "choices": [{"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "OK"}}],
    },
}  # fmt: skip


class Frameworks:
    """Each method takes an unmarked Anthropic request and returns what the framework sent for it."""

    def __init__(self, runner: asyncio.Runner) -> None:
        self._runner = runner
        self._sent: list[Json] = []
        self._http = httpx2.Client(transport=httpx2.MockTransport(self._catcher(httpx2)))
        self._litellm = HTTPHandler(client=httpx.Client(transport=httpx.MockTransport(self._catcher(httpx))))
        http = httpx2.AsyncClient(transport=httpx2.MockTransport(self._catcher(httpx2)))
        self._claude = anthropic.AsyncAnthropic(api_key=_KEY, base_url=_BASE, http_client=http)
        self._gpt = openai.AsyncOpenAI(api_key=_KEY, base_url=_BASE, http_client=http)
        client = {"api_key": _KEY, "base_url": _BASE, "http_client": self._http}
        self._hearth_claude = hearth.wrap(anthropic.Anthropic(**client))
        self._hearth_gpt = hearth.wrap(openai.OpenAI(**client))
        self._agent = cache(self._make_agent)
        self._model = cache(self._make_model)
        litellm.enable_anthropic_prompt_caching = True

    def _catcher(self, library) -> Callable:
        def catch(request):
            self._sent.append(json.loads(request.content))
            return library.Response(200, json=_REPLIES[request.url.path.rpartition("/")[2]])

        return catch

    def _make_agent(self, model: str, limit: int, system: str, tools: str):
        chat = ChatAnthropic(
            model=model, max_tokens=limit, api_key=_KEY, base_url=_BASE, http_client=self._http
        )
        declared = [
            StructuredTool(
                name=tool["name"], description=tool["description"], args_schema=tool["input_schema"]
            )
            for tool in json.loads(tools)
        ]
        return create_agent(
            chat, declared, system_prompt=system, middleware=[AnthropicPromptCachingMiddleware()]
        )

    def langchain(self, body: Json) -> Json:
        agent = self._agent(
            body["model"], body["max_tokens"], body["system"], json.dumps(body.get("tools", []))
        )
        agent.invoke({"messages": as_chat(body)["messages"][1:]})
        return self._sent.pop()

    def litellm(self, body: Json) -> Json:
        request = as_chat(body) | {"model": f"anthropic/{body['model']}"}
        litellm.completion(**request, api_key=_KEY, api_base=_BASE, client=self._litellm)
        return self._sent.pop()

    def call_hearth(self, body: Json) -> None:
        """Sends Chat Completions where the request names a GPT model."""
        if body["model"].startswith("gpt"):
            self._hearth_gpt.chat.completions.create(**as_chat(body))
        else:
            self._hearth_claude.messages.create(**body)

    def hearth(self, body: Json) -> Json:
        with suppress(KeyError):  # once the reply has come, it fails to find the model's price
            self.call_hearth(body)
        return self._sent.pop()

    def _make_model(self, name: str) -> Model:
        if name.startswith("gpt"):
            return OpenAIChatModel(name, provider=OpenAIProvider(openai_client=self._gpt))
        return AnthropicModel(name, provider=AnthropicProvider(anthropic_client=self._claude))

    def pydantic_ai(self, body: Json) -> Json:
        """Sends Chat Completions where the request names a GPT model."""
        tools = [
            ToolDefinition(
                name=tool["name"],
                description=tool["description"],
                parameters_json_schema=tool["input_schema"],
            )
            for tool in body.get("tools", ())
        ]
        instructions = [parts.InstructionPart(body["system"])]
        request = model_request(
            self._model(body["model"]),
            [_pydantic_message(message) for message in body["messages"]],
            # With thinking on, it refuses tools on Chat Completions.
            model_settings={"cache": True, "thinking": False, "max_tokens": body["max_tokens"]},
            model_request_parameters=ModelRequestParameters(
                function_tools=tools, instruction_parts=instructions
            ),
        )
        self._runner.run(request)
        return self._sent.pop()


def _pydantic_message(message: Json) -> parts.ModelMessage:
    content = message["content"]
    if message["role"] == "assistant":
        if isinstance(content, str):
            return parts.ModelResponse([parts.TextPart(content)])
        return parts.ModelResponse(
            [parts.ToolCallPart(use["name"], use["input"], use["id"]) for use in content]
        )
    if isinstance(content, str):
        return parts.ModelRequest([parts.UserPromptPart(content)])
    return parts.ModelRequest(
        [parts.ToolReturnPart("tool", it["content"], it["tool_use_id"]) for it in content]
    )
