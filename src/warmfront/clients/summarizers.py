"""A ready `summarize` for a conversation, for each vendor's client."""

from collections.abc import Callable
from typing import Any

from warmfront.wire import Json


def summarizer(client: Any) -> Callable[[Json], Any]:
    """Sends a conversation's summary request through `client`, which may be wrapped.

    Takes the clients of Anthropic, OpenAI, google-genai (or its `.aio`) and boto3's bedrock-runtime.
    With an async client, get requests with `await chat.arequest()`.
    """
    if hasattr(client, "converse"):
        return lambda request: client.converse(**request)
    if hasattr(client, "responses"):
        return lambda request: (client.responses if "input" in request else client.chat.completions).create(
            **request
        )
    if hasattr(client, "messages"):
        return lambda request: _anthropic_messages(client, request).create(**{"timeout": _TIMEOUT, **request})
    if hasattr(getattr(client, "models", None), "generate_content"):
        return lambda request: client.models.generate_content(**request)
    raise TypeError(
        f"summarizer() takes an Anthropic, OpenAI, Gemini or Bedrock client, not {type(client).__name__}"
    )


# Without a timeout of its own, Anthropic's SDK refuses a large `max_tokens` unless the call streams.
_TIMEOUT = 600


def _anthropic_messages(client: Any, request: Json) -> Any:
    return client.beta.messages if "betas" in request else client.messages
