"""Turns a log into a policy, in three passes: find the splits, choose the markers, and check the result."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from msgspec.structs import replace

from warmfront.audit.diagnosis.causes import Bodies
from warmfront.audit.diagnosis.logged import prices_for
from warmfront.audit.policy.calls import MarkableCall, RouteAndModel
from warmfront.audit.policy.markers import MarkerSearch
from warmfront.audit.policy.splits import Candidate, Closing, SplitFinder
from warmfront.cache import CacheModel, Prefix
from warmfront.planner.boundaries import Hints
from warmfront.planner.planner import Planner
from warmfront.planner.policy import ANY_ROUTE, VERSION, Expectation, Policy, RouteRule, SplitRule, split_rule
from warmfront.rewrite.pipeline import Pipeline, RewriteOptions
from warmfront.rewrite.policy import splittable_texts
from warmfront.rules import Rulebook
from warmfront.state.store import MemoryStore
from warmfront.wire import FORMATS, SegmentMemo
from warmfront.wire.outline import BYTES_PER_TOKEN

_MOST_ROUTES = 200  # the rest share one rule, so that a person can still read the file
_FEW_CALLS = 12  # a route with fewer may be one conversation with a system prompt of its own
_MANY_SMALL_ROUTES = 10

Calls = Callable[[], Iterable[MarkableCall]]  # goes through the log once more


@dataclass(slots=True)
class _Replayed:
    """One route's input, with a new process for every call."""

    tokens: float = 0.0  # at the input price
    usd: float | None = 0.0  # None once a call had no price


class _Splitter:
    """Does to a call what a policy's stage does."""

    def __init__(self, rules: Iterable[RouteRule] | None) -> None:
        policy = None if rules is None else Policy(VERSION, route=tuple(rules))
        self._pipeline = Pipeline(RewriteOptions(policy=policy), MemoryStore())

    def apply(self, call: MarkableCall) -> tuple[Prefix, Hints]:
        rewritten = self._pipeline.run(call.request)
        prefix = Prefix(rewritten.outline, call.request.rules, call.request.scope)
        return prefix, rewritten.hints(prefix)


def policy_for(calls: Calls, bodies: Bodies, rulebook: Rulebook) -> Policy:
    """Raises ValueError where the log has nothing that a policy could apply to."""
    finder = SplitFinder()
    for call in calls():
        finder.add(call)
    if not finder.calls:
        raise ValueError(
            "no policy can be written: that needs the prompts, or warmfront's own log, of calls to a model "
            "that takes cache markers"
        )
    candidates, closings = finder.results()
    groups = _rule_groups(finder.calls)
    rules = {group: RouteRule(*group, markers=()) for group in groups.values()}
    for group, rule in rules.items():
        # Fingerprints in warmfront's own log are keyed, so the replay goes by layouts alone.
        splits = tuple(replace(it.rule, fingerprint=None) for it in candidates.get(group, []))
        lines, heading_bytes = closings.get(group, Closing())
        rules[group] = replace(rule, split=splits, closing_lines=lines, heading_bytes=heading_bytes)

    search = _choose_markers(calls, groups, rules)
    without, expected = (_replay(calls, groups, given, rulebook) for given in (None, rules.values()))
    for group, rule in rules.items():
        if expected[group].tokens > without[group].tokens:
            rules[group] = RouteRule(*group, search.usual(group), rule.calls)
            expected[group] = without[group]
        elif rule.split:
            pairs = zip(rule.split, candidates[group], strict=True)
            rules[group] = replace(rule, split=tuple(_with_fingerprint(*pair, bodies) for pair in pairs))
    busiest_first = sorted(rules.values(), key=lambda rule: (-rule.calls, rule.name, rule.model))
    return Policy(VERSION, _expectation(finder.calls.total(), without, expected), tuple(busiest_first))


def _rule_groups(calls: Counter[RouteAndModel]) -> dict[RouteAndModel, RouteAndModel]:
    """For each route, the one whose rule it gets: itself, or the one for all others."""
    pool_small = sum(count < _FEW_CALLS for count in calls.values()) >= _MANY_SMALL_ROUTES
    named = {
        group for group, count in calls.most_common(_MOST_ROUTES) if count >= _FEW_CALLS or not pool_small
    }
    return {group: group if group in named else RouteAndModel(ANY_ROUTE, group.model) for group in calls}


def _choose_markers(
    calls: Calls, groups: dict[RouteAndModel, RouteAndModel], rules: dict[RouteAndModel, RouteRule]
) -> MarkerSearch:
    """Fills in the markers of `rules`, and how many calls each rule and each split covers."""
    search, splitter = MarkerSearch(), _Splitter(rules.values())
    counts: Counter[RouteAndModel | SplitRule] = Counter()
    for call in calls():
        group, (prefix, hints) = groups[call.group], splitter.apply(call)
        search.add(group, prefix, hints.declared, call.request.now)
        texts = [block for _, block in splittable_texts(call.request.outline)]
        counts[group] += 1
        counts.update(split for split in rules[group].split if any(map(split.matches, texts)))
    for group, rule in rules.items():
        splits = tuple(replace(split, calls=counts[split]) for split in rule.split)
        rules[group] = replace(rule, markers=search.cheapest(group), calls=counts[group], split=splits)
    return search


def _replay(
    calls: Calls,
    groups: dict[RouteAndModel, RouteAndModel],
    rules: Iterable[RouteRule] | None,
    rulebook: Rulebook,
) -> dict[RouteAndModel, _Replayed]:
    """With the real stage, and a real planner that knows nothing of earlier calls."""
    bills: dict[RouteAndModel, _Replayed] = defaultdict(_Replayed)
    splitter, cache = _Splitter(rules), CacheModel()
    for call in calls():
        (prefix, hints), now, usage = splitter.apply(call), call.request.now, call.record.usage
        placement = Planner().plan(prefix, now, hints=hints).placement
        tokens = usage.prompt_tokens if usage and usage.prompt_tokens else prefix.size // BYTES_PER_TOKEN
        cost, bill = cache.serve(prefix, placement, now, tokens=tokens).cost, bills[groups[call.group]]
        prices = prices_for(call.record, prefix.rules, tokens, rulebook)
        bill.tokens += cost
        bill.usd = None if prices is None or bill.usd is None else bill.usd + cost * prices.input
    return bills


def _with_fingerprint(split: SplitRule, candidate: Candidate, bodies: Bodies) -> SplitRule:
    """Where the log has the text, a rule also notices a change that keeps every line's length."""
    record = candidate.record
    for body in bodies([record.source]).values():
        for _, block in splittable_texts(FORMATS[record.format].outline(body, SegmentMemo(), record.url)):
            if split.matches(block):
                return replace(split, fingerprint=split_rule(block, split.lines).fingerprint)
    return split


def _expectation(
    calls: int, without: dict[RouteAndModel, _Replayed], expected: dict[RouteAndModel, _Replayed]
) -> Expectation:
    before, after = _total_usd(without), _total_usd(expected)
    if not before or after is None:
        tokens_before, tokens_after = (
            sum(it.tokens for it in bills.values()) for bills in (without, expected)
        )
        return Expectation(calls, saving=f"{1 - tokens_after / max(1.0, tokens_before):.0%}")
    return Expectation(calls, round(before, 4), round(after, 4), f"{1 - after / before:.0%}")


def _total_usd(bills: dict[RouteAndModel, _Replayed]) -> float | None:
    priced = [bill.usd for bill in bills.values() if bill.usd is not None]
    return sum(priced) if len(priced) == len(bills) else None
