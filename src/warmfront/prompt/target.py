"""Where a conversation's requests go: the API format, and the model's rules there."""

from typing import NamedTuple
from urllib.parse import quote

from warmfront.rules import Rulebook, Rules, check_provider
from warmfront.wire import Json, detect_format
from warmfront.wire.definitions import as_function
from warmfront.wire.dialect import Dialect
from warmfront.wire.dialects import DIALECTS

_FORMAT_BY_PROVIDER = {"bedrock": "converse", "openrouter": "chat"}
_FORMAT_BY_FAMILY = {"claude": "anthropic", "gemini": "gemini"}


class Target(NamedTuple):
    url: str  # only a path, unless the caller gave a host
    dialect: Dialect
    rules: Rules

    def tool(self, tool: Json) -> Json:
        function = None if self.dialect.owns(tool) else as_function(tool)
        return self.dialect.function(function) if function else tool


def find_target(book: Rulebook, model: str, format: str | None, url: str, provider: str | None) -> Target:
    """`url` is an endpoint, a base URL or empty. With no format, the endpoint decides, or else the model."""
    if not isinstance(model, str) or not model.strip():
        raise ValueError(f"model must be a model's name, not {model!r}")
    if provider:
        check_provider(provider)
    served = detect_format(url)
    name = format or (served.name if served else _usual_format(book.resolve(url, "chat", model, provider)))
    if name not in DIALECTS:
        raise ValueError(f"format must be one of {', '.join(DIALECTS)}; got {name!r}")
    if served and served.name != name:
        raise ValueError(f"{url} is an endpoint of the {served.name} format, not of {name}")
    dialect = DIALECTS[name]
    if not served:
        path = dialect.path.format(model=quote(model.removeprefix("models/"), safe=""))
        base = url.rstrip("/")
        url = base + (path.removeprefix("/v1") if base.endswith("/v1") and path.startswith("/v1/") else path)
    return Target(url, dialect, book.resolve(url, name, model, provider))


def _usual_format(rules: Rules) -> str:
    return _FORMAT_BY_PROVIDER.get(rules.provider) or _FORMAT_BY_FAMILY.get(rules.family, "chat")
