"""What the diagnosis notes down for the replay, so that the replay need not diagnose again."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from warmfront.accounts.record import CallRecord
from warmfront.audit.diagnosis.analysis import site_of
from warmfront.audit.diagnosis.call import ExaminedCall, LossSite
from warmfront.audit.diagnosis.changes import Change, Difference
from warmfront.audit.diagnosis.conversations import Predecessor
from warmfront.audit.diagnosis.examiner import Assessment
from warmfront.audit.diagnosis.logged import has_markers, logged_options
from warmfront.rules import Rules
from warmfront.wire.outline import TOOLS, Block

_SHARED_POSITIONS = 8  # calls that agree in fewer fingerprints share no more than their settings
_MAX_TOOLS = 500  # that are noted for a route


class NotedChange(NamedTuple):
    """A change from a call's predecessor."""

    site: LossSite
    part: str  # "tools", "system" or "messages", or for a parameter the cause of a change in it
    size: int


class Link(NamedTuple):
    """How a call goes on from its predecessor."""

    earlier: int  # that call's number
    follows: bool  # in the same conversation
    appended: int  # the first message that is new, counted from the head
    changes: tuple[NotedChange, ...]
    compacted: bool


@dataclass(slots=True)
class RouteFacts:
    """What decides which scenarios could change a route's bill."""

    rules: set[Rules] = field(default_factory=set)
    lifetimes: set[int] = field(default_factory=set)  # that its calls used, in seconds; 0 for none
    prompts: bool = False  # some calls have a prompt
    marked: bool = False  # some came with the caller's markers
    lacked_marker: bool = False  # some lost what one more marker might have saved
    changed: bool = False  # warmfront changed some
    pings: bool = False
    options: frozenset[str] | None = None  # that were on at its last call; None if warmfront planned none
    neighbours: set[str] = field(default_factory=set)  # routes whose entries it could use, or they its

    def merge(self, other: "RouteFacts") -> None:
        self.rules |= other.rules
        self.lifetimes |= other.lifetimes
        self.prompts |= other.prompts
        self.marked |= other.marked
        self.lacked_marker |= other.lacked_marker
        self.changed |= other.changed
        self.pings |= other.pings
        self.options = self.options if other.options is None else other.options
        self.neighbours |= other.neighbours


class ReplayNotes:
    """Notes on one part of a log. Calls are known by their number in it."""

    def __init__(self) -> None:
        self.routes: list[str] = []  # of each call
        # Calls whose read no earlier counts account for, each with the end of what had been sent before.
        self.unaccounted_reads: dict[int, int] = {}
        self.links: dict[int, Link] = {}
        self.successors: Counter[int] = Counter()  # how many calls are linked to each
        self.provider_misses: dict[int, LossSite] = {}
        self.processes: set[str] = set()  # two at most: enough to know that several wrote the log
        # By route and name, the tools of the lists that changed.
        self.tools: dict[str, dict[bytes, Block]] = defaultdict(dict)
        self.facts: dict[str, RouteFacts] = defaultdict(RouteFacts)

    def add(self, record: CallRecord, found: Assessment) -> None:
        call, usage = found.call, found.usage
        self.routes.append(call.route)
        facts = self.facts[call.route]
        facts.rules.add(call.rules)
        facts.pings = facts.pings or record.is_ping
        facts.lacked_marker = facts.lacked_marker or found.lacked_marker
        if call.entries:
            facts.lifetimes.update([entry.lifetime for entry in call.entries])
        elif usage:
            facts.lifetimes.add(call.lifetime if usage.read + usage.write else 0)
        if found.predecessor:
            self._add_prompt(record, facts)
            self._add_links(found, found.predecessor)
            self._add_read(call, found.predecessor)
        if found.provider_miss:
            self.provider_misses[call.number] = found.provider_miss

    def _add_prompt(self, record: CallRecord, facts: RouteFacts) -> None:
        facts.prompts, facts.options = True, logged_options(record)
        facts.changed = facts.changed or record.changed
        facts.marked = facts.marked or (record.outline is not None and has_markers(record.outline))
        if len(self.processes) < 2 and "process" in record.clues:
            self.processes.add(record.clues["process"])

    def _add_tools(self, found: Assessment, before: Predecessor, difference: Difference) -> None:
        if before.outline and any(each.cause == "tools-changed" for each in difference.changes):
            known = self.tools[found.call.route]
            if len(known) < _MAX_TOOLS:
                known.update({tool.likeness: tool for tool in before.outline.segments[TOOLS].blocks})

    def _add_read(self, call: ExaminedCall, before: Predecessor) -> None:
        if call.turn or not call.read:
            return
        earlier = [match.value for match in before.matches]
        if not any(call.read in (each.read, each.read + each.write) for each in earlier):
            self.unaccounted_reads[call.number] = before.matches[-1].end if earlier else 0

    def _add_links(self, found: Assessment, before: Predecessor) -> None:
        call, difference = found.call, found.difference
        others = [match.value for match in before.matches if match.end >= _SHARED_POSITIONS]
        for route in {other.route for other in (*others, before.call or call)} - {call.route}:
            self.facts[call.route].neighbours.add(route)
            self.facts[route].neighbours.add(call.route)
        if before.call is None:
            return
        link = Link(before.call.number, before.follows, before.call.messages, (), False)
        if difference:
            self._add_tools(found, before, difference)
            head = call.head
            changes = [
                NotedChange(
                    site_of(call.route, each, difference, before.follows), _part(each, head), each.size
                )
                for each in difference.changes
            ]
            link = Link(link.earlier, link.follows, difference.appended, tuple(changes), difference.compacted)
        self.links[call.number] = link
        self.successors[link.earlier] += 1


class SurveyedPart(NamedTuple):
    """Calls that share no cache with any others. They can be read again, also by another process."""

    calls: Iterable[CallRecord]
    notes: ReplayNotes


def _part(change: Change, head: int) -> str:
    index = change.new.segment if change.new.segment >= 0 else change.old.segment
    if index < 0:
        return change.cause
    if index == TOOLS:
        return "tools"
    return "system" if index < head else "messages"
