"""Keeps an idle prefix warm for as long as the chance of its return pays for the reads.

A ping is a request that only reads a cache entry, which makes the provider keep that entry for longer.
Costs and gains here are counted in tokens at the full input price.
"""

import heapq
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

from msgspec.structs import replace

from warmfront.cache import CacheModel, Entry, Placement
from warmfront.planner.budget import affords_ping, missed_ping
from warmfront.planner.choice import Choice
from warmfront.planner.decision import Decision
from warmfront.planner.experience import Billed
from warmfront.planner.knowledge import EntryNote, Knowledge, Sighting, Turn
from warmfront.planner.ping_extent import uncached_ping_tokens
from warmfront.planner.traffic import Boundary
from warmfront.planner.tuning import TUNING
from warmfront.wire.usage import Usage

_PAUSE_BYTES = 4_000  # what a pause takes in memory, beside its request


@dataclass(eq=False, slots=True)
class _Pause:
    """The time after a request, during which its entries may be pinged."""

    decision: Decision
    memory: int
    pings: int = 0


@dataclass(order=True, slots=True)
class _Appointment:
    time: float
    decision: Decision = field(compare=False)


class _Held(NamedTuple):
    """A live entry that a request was the last to use."""

    boundary: Boundary
    entry: Entry


class Pings:
    """Schedules the pings of all pauses, within `memory` bytes."""

    def __init__(self, belief: CacheModel, knowledge: Knowledge, memory: int) -> None:
        self._belief, self._knowledge, self._memory = belief, knowledge, memory
        self._bytes = 0
        self._pauses: dict[Decision, _Pause] = {}  # the oldest first
        self._queue: list[_Appointment] = []

    def watch(self, decision: Decision, weight: int) -> None:
        pause = self._pauses[decision] = _Pause(decision, weight + len(decision.prefix.atoms) + _PAUSE_BYTES)
        self._bytes += pause.memory
        self._schedule(pause, decision.time)
        if self._bytes > self._memory:
            self._shed()

    def next_due(self) -> float | None:
        while self._queue:
            first = self._queue[0]
            pause = self._pauses.get(first.decision)
            if pause and self._worth_pinging(pause, first.time):
                return first.time
            heapq.heappop(self._queue)
            if pause:
                self._schedule(pause, first.time)
        return None

    def waiting(self, now: float) -> list[Decision]:
        """The requests that `due` will consider."""
        return [it.decision for it in self._queue if it.time <= now and it.decision in self._pauses]

    def due(self, now: float) -> list[Decision]:
        pings = []
        while self._queue and self._queue[0].time <= now:
            pause = self._pauses.get(heapq.heappop(self._queue).decision)
            if pause and (entry := self._worth_pinging(pause, now)):
                pings.append(self._ping(pause, entry, now))
            elif pause:
                self._schedule(pause, now)
        return pings

    def answered(self, ping: Decision, usage: Usage | None) -> None:
        """The next ping is scheduled only once this one has shown a read and no write."""
        if usage and (missed := missed_ping(ping.prefix.rules, usage)):
            self._knowledge.learn(ping.prefix.root, missed, ping.lessons)
        if pause := ping.source and self._pauses.get(ping.source):
            if usage and usage.read and not usage.write:
                self._schedule(pause, ping.time)
            else:
                self._release(pause)

    def give_way(self, root: int) -> None:
        """Under a rate limit, every ping to that cache would take the place of a real request."""
        for pause in [pause for pause in self._pauses.values() if pause.decision.prefix.root == root]:
            self._release(pause)

    def _held(self, decision: Decision, at: float) -> list[_Held]:
        """The entries that this request used last. Empty once its conversation has moved on."""
        turn = self._knowledge.records.get(decision.turn_key)
        if isinstance(turn, Turn) and not turn.pending:
            return []
        held = []
        for boundary in decision.boundaries:
            sighting = self._knowledge.records.get(decision.prefix.key(boundary.position))
            if isinstance(sighting, Sighting) and sighting.entry and sighting.time == boundary.sighting.time:
                entry = self._belief.entry(decision.prefix.key(boundary.position, sighting.entry.splits))
                if entry and entry.live(at):
                    held.append(_Held(boundary, entry))
        return held

    def _schedule(self, pause: _Pause, after: float) -> None:
        times = [entry.expires - TUNING.ping_lead for _, entry in self._held(pause.decision, after)]
        due = min([time for time in times if time > after], default=None)
        if due is None:
            self._release(pause)
        else:
            heapq.heappush(self._queue, _Appointment(due, pause.decision))

    def _worth_pinging(self, pause: _Pause, now: float) -> Entry | None:
        """The entry, among those about to expire, that a ping would gain most by reading."""
        decision = pause.decision
        cache = self._knowledge.experience(decision.prefix.root, decision.prefix)
        best, best_gain, gain, read = None, 0.0, 0.0, 0
        lapses_from, read_price = _first_to_lapse(pause), decision.prefix.rules.read
        # Without its pings, a write that counts on them would be a sure loss.
        is_promised = decision.choice.pinged_size > 0
        for held in self._held(decision, now + TUNING.ping_too_late):
            entry = held.entry
            if entry.expires - TUNING.ping_lead > now or entry.position >= lapses_from:
                continue
            saved = entry.tokens - max(read, _tokens_outliving(decision, entry))
            gain += _best_run(pause, held, now, saved, entry.tokens - read)
            read = entry.tokens
            net_gain = gain - self._full_price_tokens(decision, entry)
            if net_gain > best_gain and (is_promised or affords_ping(cache, entry.tokens, read_price)):
                best, best_gain = entry, net_gain
        return best

    def _full_price_tokens(self, decision: Decision, entry: Entry) -> float:
        """What a ping must send after the entry's end to be a valid request. The cache does not cover it."""
        return uncached_ping_tokens(decision.prefix, entry.position, self._belief.density(decision.prefix))

    def _ping(self, pause: _Pause, entry: Entry, now: float) -> Decision:
        source, prefix = pause.decision, pause.decision.prefix
        marks = [(at, seconds) for at, seconds in source.placement.marks if at < entry.position]
        shortest = min([entry.lifetime, *[seconds for _, seconds in marks]])
        marks = [*marks[1 - prefix.rules.max_markers :], (entry.position, shortest)]
        placement = Placement(tuple(marks), entry.splits)
        ping = Decision(prefix, now, Choice(placement, []), Placement(), source.route, source=source)
        ping.outcome = self._belief.serve(prefix, placement, now)
        pause.pings += 1
        cost = entry.tokens * prefix.rules.read + self._full_price_tokens(source, entry)
        self._knowledge.learn(prefix.root, Billed(pings=-cost), ping.lessons)
        key = prefix.key(entry.position)
        if isinstance(sighting := self._knowledge.records.get(key), Sighting):
            note = EntryNote(entry.lifetime, entry.expires, entry.splits)
            self._knowledge.keep(key, replace(sighting, entry=note), ping.lessons)
        return ping

    def _release(self, pause: _Pause) -> None:
        del self._pauses[pause.decision]
        self._bytes -= pause.memory
        pause.decision.attachment = None

    def _shed(self) -> None:
        """Make room: first the pauses that are over, then the oldest."""
        for pause in list(self._pauses.values()):
            if not self._held(pause.decision, pause.decision.time):
                self._release(pause)
        while self._pauses and self._bytes > self._memory * 3 // 4:
            self._release(next(iter(self._pauses.values())))
        self._queue = [appointment for appointment in self._queue if appointment.decision in self._pauses]
        heapq.heapify(self._queue)


