"""Keeps an idle prefix warm for as long as the chance of its return pays for the reads."""

import heapq
from collections import OrderedDict
from itertools import count
from math import inf

from warmfront.cache import CacheModel, Entry, Placement
from warmfront.planner.choice import Choice
from warmfront.planner.decision import Decision
from warmfront.planner.tally import MAX_PINGED_SECONDS, MAX_PINGS, PING_LEAD, Outlook
from warmfront.planner.visit import Watch
from warmfront.wire.usage import Usage

_TOO_LATE = 2  # seconds before expiry; a ping that arrives after it pays for a whole write
_PING_TOKENS = 20  # a placeholder message, and an output token where one is needed
_IDLE_BYTES = 4_000


class _Idle:
    __slots__ = ("decision", "sent", "spent", "weight")

    def __init__(self, decision: Decision, weight: int) -> None:
        self.decision, self.weight = decision, weight
        self.sent = 0
        self.spent = 0.0  # per token of the prefix


class Pings:
    """Per pause: at most MAX_PINGS, for MAX_PINGED_SECONDS, and never for more than one rewrite costs."""

    def __init__(self, belief: CacheModel, memory: int) -> None:
        self._belief, self._memory = belief, memory
        self._bytes = 0
        self._idle: OrderedDict[Decision, _Idle] = OrderedDict()
        self._queue: list[tuple[float, int, Decision]] = []
        self._order = count()

    def watch(self, decision: Decision, weight: int) -> None:
        idle = self._idle[decision] = _Idle(decision, weight + len(decision.prefix.atoms) + _IDLE_BYTES)
        self._bytes += idle.weight
        self._schedule(idle, decision.time)
        if self._bytes > self._memory or len(self._queue) > 64 + 2 * len(self._idle):
            self._shed()

    def next_due(self) -> float | None:
        while self._queue:
            due, _, decision = self._queue[0]
            idle = self._idle.get(decision)
            if idle and self._worth_pinging(idle, due):
                return due
            heapq.heappop(self._queue)
            if idle:
                self._schedule(idle, due)
        return None

    def due(self, now: float) -> list[Decision]:
        pings = []
        while self._queue and self._queue[0][0] <= now:
            idle = self._idle.get(heapq.heappop(self._queue)[2])
            if idle and (entry := self._worth_pinging(idle, now)):
                pings.append(self._ping(idle, entry, now))
            elif idle:
                self._schedule(idle, now)
        return pings

    def answered(self, ping: Decision, usage: Usage | None) -> None:
        """The next ping is scheduled only once this one has shown a read and no write."""
        if idle := ping.source and self._idle.get(ping.source):
            if usage and usage.read and not usage.write:
                self._schedule(idle, ping.time)
            else:
                self._release(idle)

    def give_way(self, root: int) -> None:
        """Under a rate limit, every ping to that cache would take the place of a real request."""
        for idle in [idle for idle in self._idle.values() if idle.decision.prefix.root == root]:
            self._release(idle)

    def _schedule(self, idle: _Idle, after: float) -> None:
        times = [entry.expires - PING_LEAD for _, entry in _held(idle.decision, after)]
        due = min([time for time in times if time > after], default=None)
        if due is None:
            self._release(idle)
        else:
            heapq.heappush(self._queue, (due, next(self._order), idle.decision))

    def _worth_pinging(self, idle: _Idle, now: float) -> Entry | None:
        """The entry, among those about to expire, that a ping would gain most by reading."""
        decision = idle.decision
        if decision.visit is None or decision.outcome is None:
            return None
        rules, marked = decision.prefix.rules, (*decision.outcome.renewed, *decision.outcome.entries)
        best, chosen, gain, read = 0.0, None, 0.0, 0
        for watch, entry in _held(decision, now + _TOO_LATE):
            if entry.expires - PING_LEAD <= now:
                # What stands ahead of it and outlives it is read by every ping, but not saved by any.
                outliving = [e.tokens for e in marked if e.size < entry.size and e.expires > entry.expires]
                saved = entry.tokens - max([read, *outliving])
                outlook = watch.tally.outlook(rules, True)
                worth = saved * _worth(watch, entry, decision)
                gain += _best_run(idle, outlook, entry, now - decision.visit.time, worth, entry.tokens - read)
                read = entry.tokens
                if (net := gain - self._unread_tokens(decision, entry)) > best:
                    best, chosen = net, entry
        return chosen

    def _unread_tokens(self, decision: Decision, entry: Entry) -> float:
        prefix = decision.prefix
        last = max(prefix.segment_at(entry.position), prefix.head - 1)
        rest = prefix.size_at(prefix.segment_end(last)) - entry.size
        return rest * self._belief.density(prefix) + _PING_TOKENS

    def _ping(self, idle: _Idle, entry: Entry, now: float) -> Decision:
        source = idle.decision
        marks = [mark for mark in source.placement.marks if mark[0] < entry.position]
        shortest = min([entry.lifetime, *[seconds for _, seconds in marks]])
        marks = [*marks[1 - source.prefix.rules.max_markers :], (entry.position, shortest)]
        placement = Placement(tuple(marks), entry.splits)
        ping = Decision(source.prefix, now, Choice(placement, []), Placement())
        ping.source, ping.route = source, source.route
        ping.outcome = self._belief.serve(source.prefix, placement, now)
        idle.sent, idle.spent = idle.sent + 1, idle.spent + source.prefix.rules.read
        return ping

    def _release(self, idle: _Idle) -> None:
        del self._idle[idle.decision]
        self._bytes -= idle.weight
        idle.decision.attachment = None

    def _shed(self) -> None:
        for idle in list(self._idle.values()):
            if not _held(idle.decision, idle.decision.time):
                self._release(idle)
        while self._idle and self._bytes > self._memory * 3 // 4:
            self._release(next(iter(self._idle.values())))
        self._queue = [item for item in self._queue if item[2] in self._idle]
        heapq.heapify(self._queue)


def _worth(watch: Watch, entry: Entry, decision: Decision) -> float:
    """Per token of a hit. An entry that would do better with the longer lifetime has to lapse to get it."""
    rules = decision.prefix.rules
    lifetime = [life.seconds for life in rules.lifetimes].index(entry.lifetime)
    callers_choice = decision.own.marks or decision.prefix.outline.default_ttl
    other = lifetime if callers_choice else len(rules.lifetimes) - 1
    return watch.later.outlook(rules, True).worth(lifetime, other)


def _best_run(idle: _Idle, outlook: Outlook, entry: Entry, age: float, worth: float, read: int) -> float:
    """The expected gain of the best run of one or more pings, each reading `read` tokens to keep `worth`."""
    rules = idle.decision.prefix.rules
    write = next(life.write for life in rules.lifetimes if life.seconds == entry.lifetime)
    best, gain = -inf, 0.0
    for number in range(min(MAX_PINGS - idle.sent, int((write - idle.spent) / rules.read))):
        sent = age + number * (entry.lifetime - PING_LEAD)
        if sent > MAX_PINGED_SECONDS:
            break
        returns = outlook.idle(sent + PING_LEAD) - outlook.idle(sent + entry.lifetime)
        gain += returns * worth - outlook.idle(sent) * read * rules.read
        best = max(best, gain)
    return best / outlook.idle(age)


def _held(decision: Decision, at: float) -> list[tuple[Watch, Entry]]:
    """The live entries that this request was the last to use, unless its conversation has moved on."""
    visit = decision.visit
    if visit is None or visit.continued:
        return []
    return [(watch, entry) for watch in visit.watches if (entry := watch.point.entry) and entry.live(at)]
