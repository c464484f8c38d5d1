"""How Anthropic and OpenAI wrap a request in a batch."""

from typing import NamedTuple
from urllib.parse import urlsplit

from warmfront.wire.anthropic.request import AnthropicMessages

BATCH_FIELD = "requests"  # of the body that creates a Message Batch


class BatchEnvelope(NamedTuple):
    url: str  # the path that the request would be sent to by itself
    field: str  # the one that holds the request's body


def batch_line(line: object) -> BatchEnvelope | None:
    """How one item of a batch, or one line of a batch file, holds its request. None for anything else."""
    match line:
        case {"custom_id": _, "params": dict()}:
            return BatchEnvelope(AnthropicMessages.path, "params")
        case {"custom_id": _, "url": str(url), "body": dict()}:
            return BatchEnvelope(url, "body")
    return None


def batched_url(url: str) -> str | None:
    """For the URL that creates a Message Batch, the URL of its requests. None for any other."""
    parts = urlsplit(url)
    if not parts.path.endswith(f"{AnthropicMessages.path}/batches"):
        return None
    return parts._replace(path=parts.path.removesuffix("/batches")).geturl()
