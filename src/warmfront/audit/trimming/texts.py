"""The calls that are read again with their text, made ready for a simulation."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

from msgspec import Raw
from msgspec.json import encode

from warmfront.accounts.record import CallRecord, Source
from warmfront.audit.diagnosis.logged import prices_for, rules_for
from warmfront.audit.units import DAY
from warmfront.rules import Prices, Rulebook, Rules
from warmfront.wire import FORMATS, Format, Json, Outline, SegmentMemo, UnreadableRequest
from warmfront.wire.outline import BYTES_PER_TOKEN, SYSTEM
from warmfront.wire.undecoded import Undecoded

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
        # By `id`, the messages of the transcript at hand as JSON. Holding a message keeps its id its own.
        self._encoded: dict[int, tuple[Json, Raw]] = {}

    def of(self, places: Mapping[str, Mapping[Source, str]]) -> Iterator[TextCall]:
        """The calls at these `places`, which give their routes by file."""
        for file in places:
            offset, left = None, dict(places[file])
            self._encoded.clear()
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
        is_transcript = record.outline is None
        if is_transcript:
            body = self._with_encoded_messages(format, body)
        if is_transcript and usage:
            body = self._with_stand_in_head(format, body, record, usage.prompt_tokens)
        outline = format.outline(body, self._memo, record.url)
        rules = rules_for(record, self._rulebook)
        tokens = usage.prompt_tokens if usage else outline.size // BYTES_PER_TOKEN
        prices = prices_for(record, rules, tokens, self._rulebook)
        if prices and outline.size:
            density = tokens / outline.size
            yield TextCall(record, route, self._now, body, outline, rules, prices, density, is_transcript)

    def _with_encoded_messages(self, format: Format, body: Json) -> Json:
        """A transcript's calls share their messages, which each reading of a call would encode again."""
        messages, encoded = format.messages(body), self._encoded
        for message in messages:
            if id(message) not in encoded:
                encoded[id(message)] = message, Raw(encode(message))
        return {**body, format.messages_field: Undecoded([encoded[id(each)][1] for each in messages])}

    def _with_stand_in_head(self, format: Format, body: Json, record: CallRecord, tokens: int) -> Json:
        """The filler is as long as what the conversation's first call lacks of its `tokens`."""
        if record.conversation not in self._heads:
            known = format.outline(body, self._memo, record.url).size // BYTES_PER_TOKEN
            self._heads[record.conversation] = "head" * max(min(tokens - known, _LARGEST_HEAD), 1)
        head = format.text_part(self._heads[record.conversation])
        return format.with_parts(body, SYSTEM, [*format.parts(body, SYSTEM), head])
