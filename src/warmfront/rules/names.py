"""One spelling for a model, whichever cloud or gateway names it."""

import re
from urllib.parse import unquote

LONGEST_NAME = 2048  # Bedrock's limit for an ARN
_BEDROCK_PREFIX = re.compile(
    r"^((global|us|us-gov|eu|apac|au|ca|jp|in)\.)?"
    r"(anthropic|amazon|openai|meta|mistral|google|qwen|minimax|moonshot(ai)?|xai|deepseek|zai|nvidia|writer|cohere|ai21)\."
)
_RESELLER_PREFIX = re.compile(r"^(databricks|openai|anthropic)-(?=claude|gpt)")
_GATEWAY_PREFIX = re.compile(
    r"^((litellm_proxy|litellm|vercel_ai_gateway|helicone|portkey)/)+", re.IGNORECASE
)
_FINE_TUNE = re.compile(r"^ft:([^:]+):.*")
# After the name: a Vertex version, an OpenRouter variant or Bedrock revision, Claude Code's "[1m]".
_QUALIFIER = re.compile(r"(?<!^claude)(-v\d)?:\d.*$|(-v\d)?@.*$|[:\[].*$|(?<=\d)-v\d$")
_SNAPSHOT = re.compile(r"[-_](20\d\d-?\d\d-?\d\d|latest|00\d)$")
_CLAUDE_VERSION_FIRST = re.compile(r"^claude-([4-9](?:-\d)?)-([a-z]+)$")
_CLAUDE_POINT_ZERO = re.compile(r"^(claude-[a-z]+-\d)-0$")
_DEPLOYMENT = re.compile(r"/openai/deployments/([^/]+)/")


def canonical(model: str) -> str:
    """`us.anthropic.claude-opus-4-5-20251101-v1:0` and `anthropic/claude-opus-4.5` are one model."""
    name = unquote(model[:LONGEST_NAME]).strip().lower().rpartition("/")[2]
    name = _FINE_TUNE.sub(r"\1", name)
    name = _RESELLER_PREFIX.sub("", _BEDROCK_PREFIX.sub("", name))
    name = _SNAPSHOT.sub("", _QUALIFIER.sub("", name)).replace(".", "-")
    return _CLAUDE_POINT_ZERO.sub(r"\1", _CLAUDE_VERSION_FIRST.sub(r"claude-\2-\1", name))


def without_gateway(model: str) -> str:
    """The name less the prefix by which a client picks a gateway, as in `litellm_proxy/gpt-6-sol`."""
    return _GATEWAY_PREFIX.sub("", model)


def deployment(path: str) -> str:
    """The Azure deployment in a URL's path. Azure ignores the body's `model` where there is one."""
    found = _DEPLOYMENT.search(path)
    return unquote(found[1]) if found else ""