def _first_to_lapse(pause: _Pause) -> float:
    """The position from which entries are left to expire, so that they can be written for longer.

    A warm entry cannot get the long lifetime, and nor can what is built on it. Pings would put off
    the one miss that mends this, and the longer the conversations grow, the more that miss costs.
    """
    decision, rules = pause.decision, pause.decision.prefix.rules
    short, long = rules.lifetimes[0], rules.lifetimes[-1]
    if short == long or decision.own.marks or decision.prefix.outline.default_ttl:
        return inf
    long_end = max([at for at, seconds in decision.placement.marks if seconds > short.seconds], default=0)
    for boundary in decision.boundaries:
        if boundary.position <= long_end or boundary.is_kept_warm(short.seconds):
            continue
        if decision.hints.awaits_trim(decision.prefix, boundary.position):
            break  # from here on, nothing would get the long lifetime in any case
        # A short entry on a shared prefix also denies the long lifetime to every later conversation.
        # So its lifetimes are compared as if there were no pings, however cheap those are.
        ping_price = None if boundary.sighting.forks else rules.read * TUNING.ping_markup
        forecast = boundary.later_uses.forecast(rules, decision.time, ping_price)
        # Until pauses have been seen, the long lifetime may well be the better one, so only one ping is sent.
        pinged_without_evidence = pause.pings and not boundary.later_uses.knows_pauses
        if pinged_without_evidence or forecast.cost_per_use(long) < forecast.cost_per_use(short):
            return boundary.position
    return inf


def _tokens_outliving(decision: Decision, entry: Entry) -> int:
    """What stands ahead of an entry and outlives it is read by every ping, but not saved by any."""
    marked = (*decision.outcome.renewed, *decision.outcome.entries) if decision.outcome else ()
    return max([it.tokens for it in marked if it.size < entry.size and it.expires > entry.expires], default=0)


def _worth_per_token(decision: Decision, held: _Held) -> float:
    """What each token of this entry saves if it is still warm when its prefix returns."""
    prefix, rules = decision.prefix, decision.prefix.rules
    lifetime = next(life for life in rules.lifetimes if life.seconds == held.entry.lifetime)
    if decision.hints.awaits_trim(prefix, held.boundary.position):
        return (decision.hints.miss_share or 0.0) * (lifetime.write - rules.read)
    later_uses = held.boundary.later_uses.forecast(rules, decision.time, ping_price=rules.read)
    return later_uses.worth(lifetime, lifetime)


def _best_run(pause: _Pause, held: _Held, now: float, saved: int, read: int) -> float:
    """The expected gain of the best run of one or more pings, each reading `read` tokens to keep `saved`."""
    decision, lifetime = pause.decision, held.entry.lifetime
    rules, idle_for = decision.prefix.rules, now - decision.time
    # `now` may be still to come, and no table must be told that its prefixes stayed idle until then.
    still_idle = held.boundary.next_use.forecast(rules, decision.time).still_idle
    worth = saved * _worth_per_token(decision, held)
    write = next(life.write for life in rules.lifetimes if life.seconds == lifetime)
    most = min(TUNING.most_pings, int(write / rules.read))  # never more than one rewrite costs
    best, gain, never_back = -inf, 0.0, still_idle(inf)
    for number in range(most - pause.pings):
        sent = idle_for + number * (lifetime - TUNING.ping_lead)
        if sent > TUNING.longest_pinged_pause:
            break
        idle_after = still_idle(sent + lifetime)
        returns = still_idle(sent + TUNING.ping_lead) - idle_after
        gain += returns * worth - still_idle(sent) * read * rules.read
        best = max(best, gain)
        if gain + (idle_after - never_back) * worth <= best:  # no longer run can do better
            break
    return best / still_idle(idle_for)
