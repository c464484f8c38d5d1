"""Points a command's SDKs at the proxy, through the variables that they read."""

from collections.abc import Mapping
from urllib.parse import urlsplit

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
    """Each variable leads where it did before, now through the proxy, unless `chosen` says otherwise."""

    def __init__(self, environment: Mapping[str, str], chosen: Mapping[str, str]) -> None:
        self._environment = environment
        self.upstreams = dict(chosen)
        self._values: dict[str, tuple[str, str]] = {}  # variable -> (login, path on the proxy)
        for vendor, variables in _VARIABLES.items():
            present = [variable for variable in variables if environment.get(variable, "").strip()]
            name = vendor if vendor in chosen or DEFAULT not in chosen else DEFAULT
            if vendor in chosen or (vendor in VENDORS and (name in chosen or not present)):
                # A base URL with a path of its own is taken as the one that the SDK would be given.
                path = "" if urlsplit(chosen.get(name, "")).path else _SDK_PATHS.get(vendor, "")
                self._values |= dict.fromkeys((variables[0], *present), ("", f"{MOUNT}{name}{path}"))
            else:
                # Setting a variable that was unset could outrank the one that the user relies on.
                for variable in present:
                    self._keep(variable, vendor if variable == variables[0] else variable.lower())

    def _keep(self, variable: str, name: str) -> None:
        try:
            url = urlsplit(self._environment[variable].strip())
            login, at, host = url.netloc.rpartition("@")
            self.upstreams[name] = base_url(f"{url.scheme}://{host}")
        except ValueError as error:
            raise ValueError(f"{variable} is not usable. {error}") from None
        self._values[variable] = (login + at, f"{MOUNT}{name}{url._replace(scheme='', netloc='').geturl()}")

    def environment(self, port: int) -> dict[str, str]:
        before = self._environment
        after = dict(before)
        for variable, (login, path) in self._values.items():
            after[variable] = f"http://{login}{_LOOPBACK}:{port}{path}"
        if not before.get("ANTHROPIC_BASE_URL") and self.upstreams.keys().isdisjoint(("anthropic", DEFAULT)):
            # Behind any base URL Claude Code stops deferring tools, which can triple its prompt.
            after.setdefault("ENABLE_TOOL_SEARCH", "true")
        exempt = before.get("no_proxy") or before.get("NO_PROXY")
        if exempt != "*" and any(
            before.get(name) for name in before if name.lower() in ("http_proxy", "all_proxy")
        ):
            after["no_proxy"] = after["NO_PROXY"] = f"{exempt},{_LOOPBACK}" if exempt else _LOOPBACK
        return after
