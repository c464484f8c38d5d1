"""The fields that warmfront sends and reads, against the installed SDKs' own type definitions."""

import types
import typing
from collections import abc
from functools import cache

import botocore.session
import pytest
from anthropic.types import Usage as AnthropicUsage
from anthropic.types import message_create_params
from anthropic.types.beta import BetaUsage
from anthropic.types.beta import message_create_params as beta_params
from botocore.validate import validate_parameters
from google.genai import interactions
from google.genai import types as google
from openai.types import CompletionUsage
from openai.types.chat import completion_create_params
from openai.types.responses import ResponseUsage, response_create_params
from pydantic import BaseModel
from typing_extensions import get_type_hints, is_typeddict

from tests.providers.support import START, manual
from warmfront import Engine
from warmfront.clients.gemini_openings import split
from warmfront.testing import FakeProvider
from warmfront.wire import FORMATS, SegmentMemo

hints_of = cache(get_type_hints)
CONVERSE = botocore.session.Session().get_service_model("bedrock-runtime").operation_model("Converse")
PARAMETERS = {
    "anthropic": message_create_params.MessageCreateParamsNonStreaming,
    "chat": completion_create_params.CompletionCreateParamsNonStreaming,
    "responses": response_create_params.ResponseCreateParamsNonStreaming,
}


