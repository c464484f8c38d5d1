"""What to tell the user about each cause. Nothing here quotes a prompt."""

from typing import NamedTuple

from warmfront.audit.diagnosis.call import Evidence
from warmfront.audit.diagnosis.naming import Named
from warmfront.audit.report import Remedy
from warmfront.wire.outline import SYSTEM, TOOLS

DEFAULTS, REPAIR, KEEP_ALIVE, OVERRIDE, STABLE = (
    "defaults",
    "repair=True",
    "keep_alive=True",
    "override=True",
    "stable=[...]",
)

_PINGED = 4  # times the longest lifetime: pings cost more than a rewrite beyond that


class Advice(NamedTuple):
    summary: str
    fix: str
    switch: str = ""
    hopeless: bool = False

    @property
    def remedy(self) -> Remedy:
        return "switch" if self.switch else "none" if self.hopeless else "application"


_ADVICE: dict[tuple[str, str], Advice] = {
    ("timestamp", ""): Advice(
        "A time or date changes ahead of stable text, so all that follows it is paid for again.",
        "Put the time in the newest user message, and keep it there in the history.",
        REPAIR,
    ),
    ("personalization", ""): Advice(
        "Text that differs between conversations stands ahead of text that they share.",
        "Put the shared text first and mark its end. Then add what is particular to the user.",
        REPAIR,
    ),
    ("tool-order", ""): Advice(
        "The same tools come in another order.", "Send the tools in one fixed order, such as by name.", REPAIR
    ),
    ("tools-changed", ""): Advice(
        "The tool list changes, and it comes first in the prompt.",
        "Send one constant list and refuse unwanted calls when they are made, or add tools with "
        "deferred loading.",
    ),
    ("tools-changed", "edited"): Advice(
        "A tool's definition changes, and tools come first in the prompt.",
        "Keep descriptions and schemas constant, and put run-time state in a message.",
    ),
    ("serialization", ""): Advice(
        "The same content comes in another order.",
        "Sort documents, list items and keys before rendering them.",
    ),
    ("serialization", "key order"): Advice(
        "The same JSON comes with its keys in another order.",
        "Keep the key order fixed: sort the keys, or store the text as it was first sent.",
        REPAIR,
    ),
    ("serialization", "whitespace"): Advice(
        "The same text comes with other whitespace or invisible characters.",
        "Render live and stored messages with one function, and resend text exactly as it was sent.",
    ),
    ("documents-in-system", ""): Advice(
        "Passages that change with the question stand in the system prompt.",
        "Keep the system prompt fixed, and send the passages at the end of the newest user message.",
        REPAIR,
    ),
    ("system-changed", ""): Advice(
        "The system prompt changes from one call to the next.",
        "Render it once for each conversation, and send later changes as appended messages.",
        REPAIR,
    ),
    ("system-changed", "attribution"): Advice(
        "Claude Code's billing line changes on every call, and this host reads it as part of the prompt.",
        "Set CLAUDE_CODE_ATTRIBUTION_HEADER=0 for this back end.",
    ),
    ("history-edited", ""): Advice(
        "An earlier message comes back changed.",
        "Only append. Where old messages must be pruned, do it rarely and many at a time.",
    ),
    ("history-edited", "latest"): Advice(
        "The newest message is sent one way and kept in the history another, so its entry is never found.",
        "Store the message as it was sent, or put a marker on the message before it.",
        DEFAULTS,
    ),
    ("sliding-window", ""): Advice(
        "The oldest messages drop off turn after turn, so the history never starts the same way twice.",
        "Let the history grow, then cut or summarise much of it at once. warmfront.Conversation does that.",
    ),
    ("settings-changed", ""): Advice(
        "A parameter that is part of the prefix changes.",
        "Hold it constant for the length of a conversation.",
    ),
    ("model-changed", ""): Advice(
        "The model changes within a conversation, and each model has its own cache.",
        "Switch at the start of a conversation or at a compaction, or count the rewrite in the "
        "routing decision.",
    ),
    ("cache-key", ""): Advice(
        "The cache key changes between calls that share a prefix.",
        "Use one prompt_cache_key for each conversation or shared prefix, or leave it out and "
        "let warmfront set it.",
    ),
    ("lookback", ""): Advice(
        "A turn adds more blocks than the provider searches back from a marker.",
        "Also mark the place where the previous request ended.",
        DEFAULTS,
    ),
    ("parallel-cold-start", ""): Advice(
        "Calls with the same cold prefix start together, before any of them has written it.",
        "Send one first, and the others once its reply has begun.",
        DEFAULTS,
    ),
    ("unmarked", ""): Advice(
        "Text is sent again with no marker on or after it, and this provider caches only what is marked.",
        "Mark the end of the system prompt and the last message.",
        DEFAULTS,
    ),
    ("misplaced-marker", ""): Advice(
        "The marker stands beyond the part that recurs, so what is written is never found again.",
        "Move the marker to the end of the shared part, and make that the end of a block.",
        DEFAULTS,
    ),
    ("misplaced-marker", "inside a line"): Advice(
        "The marker stands beyond the part that recurs, which ends in the middle of a line.",
        "Send the shared part as a block of its own and mark it, or declare it as a stable prefix.",
        STABLE,
    ),
    ("unread-writes", ""): Advice(
        "Text is written to the cache at a premium, and no later call sends it again.",
        "Take the marker off the part that is new in each call.",
        OVERRIDE,
    ),
    ("unexplained", ""): Advice(
        "The prefix was intact and warm, and the provider still missed.",
        "If a gateway or balancer spreads calls over accounts or hosts, pin each conversation to one. "
        "Otherwise give the provider the ids of these requests.",
        hopeless=True,
    ),
    ("unexplained", "inactive"): Advice(
        "The requests are marked, and the provider neither reads nor writes.",
        "Check that no gateway or SDK on the way drops the markers, and that this host caches this model.",
    ),
    ("unexplained", "untimed"): Advice(
        "The cache missed. The entry may have expired, but the log gives no times for these calls.",
        "Audit a log that has their start times.",
        hopeless=True,
    ),
    ("unexplained", "counters"): Advice(
        "The cache missed within its lifetime. The prompt may have changed, but this log does not hold it.",
        "To see what changed, run the program under `warmfront run --record -- COMMAND` and audit that log.",
        hopeless=True,
    ),
}


