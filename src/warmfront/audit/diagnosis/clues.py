"""Likely causes of a miss that the prompts do not explain, from what else the log says."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from warmfront.audit.diagnosis.call import Evidence, ExaminedCall, LossSite
from warmfront.audit.diagnosis.texts import visible
from warmfront.audit.report import Cause

Clues = Mapping[str, str]
SHARING_OPTIONS = frozenset(["state", "policy"])  # with either, all processes mark alike
_QUOTED = 60  # characters of a clue

# The providers' own diagnoses, as Anthropic and OpenAI spell them. The others name no cause.
_REPORTED: dict[str, Cause] = {
    "model_changed": "model-changed",
    "system_changed": "system-changed",
    "tools_changed": "tools-changed",
    "messages_changed": "history-edited",
    "input_changed": "history-edited",
    "context_compacted": "server-edited",
    "prompt_cache_key_changed": "cache-key",
    "text_format_changed": "settings-changed",
    "reasoning_effort_changed": "settings-changed",
    "verbosity_changed": "settings-changed",
    "service_tier_changed": "settings-changed",
}


class Suspect(NamedTuple):
    """Something that came just before a miss, and is known to cause one."""

    cause: Cause
    detail: str
    sentence: str
    was: str = ""
    now: str = ""


_EVENTS = {
    "tool-search": Suspect("tools-changed", "tool-search", "A tool search had just loaded more tools."),
    "resume": Suspect("resumed", "resume", "The session had just been resumed."),
    "skill": Suspect("skill-loaded", "skill", "A skill had just been loaded."),
    "mode": Suspect("system-changed", "mode", "The client had just changed its mode."),
}


def suspects(earlier: Clues, later: Clues) -> Iterator[Suspect]:
    """The most telling first: the provider's word, another host, then what the client did."""
    reason = later.get("miss_reason", "")
    if reason in _REPORTED:
        yield Suspect(_REPORTED[reason], "reported", f"The provider gave the reason {reason}.")
    if hosts := _changed(earlier, later, "upstream"):
        sentence = "The gateway had gone from one upstream host to another: {} to {}.".format(*hosts)
        yield Suspect("upstream-changed", "upstream", sentence, *hosts)
    if versions := _changed(earlier, later, "client_version"):
        sentence = "The client had just gone from version {} to {}.".format(*versions)
        yield Suspect("client-updated", "version", sentence, *versions)
    events = listed(later, "event")
    yield from (suspect for event, suspect in _EVENTS.items() if event in events)


def suspects_of(evidence: Evidence) -> list[Suspect]:
    return list(suspects(evidence.earlier_clues, evidence.clues))


def listed(clues: Clues, key: str) -> list[str]:
    return clues[key].split(",") if clues.get(key) else []


def _changed(earlier: Clues, later: Clues, key: str) -> tuple[str, str] | None:
    was, now = earlier.get(key), later.get(key)
    return (visible(was[:_QUOTED]), visible(now[:_QUOTED])) if was and now and was != now else None


def suspected_site(call: ExaminedCall, earlier: ExaminedCall) -> LossSite | None:
    suspect = next(suspects(earlier.clues, call.clues), None)
    return call.site(suspect.cause, earlier, suspect.detail) if suspect else None


def changed_fields(call: ExaminedCall, earlier: ExaminedCall) -> tuple[str, ...]:
    """The names of the request's fields that differ, of those with no known bearing on the cache."""
    return tuple(sorted({name for name, _ in call.fields.items() ^ earlier.fields.items()}))


def repairs_are_on(clues: Clues) -> bool:
    return "repair" in listed(clues, "options")


def repair_apart(call: ExaminedCall, earlier: ExaminedCall) -> bool:
    """Whether each of the two calls was repaired by a process of its own. Only a state shares repairs."""
    both_on = repairs_are_on(call.clues) and repairs_are_on(earlier.clues)
    return both_on and _other_process(call, earlier) and "state" not in listed(call.clues, "options")


def learn_apart(call: ExaminedCall, earlier: ExaminedCall) -> bool:
    """Whether warmfront planned the two calls in processes that do not share what they learn."""
    shares = not {*SHARING_OPTIONS, "observe_only"}.isdisjoint(listed(call.clues, "options"))
    return _other_process(call, earlier) and not shares


def _other_process(call: ExaminedCall, earlier: ExaminedCall) -> bool:
    return _changed(earlier.clues, call.clues, "process") is not None