def conforms(value, kind):
    """Unlike pydantic's validation of these types, this is not lazy and allows no other keys."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Union, types.UnionType):
        return any(conforms(value, option) for option in arguments)
    if origin is typing.Literal:
        return value in arguments
    if is_typeddict(kind):
        fields = hints_of(kind)
        return isinstance(value, dict) and all(
            k in fields and conforms(v, fields[k]) for k, v in value.items()
        )
    if origin in (list, abc.Iterable, abc.Sequence):
        return isinstance(value, list) and all(conforms(item, arguments[0]) for item in value)
    kind = origin or kind
    return kind in (object, typing.Any) or (
        kind in (str, int, bool, dict, type(None)) and isinstance(value, kind)
    )


def test_the_type_check_can_fail():
    def request(marker):
        text = {"type": "text", "text": "Hi", "cache_control": marker}
        return {"model": "claude-opus-5", "max_tokens": 1, "messages": [{"role": "user", "content": [text]}]}

    assert conforms(request({"type": "ephemeral", "ttl": "1h"}), PARAMETERS["anthropic"])
    assert not conforms(request({"type": "ephemeral", "ttl": "2h"}), PARAMETERS["anthropic"])
    assert not conforms(request({"type": "ephemeral", "life": "1h"}), PARAMETERS["anthropic"])


def request_for(format, model, question):
    system = f"{manual()}The customer asks: {question}"
    if format == "converse":
        return {"system": [{"text": system}], "messages": [{"role": "user", "content": [{"text": "Go."}]}]}
    user = {"role": "user", "content": "Go."}
    if format == "anthropic":
        return {"model": model, "max_tokens": 50, "system": system, "messages": [user]}
    return {
        "model": model,
        "messages" if format == "chat" else "input": [{"role": "system", "content": system}, user],
    }


def everything_sent(url, format, model):
    """Requests and pings from traffic whose gaps call for cuts, each lifetime and keep-alives."""
    sent = []
    for keep_alive, gap in [(False, 20), (False, 2400), (False, 9000), (True, 500), (True, 2400)]:
        engine, provider = Engine(keep_alive=keep_alive), FakeProvider(now=START)
        for number in range(10):
            now = START + gap * number
            plans = []
            while (due := engine.next_due()) is not None and due <= now:
                for ping in engine.due(due):
                    engine.observe(ping, provider.send(url, ping.body, now=due))
                    plans.append(ping)
            plans.append(engine.plan(url, request_for(format, model, f"question {number}"), now))
            engine.observe(plans[-1], provider.send(url, plans[-1].body, now=now))
            sent += [plan.body for plan in plans]
    return sent


@pytest.mark.parametrize(
    ("url", "format", "model", "expected"),
    [
        ("https://api.anthropic.com/v1/messages", "anthropic", "claude-opus-5", ["'1h'", "'max_tokens': 0"]),
        (
            "https://api.openai.com/v1/responses",
            "responses",
            "gpt-6.1-sol",
            ["'12h'", "prewarm", "'explicit'"],
        ),
        (
            "https://api.openai.com/v1/chat/completions",
            "chat",
            "gpt-6.1-sol",
            ["_breakpoint", "max_completion"],
        ),
        ("https://api.openai.com/v1/chat/completions", "chat", "gpt-4o", ["prompt_cache_key"]),
        ("https://api.openai.com/v1/responses", "responses", "gpt-5.5", ["prompt_cache_key"]),
        (
            "https://h/model/anthropic.claude-opus-5/converse",
            "converse",
            "",
            ["cachePoint", "'1h'", "maxTokens"],
        ),
    ],
)
def test_what_is_sent_has_the_sdks_types(url, format, model, expected):
    sent = everything_sent(url, format, model)
    assert [text for text in expected if text not in repr(sent)] == []
    for body in sent:
        if format == "converse":
            validate_parameters({"modelId": "m", **body}, CONVERSE.input_shape)
        else:
            assert conforms(body, PARAMETERS[format])


def test_a_gemini_cache_object_has_the_sdks_fields():
    text = {"role": "user", "parts": [{"text": "Hi"}]}
    body = {
        "contents": [text, text],
        "system_instruction": text,
        "tools": [{"googleSearch": {}}],
        "toolConfig": {},
    }
    held, rest = split(body | {"toolConfig": {"functionCallingConfig": {"mode": "ANY"}}}, 1)
    config = google.CreateCachedContentConfig.model_validate(
        {**held, "ttl": "60s", "displayName": "warmfront"}
    )
    assert config.system_instruction and config.tools and config.tool_config and len(config.contents) == 1
    assert rest == {"contents": [text]}
    assert google.GenerateContentConfig.model_validate({"cachedContent": "name"}).cached_content == "name"


def declared(model):
    """As it goes on the wire. The SDKs keep fields that they do not declare, so those are looked for here."""
    assert not model.model_extra
    for _, value in model:
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, BaseModel):
                declared(item)
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


CLAUDE_COUNTS = {
    "input_tokens": 3, "cache_read_input_tokens": 100, "cache_creation_input_tokens": 20, "output_tokens": 7,
    "cache_creation": {"ephemeral_5m_input_tokens": 15, "ephemeral_1h_input_tokens": 5},
}  # fmt: skip
OPENAI_DETAILS = {"cached_tokens": 100, "cache_write_tokens": 20}


@pytest.mark.parametrize(
    ("format", "field", "kind", "counts", "expected"),
    [
        ("anthropic", "usage", AnthropicUsage, CLAUDE_COUNTS, (100, 20, 3, 7, {"5m": 15, "1h": 5})),
        (
            "anthropic", "usage", BetaUsage,
            CLAUDE_COUNTS | {"iterations": [CLAUDE_COUNTS | {"type": "compaction"}] * 2},
            (200, 40, 6, 14, {"5m": 30, "1h": 10}),
        ),
        (
            "chat", "usage", CompletionUsage,
            {
                "prompt_tokens": 123, "completion_tokens": 7, "total_tokens": 130,
                "prompt_tokens_details": OPENAI_DETAILS,
            },
            (100, 20, 3, 7, {}),
        ),
        (
            "responses", "usage", ResponseUsage,
            {
                "input_tokens": 123, "output_tokens": 7, "total_tokens": 130,
                "output_tokens_details": {"reasoning_tokens": 0},
                "input_tokens_details": OPENAI_DETAILS
                | {"cache_write_tokens_details": {"ttl_30m_tokens": 15, "ttl_12h_tokens": 5}},
            },
            (100, 20, 3, 7, {"30m": 15, "12h": 5}),
        ),
        (
            "gemini", "usageMetadata", google.GenerateContentResponseUsageMetadata,
            {
                "prompt_token_count": 103, "cached_content_token_count": 100,
                "tool_use_prompt_token_count": 9, "candidates_token_count": 5, "thoughts_token_count": 2,
            },
            (100, 0, 12, 7, {}),
        ),
        (
            "interactions", "usage", interactions.Usage,
            {
                "total_input_tokens": 103, "total_cached_tokens": 100, "total_tool_use_tokens": 9,
                "total_output_tokens": 5, "total_thought_tokens": 2,
            },
            (100, 0, 12, 7, {}),
        ),
    ],
)  # fmt: skip
def test_usage_is_read_from_the_sdks_fields(format, field, kind, counts, expected):
    usage = FORMATS[format].usage({field: declared(kind.model_validate(counts))})
    assert (usage.read, usage.write, usage.fresh, usage.output, usage.write_by_ttl) == expected


def test_converse_usage_is_read_from_botocores_fields():
    counts = {
        "inputTokens": 3, "outputTokens": 7, "totalTokens": 130, "cacheReadInputTokens": 100,
        "cacheWriteInputTokens": 20, "cacheDetails": [{"ttl": "1h", "inputTokens": 20}],
    }  # fmt: skip
    validate_parameters(counts, CONVERSE.output_shape.members["usage"])
    validate_parameters({"type": "flex"}, CONVERSE.output_shape.members["serviceTier"])
    usage = FORMATS["converse"].usage({"usage": counts, "serviceTier": {"type": "flex"}})
    assert (usage.read, usage.write_by_ttl, usage.fresh, usage.tier) == (100, {"1h": 20}, 3, "flex")


class Watched(dict):
    """Notes which fields are asked for."""

    def __init__(self, fields):
        super().__init__(fields)
        self.asked = set()

    def get(self, name, default=None):
        self.asked.add(name)
        return super().get(name, default)

    def __contains__(self, name):
        self.asked.add(name)
        return super().__contains__(name)


@pytest.mark.parametrize(
    ("format", "fields", "from_elsewhere"),
    [
        # From an earlier beta, which older SDKs still send.
        ("anthropic", beta_params.MessageCreateParamsNonStreaming, {"output_format"}),
        # OpenRouter's and vLLM's additions.
        (
            "chat",
            PARAMETERS["chat"],
            {"cache_control", "reasoning", "cache_salt", "chat_template", "chat_template_kwargs"},
        ),
        ("responses", PARAMETERS["responses"], {"cache_control", "cache_salt"}),
        ("converse", CONVERSE.input_shape.members, set()),
    ],
)
def test_the_request_fields_that_are_read_exist(format, fields, from_elsewhere):
    body = Watched(request_for(format, "model", "question"))
    FORMATS[format].outline(body, SegmentMemo())
    known = hints_of(fields) if is_typeddict(fields) else fields
    assert len(body.asked) > 5
    assert body.asked - {*known, "", "prompt_cache_breakpoint"} <= from_elsewhere
