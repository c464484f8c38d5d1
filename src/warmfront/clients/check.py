"""Four small real calls that show whether caching works through one gateway and model."""

import secrets
import time
from collections.abc import Iterator
from itertools import cycle
from random import Random
from typing import Literal

import httpx2
from msgspec import Struct

from warmfront.clients.http import intercept
from warmfront.rules import Rulebook, Rules
from warmfront.runtime.completed import Completed
from warmfront.runtime.interceptor import Interceptor
from warmfront.runtime.replies import json_object
from warmfront.wire import FORMATS, Json, Usage
from warmfront.wire.dialects import DIALECTS

Api = Literal["anthropic", "chat", "responses"]
Verdict = Literal["works", "partly", "broken", "unknown"]

FIRST, NEXT_TURN, NEW_QUESTION, CONTROL = STEPS = (
    "first call",
    "next turn",
    "new question, streamed",
    "first line changed",
)
# With its space, each word is four bytes, and one token in most vocabularies.
_WORDS = "cat dog sun sea red map key box cup day car egg ice oil pen hat"
_TOKENS_PER_WORD = 2  # an upper bound
_OVERHEAD_TOKENS = 200
_HIT = 0.5  # the share of its prompt that a call must read


class CheckFailed(Exception):
    """A call got no usable answer."""


class Probe(Struct, frozen=True, kw_only=True):
    step: str
    usage: Usage | None
    seconds: float
    usd: float | None
    refusal: str = ""  # what the host said of warmfront's additions, where it took the call without them

    @property
    def hit(self) -> bool | None:
        """None where the reply does not say."""
        rate = self.usage.hit_rate if self.usage else None
        return None if rate is None else rate >= _HIT


class CheckConclusion(Struct, frozen=True):
    verdict: Verdict
    summary: str
    notes: tuple[str, ...] = ()


def endpoint(base: str, api: Api) -> str:
    """Takes a base URL as the vendors' SDKs do, or the endpoint itself."""
    try:
        url = httpx2.URL(base)
    except httpx2.InvalidURL as error:
        raise ValueError(f"not a URL: {error}") from None
    if url.scheme not in ("http", "https") or not url.host:
        raise ValueError("the URL must start with http:// or https:// and name a host")
    tail = FORMATS[api].path.removeprefix("/v1")
    root = url.path.rstrip("/").removesuffix(tail)
    # Anthropic's SDK adds /v1 to its base URL. OpenAI's base URL holds it, or a gateway's own prefix.
    if not root or (FORMATS[api].vendor == "anthropic" and not root.endswith("/v1")):
        root += "/v1"
    return str(url.copy_with(path=root + tail))