def advise(named: Named) -> Advice:
    evidence = named.evidence
    if named.cause == "expired":
        return _expired(evidence)
    if named.cause == "below-minimum":
        return Advice(
            f"The shared prefix has about {evidence.tokens:,} tokens, and this model caches none "
            f"under {evidence.rules.minimum:,}.",
            "Move more of the stable text ahead of the marker, or use a model with a lower minimum.",
        )
    advice = _ADVICE.get((named.cause, named.detail)) or _ADVICE[named.cause, ""]
    if named.cause == "unexplained" and evidence.rules.routing_key and not named.detail:
        key = evidence.rules.routing_key.removeprefix("header:")
        return advice._replace(
            fix=f"This cache is best effort. Give calls that share a prefix the same {key}. {advice.fix}"
        )
    if named.cause == "misplaced-marker" and advice.switch == DEFAULTS:
        return _marker_move(advice, evidence)
    if advice.switch == REPAIR and not _is_repairable(named):
        return advice._replace(switch="")
    if advice.switch == DEFAULTS and not evidence.rules.marker_field and named.cause != "parallel-cold-start":
        return advice._replace(switch="")
    return advice


def _is_repairable(named: Named) -> bool:
    """Repairs put tools and their keys in order, and move system lines that differ by call or by user."""
    change = named.evidence.change
    if change is None:
        return False
    if change.new.segment == TOOLS:
        return named.cause in ("tool-order", "serialization")
    inside_a_line = change.is_long_line and named.alike > 0.5
    movable = change.new.segment < named.evidence.head and not inside_a_line
    return movable and named.cause != "serialization" and named.constant


def _marker_move(advice: Advice, evidence: Evidence) -> Advice:
    segment, _, lines = evidence.place or (0, 0, 0)
    if evidence.format == "responses" and segment <= SYSTEM:
        fix = (
            "`instructions` can take no breakpoint. Send that text as a developer message, and mark "
            "its shared part."
        )
        return advice._replace(fix=fix, switch=REPAIR)
    if lines and evidence.rules.binds_thinking and evidence.may_think:
        why = (
            " warmfront's defaults do not cut a text for a model that binds thinking to it, so "
            "declare the shared part."
        )
        return advice._replace(fix=advice.fix + why, switch=STABLE)
    return advice


def _expired(evidence: Evidence) -> Advice:
    rules, gap = evidence.rules, evidence.gap
    summary = "The prefix was intact, but no call had renewed its entry within the lifetime."
    if gap > evidence.lifetime:
        summary = (
            f"An entry that lasted {duration(evidence.lifetime)} was needed again after {duration(gap)}."
        )
    if rules.cache_objects:
        return Advice(summary, "Store the shared prefix as a cache object.", "cache_objects=True")
    longer = next((life.name for life in rules.lifetimes if life.seconds > max(gap, evidence.lifetime)), "")
    pings = rules.ping_tokens is not None and gap < _PINGED * rules.lifetimes[-1].seconds
    switch = KEEP_ALIVE if pings else "" if not longer else DEFAULTS if rules.lifetime_field else OVERRIDE
    # Without the prompts, a replay can bear out the pings alone.
    switch = switch if evidence.head or pings else ""
    return Advice(summary, against_expiry(longer, pings), switch, hopeless=not longer)


def against_expiry(lifetime: str, pings: bool) -> str:
    if lifetime:
        return f"Ask for the {lifetime} lifetime on this route" + (
            ", or send keep-alive pings." if pings else "."
        )
    if pings:
        return "Send keep-alive pings during pauses, or compact before a long one."
    return "No lifetime pays for such pauses. Compact before one, or start a new conversation after it."


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    if seconds < 7_200:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3_600:.0f} h" if seconds < 172_800 else f"{seconds / 86_400:.0f} days"
