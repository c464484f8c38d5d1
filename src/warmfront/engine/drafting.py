"""Turns a request that has been read into what is sent: first the rewrite stages, then the markers."""

from typing import NamedTuple

from msgspec.structs import replace

from warmfront.cache import Prefix
from warmfront.engine.credits import DeclinedRequest
from warmfront.engine.draft import Draft
from warmfront.engine.plan import Plan
from warmfront.engine.shared_planner import SharedPlanner
from warmfront.rewrite.pipeline import Pipeline, Rewritten, start_of_last
from warmfront.rewrite.stage import StageInput
from warmfront.rules import Rules
from warmfront.wire import Format, Outline, SegmentMemo


class CallHints(NamedTuple):
    """What the caller of `Engine.plan` has said of one request."""

    transient: int = 0
    recurs: bool = False
    may_ping: bool = False


class Drafter:
    """Each method writes its result into the plan that it is given. Threads may share one."""

    def __init__(self, pipeline: Pipeline, planner: SharedPlanner, memo: SegmentMemo, override: bool) -> None:
        self._pipeline, self._planner, self._memo, self._override = pipeline, planner, memo, override

    def stage_input(self, plan: Plan, format: Format, outline: Outline, rules: Rules) -> StageInput:
        return StageInput(
            format=format,
            outline=outline,
            rules=rules,
            now=plan.time,
            scope=plan.scope,
            route=plan.route,
            url=plan.url,
            body=plan.body,
            warm_part=lambda candidate: self._planner.warm_part(plan, Prefix(candidate, rules, plan.scope)),
            stable=plan.stable,
            gets_markers=bool(rules.marker_field) and not outline.partial,
        )

    def has_stages(self, request: StageInput) -> bool:
        return bool(self._pipeline.stages(request))

    def rewrite(self, plan: Plan, request: StageInput) -> Rewritten:
        """The stages alone, with no markers."""
        rewritten = self._pipeline.run(request)
        plan.body, plan.outline = rewritten.body or plan.body, rewritten.outline
        plan.repairs, plan.figures = rewritten.names, rewritten.figures
        plan.notes += rewritten.notes
        return rewritten

    def rewrite_and_mark(self, plan: Plan, request: StageInput, call: CallHints) -> None:
        rewritten = self.rewrite(plan, request)
        draft = Draft(plan, request.format, rewritten.outline, request.rules, self._memo)
        prefix = draft.prefix()
        hints = rewritten.hints(prefix)
        own = draft.own_markers(prefix, self._override, moved_from=hints.limit)
        limit = start_of_last(prefix, call.transient + rewritten.transient_blocks)
        hints = replace(hints, limit=limit, recurs=call.recurs, override=self._override)
        may_ping = call.may_ping and draft.format.ping(plan.body, 0) is not None
        draft.write(self._planner.decide(plan, prefix, own, hints, may_ping))

    def repeat(self, plan: Plan, request: StageInput, declined: DeclinedRequest) -> bool:
        """Make the changes that a declined request got. False if this is not that request."""
        rewritten = self.rewrite(plan, request)
        draft = Draft(plan, request.format, rewritten.outline, request.rules, self._memo)
        prefix = draft.prefix()
        if not declined.is_front_of(prefix):
            return False
        draft.restates_markers = declined.restates_markers
        draft.write_markers(prefix, declined.own, declined.placement)
        plan.notes.append(
            "sent with the blocks and markers of the declined request, as its fallback credit asks"
        )
        return True