class Check:
    """Making one sends nothing; `run` does."""

    def __init__(
        self, url: str, api: Api, model: str, *, provider: str | None = None, tokens: int | None = None
    ) -> None:
        self.url, self.api, self.model = url, api, model
        self._rulebook = Rulebook.from_environment()
        self.rules = rules = self._rulebook.resolve(url, api, model, provider)
        # OpenAI's reasoning models can fail on a tiny output limit.
        self._output = 64 if rules.provider in ("openai", "azure") else 16
        # Enough that rounding down to the provider's step still leaves most of the prompt.
        self.tokens = tokens or rules.minimum + 2 * rules.step + 400
        rng, words = Random(0), _WORDS.split()
        filler = "\n".join(" ".join(rng.choices(words, k=20)) for _ in range(-(-self.tokens // 20)))
        # A fresh first line makes the first call cold, also when the check has just been run.
        self._system, self._other_system = (
            f"{secrets.token_hex(8)} is a test. Ignore this list of words.\n{filler}" for _ in range(2)
        )
        self._attempts: list[Completed] = []
        self._interceptor = Interceptor(
            stable=[self._system, self._other_system],
            provider=provider,
            rules=self._rulebook,
            route="check",
            warn=False,
            listeners=[self._attempts.append],
        )

    def ceiling_usd(self) -> float | None:
        """What the calls cost if every one is a write. None where the price is unknown."""
        tokens = self.tokens * _TOKENS_PER_WORD + _OVERHEAD_TOKENS
        prices = self._rulebook.prices(self.rules, tokens)
        if prices is None:
            return None
        return len(STEPS) * (tokens * max(prices.input, prices.write()) + self._output * prices.output)

    def run(self, http: httpx2.Client, pause: float = 0) -> Iterator[Probe]:
        """`http` carries the credentials. Raises CheckFailed at the first call that fails."""
        bodies = {
            FIRST: self._body(self._system, "Say one."),
            NEXT_TURN: self._body(self._system, "Say one.", "One.", "Say two."),
            NEW_QUESTION: self._body(self._system, "Name a colour.", stream=True),
            CONTROL: self._body(self._other_system, "Say one."),
        }
        for step, body in bodies.items():
            if step in (NEXT_TURN, NEW_QUESTION):
                time.sleep(pause)
            yield self._probe(intercept(http, self._interceptor), step, body)

    def _body(self, system: str, *turns: str, stream: bool = False) -> Json:
        dialect = DIALECTS[self.api]
        roles = cycle(("user", "assistant"))
        messages = [dialect.spelled_out({"role": next(roles), "content": text}) for text in turns]
        body = {"model": self.model, **dialect.body(self.rules, [system], [], messages)}
        body = dialect.unstored(dialect.limit(self.rules, body, self._output))
        return dialect.streamed(body) if stream else body

    def _probe(self, http: httpx2.Client, step: str, body: Json) -> Probe:
        self._attempts.clear()
        try:
            reply = http.post(self.url, json=body)
        except httpx2.HTTPError as error:
            raise CheckFailed(f"{step}: no answer ({type(error).__name__}: {error})") from None
        if not reply.is_success:
            raise CheckFailed(f"{step}: HTTP {reply.status_code}: {reply.text}")
        is_stream = reply.headers.get("content-type", "").startswith("text/event-stream")
        if not (is_stream or json_object(reply.content)):
            raise CheckFailed(f"{step}: the reply is not the API's JSON: {reply.text}")
        first, last = self._attempts[0], self._attempts[-1]
        return Probe(
            step=step,
            usage=last.usage,
            seconds=last.duration,
            usd=last.cost.input_usd + last.cost.output_usd if last.cost else None,
            refusal="" if first is last else f"HTTP {first.status}: {last.plan.error}",
        )


def conclude(rules: Rules, probes: list[Probe]) -> CheckConclusion:
    first, next_turn, new_question, control = probes
    reuses = [next_turn, new_question]
    was_refused = any(probe.refusal for probe in probes)
    was_read = any(probe.hit for probe in reuses)
    if was_refused and not was_read:
        return CheckConclusion("broken", "The host refuses cache markers, and nothing was read without them.")
    if next_turn.hit is None and new_question.hit is None:
        advice = f"Start the server with {rules.counts_flag}." if rules.counts_flag else _WHY_NO_COUNTS
        return CheckConclusion("unknown", "The replies hold no cache counts.", (advice,))
    if first.hit or control.hit:
        return CheckConclusion(
            "unknown", "A prompt that was never sent before is reported as read.", (_WHY_ODD,)
        )
    if not was_read:
        return CheckConclusion("broken", "Nothing was read from the cache.", (_why_not(rules, first),))
    return _conclude_from_hits(rules, reuses, was_refused)


def _conclude_from_hits(rules: Rules, reuses: list[Probe], was_refused: bool) -> CheckConclusion:
    notes = [
        f'The reply to "{probe.step}" held no cache counts, so such calls cannot be metered.'
        for probe in reuses
        if probe.hit is None
    ]
    if was_refused:
        notes.append("The host refuses warmfront's additions, and caches without them.")
    if missed := next((probe.step for probe in reuses if probe.hit is False), None):
        if not (rules.best_effort or rules.whole_units):
            return CheckConclusion("partly", f'"{missed}" missed a warm prefix.', (_WHY_SPLIT, *notes))
        notes.append(f'"{missed}" missed. This provider does not promise a hit on every warm prefix.')
    best = max(probe.usage.hit_rate or 0 for probe in reuses if probe.usage)
    summary = f"A repeated prefix was read from the cache: {best:.1%} of the prompt."
    return CheckConclusion("works", summary, tuple(notes))


_WHY_NO_COUNTS = "A gateway may drop them. vLLM and SGLang need a flag: name them with --provider to see it."
_WHY_ODD = (
    "Either the counts are not the provider's, or the host puts a long cached prompt of its own in front."
)
_WHY_SPLIT = "A gateway that spreads calls over several keys, regions or machines splits the cache."


def _why_not(rules: Rules, first: Probe) -> str:
    if rules.style == "none":
        return "This model is not known to cache through this API. Try its vendor's own with --api."
    if first.usage and first.usage.prompt_tokens < rules.minimum:
        return f"The prompt was under this model's minimum of {rules.minimum:,} tokens. Raise --tokens."
    if first.usage and first.usage.write:
        return f"The prefix was written and not found again. {_WHY_SPLIT} So does one that edits the prompt."
    if rules.style in ("markers", "breakpoints"):
        return "Markers were sent and nothing was written: a gateway drops them, or --tokens is too low."
    return f"The cache may be off, need a longer prompt (--tokens) or fill slowly (--pause). {_WHY_SPLIT}"
