"""Points a command's SDKs at the proxy, through the variables that they read."""

from collections.abc import Mapping
from urllib.parse import SplitResult, urlsplit

from warmfront.proxy.upstreams import DEFAULT, MOUNT, VENDORS, base_url

# The variable that each vendor's own SDK reads comes first; the others are read by frameworks.
_VARIABLES = {
    "anthropic": ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_URL", "ANTHROPIC_API_BASE"),
    "openai": ("OPENAI_BASE_URL", "OPENAI_API_BASE"),
    "gemini": ("GOOGLE_GEMINI_BASE_URL",),
    "azure": ("AZURE_OPENAI_ENDPOINT",),
}
_SDK_PATHS = {"openai": "/v1"}
_LOOPBACK = "127.0.0.1"


class Redirection:
    """Each base URL leads where it did before, now through the proxy, unless `chosen` says otherwise."""

    def __init__(self, environment: Mapping[str, str], chosen: Mapping[str, str]) -> None:
        self.upstreams = dict(chosen)
        self._environment = environment
        self._chosen = chosen
        self._variables: dict[str, SplitResult] = {}
        for vendor, variables in _VARIABLES.items():
            present = [variable for variable in variables if environment.get(variable, "").strip()]
            if self.is_chosen(vendor) or (vendor in VENDORS and not present):
                self._variables |= dict.fromkeys((variables[0], *present), self.to_vendor(vendor))
            else:
                # Setting a variable that was unset could outrank the one that the user relies on.
                self._variables |= {name: self.to_url(environment[name], name) for name in present}

    def is_chosen(self, vendor: str) -> bool:
        return vendor in self._chosen or (vendor in VENDORS and DEFAULT in self._chosen)

    def to_vendor(self, vendor: str) -> SplitResult:
        """The base URL that leads to a vendor, or to what was chosen in its place. `on_port` completes it."""
        name = DEFAULT if DEFAULT in self._chosen and vendor not in self._chosen else vendor
        # A base URL with a path of its own is taken as the one that the SDK would be given.
        path = "" if urlsplit(self._chosen.get(name, "")).path else _SDK_PATHS.get(vendor, "")
        return urlsplit(f"http://{_LOOPBACK}{MOUNT}{name}{path}")

    def to_url(self, before: str, setting: str) -> SplitResult:
        """The base URL that leads where a setting did. Its login, path and query stay with the command."""
        name = setting.lower()
        try:
            url = urlsplit(before.strip())
            login, at, host = url.netloc.rpartition("@")
            self.upstreams[name] = base_url(f"{url.scheme}://{host}")
        except ValueError as error:
            raise ValueError(f"{setting} is not usable. {error}") from None
        return url._replace(scheme="http", netloc=login + at + _LOOPBACK, path=f"{MOUNT}{name}{url.path}")

    def environment(self, port: int) -> dict[str, str]:
        before = self._environment
        after = {**before, **{name: on_port(url, port) for name, url in self._variables.items()}}
        if not before.get("ANTHROPIC_BASE_URL") and not self.is_chosen("anthropic"):
            # Behind any base URL Claude Code stops deferring tools, which can triple its prompt.
            after.setdefault("ENABLE_TOOL_SEARCH", "true")
        exempt = before.get("no_proxy") or before.get("NO_PROXY")
        has_proxy = any(before[name] for name in before if name.lower() in ("http_proxy", "all_proxy"))
        if has_proxy and exempt != "*":
            after["no_proxy"] = after["NO_PROXY"] = f"{exempt},{_LOOPBACK}" if exempt else _LOOPBACK
        return after


def on_port(url: SplitResult, port: int) -> str:
    return url._replace(netloc=f"{url.netloc}:{port}").geturl()
