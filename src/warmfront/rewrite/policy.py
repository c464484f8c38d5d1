"""Applies a policy: splits the texts that it knows, and passes its markers on to the planner."""

import logging
from collections.abc import Iterator

from warmfront.planner.policy import ANY_ROUTE, Policy, RouteRule, lines_before_question
from warmfront.rewrite.stage import UNCHANGED, Rewrite, StageInput
from warmfront.rules import Rules
from warmfront.wire.edits import BlockPlace, Split
from warmfront.wire.outline import SYSTEM, Block, Outline

logger = logging.getLogger("warmfront")

POLICY_MISSED = "policy_missed"  # the figure that counts the calls which match no rule


class PolicyRules:
    """Its splits follow from the text alone, so every process makes the same, on every turn."""

    def __init__(self, policy: Policy) -> None:
        self._routes = {(route.name, route.model): route for route in policy.route}
        self._splits = [(split, route) for route in policy.route for split in route.split]
        self._warned: set[tuple[str, str]] = set()  # of a model and a lifetime

    def rewrite(self, request: StageInput) -> Rewrite:
        if not request.gets_markers:
            return UNCHANGED
        offsets: dict[BlockPlace, set[int]] = {}
        split_for: list[RouteRule] = []
        for place, block in splittable_texts(request.outline):
            for split, route in self._splits:
                if split.matches(block):
                    offsets.setdefault(place, set()).add(split.bytes)
                    split_for.append(route)
        rule = self._rule_for(request, split_for)
        if rule and rule.closing_lines:
            for place, offset in _ahead_of_closing_lines(request.outline, rule):
                offsets.setdefault(place, set()).add(offset)
        edits, ends = _splits_and_ends(request.outline, offsets)
        if rule is None:
            note = "no rule of the policy matches this request, so the defaults apply"
            return Rewrite(edits=edits, shared_ends=ends, notes=(note,), figures={POLICY_MISSED: 1})
        self._warn_of_missing_lifetimes(rule, request.rules)
        return Rewrite(edits=edits, shared_ends=ends, markers=rule.markers)

    def _warn_of_missing_lifetimes(self, rule: RouteRule, rules: Rules) -> None:
        """A model's lifetimes depend on its host, which only a request shows."""
        for name in {marker.lifetime for marker in rule.markers}:
            if not rules.lifetime(name) and (rules.model, name) not in self._warned:
                self._warned.add((rules.model, name))
                message = "the policy asks for the lifetime %s, which %s lacks on this host, so it gets %s"
                logger.warning(message, name, rules.model, rules.lifetimes[0].name)

    def _rule_for(self, request: StageInput, split_for: list[RouteRule]) -> RouteRule | None:
        """By the route's name, or by a text that one of its splits knows, or the rule for all others."""
        model = request.rules.model
        by_split = next((route for route in split_for if route.model == model), None)
        named = self._routes.get((request.route, model))
        if named is None:
            return by_split or self._routes.get((ANY_ROUTE, model))
        return None if named.needs_split and not split_for else named


def splittable_texts(outline: Outline) -> Iterator[tuple[BlockPlace, Block]]:
    """The texts of the system prompt and the first message, which stay as they are in a conversation."""
    for index, segment in enumerate(outline.segments[SYSTEM : outline.head + 1], SYSTEM):
        # Anthropic asks that a system prompt with Claude Code's billing line keep its blocks.
        if segment.role == "assistant" or any(block.kind == "attribution" for block in segment.blocks):
            continue
        for number, block in enumerate(segment.blocks):
            if block.kind == "text" and block.markable:
                yield BlockPlace(index, number), block


def _ahead_of_closing_lines(outline: Outline, rule: RouteRule) -> list[tuple[BlockPlace, int]]:
    """Only in a first message with one text: with two, the caller or an earlier plan has split it."""
    texts = [(place, block) for place, block in splittable_texts(outline) if place.segment == outline.head]
    if len(texts) != 1:
        return []
    [(place, block)] = texts
    lines = lines_before_question(block, rule.closing_lines, rule.heading_bytes)
    return [(place, block.line_ends[lines - 1])] if lines else []


def _splits_and_ends(
    outline: Outline, offsets: dict[BlockPlace, set[int]]
) -> tuple[tuple[Split, ...], tuple[BlockPlace, ...]]:
    """The edits, and the places that the pieces ahead of them will have."""
    splits: list[Split] = []
    ends: list[BlockPlace] = []
    for place in sorted(offsets):
        for offset in sorted(offsets[place]):
            added = sum(split.segment == place.segment for split in splits)
            ends.append(BlockPlace(place.segment, place.block + added))
            if offset < outline.segments[place.segment].blocks[place.block].size:
                splits.append(Split(place.segment, place.block, offset))
    return tuple(splits), tuple(ends)
