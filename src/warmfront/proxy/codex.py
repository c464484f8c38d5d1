"""Points Codex at the proxy. It takes its base URL from its settings, and from no variable."""

import json
import os
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import SplitResult

from warmfront.proxy.environment import Redirection, on_port

_LAUNCHERS = ("npx", "bunx", "pnpx", "node")
_SYSTEM_SETTINGS = Path("/etc/codex/config.toml")


class CodexRedirection:
    """Adds `-c SETTING=URL` to a command that starts Codex. Any other command stays as it is."""

    def __init__(self, command: Sequence[str], redirection: Redirection) -> None:
        self._command = list(command)
        self._start = _start_of_arguments(command)
        self._settings: dict[str, SplitResult] = {}
        if self._start is not None:
            self._settings = _redirected(command[self._start :], redirection)

    def command(self, port: int) -> list[str]:
        added = []
        for name, url in self._settings.items():
            added += ["-c", f"{name}={json.dumps(on_port(url, port))}"]
        start = self._start or 0
        return [*self._command[:start], *added, *self._command[start:]]


def declines_websocket(url: str, headers: Mapping[str, str]) -> bool:
    """A WebSocket cannot be metered, and Codex goes on over HTTP when it is told 426."""
    return headers.get("originator", "").startswith("codex") and url.partition("?")[0].endswith("/responses")


def _start_of_arguments(command: Sequence[str]) -> int | None:
    """None if the command does not start Codex."""
    position = 0
    if Path(command[0]).stem in _LAUNCHERS:
        position = next((n for n, word in enumerate(command) if n and not word.startswith("-")), 0)
    return position + 1 if Path(command[position]).stem.partition("@")[0] == "codex" else None


def _redirected(arguments: Sequence[str], redirection: Redirection) -> dict[str, SplitResult]:
    home = Path(os.environ.get("CODEX_HOME") or Path.home() / ".codex")
    settings = _read(_SYSTEM_SETTINGS) | _read(home / "config.toml")
    provider = settings.get("model_provider", "openai")
    if provider == "openai":
        name, before = "openai_base_url", settings.get("openai_base_url")
    else:
        name = f"model_providers.{provider}.base_url"
        before = settings.get("model_providers", {}).get(provider, {}).get("base_url")
        if before is None:
            return {}  # a provider that is built into Codex, whose address cannot be set
    if redirection.is_chosen("openai"):
        return {name: redirection.to_vendor("openai")}
    if "profile" in settings or any(word.startswith(("-p", "--profile")) for word in arguments):
        return {}  # a profile may name a host of its own, which this setting would outrank
    return {name: redirection.to_url(before, "codex") if before else redirection.to_vendor("openai")}


def _read(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        return {}
    except ValueError as error:
        raise ValueError(f"Cannot read Codex's settings in {path}: {error}") from None
