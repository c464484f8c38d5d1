"""Which replays a log calls for."""

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from warmfront.audit.diagnosis.advice_table import OVERRIDE, REPAIR, STABLE
from warmfront.audit.diagnosis.ledger import Names
from warmfront.audit.report import Cause, Finding, Remedy

AS_LOGGED = "as-logged"

PROMPT_FIXES: dict[Cause, str] = {
    "timestamp": "the time moved to the newest turn",
    "personalization": "the shared text first",
    "tool-order": "the tools in a fixed order",
    "tools-changed": "constant tools",
    "serialization": "a fixed rendering",
    "documents-in-system": "the passages moved to the newest turn",
    "system-changed": "a constant system prompt",
    "history-edited": "an append-only history",
    "sliding-window": "a history that is cut rarely",
    "settings-changed": "constant settings",
    "model-changed": "one model for each conversation",
    "cache-key": "a stable cache key",
}
_SIMULATED = "An estimate: repairs are simulated on fingerprints."


class Scenario(Struct, frozen=True):
    name: str
    label: str
    remedy: Remedy
    # logged: as sent. callers: as they were before warmfront. planned: the engine adds to the
    # caller's. replanned: the engine's alone.
    markers: Literal["logged", "callers", "planned", "replanned"] = "logged"
    lifetime: str = ""
    keep_alive: bool = False
    cuts: bool = False  # texts may be cut even where the model binds thinking to them
    repair: bool = False
    mended: frozenset[tuple[str, Cause]] = frozenset()  # (route, cause)
    note: str = ""

    @property
    def uses_planner(self) -> bool:
        return self.markers in ("planned", "replanned")


class Facts(Struct):
    """What the first pass learned about a log."""

    prompts: bool = False  # some calls have a prompt
    wrapped: bool = False  # some calls were changed by warmfront
    lifetimes: dict[str, int] = {}  # those that the log's models offer a choice of, and their seconds
    asked: set[int] = set()  # the lifetimes that its calls used, in seconds; 0 for none
    pings: bool = False  # some of its models can be pinged


def scenarios(facts: Facts, findings: list[Finding], names: Names) -> Iterator[Scenario]:
    yield Scenario(AS_LOGGED, "As it was", "none")
    if facts.wrapped:
        yield Scenario("without", "Without warmfront", "none", "callers")
    for name in sorted(facts.lifetimes, key=facts.lifetimes.__getitem__):
        note = "Calls with no marker get one on the head and the last message." if 0 in facts.asked else ""
        yield Scenario(f"lifetime:{name}", f"Every entry for {name}", "application", lifetime=name, note=note)
    expiry = facts.pings and any(site.cause == "expired" for site in names.named)
    if not facts.prompts:
        if expiry:
            note = "An estimate from the counters. Never sent on a subscription login."
            yield Scenario("keep-alive", "With keep-alive pings", "switch", keep_alive=True, note=note)
        return
    yield Scenario("defaults", "warmfront's defaults", "switch", "planned")
    switches, causes = {finding.switch for finding in findings}, {finding.cause for finding in findings}
    if OVERRIDE in switches or causes & {"misplaced-marker", "expired"}:
        yield Scenario("override", "warmfront with override=True", "switch", "replanned")
    if expiry:
        yield Scenario("keep-alive", "warmfront with keep_alive=True", "switch", "planned", keep_alive=True)
    if STABLE in switches:
        note = "A prefix that ends inside a line is not simulated."
        yield Scenario(
            "stable", "warmfront with the shared prefix declared", "switch", "planned", cuts=True, note=note
        )
    fixable = [finding for finding in findings if finding.cause in PROMPT_FIXES]
    if switches & {REPAIR, STABLE}:
        mended = frozenset((f.route, f.cause) for f in fixable if f.switch == REPAIR)
        label, note = "warmfront with repair=True", _SIMULATED * bool(mended)
        yield Scenario("repair", label, "switch", "planned", cuts=True, repair=True, mended=mended, note=note)
    for cause in dict.fromkeys(finding.cause for finding in fixable):
        mended = frozenset((f.route, cause) for f in fixable if f.cause == cause)
        yield Scenario(f"fix:{cause}", f"With {PROMPT_FIXES[cause]}", "application", mended=mended)
    if fixable and len(causes) > 1:
        mended = frozenset((finding.route, finding.cause) for finding in fixable)
        label = "With every fix, and warmfront"
        yield Scenario(
            "all-fixes",
            label,
            "application",
            "replanned",
            cuts=True,
            repair=True,
            mended=mended,
        )
