"""The parts of a `Report` that are about trimming."""

from typing import Literal

from msgspec import Struct

ContentKind = Literal[
    "tool definitions",
    "unused tool definitions",  # no call that was read uses them
    "system prompt",
    "system prompt and tools",  # a transcript holds neither, so this is their size by the token counts
    "tool results",
    "tool inputs",
    "thinking",
    "talk",  # what people and the model said, attachments included
]


class Ingredient(Struct, kw_only=True):
    """One kind of content in the prompts, and its part of the input bill."""

    kind: ContentKind
    share: float
    input_usd: float
    tools: dict[str, float] = {}  # `input_usd` by tool, dearest first, for results and unused definitions


class Composition(Struct, kw_only=True):
    """What the input bill of the calls with tools is made of. Estimated from the contents' sizes."""

    requests: int  # that were read for it. In a large log they are a sample, and dollars are scaled up
    ingredients: list[Ingredient]  # dearest first


class PerTurn(Struct, kw_only=True):
    """One measure per user turn, in trimmed conversations and in those held out."""

    trimmed: float
    held_out: float
    change: float  # -0.3: the trimmed ones are 30% lower
    low: float | None = None  # the change's 95% interval; None where there are too few conversations
    high: float | None = None


class HoldoutComparison(Struct, kw_only=True):
    """Trimmed conversations against those that `holdout` left alone, as the provider billed them."""

    trimmed: int  # conversations
    held_out: int
    usd_per_turn: PerTurn | None = None  # input and output
    calls_per_turn: PerTurn | None = None
    verdict: Literal["cheaper", "dearer", "no clear difference", "too few"] = "too few"
    summary: str = ""  # the same in words


class TrimmingDone(Struct, kw_only=True):
    """What `trim=True` reported of its own work in this log. Tokens and dollars are estimates."""

    trims: int = 0
    trimmed_tokens: int = 0  # left out, summed over all calls
    repeated_calls: int = 0  # whose earlier result had been trimmed
    saved_usd: float | None = None  # net of rewrites and of those repeats
