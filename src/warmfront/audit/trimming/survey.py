"""What the audit's first pass notes about trimming, and which calls to read again with their text."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from warmfront.accounts.record import CallRecord, Source
from warmfront.audit.diagnosis.call import ExaminedCall
from warmfront.audit.trimming.holdout import HoldoutGroups
from warmfront.audit.trimming.results import TrimmingDone
from warmfront.rewrite.trim.options import DEFAULT_KEEP_CALLS
from warmfront.rewrite.trim.transcript import first_call_end
from warmfront.rules import Cost
from warmfront.wire import Outline
from warmfront.wire.outline import TOOLS, is_call

_TRANSCRIPT_KINDS = ("claude-code", "claude-stream", "codex", "pi")
_MOST_PLACES = 50_000


class AgentCall(NamedTuple):
    """What the audit made of a call that has tools."""

    route: str
    conversation: str


@dataclass
class TrimSurvey:
    """Gathers from the calls of one part of a log."""

    holdout: HoldoutGroups = field(default_factory=HoldoutGroups)
    figures: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    # Of the calls with tools: where they stand, by file, and what they cost together.
    places: defaultdict[str, dict[Source, AgentCall]] = field(default_factory=lambda: defaultdict(dict))
    input_usd: float = 0.0
    long_routes: set[str] = field(default_factory=set)  # with conversations that trimming could shorten
    trimmed_routes: set[str] = field(default_factory=set)  # on which it was on already
    _calls_in_file: Counter[str] = field(default_factory=Counter)
    _placed: int = 0

    def add(self, record: CallRecord, cost: Cost | None) -> None:
        """Note what trimming did to a call."""
        self.holdout.add(record, cost)
        if record.figures and record.succeeded and not record.is_ping:
            for name, value in record.figures.items():
                self.figures[name] += value

    def place(self, record: CallRecord, call: ExaminedCall, cost: Cost | None) -> None:
        """Note where a call with tools stands, so that the replay can read it again."""
        if record.is_ping or not record.succeeded:
            return
        route = call.route
        if "trim" in record.clues.get("options", "").split(","):
            self.trimmed_routes.add(route)
        outline, file = record.outline, record.source.file
        if record.kind in _TRANSCRIPT_KINDS:
            self._calls_in_file[file] += 1
            is_long = self._calls_in_file[file] > DEFAULT_KEEP_CALLS
        elif outline and not outline.partial and (outline.segments[TOOLS].blocks or first_call_end(outline)):
            is_long = route in self.long_routes or _is_long(outline)
        else:
            return
        if is_long:
            self.long_routes.add(route)
        self.input_usd += cost.input_usd if cost else 0.0
        if self._placed < _MOST_PLACES:
            self._placed += 1
            self.places[file][record.source] = AgentCall(route, call.conversation)

    def merge(self, other: "TrimSurvey") -> None:
        self.holdout.merge(other.holdout)
        for name, value in other.figures.items():
            self.figures[name] += value
        for file, places in other.places.items():
            self.places[file] |= places
        self.input_usd += other.input_usd
        self.long_routes |= other.long_routes
        self.trimmed_routes |= other.trimmed_routes

    def sample(self, most_calls: int, most_long: int) -> dict[str, dict[Source, str]]:
        """The routes of some calls, by file and place: whole conversations, from the newest files.

        It ends with the conversation that makes `most_long` long ones, or else after `most_calls` calls.
        """
        newest_first = (
            (file, source, call)
            for file in reversed(self.places)
            for source, call in self.places[file].items()
        )
        candidates = list(islice(newest_first, most_calls))
        chosen: set[str] = set()
        long_conversations = 0
        for conversation, calls in Counter(call.conversation for _, _, call in candidates).items():
            chosen.add(conversation)
            if calls > DEFAULT_KEEP_CALLS:
                long_conversations += 1
            if long_conversations == most_long:
                break
        sample: dict[str, dict[Source, str]] = defaultdict(dict)
        for file, source, call in candidates:
            if call.conversation in chosen:
                sample[file][source] = call.route
        return sample

    def done(self) -> TrimmingDone | None:
        figures = self.figures
        if "trimmed_tokens" not in figures:
            return None
        return TrimmingDone(
            trims=round(figures["trims"]),
            trimmed_tokens=round(figures["trimmed_tokens"]),
            repeated_calls=round(figures["trim_repeats"]),
            saved_usd=figures.get("trim_saved_usd"),
        )


def _is_long(outline: Outline) -> bool:
    if len(outline.segments) <= 2 * DEFAULT_KEEP_CALLS:
        return False
    return sum(is_call(block.kind) for each in outline.segments for block in each.blocks) > DEFAULT_KEEP_CALLS
