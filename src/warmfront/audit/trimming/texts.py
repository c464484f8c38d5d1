"""The calls that are read again with their text, made ready for a simulation."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

from warmfront.accounts.record import CallRecord, Source
from warmfront.audit.diagnosis.logged import prices_for, rules_for
from warmfront.audit.units import DAY
from warmfront.rules import Prices, Rulebook, Rules
from warmfront.wire import FORMATS, Json, Outline, SegmentMemo, UnreadableRequest
from warmfront.wire.outline import BYTES_PER_TOKEN, SYSTEM

ReadTexts = Callable[[Iterable[str]], Iterable[CallRecord]]  # the calls of these files, with their bodies
_LARGEST_HEAD = 60_000  # tokens. More than this is history that the transcript lacks


@dataclass(frozen=True)
class TextCall:
    """A logged call with its whole prompt."""

    record: CallRecord
    route: str
    now: float  # on a clock that never runs backwards
    body: Json
    outline: Outline
    rules: Rules
    prices: Prices
    density: float  # tokens per unit of size
    has_stand_in_head: bool  # filler of the right size is in place of the system prompt and the tools


class TextCalls:
    """Reads a log file by file. On the simulation's clock, each file starts a day after the one before."""

    def __init__(self, rulebook: Rulebook, read: ReadTexts) -> None:
        self._rulebook, self._read = rulebook, read
        self._memo = SegmentMemo()
        self._now = 0.0
        self._heads: dict[str, str] = {}  # by conversation

    def of(self, places: Mapping[str, Mapping[Source, str]]) -> Iterator[TextCall]:
        """The calls at these `places`, which give their routes by file."""
        for file in places:
            offset, left = None, dict(places[file])
            for record in self._read([file]):
                if (route := left.pop(record.source, None)) is None:
                    continue
                if offset is None:
                    offset = (self._now + DAY if self._now else record.time or DAY) - (record.time or 0.0)
                self._now = max(self._now, (record.time or 0.0) + offset)
                with suppress(UnreadableRequest):
                    yield from self._call(record, route)
                if not left:
                    break

    def _call(self, record: CallRecord, route: str) -> Iterator[TextCall]:
        format, body, usage = FORMATS[record.format], record.body or {}, record.usage
        outline = format.outline(body, self._memo, record.url)
        is_transcript = record.outline is None
        if is_transcript and usage:
            missing = min(usage.prompt_tokens - outline.size // BYTES_PER_TOKEN, _LARGEST_HEAD)
            head = self._heads.setdefault(record.conversation, "head" * max(missing, 1))
            body = format.with_parts(body, SYSTEM, [*format.parts(body, SYSTEM), format.text_part(head)])
            outline = format.outline(body, self._memo, record.url)
        rules = rules_for(record, self._rulebook)
        tokens = usage.prompt_tokens if usage else outline.size // BYTES_PER_TOKEN
        prices = prices_for(record, rules, tokens, self._rulebook)
        if prices and outline.size:
            density = tokens / outline.size
            yield TextCall(record, route, self._now, body, outline, rules, prices, density, is_transcript)
