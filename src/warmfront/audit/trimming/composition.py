"""Shares each call's input cost out over what its prompt holds."""

from collections import defaultdict
from typing import NamedTuple

from warmfront.audit.trimming.results import Composition, ContentKind, Ingredient
from warmfront.audit.trimming.texts import TextCall
from warmfront.bounded import BoundedMap
from warmfront.rewrite.trim.transcript import Transcript
from warmfront.wire import FORMATS, Segment
from warmfront.wire.definitions import as_function, name_of
from warmfront.wire.outline import TOOLS, is_call
from warmfront.wire.tool_calls import CallPart

_REMEMBERED_MESSAGES = 20_000
_MOST_TOOLS = 20  # that are listed under one kind


class _Content(NamedTuple):
    kind: ContentKind
    tool: str = ""


class _Portion(NamedTuple):
    content: _Content
    size: int


class CostByContent:
    """What was read from the cache stands at a prompt's start, and so is charged to what stands there."""

    def __init__(self) -> None:
        self._usd: defaultdict[_Content, float] = defaultdict(float)
        self._requests = 0
        self._portions: BoundedMap[Segment, list[_Portion]] = BoundedMap(_REMEMBERED_MESSAGES)
        self._tools_by_call: BoundedMap[str, str] = BoundedMap(_REMEMBERED_MESSAGES)
        self._called: set[str] = set()

    def add(self, call: TextCall) -> None:
        usage, prices, size = call.record.usage, call.prices, call.outline.size
        cost = prices.cost(usage) if usage else None
        total = cost.input_usd if cost else size * call.density * prices.input
        cached = min(usage.read / call.density, size) if usage and usage.read else 0.0
        cached_rate = min(prices.read * call.density, total / size)
        other_rate = (total - cached * cached_rate) / (size - cached) if size > cached else 0.0
        self._requests += 1
        for content, portion_size in self._portions_of(call):
            read = min(portion_size, cached)
            cached -= read
            self._usd[content] += read * cached_rate + (portion_size - read) * other_rate

    def composition(self, input_usd: float) -> Composition | None:
        """`input_usd` is the cost of all the calls of which these were a sample."""
        total = sum(self._usd.values())
        if not total:
            return None
        by_kind: defaultdict[ContentKind, dict[str, float]] = defaultdict(dict)
        for (kind, tool), usd in sorted(self._usd.items(), key=lambda item: -item[1]):
            unused = kind == "tool definitions" and tool and tool not in self._called
            by_kind["unused tool definitions" if unused else kind][tool] = usd / total
        ingredients = [_ingredient(kind, shares, input_usd or total) for kind, shares in by_kind.items()]
        ingredients.sort(key=lambda each: -each.share)
        return Composition(requests=self._requests, ingredients=[each for each in ingredients if each.share])

    def _portions_of(self, call: TextCall) -> list[_Portion]:
        format, outline = FORMATS[call.record.format], call.outline
        transcript = Transcript(format, call.body, outline)
        # The provider's own tools have no schema, and their use does not show as a call.
        portions = [
            _Portion(_Content("tool definitions", name_of(tool) if as_function(tool) else ""), block.size)
            for tool, block in zip(format.tools(call.body), outline.segments[TOOLS].blocks, strict=True)
        ]
        system = sum(segment.size for segment in outline.segments[TOOLS + 1 : transcript.head])
        portions.append(
            _Portion(
                _Content("system prompt and tools" if call.has_stand_in_head else "system prompt"), system
            )
        )
        for index, segment in enumerate(transcript.segments):
            if segment not in self._portions:
                self._portions[segment] = self._read_message(transcript, index)
            portions += self._portions[segment]
        return portions

    def _read_message(self, transcript: Transcript, index: int) -> list[_Portion]:
        segment, answered = transcript.segments[index], []
        for part in transcript.tool_parts(index):
            if isinstance(part, CallPart):
                self._tools_by_call[part.id] = part.tool
                self._called.add(part.tool)
            else:
                answered.append(self._tools_by_call.get(part.id, "unknown"))
        if segment.role == "tool":
            return [_Portion(_Content("tool results", answered[0] if answered else "unknown"), segment.size)]
        tools, portions = iter(answered), []
        for block in segment.blocks:
            content = _Content("tool inputs" if is_call(block.kind) else "talk")
            if block.kind.endswith("tool_result"):
                content = _Content(
                    "tool results", next(tools, "unknown") if block.kind == "tool_result" else block.kind
                )
            elif block.kind == "thinking":
                content = _Content("thinking")
            portions.append(_Portion(content, block.size))
        return portions


def _ingredient(kind: ContentKind, shares: dict[str, float], input_usd: float) -> Ingredient:
    share = sum(shares.values())
    named = list(shares.items())[:_MOST_TOOLS] if kind in ("tool results", "unused tool definitions") else []
    tools = {tool: each * input_usd for tool, each in named}
    return Ingredient(kind=kind, share=share, input_usd=share * input_usd, tools=tools)
