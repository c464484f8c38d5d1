"""Tells from the form of an API key who issued it."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from warmfront.runtime.identity import CREDENTIAL_ENDINGS, credentials


class Issuer(NamedTuple):
    name: str
    domain: str  # a host under it may get the key, whatever its upstream is named
    form: str  # a regular expression for the start of a key


_ISSUERS = (
    Issuer("anthropic", "anthropic.com", r"sk-ant-"),
    # DeepSeek, Moonshot and LiteLLM issue plain "sk-" keys too. OpenAI's old ones hold its name in base64.
    Issuer("openai", "openai.com", r"sk-(proj|svcacct|admin|None)-|sk-[\w-]*T3BlbkFJ|ek_"),
    Issuer("gemini", "googleapis.com", r"AIza|AQ\.|ya29\.|auth_tokens/"),
    Issuer("openrouter", "openrouter.ai", r"sk-or-"),
    Issuer("groq", "groq.com", r"gsk_"),
    Issuer("xai", "x.ai", r"xai-"),
    Issuer("fireworks", "fireworks.ai", r"fw_"),
    Issuer("cerebras", "cerebras.ai", r"csk-"),
    Issuer("perplexity", "perplexity.ai", r"pplx-"),
    Issuer("together", "together.xyz", r"tgp_"),
    Issuer("huggingface", "huggingface.co", r"hf_"),
    Issuer("nvidia", "nvidia.com", r"nvapi-"),
    Issuer("kimi", "kimi.com", r"sk-kimi-"),
    Issuer("vercel", "vercel.sh", r"vck_"),
    Issuer("github", "githubcopilot.com", r"gh[opsu]_|github_pat_"),
    Issuer("bedrock", "amazonaws.com", r"AWS4-|ABSK|bedrock-api-key-"),
)
_ANY_FORM = re.compile("|".join(f"(?P<{issuer.name}>{issuer.form})" for issuer in _ISSUERS))
_SCHEME = re.compile(r"^\s*(bearer|token)\b", re.IGNORECASE)


def issuers_of_keys(target: str, headers: Mapping[str, str]) -> list[Issuer | None]:
    """One for each key in a request: None for a key of no known form. `target` is the path and query."""
    keys = credentials(target, {})
    for name, value in headers.items():  # one at a time, since a header can stand twice
        if name.lower().endswith(CREDENTIAL_ENDINGS):
            keys.append(value)
    bare = [_SCHEME.sub("", key).strip() for key in keys]
    return [_issuer(key) for key in bare if key]


def _issuer(key: str) -> Issuer | None:
    found = _ANY_FORM.match(key)
    return next(issuer for issuer in _ISSUERS if found[issuer.name]) if found else None
