"""How one model caches, on one provider, through one API format."""

from typing import Literal

from msgspec import Struct

# markers: the caller marks blocks, and each marker looks back for an entry (Claude, Qwen).
# breakpoints: entries are found only at boundaries of the current request (GPT-5.6 and later).
# automatic: the server reuses any shared prefix. none: nothing is cached.
Style = Literal["markers", "breakpoints", "automatic", "none"]


class Lifetime(Struct, frozen=True):
    name: str  # as the API spells it: "5m"
    seconds: int
    write: float  # as a multiple of the input price


class Rules(Struct, frozen=True, kw_only=True, cache_hash=True):
    provider: str
    model: str  # the canonical name
    known: bool = True  # False: an unknown model with its family's cautious rules
    style: Style
    minimum: int  # tokens
    lifetimes: tuple[Lifetime, ...]  # shortest first, which is the default; never empty
    read: float  # as a multiple of the input price
    step: int = 1  # automatic hits are rounded down to a multiple of this many tokens
    best_effort: bool = False  # a warm prefix may still miss

    marker_field: str = ""  # what warmfront writes: "cache_control", "prompt_cache_breakpoint", "cachePoint"
    refused_fields: tuple[str, ...] = ()  # cache fields that this host answers with a 400; "ttl" on a marker
    max_markers: int = 4
    lookback: int = 20  # positions, the marker's own included
    merges_tool_runs: bool = False  # adjacent tool calls, or results, are one position
    unmarkable: tuple[str, ...] = ()  # block kinds or roles that take no marker here, beyond the format's
    tail_marker: bool = False  # takes a top-level `cache_control`
    uniform_content: bool = False  # a string and one text block may render differently
    readable_at: Literal["start", "end"] = "start"  # of the response that writes an entry
    routing_key: str = ""  # a body field, or "header:<name>", that keeps a prefix on one machine

    binds_thinking: bool = False  # thinking is valid only after the very prefix that produced it
    drops_unbound_thinking: bool = False  # after an edit of that prefix it is left out silently, not refused
    instructions_last: bool = False  # the top-level system prompt is read after the messages: never cached
    drops_old_thinking: bool = False  # a plain user message discards earlier thinking
    ignores_attribution: bool = False  # Claude Code's billing line never enters the prompt
    system_messages: bool = False  # takes system-role messages in mid-conversation
    ping_tokens: int | None = None  # the smallest output limit accepted; None: send no pings

    format: str = ""  # the API format that these rules are for
    family: str = ""
    unverified: bool = False  # the documentation is silent or disputed, so predictions are estimates
    whole_units: bool = False  # an automatic hit covers a whole earlier prompt, or a prefix seen twice
    holdback: int = 0  # an automatic hit leaves out this many tokens, unless the prompt grew by as many
    lifetime_field: str = ""  # the top-level field that chooses an automatic cache's lifetime
    cache_objects: bool = False  # a prefix can be stored as a resource, billed by the hour
    self_hosted: bool = False  # there is no bill: what caching saves is prefill
    counts_flag: str = ""  # the server flag without which replies hold no cache counts
    price_factor: float = 1.0  # what this endpoint charges over the listed prices
    price_source: str = ""  # a genai-prices provider, or the URL to find one by; empty for none
    price_name: str = ""  # the model as that source names it

    def lifetime(self, name: str) -> Lifetime | None:
        """The lifetime that a marker's `ttl` asks for; None where the provider has no such one."""
        for lifetime in self.lifetimes:
            if lifetime.name == name or not name:
                return lifetime
        return None
