"""Who reads the report, judging by what wrote the log, and how that reader turns something on."""

from typing import NamedTuple

from warmfront.audit.diagnosis.advice_table import (
    CACHE_OBJECTS,
    DEFAULTS,
    KEEP_ALIVE,
    OVERRIDE,
    REPAIR,
    SHARED_STATE,
    STABLE,
    TRIM,
)
from warmfront.audit.report import Report, Route

COMMENT = "  # "  # in a `how`, this starts a remark after the code


class CodingAgent(NamedTuple):
    """A program whose user can change its settings and their own habits, but not its prompts."""

    name: str
    compact: str  # its command that shortens the history
    restart: str  # and the one that starts an empty conversation
    program: str = ""  # where `warmfront run` can start it
    base_url_in: str = ""  # otherwise, where its user can point it at a proxy
    if_untimed: str = ""  # what to audit in place of a log that has calls without times

    def through_warmfront(self, flag: str) -> str:
        if self.program:
            return f"warmfront run {flag} -- {self.program}"
        return f"warmfront proxy {flag}{COMMENT}and give its address as {self.base_url_in}"


CLAUDE_CODE = CodingAgent(
    "Claude Code",
    "/compact",
    "/clear",
    "claude",
    if_untimed="Audit Claude Code's transcripts, which have the times: `warmfront audit ~/.claude/projects`.",
)
PI = CodingAgent("pi", "/compact", "/new", base_url_in="the provider's baseUrl in ~/.pi/agent/models.json")
_CODEX = CodingAgent(
    "Codex",
    "/compact",
    "/new",
    "codex",
    if_untimed="Audit this fork together with its parent's file: `warmfront audit ~/.codex/sessions`.",
)
_AGENTS = {
    "claude-code": CLAUDE_CODE,
    "claude-stream": CLAUDE_CODE,
    "claude-trace": CLAUDE_CODE,
    "cline": CodingAgent("Cline", "/smol", "/newtask", base_url_in="the custom base URL in its settings"),
    "codex": _CODEX,
    "gemini-cli": CodingAgent("Gemini CLI", "/compress", "/clear", "gemini"),
    "opencode": CodingAgent("opencode", "/compact", "/new", "opencode"),
    "pi": PI,
}
# The proxy's flag for each option of `wrap`. It has none for cache objects.
_FLAGS = {
    DEFAULTS: "",
    KEEP_ALIVE: "--keep-alive",
    OVERRIDE: "--override",
    REPAIR: "--repair",
    SHARED_STATE: "--state warmfront.db",
    STABLE: "--stable FILE",
    TRIM: "--trim",
}
# Processes that decide these apart send different prompts, which can cost more than the switch saves.
_KEPT_IN_STATE = (REPAIR, TRIM)
_BATCH_COMMANDS = {
    DEFAULTS: "warmfront batch FILE --output marked.jsonl",
    STABLE: "warmfront batch FILE --output marked.jsonl --split",
}


def is_coding_agent(written_by: str) -> bool:
    return written_by in _AGENTS


class Audience:
    """The reader of one route's advice."""

    def __init__(self, route: Route, several_processes: bool = False) -> None:
        self._route = route
        self._lacks_state = several_processes and "state" not in route.options
        self.lifetime = route.lifetime  # the one that is in use now
        self.routes_set_together = [route.route]  # those that a change of lifetime would apply to
        self.is_subagent = route.route.endswith("sub-agents")
        self.agent = _AGENTS.get(route.written_by)
        self.has_warmfront = route.written_by in ("wrap", "proxy", "warmfront")
        self.is_planned = self.has_warmfront and "observe_only" not in route.options

    def can_turn_on(self, switch: str) -> bool:
        """False where the switch is on already, or is not within this reader's reach."""
        route = self._route
        if self.agent:
            return switch == TRIM
        if route.written_by == "batch":
            return switch in _BATCH_COMMANDS
        if switch == DEFAULTS:
            return not self.is_planned
        if switch == CACHE_OBJECTS and route.written_by == "proxy":
            return False
        is_on = switch.partition("=")[0] in route.options or (switch == KEEP_ALIVE and route.pings > 0)
        return not is_on

    def how_to_turn_on(self, switch: str) -> str:
        argument, flag = "" if switch == DEFAULTS else switch, _FLAGS.get(switch)
        if self.agent:
            return self.agent.through_warmfront(_FLAGS[switch])
        if self._route.written_by == "batch":
            return _BATCH_COMMANDS[switch]
        if switch in _KEPT_IN_STATE and self._lacks_state:
            argument, flag = f"{argument}, {SHARED_STATE}", f"{flag} {_FLAGS[SHARED_STATE]}"
        by_library = f"warmfront.wrap({', '.join(filter(None, ['client', argument]))})"
        by_proxy = f"warmfront proxy {flag}".rstrip()
        observing = "observe_only" in self._route.options
        if self._route.written_by == "proxy":
            return f"{by_proxy}{COMMENT}without --observe-only" if observing else by_proxy
        if self._route.written_by == "wrap" or flag is None:
            return f"{by_library}{COMMENT}without observe_only=True" if observing else by_library
        return f"{by_library}{COMMENT}or, for any language: {by_proxy}"

    def how_to_turn_off(self, option: str) -> str:
        """Empty where this option of `wrap` is not on."""
        if not self.is_planned or option not in self._route.options:
            return ""
        if self._route.written_by == "proxy":
            return f"remove --{option.replace('_', '-')} from the command that starts warmfront"
        return f"remove {option}= from warmfront.wrap(...)"

    def how_to_set_lifetime(self, name: str) -> str:
        """Empty where this reader has it already, or has no way to choose one."""
        if name == self.lifetime:
            return ""
        if self.agent is CLAUDE_CODE:
            setting = "subagentPromptCacheTtl" if self.is_subagent else "promptCacheTtl"
            return f'"{setting}": "{name}" in ~/.claude/settings.json'
        if self.agent is PI:
            return f"PI_CACHE_RETENTION={'short' if name == '5m' else 'long'}"
        if self.agent or (self.is_planned and "override" in self._route.options):
            return ""  # with override, warmfront would replace such markers
        how = f'"ttl": "{name}" in every cache marker'
        if self.is_planned:  # this reader may never have written one
            how += f"{COMMENT}warmfront keeps yours; put one on the system prompt and on the last message"
        return how


def audiences_of(report: Report) -> dict[str, Audience]:
    """By route. A coding agent has one lifetime for all projects, so its latest call shows that for all."""
    newest_first = sorted(report.routes, key=lambda route: route.end or 0.0, reverse=True)
    several_processes = any(route.several_processes for route in report.routes)
    audiences = {route.route: Audience(route, several_processes) for route in newest_first}
    newest: dict[str, Audience] = {}  # by agent; its sub-agents have a setting of their own
    for route, audience in audiences.items():
        if audience.agent:
            first = newest.setdefault(audience.agent.name + " sub-agents" * audience.is_subagent, audience)
            if first is not audience:
                first.routes_set_together.append(route)
                audience.lifetime, audience.routes_set_together = first.lifetime, first.routes_set_together
    return {route.route: audiences[route.route] for route in report.routes}
